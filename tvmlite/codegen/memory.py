"""Loads and stores, each by the cheapest instructions that its pattern of addresses allows."""

from __future__ import annotations

from dataclasses import dataclass

from tvmlite.codegen.builder import Function, Value, constant, llvm_type, type_suffix, vector_of
from tvmlite.ir import dtypes
from tvmlite.lowering.streams import STREAM_ALIGNMENT

_WIDEST_SHUFFLED_STRIDE = 4


@dataclass(frozen=True)
class Address:
    """Lane n is `stride * n` elements past `pointer`. With no stride, `pointer` holds one address for each lane."""

    pointer: Value
    dtype: str  # of the whole value
    stride: int | None = 1
    is_ours: bool = False  # all the lanes lie in a temporary on the stack, so even idle ones may be touched
    idle_lanes_are_spare: bool = False  # and nothing uses their elements, so they may be overwritten

    @property
    def lanes(self) -> int:
        return dtypes.lanes(self.dtype)

    @property
    def stored(self) -> str:
        """A bool takes a byte."""
        return dtypes.vector("uint8", self.lanes) if dtypes.is_bool(self.dtype) else self.dtype


def element_pointer(f: Function, base: Value, dtype: str, offset: Value) -> Value:
    """Not `inbounds`: the first lane of a masked access may lie outside the buffer."""
    result = dtypes.vector("handle", max(base.lanes, offset.lanes))
    return f.emit(result, f"getelementptr [{dtypes.size_in_bytes(dtype)} x i8], {base}, {offset}")


def load(f: Function, address: Address, mask: Value | None) -> Value:
    value = _load(f, address, None if address.is_ours else mask)
    return f.binary("icmp ne", value, 0) if dtypes.is_bool(address.dtype) else value


def _load(f: Function, address: Address, mask: Value | None) -> Value:
    dtype, lanes, stride = address.stored, address.lanes, address.stride
    if stride == 1:
        return _contiguous_load(f, address.pointer, dtype, mask)
    if stride is not None and 0 < abs(stride) <= _WIDEST_SHUFFLED_STRIDE:
        start, positions, span = _span(f, address, stride)
        if mask is None and span > lanes:  # two overlapping halves reach exactly from the first lane to the last
            half = dtypes.vector(dtype, span // 2)
            shift = max(positions) + 1 - span // 2
            if shift >= 0:
                second = element_pointer(f, start, dtypes.element(dtype), constant(shift, "int64"))
                halves = [_contiguous_load(f, pointer, half, None) for pointer in (start, second)]
                return f.shuffle(
                    halves[0], halves[1], [p if p < span // 2 else p - shift + span // 2 for p in positions]
                )
        wide = _contiguous_load(f, start, dtypes.vector(dtype, span), _spread_mask(f, mask, positions, span))
        return f.shuffle(wide, None, positions)
    if stride is not None and mask is None:  # separate loads beat a gather instruction
        scalar = dtypes.element(dtype)
        pointers = [element_pointer(f, address.pointer, scalar, constant(n * stride, "int64")) for n in range(lanes)]
        return f.gathered([_contiguous_load(f, pointer, scalar, None) for pointer in pointers])
    pointers_, everyone = _pointers(f, address), constant(1, dtypes.vector("bool", lanes))
    return f.call(
        dtype,
        f"llvm.masked.gather.{type_suffix(dtype)}.v{lanes}p0",
        pointers_,
        mask or everyone,
        Value("zeroinitializer", dtype),
    )


def _contiguous_load(f: Function, pointer: Value, dtype: str, mask: Value | None) -> Value:
    if mask is None:
        return f.emit(dtype, f"load {llvm_type(dtype)}, {pointer}, align 1")
    return f.call(dtype, f"llvm.masked.load.{type_suffix(dtype)}.p0", pointer, mask, Value("zeroinitializer", dtype))


def store(f: Function, address: Address, value: Value, mask: Value | None) -> None:
    """Where lanes collide, the last one wins."""
    dtype, lanes, stride = address.stored, address.lanes, address.stride
    value = f.convert("zext", value, dtype) if dtypes.is_bool(value.dtype) else value
    if address.idle_lanes_are_spare:
        mask = None
    elif mask is not None and address.is_ours and stride == 1:  # a masked store would pin the temporary to memory
        value, mask = f.select(mask, value, _load(f, address, None)), None
    if stride == 1:
        _contiguous_store(f, address.pointer, value, mask)
    elif stride == -1 or (stride and abs(stride) <= _WIDEST_SHUFFLED_STRIDE and "avx512bw" in f.module.cpu.features):
        start, positions, span = _span(f, address, stride)
        spread = f.shuffle(value, None, [positions.index(p) if p in positions else None for p in range(span)])
        _contiguous_store(f, start, spread, _spread_mask(f, mask, positions, span))
    elif stride is not None and mask is None:
        for n in range(lanes):
            _contiguous_store(
                f,
                element_pointer(f, address.pointer, dtypes.element(dtype), constant(n * stride, "int64")),
                f.lane(value, n),
                None,
            )
    else:
        everyone = constant(1, dtypes.vector("bool", lanes))
        f.call(
            "void",
            f"llvm.masked.scatter.{type_suffix(dtype)}.v{lanes}p0",
            value,
            _pointers(f, address),
            mask or everyone,
        )


def stream(f: Function, address: Address, value: Value) -> None:
    """A contiguous store that bypasses the cache, if the array is aligned for that."""
    value = f.convert("zext", value, address.stored) if dtypes.is_bool(value.dtype) else value
    misalignment = f.binary("and", f.convert("ptrtoint", address.pointer, "int64"), STREAM_ALIGNMENT - 1)
    with f.only_if(f.binary("icmp eq", misalignment, 0)):
        f.do(f"store {value}, {address.pointer}, align {STREAM_ALIGNMENT}, !nontemporal !{{i32 1}}")
    with f.only_if(f.binary("icmp ne", misalignment, 0)):
        _contiguous_store(f, address.pointer, value, None)
    f.has_streamed = True


def _contiguous_store(f: Function, pointer: Value, value: Value, mask: Value | None) -> None:
    if mask is None:
        f.do(f"store {value}, {pointer}, align 1")
    else:
        f.call("void", f"llvm.masked.store.{type_suffix(value.dtype)}.p0", value, pointer, mask)


def _span(f: Function, address: Address, stride: int) -> tuple[Value, list[int], int]:
    """The lowest address of a strided access, each lane's position from there, and a length that holds them."""
    lowest = min(0, stride * (address.lanes - 1))
    start = element_pointer(f, address.pointer, dtypes.element(address.stored), constant(lowest, "int64"))
    return start, [stride * n - lowest for n in range(address.lanes)], abs(stride) * address.lanes


def _spread_mask(f: Function, mask: Value | None, positions: list[int], span: int) -> Value | None:
    if mask is None:
        return None if span == len(positions) else vector_of([int(p in positions) for p in range(span)], "bool")
    return f.shuffle(
        mask, constant(0, mask.dtype), [positions.index(p) if p in positions else mask.lanes for p in range(span)]
    )


def _pointers(f: Function, address: Address) -> Value:
    if address.stride is None:
        return address.pointer
    steps = vector_of([address.stride * n for n in range(address.lanes)], "int64")
    return element_pointer(f, address.pointer, dtypes.element(address.stored), steps)
