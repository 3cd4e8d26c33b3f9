"""Running compiled kernels."""

from tvmlite.runtime.library import Kernel, Module

__all__ = ["Kernel", "Module"]
