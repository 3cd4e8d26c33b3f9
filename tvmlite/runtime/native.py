"""The run-time support that kernels call, kept as LLVM text so that no C compiler is needed."""

from __future__ import annotations

from importlib import resources
from string import Template

from tvmlite.target import Cpu

_AFFINITY_COUNT = """
declare i32 @sched_getaffinity(i32, i64, ptr)
define internal i32 @processors() {
  %set = alloca i1024
  store i1024 0, ptr %set
  call i32 @sched_getaffinity(i32 0, i64 128, ptr %set)
  %allowed = load i1024, ptr %set
  %count = call i1024 @llvm.ctpop.i1024(i1024 %allowed)
  %narrow = trunc i1024 %count to i32
  ret i32 %narrow
}"""
_ONLINE_COUNT = """
declare i64 @sysconf(i32)
define internal i32 @processors() {
  %count = call i64 @sysconf(i32 58) ; macOS's _SC_NPROCESSORS_ONLN
  %narrow = trunc i64 %count to i32
  ret i32 %narrow
}"""

PARTS = {  # and their symbols
    "pool": ("tvmlite_parallel_for", "tvmlite_thread_count"),
    "scratch": ("tvmlite_acquire", "tvmlite_release"),
}


def support_text(part: str, cpu: Cpu) -> str:
    text = resources.files("tvmlite.runtime").joinpath(f"{part}.ll").read_text(encoding="utf-8")
    return Template(text).substitute(
        pause="call void @llvm.x86.sse2.pause()" if cpu.is_x86 else "call void @llvm.aarch64.isb(i32 15)",
        processors=_ONLINE_COUNT if cpu.is_apple else _AFFINITY_COUNT,
    )
