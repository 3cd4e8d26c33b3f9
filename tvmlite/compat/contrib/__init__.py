"""TVM's helpers for files, compilers and archives."""

from tvmlite.compat.contrib import cc, clang, tar, utils

util = utils  # its name until 0.8

__all__ = ["cc", "clang", "tar", "util", "utils"]
