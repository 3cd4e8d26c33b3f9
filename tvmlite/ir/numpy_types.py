"""The IR's scalar types as NumPy holds them.

NumPy has no bfloat16. An array of them has the type of the optional package ml_dtypes, or is uint16 and holds the bits.
"""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


@cache
def numpy_dtype(dtype: str) -> np.dtype[Any]:
    """The type of a new array of `dtype`."""
    if dtype != "bfloat16":
        return np.dtype(dtype)
    with suppress(ImportError):
        import ml_dtypes

        found: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return found
    return np.dtype("uint16")


def holds(given: np.dtype[Any], dtype: str) -> bool:
    """Whether an array of the given type can stand for a buffer of `dtype`."""
    return given == numpy_dtype(dtype) or (dtype == "bfloat16" and given == np.uint16)


def from_numbers(numbers: ArrayLike, dtype: str) -> NDArray[Any]:
    """A new array of `dtype` with these values, rounded to nearest even."""
    if dtype != "bfloat16":
        return np.array(numbers, dtype)
    single = np.array(numbers, "float32")
    bits = single.view("uint32").astype("uint64")
    rounded = np.where(np.isnan(single), bits >> 16 | 0x40, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
    return np.asarray(rounded, "uint16").view(numpy_dtype(dtype))


def to_numbers(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    """An array of `dtype` in a type that NumPy computes with: itself, or for bfloat16 a float32 copy."""
    if dtype != "bfloat16":
        return array
    return np.asarray(array.view("uint16").astype("uint32") << np.uint32(16)).view("float32")
