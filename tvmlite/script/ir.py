"""`I`: the names for a module."""

from tvmlite.script.decorators import ir_module, module_attrs
from tvmlite.script.statements import meta_var

__all__ = ["ir_module", "meta_var", "module_attrs"]
