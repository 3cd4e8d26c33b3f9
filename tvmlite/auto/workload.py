"""The calls that tuning measures: the function at each of its typical sizes, with its constants bound."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tvmlite.auto.hints import Hints
from tvmlite.ir import dtypes
from tvmlite.ir.expr import Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.verify import size_vars


@dataclass(frozen=True)
class Workload:
    """It names parameters and symbols by position, so that it outlives a renaming."""

    constants: tuple[int, ...]
    cases: tuple[tuple[tuple[int, int], ...], ...]  # in each, symbols with their values

    @staticmethod
    def of(func: PrimFunc, hints: Hints) -> Workload:
        """Symbols with several values grow together, so that each value is measured in as few cases as may be."""
        needed = [var for buffer in func.buffers for size in buffer.shape for var in size.vars]
        needed += [p for p in func.params if p not in func.buffer_map and not dtypes.is_float(p.dtype)]
        if unknown := sorted({var.name for var in needed} - set(hints.sizes)):
            raise ValueError(
                f"tuning runs the function, so it needs a value for {', '.join(unknown)}; give typical ones, as in "
                f"sizes={{{unknown[0]!r}: 256}}, or fix them with func.specialize"
            )
        typical = {n: hints.sizes[var.name] for n, var in enumerate(_symbols(func)) if var.name in hints.sizes}
        count = max(map(len, typical.values()), default=1)
        cases = [tuple((n, values[k * len(values) // count]) for n, values in typical.items()) for k in range(count)]
        names = [func.buffer_map[param].name if param in func.buffer_map else None for param in func.params]
        return Workload(tuple(n for n, name in enumerate(names) if name in hints.constants), tuple(cases))

    def sizes(self, func: PrimFunc) -> list[dict[Var, int]]:
        symbols = _symbols(func)
        return [{symbols[n]: value for n, value in case} for case in self.cases]

    @property
    def spread(self) -> float:
        """A generous guess at how many times longer than their geometric mean the longest call is."""
        volumes = [math.prod(value for _, value in case) for case in self.cases]
        return max(volumes) / min(volumes)

    @property
    def label(self) -> str:
        """What a database's key says of it; nothing for a function of fixed sizes with no constants."""
        sizes = ";".join(",".join(f"{n}:{value}" for n, value in case) for case in self.cases)
        constants = ",".join(map(str, self.constants))
        return f" sizes={sizes}" * bool(sizes) + f" constants={constants}" * bool(constants)


def _symbols(func: PrimFunc) -> list[Var]:
    in_layouts = size_vars(func)
    return [*in_layouts, *[p for p in func.params if p not in func.buffer_map and p not in set(in_layouts)]]
