"""The run-time support that kernels call, kept as LLVM text so that no C compiler is needed."""

from __future__ import annotations

from importlib import resources
from string import Template

from tvmlite.target import Cpu

_X86 = """
define internal void @spin_once() alwaysinline #0 {
  call void @llvm.x86.sse2.pause()
  ret void
}
define internal i64 @float_mode() alwaysinline #0 {
  %address = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %address)
  %register = load i32, ptr %address
  %controls = and i32 %register, -64 ; the low bits record exceptions
  %mode = zext i32 %controls to i64
  ret i64 %mode
}
define internal void @set_float_mode(i64 %mode) #0 {
  %address = alloca i64
  store i64 %mode, ptr %address
  call void @llvm.x86.sse.ldmxcsr(ptr %address)
  ret void
}"""
_AARCH64 = """
define internal void @spin_once() alwaysinline #0 {
  call void @llvm.aarch64.isb(i32 15)
  ret void
}
define internal i64 @float_mode() alwaysinline #0 {
  %mode = call i64 @llvm.aarch64.get.fpcr()
  ret i64 %mode
}
define internal void @set_float_mode(i64 %mode) #0 {
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret void
}"""
_MACOS_CPUS = """
declare i64 @sysconf(i32)
define internal i32 @processors() #0 {
  %count = call i64 @sysconf(i32 58) ; _SC_NPROCESSORS_ONLN
  %narrow = trunc i64 %count to i32
  ret i32 %narrow
}
define internal void @unpin() #0 {
  ret void
}"""
_NEVER_UNLOADED = """
define internal void @at_unload(ptr %function) #0 {
  ret void
}"""
_UNLOADABLE = """
declare i32 @atexit(ptr) ; in a shared library, dlclose calls the function too
define internal void @at_unload(ptr %function) #0 {
  call i32 @atexit(ptr %function)
  ret void
}"""

PARTS = {  # and their symbols
    "pool": ("tvmlite_parallel_for", "tvmlite_thread_count", "tvmlite_unpin"),
    "scratch": ("tvmlite_acquire", "tvmlite_release"),
}


def support_text(part: str, cpu: Cpu, *, is_exported: bool = False) -> str:
    """A linker keeps the first copy of an exported part for all kernels, so that must run on the plainest CPU."""
    name, features = ("x86-64", "+sse2") if cpu.is_x86 else ("generic", "+neon")
    return Template(_read(part)).substitute(
        architecture=_X86 if cpu.is_x86 else _AARCH64,
        system=_MACOS_CPUS if cpu.is_apple else _read("linux_cpus"),
        at_unload=_UNLOADABLE if is_exported else _NEVER_UNLOADED,
        cpu=f'"target-cpu"="{name}" "target-features"="{features}"' if is_exported else "",
    )


def _read(name: str) -> str:
    return resources.files("tvmlite.runtime").joinpath(f"{name}.ll").read_text(encoding="utf-8")
