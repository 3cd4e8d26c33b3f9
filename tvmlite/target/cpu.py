"""What is known about a CPU: this one, or one that LLVM knows by name."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from llvmlite import binding as llvm

from tvmlite.target import probe

# The extensions whose instructions a kernel may come to hold. Those that only serve an operating system do not count.
_FEATURES = {
    "x86_64": """sse2 sse3 ssse3 sse4.1 sse4.2 sse4a avx avx2 fma fma4 xop f16c bmi bmi2 tbm lzcnt popcnt movbe adx
        crc32 aes pclmul sha gfni vaes vpclmulqdq avxvnni avxvnniint8 avxvnniint16 avxifma avxneconvert avx512f
        avx512cd avx512vl avx512bw avx512dq avx512vnni avx512ifma avx512vbmi avx512vbmi2 avx512bitalg avx512vpopcntdq
        avx512bf16 avx512fp16 avx512vp2intersect avx10.1 avx10.2 amx-tile amx-int8 amx-bf16 amx-fp16 egpr ndd ccmp""",
    "aarch64": "neon fullfp16 fp16fml dotprod i8mm bf16 rdm complxnum lse rcpc cssc mops sve sve2 sme sme2",
}
_BASELINE = {"x86_64": "sse2", "aarch64": "neon"}


@dataclass(frozen=True)
class Cpu:
    triple: str
    name: str
    llvm_features: str  # as LLVM takes them: "+avx2,-sse4a"
    features: frozenset[str]  # all that are on, with those that `name` implies
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    l3_bytes: int = 32 << 20

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_apple(self) -> bool:
        return _platform(self.triple)[1] == "macos"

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


def _platform(triple: str) -> tuple[str, str]:
    """The architecture and the operating system."""
    architecture, _, rest = triple.partition("-")
    system = "macos" if re.search("darwin|macos", rest) else "linux" if "linux" in rest else rest
    return {"arm64": "aarch64"}.get(architecture, architecture), system


@cache
def host_cpu() -> Cpu:
    triple, name = llvm.get_process_triple(), llvm.get_host_cpu_name()
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:  # on Apple's processors the name says it all
        features = llvm.FeatureMap()
    enabled = frozenset(name for name, is_on in features.items() if is_on)
    if _platform(triple)[0] == "aarch64":  # Linux reports only some features, and the name implies the rest
        enabled |= frozenset(probe.present(triple, name, features.flatten(), *_FEATURES["aarch64"].split()))
    sizes = [Path(f"/sys/devices/system/cpu/cpu0/cache/index{n}/size") for n in (0, 2, 3)]
    caches = [int(size.read_text().strip().removesuffix("K")) << 10 for size in sizes if size.exists()]
    return Cpu(triple, name, features.flatten(), enabled, *caches)


@cache
def named_cpu(triple: str, name: str, flags: str) -> Cpu:
    """Raises ValueError unless LLVM knows all the names."""
    architecture, system = _platform(triple)
    if architecture not in _FEATURES or system not in ("linux", "macos"):
        raise ValueError(
            f"tvmlite generates code for x86-64 and AArch64 under Linux and macOS, not for {triple!r}; "
            'use a triple such as "x86_64-linux-gnu", "aarch64-linux-gnu" or "arm64-apple-macos"'
        )
    answer = run_with_llvm([probe.__file__, triple, name, flags, *_FEATURES[architecture].split()])
    if unknown := re.search(r"('.*') is not a recognized (processor|feature)", answer.stderr):
        listing = "--print-supported-cpus" if unknown[2] == "processor" else "-mattr=help"
        tool = "clang" if unknown[2] == "processor" else "llc"
        raise ValueError(f"LLVM knows no {architecture} {unknown[2]} {unknown[1]}; `{tool} {listing}` lists them")
    if answer.returncode:
        reason = answer.stderr.strip().rpartition("\n")[2]
        raise ValueError(f"LLVM cannot generate code for {name} on {triple}: {reason}")
    features = frozenset(answer.stdout.split())
    if _BASELINE[architecture] not in features:
        raise ValueError(f"{architecture} code needs {_BASELINE[architecture]}, which this target turns off")
    return Cpu(triple, name, flags, features)


def run_with_llvm(
    arguments: Sequence[str], text: str = "", seconds: float | None = None
) -> subprocess.CompletedProcess[str]:
    """Another Python, in which LLVM may abort. It finds the same llvmlite, however this process found it."""
    return subprocess.run(
        [sys.executable, "-P", *arguments],
        input=text,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=seconds,
        env={**os.environ, "PYTHONPATH": str(Path(llvm.__file__).parents[2])},
    )


def obstacle_to_running(cpu: Cpu) -> str | None:
    """Why code for `cpu` cannot run on this machine, if it cannot."""
    host = host_cpu()
    if cpu == host:
        return None
    if _platform(cpu.triple) != _platform(host.triple):
        return f"it was built for {cpu.triple}, and this machine is {host.triple}"
    relevant = _FEATURES[_platform(cpu.triple)[0]].split()
    missing = [feature for feature in relevant if feature in cpu.features and feature not in host.features]
    return f"it was built for {cpu.name} with {', '.join(missing)}, which this CPU lacks" if missing else None
