"""Writes one LLVM function as text, from Python expressions that read the same at any number of lanes."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

_FLOAT_WIDTHS = {"half": 16, "float": 32, "double": 64}

SIGN_BIT = 1 << 31


@dataclass(frozen=True)
class Routine:
    """A function to call, and the text of every symbol it needs. A symbol has the same text in every routine."""

    symbol: str
    definitions: Mapping[str, str]


class Builder:
    """A function under construction."""

    def __init__(self, name: str, lanes: int, *, fma: bool, native_half: bool) -> None:
        self.name = name
        self.lanes = lanes
        self.fma = fma
        self.native_half = native_half
        self.definitions: dict[str, str] = {}
        self._parameters: list[Value] = []
        self._lines = ["entry:"]

    def type_of(self, element: str) -> str:
        return element if self.lanes == 1 else f"<{self.lanes} x {element}>"

    def parameter(self, element: str) -> Value:
        self._parameters.append(Value(self, element, f"%operand{len(self._parameters)}"))
        return self._parameters[-1]

    def constant(self, element: str, number: float) -> Value:
        if element == "float":
            number = to_float32(number)
        # LLVM spells a constant of any float type as the bits of a double.
        text = f"0x{struct.pack('>d', number).hex()}" if element in _FLOAT_WIDTHS else str(number)
        return Value(self, element, text if self.lanes == 1 else f"splat ({element} {text})")

    def write(self, *lines: str) -> None:
        self._lines.extend(line if line.endswith(":") else f"  {line}" for line in lines)

    def emit(self, element: str, instruction: str) -> Value:
        result = Value(self, element, f"%v{len(self._lines)}")
        self.write(f"{result.name} = {instruction}")
        return result

    def intrinsic(self, name: str, *operands: Value, flag: bool | None = None) -> Value:
        """Call an intrinsic whose result has its operands' type; `flag` is a trailing scalar i1."""
        first = operands[0]
        vector = "" if self.lanes == 1 else f"v{self.lanes}"
        symbol = f"llvm.{name}.{vector}{'f' if first.is_float else 'i'}{first.width}"
        types = [operand.type for operand in operands]
        arguments = [str(operand) for operand in operands]
        if flag is not None:
            types.append("i1")
            arguments.append(f"i1 {int(flag)}")
        self.definitions[symbol] = f"declare {first.type} @{symbol}({', '.join(types)})"
        return self.emit(first.element, f"call {first.type} @{symbol}({', '.join(arguments)})")

    def finish(self, result: Value, attributes: str = "alwaysinline") -> Routine:
        symbol = f"tvmlite.{self.name}.x{self.lanes}{'.fma' * self.fma}{'.f16' * self.native_half}"
        parameters = ", ".join(map(str, self._parameters))
        header = f"define internal {result.type} @{symbol}({parameters}) nounwind {attributes} {{"
        text = "\n".join([header, *self._lines, f"  ret {result}", "}"])
        return Routine(symbol, MappingProxyType({**self.definitions, symbol: text}))


@dataclass(frozen=True)
class Value:
    """An SSA value. Operators emit instructions; integers compare as signed and `>>` shifts in zeros."""

    builder: Builder
    element: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def type(self) -> str:
        return self.builder.type_of(self.element)

    @property
    def is_float(self) -> bool:
        return self.element in _FLOAT_WIDTHS

    @property
    def width(self) -> int:
        return _FLOAT_WIDTHS.get(self.element) or int(self.element[1:])

    def like(self, other: Value | float) -> Value:
        """`other`, as a constant of this type if it is a number."""
        return other if isinstance(other, Value) else self.builder.constant(self.element, other)

    def cast(self, opcode: str, element: str) -> Value:
        return self.builder.emit(element, f"{opcode} {self} to {self.builder.type_of(element)}")

    def bits(self) -> Value:
        return self.cast("bitcast", f"i{self.width}")

    def from_bits(self) -> Value:
        return self.cast("bitcast", {width: name for name, width in _FLOAT_WIDTHS.items()}[self.width])

    def compare(self, predicate: str, other: Value | float) -> Value:
        opcode = "fcmp" if self.is_float else "icmp"
        return self.builder.emit("i1", f"{opcode} {predicate} {self}, {self.like(other).name}")

    def equals(self, other: Value | float) -> Value:
        return self.compare("oeq" if self.is_float else "eq", other)

    def replaced(self, where: Value, by: Value | float) -> Value:
        return self.builder.emit(self.element, f"select {where}, {self.like(by)}, {self}")

    def at_least(self, bound: float) -> Value:
        """One maximum instruction; a NaN stays a NaN."""
        return self.replaced(self < bound, bound)

    def at_most(self, bound: float) -> Value:
        """One minimum instruction; a NaN stays a NaN."""
        return self.replaced(self > bound, bound)

    def sign_flipped(self, word: Value) -> Value:
        """This float32, negated where the top bit of `word` is set."""
        return (self.bits() ^ (word & SIGN_BIT)).from_bits()

    def _binary(self, opcode: str, other: Value | float) -> Value:
        prefix = "f" if self.is_float else ""
        return self.builder.emit(self.element, f"{prefix}{opcode} {self}, {self.like(other).name}")

    def __add__(self, other: Value | float) -> Value:
        return self._binary("add", other)

    def __sub__(self, other: Value | float) -> Value:
        return self._binary("sub", other)

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Value | float) -> Value:
        return self._binary("mul", other)

    def __truediv__(self, other: Value | float) -> Value:
        return self._binary("div", other)

    def __and__(self, other: Value | int) -> Value:
        return self._binary("and", other)

    def __or__(self, other: Value | int) -> Value:
        return self._binary("or", other)

    def __xor__(self, other: Value | int) -> Value:
        return self._binary("xor", other)

    def __lshift__(self, other: Value | int) -> Value:
        return self._binary("shl", other)

    def __rshift__(self, other: Value | int) -> Value:
        return self._binary("lshr", other)

    def __lt__(self, other: Value | float) -> Value:
        return self.compare("olt" if self.is_float else "slt", other)

    def __gt__(self, other: Value | float) -> Value:
        return self.compare("ogt" if self.is_float else "sgt", other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __neg__(self) -> Value:
        return self.builder.emit(self.element, f"fneg {self}")

    def __abs__(self) -> Value:
        return self.builder.intrinsic("fabs", self)


def to_float32(number: float) -> float:
    return float(struct.unpack("f", struct.pack("f", number))[0])


def multiply_add(a: Value, b: Value | float, c: Value | float) -> Value:
    """a * b + c. Never `llvm.fmuladd`, which would let scalar and vector code round differently."""
    return a.builder.intrinsic("fma", a, a.like(b), a.like(c)) if a.builder.fma else a * b + c


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule, given the constant term first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def nearest_integer(x: Value, *, times: float = 1.0, bias: int = 0) -> tuple[Value, Value]:
    """Round `x * times` without a rounding instruction, which SSE2 lacks.

    Returns the integer as a float, and a word whose low bits hold it plus `bias`.
    """
    # Floats of this size are one apart, so adding it rounds.
    shifter = 1.5 * 2 ** (23 if x.element == "float" else 52) + bias
    shifted = x + shifter if times == 1.0 else multiply_add(x, times, shifter)
    return shifted - shifter, shifted.bits()
