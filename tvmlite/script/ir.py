"""`I`: the names for a module."""

from tvmlite.script.decorators import ir_module
from tvmlite.script.statements import func_attr as module_attrs

__all__ = ["ir_module", "module_attrs"]
