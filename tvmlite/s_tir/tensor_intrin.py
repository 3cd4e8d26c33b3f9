"""The ready intrinsics, under TVM's newer name for them."""

import sys

from tvmlite.tir import tensor_intrin

for _part in ("", ".x86", ".arm_cpu"):
    sys.modules[__name__ + _part] = sys.modules[tensor_intrin.__name__ + _part]
