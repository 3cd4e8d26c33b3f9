"""Putting the new function in the old one's terms: its parameters, its names, and the layout of its arrays."""

from __future__ import annotations

from dataclasses import replace

from tvmlite.analysis.memory import allocated_by, touched
from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.equality import structural_equal
from tvmlite.ir.expr import Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Allocate, BufferStore, For, LetStmt, Stmt, nest, sequence, serial, statements
from tvmlite.ir.traversal import Rewriter, layout_expressions, unchanged, walk, with_children
from tvmlite.legality.verdict import Objection, Relayout


def signature_objection(before: PrimFunc, after: PrimFunc) -> Objection | None:
    """Parameters match by position, and must take the same arguments."""
    if before.params is after.params and before.buffer_map is after.buffer_map:
        return None
    if len(before.params) != len(after.params):
        return Objection(
            f"the function takes {len(before.params)} parameters, but the new one takes {len(after.params)}"
        )
    rewriter = Rewriter(_counterparts(before, after))
    for old, new in zip(before.params, after.params, strict=True):
        a, b = before.buffer_map.get(old), after.buffer_map.get(new)
        if a is None or b is None:
            is_same = a is b and old.dtype == new.dtype
        else:
            layouts = layout_expressions(a), rewriter.exprs(layout_expressions(b))
            is_same = a.dtype == b.dtype and len(a.shape) == len(b.shape) and len(layouts[0]) == len(layouts[1])
            is_same = is_same and all(map(Analyzer().can_prove_equal, *layouts))
        if not is_same:
            return Objection(
                f"parameter {(a or old).name} is {_type_of(a or old)}, but {(b or new).name} is {_type_of(b or new)}"
            )
    return None


def _type_of(parameter: Buffer | Var) -> str:
    if isinstance(parameter, Var):
        return parameter.dtype
    strides = f" with strides {list(parameter.strides)}" if parameter.strides else ""
    return f"{parameter.dtype}{list(parameter.shape)}{strides}"


def _counterparts(before: PrimFunc, after: PrimFunc) -> dict[Var, Var]:
    """The old function's scalars and sizes, by the new one's."""
    pairs = list(zip(after.params, before.params, strict=True))
    for new, old in zip(after.buffers, before.buffers, strict=False):
        pairs += zip(layout_expressions(new), layout_expressions(old), strict=False)  # type: ignore[arg-type]
    return {
        new: old
        for new, old in reversed(pairs)
        if isinstance(new, Var) and isinstance(old, Var) and new.dtype == old.dtype
    }


def with_parameters_of(before: PrimFunc, after: PrimFunc) -> PrimFunc:
    """`after` over the parameters of `before`, which take the same arguments. Like parts become the same nodes."""
    if unchanged(before.params, after.params) and unchanged(tuple(before.buffers), tuple(after.buffers)):
        return after
    rewriter = Rewriter(_counterparts(before, after), dict(zip(after.buffers, before.buffers, strict=True)))
    old, new = _temporaries(before), _temporaries(after)
    in_use = {buffer.data for part in walk(after.body) for buffer in allocated_by(part).values()}
    for name in old.keys() & new.keys():
        layouts = layout_expressions(old[name]), rewriter.exprs(layout_expressions(new[name]))
        if old[name].dtype == new[name].dtype and old[name].data not in in_use and unchanged(*layouts):
            rewriter.buffers[new[name]], rewriter.variables[new[name].data] = old[name], old[name].data
    return before.with_body(_shared(before.body, rewriter.stmt(after.body)))


def _temporaries(func: PrimFunc) -> dict[str, Buffer]:
    return {buffer.name: buffer for part in walk(func.body) for buffer in allocated_by(part).values()}


def _shared(old: Stmt, new: Stmt) -> Stmt:
    """`new`, with the statements of `old` in the place of those that equal them, as far down as the two run alike."""
    olds, news = list(statements(old)), list(statements(new))
    if len(olds) == len(news) == 1 and type(old) is type(new) and len(old.children) == len(new.children) == 1:
        declared = _declared_by(old), _declared_by(new)
        if len(declared[0]) == len(declared[1]) and all(a.dtype == b.dtype for a, b in zip(*declared, strict=True)):
            if not unchanged(*declared) and not any(set(declared[0]) & set(_declared_by(part)) for part in walk(new)):
                new = Rewriter(dict(zip(declared[1], declared[0], strict=True))).stmt(new)
            return old if _are_equal(old, new) else with_children(new, [_shared(old.children[0], new.children[0])])
    for n, stmt in enumerate(news):
        if twin := next((own for own in olds if _are_equal(own, stmt)), None):
            news[n] = olds.pop(olds.index(twin))
    rest = [n for n, stmt in enumerate(news) if stmt not in statements(old)]
    if len(rest) == len(olds) == 1 and len(news) > 1:
        news[rest[0]] = _shared(olds[0], news[rest[0]])
    return sequence(news)


def _declared_by(stmt: Stmt) -> tuple[Var, ...]:
    return (stmt.loop_var,) if isinstance(stmt, For) else (stmt.var,) if isinstance(stmt, LetStmt) else ()


def _are_equal(old: Stmt, new: Stmt) -> bool:
    outer = touched(old).all == touched(new).all or bool(touched(old).windows)
    return outer and structural_equal(old, new)


def in_old_layout(before: PrimFunc, after: PrimFunc, relayout: Relayout) -> PrimFunc:
    """`after` as its callers must now use it: on a copy of the old array, with each element in its new place."""
    old, new = relayout.old, replace(relayout.new, data=relayout.new.data.fresh())

    def copy(inward: bool) -> Stmt:
        loops = [serial(Var(f"i{n}", size.dtype), size) for n, size in enumerate(old.shape)]
        element = tuple(loop.loop_var for loop in loops)
        ends = old[element], new[tuple(relayout.place(element))]
        source, target = ends if inward else ends[::-1]
        return nest(loops, BufferStore(target.buffer, source, target.indices))

    body = Rewriter(buffers={relayout.new: new}).stmt(after.body)
    back = [copy(inward=False)] if new.data in touched(body).writes else []
    arrays = {param: old if own is relayout.new else own for param, own in after.buffer_map.items()}
    return replace(after, body=Allocate(new, sequence([copy(inward=True), body, *back])), buffer_map=arrays)
