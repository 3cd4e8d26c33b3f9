"""TVMScript: programs written as Python text, parsed to IR and printed back."""

from tvmlite.script import ir, parser, relax, tir
from tvmlite.script.decorators import ir_module
from tvmlite.script.text import from_source

tirx = s_tir = tir

__all__ = ["from_source", "ir", "ir_module", "parser", "relax", "s_tir", "tir", "tirx"]
