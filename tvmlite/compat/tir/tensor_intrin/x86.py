"""TVM's names for its x86 dot products. Here they run on any CPU."""

from tvmlite.compat.tir.tensor_intrin.dot_product import register_dot_product
from tvmlite.schedule.intrinsics import intrinsic_named

__all__ = ["AVX512_DOT_16x4_INTRIN", "VNNI_DOT_16x4_INTRIN", "dot_product_16x4_u8i8i32_desc"]

VNNI_DOT_16x4_INTRIN = register_dot_product("dot_16x4_vnni", 16, "uint8")
AVX512_DOT_16x4_INTRIN = register_dot_product("dot_16x4_avx512", 16, "uint8")
dot_product_16x4_u8i8i32_desc = intrinsic_named(VNNI_DOT_16x4_INTRIN).desc
