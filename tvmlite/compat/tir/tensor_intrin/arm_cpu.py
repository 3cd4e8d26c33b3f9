"""TVM's names for its Arm dot products. Here they run on any CPU."""

from tvmlite.compat.tir.tensor_intrin.dot_product import register_dot_product

__all__ = ["ARM_DOT_4x4_i8_NEON_INTRIN", "ARM_DOT_4x4_i8_SDOT_INTRIN"]

ARM_DOT_4x4_i8_NEON_INTRIN = register_dot_product("dot_4x4_i8i8s32_neon", 4, "int8")
ARM_DOT_4x4_i8_SDOT_INTRIN = register_dot_product("dot_4x4_i8i8s32_sdot", 4, "int8")
