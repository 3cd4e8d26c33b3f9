"""TVM's helpers for making the text of a `pragma_import_llvm`."""

from tvmlite.compat.contrib import clang, utils

__all__ = ["clang", "utils"]
