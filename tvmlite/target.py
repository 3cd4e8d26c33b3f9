"""The CPU that code is generated for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from llvmlite import binding as llvm

__all__ = ["Target"]


@dataclass(frozen=True)
class Cpu:
    triple: str
    name: str
    llvm_features: str  # as LLVM takes them: "+avx2,-sse4a"
    features: frozenset[str]  # all that are on, with those that `name` implies
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if "avx" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and "avx512f" not in self.features else 32

    @property
    def has_fma(self) -> bool:
        return not self.is_x86 or "fma" in self.features

    @property
    def converts_half(self) -> bool:
        return not self.is_x86 or "f16c" in self.features


@cache
def host_cpu() -> Cpu:
    features = llvm.get_host_cpu_features()
    enabled = frozenset(name for name, is_on in features.items() if is_on)
    sizes = [Path(f"/sys/devices/system/cpu/cpu0/cache/index{n}/size") for n in (0, 2)]
    caches = [int(size.read_text().strip().removesuffix("K")) << 10 for size in sizes if size.exists()]
    return Cpu(llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten(), enabled, *caches)


class Target:
    """Plain "llvm" is this CPU with all its features."""

    def __init__(self, target: str | Target | None = "llvm") -> None:
        if not isinstance(target, Target) and target not in (None, "llvm"):
            raise ValueError(f'unknown target {target!r}; use "llvm"')
        self.cpu: Cpu = target.cpu if isinstance(target, Target) else host_cpu()
