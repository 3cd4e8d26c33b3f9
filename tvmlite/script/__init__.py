"""TVMScript: programs written as Python text, parsed to IR and printed back."""

import sys

from tvmlite.script import ir, parser, relax, tir
from tvmlite.script.decorators import ir_module
from tvmlite.script.text import from_source

tirx = s_tir = tir

# So that `import tvmlite.script.tirx as T` works as well as `from tvmlite.script import tirx as T`.
_ALIASES = {"tirx": tir, "s_tir": tir, "parser.tir": tir, "parser.tirx": tir, "parser.ir": ir}
sys.modules.update({f"{__name__}.{path}": module for path, module in _ALIASES.items()})

__all__ = ["from_source", "ir", "ir_module", "parser", "relax", "s_tir", "tir", "tirx"]
