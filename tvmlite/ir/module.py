"""TVM's longer path to IRModule."""

from tvmlite.ir.function import IRModule

__all__ = ["IRModule"]
