"""Ready intrinsics for any x86-64 or AArch64 CPU. Importing this package registers them."""

from tvmlite.compat.tir.tensor_intrin import arm_cpu, x86
from tvmlite.compat.tir.tensor_intrin.dot_product import DOT_16x4_I8I8I32, DOT_16x4_U8I8I32
from tvmlite.compat.tir.tensor_intrin.gemm import GEMM_4x16_F32, GEMM_6x16_F32, GEMM_8x32_F32

__all__ = ["DOT_16x4_I8I8I32", "DOT_16x4_U8I8I32", "GEMM_4x16_F32", "GEMM_6x16_F32", "GEMM_8x32_F32", "arm_cpu", "x86"]
