"""Data types. A type is a string such as "int8" or "float32x4"; these functions take it apart."""

import math
import struct
from functools import cache
from typing import Self

from tvmlite.error import InvalidIRError
from tvmlite.limits import VECTOR_LANES

INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
FLOATS = ("bfloat16", "float16", "float32", "float64")
SCALARS = ("bool", *INTEGERS, *FLOATS)

_ALIASES = {"float": "float32", "int": "int32", "uint": "uint32", "uint1": "bool", "double": "float64", "": "void"}
_PACKING = {"float16": "e", "float32": "f", "float64": "d"}
_LARGEST = {
    "bfloat16": 3.3895313892515355e38,
    "float16": 65504.0,
    "float32": 3.4028234663852886e38,
    "float64": 1.7976931348623157e308,
}


def normalize(dtype: object) -> str:
    """The canonical name of a type given as text or as a NumPy dtype."""
    return _normalize(dtype.__name__ if isinstance(dtype, type) else str(dtype))


@cache
def _normalize(name: str) -> str:
    scalar, by, count = name.partition("x")
    scalar = _ALIASES.get(scalar, scalar)
    if scalar in ("handle", "void") and not by:
        return scalar
    if scalar not in SCALARS or (by and not (count.isdecimal() and len(count) < 9)):
        raise InvalidIRError(f"unknown dtype {name!r}; the types are {', '.join(SCALARS)} and vectors like float32x4")
    return vector(scalar, int(count or 1))


def vector(dtype: str, count: int) -> str:
    if not 1 <= count <= VECTOR_LANES:
        raise InvalidIRError(f"a vector has 1 to {VECTOR_LANES} lanes, not {count}")
    return element(dtype) if count == 1 else f"{element(dtype)}x{count}"


@cache
def element(dtype: str) -> str:
    return dtype.partition("x")[0]


@cache
def lanes(dtype: str) -> int:
    return int(dtype.partition("x")[2] or 1)


@cache
def bits(dtype: str) -> int:
    """The width of one lane."""
    scalar = element(dtype)
    return {"bool": 1, "handle": 64, "void": 0}[scalar] if scalar.isalpha() else int(scalar.lstrip("bfloatuin"))


def size_in_bytes(dtype: str) -> int:
    return -(-bits(dtype) // 8) * lanes(dtype)


def is_float(dtype: str) -> bool:
    return dtype[1] in "lf"  # float, bfloat


def is_integer(dtype: str) -> bool:
    return dtype[0] in "iu"


def is_signed(dtype: str) -> bool:
    return dtype[0] == "i"


def is_bool(dtype: str) -> bool:
    return dtype[:2] == "bo"


def is_number(dtype: str) -> bool:
    return dtype[0] in "fiub"


@cache
def integer_range(dtype: str) -> tuple[int, int]:
    """The least and greatest value of an integer or bool type."""
    width = bits(dtype)
    return (-(1 << width - 1), (1 << width - 1) - 1) if is_signed(dtype) else (0, (1 << width) - 1)


def finite_range(dtype: str) -> tuple[float, float]:
    return (-_LARGEST[element(dtype)], _LARGEST[element(dtype)]) if is_float(dtype) else integer_range(dtype)


def wrap(value: int, dtype: str) -> int:
    """`value` as the integer type holds it. Any value but zero is a true bool."""
    low, high = integer_range(dtype)
    if low <= value <= high:
        return int(value)
    return 1 if is_bool(dtype) else (value - low) % (high - low + 1) + low


def round_to(value: float, dtype: str) -> float:
    """The nearest value of a float type. As in PyTorch and ml_dtypes, bfloat16 is reached by way of float32."""
    if dtype == "bfloat16":
        single = round_to(value, "float32")
        word = int.from_bytes(struct.pack(">f", single))
        high = (word + 0x7FFF + (word >> 16 & 1)) >> 16
        return single if math.isnan(single) else float(struct.unpack(">f", (high << 16).to_bytes(4))[0])
    try:
        rounded: float = struct.unpack(_PACKING[dtype], struct.pack(_PACKING[dtype], float(value)))[0]
    except OverflowError:
        return math.inf if value > 0 else -math.inf
    return rounded


class DataType(str):
    """A type's name, with the attributes that TVM gives it."""

    def __new__(cls, dtype: object) -> Self:
        return super().__new__(cls, normalize(dtype))

    @property
    def bits(self) -> int:
        return bits(self)

    @property
    def lanes(self) -> int:
        return lanes(self)

    @property
    def itemsize(self) -> int:
        return size_in_bytes(self)

    @property
    def type_code(self) -> int:
        """DLPack's number for this kind of type."""
        kind = element(self).rstrip("0123456789")
        return {"int": 0, "uint": 1, "float": 2, "handle": 3, "void": 3, "bfloat": 4, "bool": 6}[kind]

    def with_lanes(self, lanes: int) -> Self:
        return type(self)(vector(self, lanes))
