"""The comparisons that TVM's latest releases keep in a package of their own."""

from tvmlite.ir import structural_equal, structural_hash

__all__ = ["structural_equal", "structural_hash"]
