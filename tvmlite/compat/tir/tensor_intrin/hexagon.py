"""TVM's names for its Hexagon dot products. Here they run on any CPU."""

from tvmlite.compat.tir.tensor_intrin.dot_product import register_dot_product

__all__ = ["VDMPY_i16i16i32_INTRIN", "VRMPY_u8i8i32_INTRIN", "VRMPY_u8u8i32_INTRIN"]

VDMPY_i16i16i32_INTRIN = register_dot_product("dot_product_32x2_i16i16i32_vdmpy", 32, "int16", "int16", terms=2)
VRMPY_u8i8i32_INTRIN = register_dot_product("dot_32x4_u8i8i32_vrmpy", 32, "uint8")
VRMPY_u8u8i32_INTRIN = register_dot_product("dot_32x4_u8u8i32_vrmpy", 32, "uint8", "uint8")
