"""Writing LLVM IR as text."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from tvmlite.ir import dtypes
from tvmlite.target import Cpu


@cache
def llvm_type(dtype: str) -> str:
    """A 16-bit float is held as its bits, so that only our own conversions ever touch one, as a "half"."""
    scalar = dtypes.element(dtype)
    name = {"float32": "float", "float64": "double", "half": "half", "handle": "ptr", "void": "void"}.get(
        scalar
    ) or f"i{dtypes.bits(scalar)}"
    return name if dtypes.lanes(dtype) == 1 else f"<{dtypes.lanes(dtype)} x {name}>"


def type_suffix(dtype: str) -> str:
    """A type as it is spelt in the name of an overloaded intrinsic."""
    scalar = (
        "p0"
        if dtypes.element(dtype) == "handle"
        else f"{'f' if dtypes.is_float(dtype) and dtypes.bits(dtype) > 16 else 'i'}{dtypes.bits(dtype)}"
    )
    return scalar if dtypes.lanes(dtype) == 1 else f"v{dtypes.lanes(dtype)}{scalar}"


def escaped(text: str) -> str:
    """Text as it can stand between LLVM's quotes."""
    return "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in text.encode(errors="replace"))


class Value(NamedTuple):
    name: str  # a register, or a constant
    dtype: str

    def __str__(self) -> str:
        return f"{llvm_type(self.dtype)} {self.name}"

    @property
    def lanes(self) -> int:
        return dtypes.lanes(self.dtype)


def constant(number: float, dtype: str) -> Value:
    scalar = dtypes.element(dtype)
    if scalar == "float16":
        text = str(struct.unpack("h", struct.pack("e", number))[0])
    elif scalar == "bfloat16":
        text = str(struct.unpack(">hh", struct.pack(">f", dtypes.round_to(number, scalar)))[0])
    elif dtypes.is_float(scalar):
        text = f"0x{struct.pack('>d', dtypes.round_to(number, scalar)).hex()}"
    else:
        text = (
            str(bool(number)).lower()
            if scalar == "bool"
            else str(dtypes.wrap(int(number), f"int{dtypes.bits(scalar)}"))
        )
    return Value(text if dtypes.lanes(dtype) == 1 else f"splat ({llvm_type(scalar)} {text})", dtype)


def vector_of(numbers: Sequence[int | None], scalar: str) -> Value:
    """A constant vector; None is a lane that does not matter."""
    lanes = [f"{llvm_type(scalar)} poison" if n is None else str(constant(n, scalar)) for n in numbers]
    return Value(f"<{', '.join(lanes)}>", dtypes.vector(scalar, len(numbers)))


class Module:
    def __init__(self, cpu: Cpu) -> None:
        self.cpu = cpu
        self.definitions: dict[str, str] = {}  # by symbol
        self.externals: set[str] = set()  # what the program itself calls, and someone else must define
        self.imports: list[str] = []  # LLVM text to link in
        self.calls_intrinsics = False  # whether the program itself names any of LLVM's
        self.counter = itertools.count()

    def string(self, text: str) -> Value:
        symbol = f".text{next(self.counter)}"
        size = len(text.encode(errors="replace")) + 1
        self.definitions[symbol] = f'@{symbol} = private constant [{size} x i8] c"{escaped(text)}\\00"'
        return Value(f"@{symbol}", "handle")

    def text(self) -> str:
        return "\n".join([f'target triple = "{self.cpu.triple}"', *self.definitions.values()])


class Function:
    """One function being written, an instruction at a time."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.allocas: list[str] = []
        self.lines: list[str] = []
        self.block = "start"
        self.has_streamed = False
        self.effects = 0  # calls so far that are not known to be pure

    def finish(self, symbol: str, header: str) -> None:
        body = [*self.allocas, "  br label %start", "start:", *self.lines]
        self.module.definitions[symbol] = "\n".join([f'{header} nounwind "prefer-vector-width"="512" {{', *body, "}"])

    def fresh(self, stem: str = "v") -> str:
        return f"{stem}{next(self.module.counter)}"

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def emit(self, dtype: str, instruction: str) -> Value:
        value = Value(f"%{self.fresh()}", dtype)
        self.lines.append(f"  {value.name} = {instruction}")
        return value

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    def alloca(self, size: int, align: int = 64) -> Value:
        value = Value(f"%{self.fresh('stack')}", "handle")
        self.allocas.append(f"  {value.name} = alloca [{size} x i8], align {align}")
        return value

    def binary(self, opcode: str, a: Value, b: Value | float) -> Value:
        b = b if isinstance(b, Value) else constant(b, a.dtype)
        return self.emit(dtypes.vector("bool", a.lanes) if "cmp" in opcode else a.dtype, f"{opcode} {a}, {b.name}")

    def convert(self, opcode: str, value: Value, dtype: str) -> Value:
        return self.emit(dtype, f"{opcode} {value} to {llvm_type(dtype)}")

    def select(self, test: Value, a: Value, b: Value) -> Value:
        return self.emit(a.dtype, f"select {test}, {a}, {b}")

    def frozen(self, value: Value) -> Value:
        """The same value, with some fixed bits wherever it was undef or poison. This costs no instruction."""
        return self.emit(value.dtype, f"freeze {value}") if value.name.startswith("%") else value

    def shuffle(self, a: Value, b: Value | None, picks: Sequence[int | None]) -> Value:
        return self.emit(
            dtypes.vector(a.dtype, len(picks)),
            f"shufflevector {a}, {b or Value('poison', a.dtype)}, {vector_of(picks, 'int32')}",
        )

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        wide = dtypes.vector(value.dtype, lanes)
        if not value.name.startswith("%"):
            return Value(f"splat ({value})", wide)
        first = self.emit(wide, f"insertelement {llvm_type(wide)} poison, {value}, i64 0")
        return self.emit(wide, f"shufflevector {first}, {Value('poison', wide)}, <{lanes} x i32> zeroinitializer")

    def lane(self, vector: Value, index: int) -> Value:
        return self.emit(dtypes.element(vector.dtype), f"extractelement {vector}, i64 {index}")

    def gathered(self, scalars: Sequence[Value]) -> Value:
        vector = Value("poison", dtypes.vector(scalars[0].dtype, len(scalars)))
        for n, scalar in enumerate(scalars):
            vector = self.emit(vector.dtype, f"insertelement {vector}, {scalar}, i64 {n}")
        return vector

    def call(self, dtype: str, symbol: str, *arguments: Value, declare: bool = True, flags: str = "") -> Value:
        name, result = f'@"{escaped(symbol)}"', llvm_type(dtype)
        if declare:
            self.module.definitions.setdefault(
                symbol, f"declare {result} {name}({', '.join(llvm_type(a.dtype) for a in arguments)})"
            )
        instruction = f"call {flags} {result} {name}({', '.join(map(str, arguments))})"
        if dtype != "void":
            return self.emit(dtype, instruction)
        self.do(instruction)
        return constant(0, "int32")

    def intrinsic(self, name: str, *arguments: Value, flags: str = "") -> Value:
        """An LLVM intrinsic whose result has the type of its first argument."""
        return self.call(arguments[0].dtype, f"llvm.{name}.{type_suffix(arguments[0].dtype)}", *arguments, flags=flags)

    @contextmanager
    def only_if(self, test: Value) -> Iterator[None]:
        then, after = self.fresh("then"), self.fresh("after")
        self.do(f"br {test}, label %{then}, label %{after}")
        self.start(then)
        yield
        self.do(f"br label %{after}")
        self.start(after)

    @contextmanager
    def counting(self, first: Value, stop: Value, hints: str = "") -> Iterator[Value]:
        """A loop over 64-bit integers."""
        body, latch, after, before = self.fresh("loop"), self.fresh("latch"), self.fresh("after"), self.block
        self.do(f"br {self.binary('icmp slt', first, stop)}, label %{body}, label %{after}")
        self.start(body)
        counter = self.emit("int64", f"phi i64 [{first.name}, %{before}], [%{latch}.next, %{latch}]")
        yield counter
        self.do(f"br label %{latch}")
        self.start(latch)
        self.do(f"%{latch}.next = add nsw {counter}, 1")
        more = self.binary("icmp slt", Value(f"%{latch}.next", "int64"), stop)
        self.do(f"br {more}, label %{body}, label %{after}{hints}")
        self.start(after)
