"""Writing a maths routine as Python expressions, which read the same at any number of lanes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType, ModuleType

from tvmlite.codegen.builder import Function, Module, Value, constant, llvm_type
from tvmlite.codegen.maths import coefficients32, coefficients64
from tvmlite.ir import dtypes
from tvmlite.target import Cpu

_ANY_CPU = Cpu("", "generic", "", frozenset())  # a routine knows of its CPU only `fma` and `native_half`


@dataclass(frozen=True)
class Format:
    """A floating-point type's layout, and the constants that are fitted to its precision."""

    bits: int
    fraction_bits: int
    bias: int
    coefficients: ModuleType


_FORMATS = {32: Format(32, 23, 127, coefficients32), 64: Format(64, 52, 1023, coefficients64)}


@dataclass(frozen=True)
class Routine:
    """A function to call, and the text of every symbol it needs. A symbol has the same text in every routine."""

    symbol: str
    definitions: Mapping[str, str]


class RoutineBuilder(Function):
    """A routine under construction, in a module of its own."""

    def __init__(self, name: str, lanes: int, *, fma: bool, native_half: bool) -> None:
        super().__init__(Module(_ANY_CPU))
        self.name, self.lanes, self.fma, self.native_half = name, lanes, fma, native_half
        self._parameters: list[Value] = []

    def parameter(self, element: str) -> Number:
        self._parameters.append(Value(f"%operand{len(self._parameters)}", dtypes.vector(element, self.lanes)))
        return Number(self, self._parameters[-1])

    def returning(self, result: Number, attributes: str = "alwaysinline") -> Routine:
        symbol = f"tvmlite.{self.name}.x{self.lanes}{'.fma' * self.fma}{'.f16' * self.native_half}"
        parameters = ", ".join(map(str, self._parameters))
        self.do(f"ret {result}")
        self.finish(symbol, f"define internal {llvm_type(result.value.dtype)} @{symbol}({parameters}) {attributes}")
        return Routine(symbol, MappingProxyType(self.module.definitions))


@dataclass(frozen=True)
class Number:
    """A value whose operators emit instructions. Integers compare as signed, and `>>` shifts in zeros."""

    builder: RoutineBuilder
    value: Value

    def __str__(self) -> str:
        return str(self.value)

    @property
    def is_float(self) -> bool:
        return dtypes.is_float(self.value.dtype)

    @property
    def format(self) -> Format:
        """Of this float, or of the float whose bits this is."""
        return _FORMATS[dtypes.bits(self.value.dtype)]

    @property
    def is_double(self) -> bool:
        return self.format.bits == 64

    def like(self, other: Number | float) -> Number:
        """`other`, as a constant of this type if it is a Python number."""
        return other if isinstance(other, Number) else Number(self.builder, constant(other, self.value.dtype))

    def cast(self, opcode: str, element: str) -> Number:
        return Number(self.builder, self.builder.convert(opcode, self.value, dtypes.vector(element, self.value.lanes)))

    def bits(self) -> Number:
        return self.cast("bitcast", f"int{dtypes.bits(self.value.dtype)}")

    def from_bits(self) -> Number:
        return self.cast("bitcast", f"float{dtypes.bits(self.value.dtype)}")

    def intrinsic(self, name: str, *others: Value) -> Number:
        return Number(self.builder, self.builder.intrinsic(name, self.value, *others))

    def compare(self, predicate: str, other: Number | float) -> Number:
        return self._binary(f"{'' if self.is_float else 'i'}cmp {predicate}", other)

    def equals(self, other: Number | float) -> Number:
        return self.compare("oeq" if self.is_float else "eq", other)

    def replaced(self, where: Number, by: Number | float) -> Number:
        return Number(self.builder, self.builder.select(where.value, self.like(by).value, self.value))

    def at_least(self, bound: float) -> Number:
        """One maximum instruction; a NaN stays a NaN."""
        return self.replaced(self < bound, bound)

    def at_most(self, bound: float) -> Number:
        """One minimum instruction; a NaN stays a NaN."""
        return self.replaced(self > bound, bound)

    def sign_flipped(self, word: Number) -> Number:
        """This float, negated where the top bit of `word` is set."""
        return (self.bits() ^ (word & 1 << (self.format.bits - 1))).from_bits()

    def signed_shift(self, count: int) -> Number:
        return self._binary("ashr", count)

    def _binary(self, opcode: str, other: Number | float) -> Number:
        prefix = "f" if self.is_float else ""
        return Number(self.builder, self.builder.binary(prefix + opcode, self.value, self.like(other).value))

    def __add__(self, other: Number | float) -> Number:
        return self._binary("add", other)

    def __sub__(self, other: Number | float) -> Number:
        return self._binary("sub", other)

    def __rsub__(self, other: float) -> Number:
        return self.like(other) - self

    def __mul__(self, other: Number | float) -> Number:
        return self._binary("mul", other)

    def __truediv__(self, other: Number | float) -> Number:
        return self._binary("div", other)

    def __and__(self, other: Number | int) -> Number:
        return self._binary("and", other)

    def __or__(self, other: Number | int) -> Number:
        return self._binary("or", other)

    def __xor__(self, other: Number | int) -> Number:
        return self._binary("xor", other)

    def __lshift__(self, other: Number | int) -> Number:
        return self._binary("shl", other)

    def __rshift__(self, other: Number | int) -> Number:
        return self._binary("lshr", other)

    def __lt__(self, other: Number | float) -> Number:
        return self.compare("olt" if self.is_float else "slt", other)

    def __gt__(self, other: Number | float) -> Number:
        return self.compare("ogt" if self.is_float else "sgt", other)

    def __invert__(self) -> Number:
        return self ^ -1

    def __neg__(self) -> Number:
        return Number(self.builder, self.builder.emit(self.value.dtype, f"fneg {self}"))

    def __abs__(self) -> Number:
        return self.intrinsic("fabs")


def multiply_add(a: Number, b: Number | float, c: Number | float) -> Number:
    """a * b + c. Never `llvm.fmuladd`, which would let scalar and vector code round differently."""
    return a.intrinsic("fma", a.like(b).value, a.like(c).value) if a.builder.fma else a * b + c


def polynomial(x: Number, coefficients: Sequence[float]) -> Number:
    """Horner's rule, given the constant term first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def nearest_integer(x: Number, *, times: float = 1.0, bias: int = 0) -> tuple[Number, Number]:
    """Round `x * times` without a rounding instruction, which SSE2 lacks.

    Returns the integer as a float, and a word whose low bits hold it plus `bias`.
    """
    # Floats of this size are one apart, so adding it rounds.
    shifter = 1.5 * 2.0**x.format.fraction_bits + bias
    shifted = x + shifter if times == 1.0 else multiply_add(x, times, shifter)
    return shifted - shifter, shifted.bits()
