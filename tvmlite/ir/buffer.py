"""Buffers, and the ranges and regions that describe parts of them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tvmlite.error import InvalidIRError
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import Add, Broadcast, BufferLoad, Call, IntImm, Operand, PrimExpr, Ramp, Sub, Var, node
from tvmlite.ir.node import Node, cached_attribute, cached_on_node

READ_MASK, WRITE_MASK = 1, 2


@node
class Range(Node):
    """The integers from `min` up to, and not including, `min + extent`."""

    min: PrimExpr
    extent: PrimExpr

    @staticmethod
    def from_min_extent(start: Operand, extent: Operand) -> Range:
        start, extent = ops.match_types(start, extent)
        return Range(ops.integer(start, "the start of a range"), extent)

    @staticmethod
    def between(start: Operand, stop: Operand) -> Range:
        start, stop = ops.match_types(start, stop)
        ops.integer(stop, "the end of a range")
        extent = _difference(stop, start)
        if isinstance(extent, Sub) and (wide := ops.as_index(start)) is not start:  # the difference could wrap
            return Range.between(wide, ops.as_index(stop))
        return Range(start, extent)

    @cached_attribute
    def stop(self) -> PrimExpr:
        """The inverse of `between`, so that a range survives printing and parsing."""
        return self.min + self.extent


def _difference(stop: PrimExpr, start: PrimExpr) -> PrimExpr:
    if isinstance(stop, Add) and stop.a is start:
        return stop.b
    (stop_base, stop_offset), (start_base, start_offset) = _base_and_offset(stop), _base_and_offset(start)
    return ops.const(stop_offset - start_offset, stop.dtype) if stop_base is start_base else stop - start


def _base_and_offset(expr: PrimExpr) -> tuple[PrimExpr, int]:
    if isinstance(expr, Add | Sub) and isinstance(expr.b, IntImm):
        return expr.a, expr.b.value if isinstance(expr, Add) else -expr.b.value
    return expr, 0


@node
class Buffer(Node):
    """An n-dimensional array in the memory that `data` points to; row-major unless it has `strides`."""

    name: str
    shape: tuple[PrimExpr, ...]
    dtype: str
    data: Var
    strides: tuple[PrimExpr, ...]
    elem_offset: PrimExpr
    storage_scope: str = "global"
    data_alignment: int = 64
    offset_factor: int = 1
    axis_separators: tuple[int, ...] = ()

    def scope(self) -> str:
        return self.storage_scope

    def like(
        self, name: str, *, shape: Iterable[Operand] | None = None, scope: str | None = None, dtype: str | None = None
    ) -> Buffer:
        """A new dense buffer with memory of its own, otherwise as this one unless told."""
        shape = self.shape if shape is None else tuple(shape)
        return decl_buffer(shape, dtype or self.dtype, name, scope=scope or self.storage_scope)

    def __getitem__(self, key: Any) -> Any:
        """A load or, with slices, a region."""
        parts = tuple(key) if isinstance(key, tuple | list) else (key,)
        if not any(isinstance(part, slice) for part in parts):
            return BufferLoad(self, parts)
        self._check_rank(len(parts))
        if isinstance(last := parts[-1], slice) and last.step is not None and ops.as_int(ops.convert(last.step)) != 1:
            return self[(*parts[:-1], _strided(last, self.shape[-1]))]
        return BufferRegion(self, tuple(_range_of(part, size) for part, size in zip(parts, self.shape, strict=True)))

    def __iter__(self) -> Any:
        raise InvalidIRError(f"cannot iterate over buffer {self.name}; loop over range({self.name}.shape[0])")

    def _check_rank(self, count: int) -> None:
        if count != len(self.shape):
            example = ", ".join(f"i{n}" for n in range(len(self.shape))) or "()"
            raise InvalidIRError(
                f"{self.name} has {len(self.shape)} dimension(s) but is given {count} index(es); "
                f"write {self.name}[{example}]"
            )

    def checked_indices(self, indices: Sequence[Operand]) -> tuple[PrimExpr, ...]:
        self._check_rank(len(indices))
        if all([isinstance(index, PrimExpr) and index.dtype == "int32" for index in indices]):  # the commonest
            return tuple(indices)  # type: ignore[arg-type]
        exprs = tuple([_as_ramp(ops.convert(index)) for index in indices])
        for index in exprs:
            if not dtypes.is_integer(index.dtype):
                raise InvalidIRError(
                    f"an index of {self.name} must be an integer, but `{index}` is {index.dtype}; "
                    'use // or T.Cast("int32", ...)'
                )
        if any(dtypes.lanes(index.dtype) > 1 for index in exprs[:-1]):
            raise InvalidIRError(f"only the last index of {self.name} may be a vector")
        return exprs

    def access_dtype(self, indices: Sequence[PrimExpr]) -> str:
        lanes = dtypes.lanes(indices[-1].dtype) if indices else 1
        return self.dtype if lanes == 1 else dtypes.vector(self.dtype, lanes * dtypes.lanes(self.dtype))

    @cached_on_node
    def whole(self) -> BufferRegion:
        return BufferRegion(self, tuple(Range.from_min_extent(0, size) for size in self.shape))

    def effective_strides(self, dtype: str | None = None) -> tuple[PrimExpr, ...]:
        """The distance in elements between neighbours along each dimension, worked out in `dtype`."""
        sizes = [ops.cast(size, dtype or size.dtype) for size in self.strides or self.shape]
        return tuple(sizes if self.strides else [ops.product(sizes[n + 1 :]) for n in range(len(sizes))])

    def offset_of(self, indices: Sequence[Operand]) -> list[PrimExpr]:
        """As in TVM, an element's offset along each axis of memory. A CPU's memory has one."""
        return [self.element_offset(self.checked_indices(indices))]

    def element_offset(self, indices: Sequence[PrimExpr], dtype: str | None = None) -> PrimExpr:
        """How many elements past `data` an element lies, worked out in `dtype`."""
        offset = ops.cast(self.elem_offset, dtype or self.elem_offset.dtype)
        for index, stride in zip(indices, self.effective_strides(dtype), strict=True):
            offset += ops.cast(index, dtypes.vector(dtype or index.dtype, dtypes.lanes(index.dtype))) * stride
        return offset

    def span(self, dtype: str | None = None) -> PrimExpr:
        """How many elements of memory the buffer reaches over."""
        if self.strides:
            return ops.cast(self.strides[0], dtype or self.strides[0].dtype) * self.shape[0]
        return ops.product(ops.cast(size, dtype or size.dtype) for size in self.shape)

    def access_ptr(
        self,
        access_mask: str | int,
        ptr_type: str = "handle",
        content_lanes: int = 1,
        offset: Operand = 0,
        extent: Operand | None = None,
    ) -> PrimExpr:
        """A pointer to pass to an opaque call, which may read ("r"), write ("w") or do both ("rw") through it."""
        if isinstance(access_mask, str):
            if not access_mask or access_mask.strip("rw"):
                raise InvalidIRError(f'an access mask is "r", "w" or "rw", not {access_mask!r}')
            access_mask = READ_MASK * ("r" in access_mask) + WRITE_MASK * ("w" in access_mask)
        element = Call(self.dtype, "type_annotation", ())
        reach = self.span() - offset if extent is None else ops.convert(extent)
        return Call(
            "handle", "tvm_access_ptr", (element, self.data, self.elem_offset + offset, reach, ops.convert(access_mask))
        )

    def vector_indices(self, begin: Any, dtype: str) -> tuple[PrimExpr, ...]:
        """The indices of a `dtype` value whose first lane is at `begin`."""
        indices = self.checked_indices(begin if isinstance(begin, tuple | list) else [begin])
        count = dtypes.lanes(dtypes.normalize(dtype)) // dtypes.lanes(self.dtype)
        if count == 1 or dtypes.lanes(indices[-1].dtype) > 1:
            return indices
        return (*indices[:-1], Ramp(indices[-1], ops.const(1, indices[-1].dtype), count))

    def vload(self, begin: Any, dtype: str | None = None) -> PrimExpr:
        return BufferLoad(self, self.vector_indices(begin, dtype or self.dtype))

    def vstore(self, begin: Any, value: Operand) -> Node:
        from tvmlite.ir.stmt import BufferStore

        value = ops.convert(value)
        return BufferStore(self, value, self.vector_indices(begin, value.dtype))


def _as_ramp(index: PrimExpr) -> PrimExpr:
    """A ramp that is moved by a scalar is a ramp, and so a contiguous or strided access."""
    if not isinstance(index, Add | Sub) or index.dtype in dtypes.SCALARS:
        return index
    match _as_ramp(index.a), _as_ramp(index.b):
        case Ramp() as ramp, Broadcast(value=shift):
            return Ramp(ops.binary(type(index), ramp.base, shift), ramp.stride, ramp.lanes)
        case Broadcast(value=shift), Ramp() as ramp if isinstance(index, Add):
            return Ramp(shift + ramp.base, ramp.stride, ramp.lanes)
    return index


def _strided(part: slice, size: PrimExpr) -> Ramp:
    """TVM prints a strided vector as `A[0:8:2]`."""
    span, step = _range_of(slice(part.start, part.stop), size), ops.as_int(ops.convert(part.step))
    if step is None or step < 1:
        raise InvalidIRError("the step of a slice is a positive constant; otherwise use T.Ramp(start, step, lanes)")
    return Ramp(span.min, ops.const(step, span.min.dtype), ops.lane_count(-(-span.extent // step)))


def _range_of(part: Any, size: PrimExpr) -> Range:
    if not isinstance(part, slice):
        return Range.from_min_extent(ops.integer(part, "an index"), 1)
    if part.step is not None and ops.as_int(ops.convert(part.step)) != 1:
        raise InvalidIRError("only the last index of a buffer may have a step, and then no other may be a slice")
    return Range.between(0 if part.start is None else part.start, size if part.stop is None else part.stop)


@node
class BufferRegion(Node):
    """A box of a buffer's elements."""

    buffer: Buffer
    region: tuple[Range, ...]

    @staticmethod
    def of(load: BufferLoad) -> BufferRegion:
        ranges = [
            Range(index.base, index.stride * (index.lanes - 1) + 1)
            if isinstance(index, Ramp)
            else Range.from_min_extent(index, 1)
            for index in load.indices
        ]
        return BufferRegion(load.buffer, tuple(ranges))

    def as_expr(self) -> PrimExpr:
        """As a value, `A[i, 0:4]` is a vector."""
        *outer, last = self.region
        if any(ops.as_int(part.extent) != 1 for part in outer):
            raise InvalidIRError(f"`{self}` is a region, not a value: only its last index may be a slice")
        one = ops.const(1, last.min.dtype)
        index = last.min if last.extent is one else Ramp(last.min, one, ops.lane_count(last.extent))
        return BufferLoad(self.buffer, (*[part.min for part in outer], index))


def decl_buffer(
    shape: Any,
    dtype: str | None = None,
    name: str = "buffer",
    data: Var | None = None,
    strides: Sequence[Operand] | None = None,
    elem_offset: Operand | None = None,
    scope: str = "",
    data_alignment: int = -1,
    offset_factor: int = 0,
    buffer_type: str = "",
    axis_separators: Sequence[int] | None = None,
) -> Buffer:
    """A buffer. With an `offset_factor` and no `elem_offset`, the offset is a new variable."""
    sizes = tuple(
        ops.integer(size, "a buffer's size") for size in (shape if isinstance(shape, tuple | list) else [shape])
    )
    dtype = dtypes.normalize(dtype or "float32")
    if any((ops.as_int(size) or 0) < 0 for size in sizes):
        raise InvalidIRError(f"a buffer's sizes cannot be negative: {list(sizes)}")
    if strides and len(strides) != len(sizes):
        raise InvalidIRError(f"a buffer of {len(sizes)} dimension(s) needs as many strides, not {len(strides)}")
    if data is not None and not (isinstance(data, Var) and data.dtype == "handle"):
        raise InvalidIRError("a buffer's data must be a handle, such as A.data")
    if dtype == "void" or not isinstance(scope, str):
        raise InvalidIRError("a buffer needs a dtype and a scope given as text")
    index_type = sizes[0].dtype if sizes else "int32"
    if elem_offset is None:
        elem_offset = Var(f"{name}_elem_offset", index_type) if offset_factor else ops.const(0, index_type)
    return Buffer(
        name,
        sizes,
        dtype,
        Var(name, "handle") if data is None else data,
        tuple(ops.integer(stride, "a stride") for stride in strides or ()),
        ops.integer(elem_offset, "elem_offset"),
        scope or "global",
        int(data_alignment) if data_alignment > 0 else 64,
        int(offset_factor) or 1,
        tuple(map(int, axis_separators or ())),
    )
