"""TVM's longer path to the same names: `from tvmlite.script.parser import tir as T`."""

from tvmlite.script import ir, relax, tir
from tvmlite.script import tir as tirx
from tvmlite.script.decorators import ir_module, prim_func
from tvmlite.script.text import from_source
from tvmlite.script.text import from_source as parse

__all__ = ["from_source", "ir", "ir_module", "parse", "prim_func", "relax", "tir", "tirx"]
