"""The intermediate representation: frozen nodes, and what works on any tree of them."""

from tvmlite.ir import expr as expr  # before `ops`, which it completes
from tvmlite.ir.buffer import Range
from tvmlite.ir.equality import assert_structural_equal, structural_equal
from tvmlite.ir.expr import PrimExpr
from tvmlite.ir.function import IRModule

__all__ = ["IRModule", "PrimExpr", "Range", "assert_structural_equal", "structural_equal"]
