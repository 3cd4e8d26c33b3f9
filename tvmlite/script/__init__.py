"""TVMScript: programs written as Python text, parsed to IR and printed back."""

from tvmlite.script import ir, tir
from tvmlite.script.decorators import ir_module
from tvmlite.script.text import from_source

__all__ = ["from_source", "ir", "ir_module", "tir"]
