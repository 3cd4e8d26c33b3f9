"""TVM's name for AMD's dot product of four bytes. Here it is a plain loop."""

from tvmlite.compat.tir.tensor_intrin.dot_product_common import register_dp4a

__all__ = ["AMDGPU_SDOT4_INTRIN"]

AMDGPU_SDOT4_INTRIN = register_dp4a("sdot4", "int8", "int8", "int32")
