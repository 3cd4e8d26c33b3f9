"""The names of `T` that shape a function: buffers, loops, blocks and scopes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer as BufferNode
from tvmlite.ir.buffer import BufferRegion
from tvmlite.ir.buffer import decl_buffer as make_buffer
from tvmlite.ir.expr import BufferLoad, PrimExpr
from tvmlite.ir.expr import Var as VarNode
from tvmlite.ir.stmt import Allocate, AssertStmt, AttrStmt, BufferStore, Evaluate, ForKind, Stmt, sequence
from tvmlite.ir.stmt import LetStmt as LetNode
from tvmlite.ir.traversal import substitute
from tvmlite.script import directives as d
from tvmlite.script.values import ScalarType

__all__ = [
    "Assert", "Buffer", "Let", "LetStmt", "Ptr", "SizeVar", "Var", "alloc_buffer", "alloc_local", "alloc_scalar",
    "alloc_shared", "allocate", "allocate_const", "attr", "bind", "block", "block_attr", "buffer_decl", "buffer_store",
    "buffer_var", "decl_buffer", "env_thread", "evaluate", "func_attr", "grid", "init", "iter_var", "launch_thread",
    "let", "match_buffer", "meta_var", "parallel", "prefetch", "preflattened_buffer", "reads", "realize", "sblock",
    "sblock_alloc_buffer", "sblock_attr", "serial", "target", "thread_binding", "unroll", "var", "vectorized", "where",
    "writes",
]  # fmt: skip


def _new_buffer(role: str, usual_scope: str = "global") -> Callable[..., d.NewBuffer]:
    def buffer(
        shape: Any,
        dtype: Any = "float32",
        data: VarNode | BufferNode | None = None,
        strides: Sequence[Any] | None = None,
        elem_offset: Any = None,
        scope: str = usual_scope,
        align: int = -1,
        offset_factor: int = 0,
        buffer_type: str = "",
        axis_separators: Sequence[int] | None = None,
        annotations: Any = None,
    ) -> d.NewBuffer:
        if isinstance(dtype, int | PrimExpr):
            raise TypeError(f'the sizes go in one tuple, as in (({shape}, {dtype}), "float32")')
        layout = {
            "strides": strides,
            "elem_offset": elem_offset,
            "offset_factor": offset_factor,
            "axis_separators": axis_separators,
        }
        return d.NewBuffer(
            {
                "shape": shape,
                "dtype": dtypes.normalize(dtype),
                "data": _pointer(data),
                "scope": scope,
                "data_alignment": align,
                **layout,
            },
            role,
        )

    buffer.__qualname__ = "a buffer's declaration"
    return buffer


def _pointer(value: Any) -> Any:
    """What `T.allocate` gives was a buffer until TVM 0.9, and a pointer since. Here it serves as both."""
    return value.data if isinstance(value, BufferNode) else value


class _BufferType:
    """`T.Buffer(shape, dtype)`, or as it was once written, `T.Buffer[shape, dtype]`."""

    __call__ = staticmethod(_new_buffer("type"))

    def __getitem__(self, key: Any) -> d.NewBuffer:
        has_dtype = isinstance(key, tuple) and len(key) == 2 and isinstance(key[1], str | ScalarType)
        return self(*key) if has_dtype else self(key)


Buffer = _BufferType()
alloc_buffer = sblock_alloc_buffer = _new_buffer("scratch")
decl_buffer = buffer_decl = _new_buffer("view")
alloc_local, alloc_shared = _new_buffer("scratch", "local"), _new_buffer("scratch", "shared")


def alloc_scalar(dtype: str = "float32", scope: str = "local") -> d.NewVar:
    """A scalar that is assigned later."""
    return var(dtype)


def view(buffer: BufferNode, *shape: Any) -> d.NewBuffer:
    """`A.view(4, 8)`: the elements of a dense buffer in another shape."""
    sizes = make_buffer(shape[0] if len(shape) == 1 else shape).shape
    if buffer.strides or ops.as_int(ops.product(sizes) - buffer.span()):
        raise ValueError(f"{buffer.name} is not {list(sizes)} dense elements; use T.decl_buffer(..., data=)")
    return decl_buffer(sizes, buffer.dtype, buffer.data, None, buffer.elem_offset, buffer.storage_scope)


def match_buffer(param: Any, shape: Any = None, dtype: Any = None, *details: Any, **options: Any) -> d.NewBuffer:
    """The array behind a handle parameter, or inside a block, a window onto a region."""
    if isinstance(param, VarNode):
        if shape is None:
            raise TypeError(f'the buffer of a parameter needs a shape: T.match_buffer({param}, (8, 8), "float32")')
        source: VarNode | BufferRegion = param
    else:
        source = region = _region(param)
        shape = [part.extent for part in region.region] if shape is None else shape
        dtype = dtype or region.buffer.dtype
    return d.NewBuffer(Buffer(shape, dtype or "float32", *details, **options).options, "match", source)


def allocate(
    extents: Any, dtype: str, scope: str = "global", condition: Any = None, annotations: Any = None
) -> d.NewBuffer:
    """Raw memory, to index or to give to `T.decl_buffer(..., data=)`."""
    return decl_buffer(extents, dtype, scope=scope)


def allocate_const(data: Sequence[Any], dtype: str, extents: Any, annotations: Any = None) -> d.Scope:
    """Raw memory that starts with the values of `data`."""
    buffer = make_buffer(extents, dtype, "constants")
    if len(data) != ops.as_int(buffer.span()):
        raise ValueError(f"there are {len(data)} value(s) for the extents {extents}")
    places = itertools.product(*[range(ops.as_int(size) or 0) for size in buffer.shape]) if len(data) else ()
    stores = [
        BufferStore(buffer, ops.fitted(value, buffer.dtype), tuple(map(ops.const, at)))
        for at, value in zip(places, data, strict=True)
    ]
    return d.Scope(lambda body: Allocate(buffer, sequence([*stores, body])), buffer)


def _loop(kind: ForKind) -> Callable[..., d.Loop]:
    def loop(start: Any, stop: Any = None, step: Any = None, *, annotations: Mapping[str, Any] | None = None) -> d.Loop:
        start, stop = (0, start) if stop is None else (start, stop)
        start, stop, step = (
            ops.as_index(x) if isinstance(x, PrimExpr) else x for x in (start, stop, 1 if step is None else step)
        )
        return d.Loop(start, stop, step, kind, None, d.plain_attrs(annotations or {}))

    loop.__qualname__ = "a loop"
    return loop


serial = _loop(ForKind.SERIAL)
parallel = _loop(ForKind.PARALLEL)
vectorized = _loop(ForKind.VECTORIZED)
unroll = _loop(ForKind.UNROLLED)


def thread_binding(start: Any, stop: Any = None, thread: str | None = None, *, annotations: Any = None) -> d.Loop:
    stop, thread = (None, stop) if thread is None else (stop, thread)
    if not isinstance(thread, str):
        raise TypeError('write T.thread_binding(extent, thread="threadIdx.x")')
    loop = serial(start, stop, annotations=annotations)
    return d.Loop(loop.start, loop.stop, 1, ForKind.THREAD_BINDING, thread, loop.annotations)


def env_thread(thread_tag: str, dtype: str = "int32") -> d.NewVar:
    return d.NewVar(dtypes.normalize(dtype), thread=str(thread_tag))


def launch_thread(thread: VarNode | str, extent: Any) -> d.Launch:
    """A loop that is bound to `thread`, over the body of a `with` or else the statements that follow."""
    if not isinstance(thread, VarNode | str):
        raise TypeError('write T.launch_thread("threadIdx.x", extent)')
    return d.Launch(thread, ops.integer(extent, "the number of threads"))


def grid(*extents: Any) -> d.Grid:
    """Nested loops, one for each extent or (start, stop) pair."""
    if any(isinstance(extent, list) for extent in extents):
        raise TypeError("T.grid takes each extent as an argument: T.grid(4, 8), or T.grid(*shape)")
    return d.Grid(tuple(serial(*extent) if isinstance(extent, tuple) else serial(extent) for extent in extents))


def block(name: str = "", no_realize: bool = False) -> d.OpenBlock:
    if not isinstance(name, str):
        raise TypeError('T.block takes a name, as in T.block("C"); declare its axes inside it with T.axis.remap')
    return d.OpenBlock(name)


def init() -> d.OpenInit:
    return d.OpenInit()


def _region(item: Any) -> BufferRegion:
    if isinstance(item, BufferLoad):
        return BufferRegion.of(item)
    if isinstance(item, BufferNode):
        return item.whole()
    if not isinstance(item, BufferRegion):
        raise TypeError(f"expected part of a buffer, such as A[i, 0:4], not {item!r:.60}")
    return item


def _regions(items: Sequence[Any]) -> tuple[BufferRegion, ...]:
    return tuple(_region(part) for item in items for part in (item if isinstance(item, tuple | list) else [item]))


def reads(*regions: Any) -> d.BlockPart:
    return d.emitted(d.BlockPart("reads", _regions(regions)))


def writes(*regions: Any) -> d.BlockPart:
    return d.emitted(d.BlockPart("writes", _regions(regions)))


def where(predicate: Any, *values: Any) -> d.BlockPart:
    if values:
        raise TypeError("T.where guards a block; to choose between values, write T.if_then_else(condition, a, b)")
    return d.emitted(d.BlockPart("where", ops.cast(predicate, "bool")))


def block_attr(attrs: Mapping[str, Any]) -> d.BlockPart:
    return d.emitted(d.BlockPart("block_attr", d.plain_attrs(attrs)))


sblock, sblock_attr = block, block_attr


def func_attr(attrs: Mapping[str, Any]) -> d.FuncAttrs:
    return d.emitted(d.FuncAttrs(d.plain_attrs(attrs)))


def target(config: Any, host: Any = None) -> Any:
    """A target, as an attribute: its text or its dict."""
    return d.plain_value(config) if isinstance(config, Mapping) else str(config)


def preflattened_buffer(*details: Any, **options: Any) -> None:
    """An old note on a flattened buffer's former shape, which nothing needs."""


def realize(region: Any, storage_scope: str = "", condition: Any = True) -> d.Scope:
    """An old note on where a buffer lives. Its declaration has allocated it already."""
    _region(region)
    return d.Scope(lambda body: body)


def prefetch(buffer: BufferNode, bounds: Any = ()) -> None:
    """A hint, which is dropped."""


def evaluate(value: Any) -> Stmt:
    return d.emitted(Evaluate(ops.convert(d.operand(_pointer(value)))))


def assertion(condition: Any, message: Any) -> Stmt:
    match message:
        case (str(), [*parts]):  # TVM prints the kind of error, then the parts of its text
            message = "".join(map(str, parts))
    return AssertStmt(ops.cast(condition, "bool"), "assertion failed" if message is None else str(message))


def Assert(condition: Any, message: Any) -> d.Scope:  # noqa: N802
    check = assertion(condition, message)
    return d.Scope(lambda body: sequence([check, body]))


def buffer_store(buffer: BufferNode, value: Any, indices: Any) -> Stmt:
    if not isinstance(buffer, BufferNode):
        raise TypeError("write T.buffer_store(buffer, value, [indices...])")
    element = ops.convert(buffer[indices])
    return d.emitted(BufferStore(buffer, ops.fitted(value, element.dtype), element.operands))


def attr(node: Any, attr_key: str | None = None, value: Any = None) -> d.Scope:
    """`T.attr(subject, key, value)`, or `T.attr({key: value})` for notes on nothing in particular."""
    subject, notes = (0, node) if attr_key is None else (d.plain_value(node), {attr_key: value})
    if not isinstance(notes, Mapping):
        raise TypeError('write T.attr(subject, "key", value)')
    values = {str(key): ops.convert(note) for key, note in notes.items()}

    def wrap(body: Stmt) -> Stmt:
        for key, note in reversed(values.items()):
            body = AttrStmt(subject, key, note, body)
        return body

    return d.Scope(wrap)


def iter_var(v: Any, dom: Any = None, iter_type: str = "", thread_tag: str = "") -> str:
    """The subject of a `T.attr`. It declares nothing, so only its name is kept."""
    return str(v)


def var(dtype: str, name: str = "") -> d.NewVar:
    return d.NewVar(dtypes.normalize(dtype))


def Var(name: str = "", dtype: str = "int32") -> d.NewVar:  # noqa: N802
    return var(dtype)


SizeVar = Var


def buffer_var(dtype: str, storage_scope: str = "global") -> d.NewVar:
    return var("handle")


class _PointerType:
    """`T.Ptr[T.float32]`, the old spelling of `T.handle("float32")`."""

    def __call__(self, *details: Any) -> d.NewVar:
        return var("handle")

    __getitem__ = __call__


Ptr = _PointerType()


def bind(value: Any, type_annotation: Any = None, *, var: VarNode | None = None) -> d.NewVar | d.Scope:
    """A let: the value is computed here, once."""
    if var is None:
        return d.NewVar(None if type_annotation is None else dtypes.normalize(type_annotation), ops.convert(value))
    if not isinstance(var, VarNode):
        raise TypeError("a let binds a variable, such as one made by T.int32()")
    bound = ops.cast(value, var.dtype)
    return d.Scope(lambda body: LetNode(var, bound, body), var)


LetStmt = bind


def Let(expr: Any, where: Mapping[VarNode, Any]) -> PrimExpr:  # noqa: N802
    """`expr` with each variable of `where` standing for its value."""
    if not isinstance(where, Mapping) or not all(isinstance(key, VarNode) for key in where):
        raise TypeError("write T.Let(expression, where={x: value}), after x = T.int32()")
    return substitute(ops.convert(expr), where)


class _Let:
    """`with T.let(v, e):`, and the annotations `T.let` and `T.let[T.int32]`."""

    def __call__(self, variable: VarNode, value: Any, body: Any = None) -> d.NewVar | d.Scope | PrimExpr:
        return bind(value, var=variable) if body is None else Let(body, {variable: value})

    def __getitem__(self, annotation: Any) -> Any:
        return annotation


let = _Let()


def meta_var(value: Any) -> d.MetaValue:
    return d.MetaValue(value)
