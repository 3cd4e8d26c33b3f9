"""TVM's names for its Arm dot products. Here they run on any CPU."""

from tvmlite.compat.tir.tensor_intrin import dot_product_common
from tvmlite.compat.tir.tensor_intrin.dot_product import register_dot_product
from tvmlite.compat.tir.tensor_intrin.dot_product_common import *  # noqa: F403

__all__ = [
    "ARM_DOT_4x4_i8_NEON_INTRIN", "ARM_DOT_4x4_i8_SDOT_INTRIN", "ARM_DOT_4x4_u8_HDOT_INTRIN",
    "ARM_DOT_4x4_u8_UDOT_INTRIN",
]  # fmt: skip
__all__ += dot_product_common.__all__

ARM_DOT_4x4_i8_NEON_INTRIN = register_dot_product("dot_4x4_i8i8s32_neon", 4, "int8")
ARM_DOT_4x4_i8_SDOT_INTRIN = register_dot_product("dot_4x4_i8i8s32_sdot", 4, "int8")
ARM_DOT_4x4_u8_HDOT_INTRIN = register_dot_product("dot_4x4_u8u8i32_hdot", 4, "uint8", "uint8")
ARM_DOT_4x4_u8_UDOT_INTRIN = register_dot_product("dot_4x4_u8u8u32_udot", 4, "uint8", "uint8", "uint32")
