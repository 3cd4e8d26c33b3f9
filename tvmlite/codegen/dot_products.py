"""T.dp4a: each 32-bit lane gains the dot product of four bytes with four bytes, by the best that the CPU has."""

from __future__ import annotations

from tvmlite.codegen import arithmetic
from tvmlite.codegen.builder import Function, Value, constant
from tvmlite.ir import dtypes
from tvmlite.target import Cpu

_WIDTHS = (16, 8, 4)  # in sums


def _instructions(cpu: Cpu, sums: int) -> dict[tuple[bool, bool], str]:
    """What the CPU has for this many sums at once, by whether each operand is signed."""
    has, bits = cpu.features.issuperset, 32 * sums
    if cpu.is_x86:
        vnni = has({"avx512vnni", "avx512vl"}) or (has({"avxvnni"}) and bits < 512)
        return {(False, True): f"llvm.x86.avx512.vpdpbusd.{bits}"} if vnni else {}
    needs = {(True, True, "sdot"): "dotprod", (False, False, "udot"): "dotprod", (False, True, "usdot"): "i8mm"}
    return {
        (a, b): f"llvm.aarch64.neon.{name}.v4i32.v16i8"
        for (a, b, name), feature in needs.items()
        if has({feature}) and sums == 4
    }


def add_dot_products(f: Function, total: Value, a: Value, b: Value) -> Value:
    cpu, sums = f.module.cpu, total.lanes
    if a.lanes == 2 * sums:  # lowering asks for pairs too, of which LLVM makes pmaddwd
        products = f.binary("mul", arithmetic.cast(f, a, "int32"), arithmetic.cast(f, b, "int32"))
        return f.binary("add", total, _pair_sums(f, products))
    width = next((n for n in _WIDTHS if sums % n == 0 and _instructions(cpu, n)), None)
    if width is None:
        return (_by_halves if cpu.is_x86 else _by_widening)(f, total, a, b)
    parts = [
        _natively(f, *[_slice(f, value, start, width, sums) for value in (total, a, b)])
        for start in range(0, sums, width)
    ]
    return f.gathered([f.lane(part, n) for part in parts for n in range(width)]) if parts[1:] else parts[0]


def _slice(f: Function, value: Value, start: int, count: int, sums: int) -> Value:
    each = value.lanes // sums
    return value if count == sums else f.shuffle(value, None, range(start * each, (start + count) * each))


def _natively(f: Function, total: Value, a: Value, b: Value) -> Value:
    offered = _instructions(f.module.cpu, total.lanes)
    for x, y in ((a, b), (b, a)):
        if name := offered.get((dtypes.is_signed(x.dtype), dtypes.is_signed(y.dtype))):
            return f.call(total.dtype, name, total, x, y)
    # Flipping its top bit gives a byte the other signedness, and adds to it what that bit alone is worth there.
    flipped = dtypes.vector("uint8" if dtypes.is_signed(a.dtype) else "int8", a.lanes)
    top = constant(0x80, flipped)
    shifted = _natively(f, total, f.binary("xor", Value(a.name, flipped), top), b)
    return f.binary("sub", shifted, _natively(f, constant(0, total.dtype), top, b))


def _by_halves(f: Function, total: Value, a: Value, b: Value) -> Value:
    """The even bytes, then the odd ones, as 16-bit numbers multiplied and added in pairs: x86's pmaddwd."""
    pairs = dtypes.vector("int16", a.lanes // 2)
    for shift in (8, 0):
        factors = []
        for value in (a, b):
            high = f.binary("shl", f.convert("bitcast", value, pairs), shift)
            factors.append(f.binary("ashr" if dtypes.is_signed(value.dtype) else "lshr", high, 8))
        products = f.binary("mul", *[arithmetic.cast(f, factor, "int32") for factor in factors])
        total = f.binary("add", total, _pair_sums(f, products))
    return total


def _by_widening(f: Function, total: Value, a: Value, b: Value) -> Value:
    """Products in 16 bits, which hold them exactly, then added in pairs twice: NEON's smull, saddlp and addp."""
    exact = "int16" if dtypes.is_signed(a.dtype) or dtypes.is_signed(b.dtype) else "uint16"
    products = f.binary("mul", arithmetic.cast(f, a, exact), arithmetic.cast(f, b, exact))
    return f.binary("add", total, _pair_sums(f, _pair_sums(f, products)))


def _pair_sums(f: Function, vector: Value) -> Value:
    even, odd = (
        f.shuffle(vector, None, range(n, vector.lanes, 2)) if vector.lanes > 2 else f.lane(vector, n) for n in (0, 1)
    )
    return f.binary("add", arithmetic.cast(f, even, "int32"), arithmetic.cast(f, odd, "int32"))
