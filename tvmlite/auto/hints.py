"""What a user knows of a function's calls: which arrays never change, and how large the symbolic sizes tend to be."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tvmlite.analysis.memory import touched, with_sources
from tvmlite.ir import dtypes
from tvmlite.ir.expr import Var
from tvmlite.ir.function import IRModule
from tvmlite.ir.verify import size_vars

Sizes: TypeAlias = Mapping[str, int | Sequence[int]] | Mapping[Var, int | Sequence[int]]


@dataclass(frozen=True)
class Hints:
    """By name. They guide a schedule's speed, and it is right whatever the arguments."""

    constants: frozenset[str] = frozenset()
    sizes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)

    @staticmethod
    def checked(mod: IRModule, constants: Iterable[str] | None = None, sizes: Sizes | None = None) -> Hints:
        """Raises TypeError or ValueError with the name that is wrong."""
        if isinstance(constants, str) or not isinstance(sizes, Mapping | None):
            raise TypeError('constants are a list of names, and sizes a dict such as {"n": 512}')
        functions, names = mod.functions.values(), list(constants or ())
        arrays = {buffer.name: (buffer, func) for func in functions for buffer in func.buffers}
        for name in names:
            if name not in arrays:
                raise ValueError(f"there is no array {name!r} to be a constant; the arrays are {', '.join(arrays)}")
            buffer, func = arrays[name]
            if buffer.data in with_sources(touched(func.body).writes, func.body):
                raise ValueError(f"{name} is written, so it cannot be a constant")
        symbols = [v.name for f in functions for v in (*size_vars(f), *f.params) if dtypes.is_integer(v.dtype)]
        typical = {}
        for key, given in (sizes or {}).items():
            if (name := key.name if isinstance(key, Var) else key) not in symbols:
                raise ValueError(f"there is no size {name!r}; the sizes are {', '.join(symbols) or 'all fixed'}")
            values = list(given) if isinstance(given, list | tuple | range) else [given]
            if not values or not all(isinstance(n, numbers.Integral) and 0 < int(n) < 1 << 31 for n in values):
                raise ValueError(f"a typical value of {name} is a positive int32, or a list of them, not {given!r:.60}")
            typical[name] = tuple(sorted({int(n) for n in values}))  # type: ignore[arg-type]
        return Hints(frozenset(names), typical)
