"""Replace each call of another function of the module by a copy of that function's body."""

from __future__ import annotations

from dataclasses import replace

from tvmlite import limits
from tvmlite.analysis.memory import allocated_by, touched
from tvmlite.arith.analyzer import Analyzer
from tvmlite.error import BuildError
from tvmlite.ir import dtypes, ops
from tvmlite.ir import stmt as s
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import BufferLoad, Call, PrimExpr, StringImm, Var
from tvmlite.ir.function import IRModule, PrimFunc
from tvmlite.ir.node import room_to_recurse
from tvmlite.ir.traversal import Renewer, Rewriter, map_statements, substitute, walk


def inline_calls(mod: IRModule, name: str) -> PrimFunc:
    """`mod[name]` with no calls left to other functions of `mod`."""
    with room_to_recurse():
        return _Inliner(mod).function(name, ())


class _Inliner:
    def __init__(self, mod: IRModule) -> None:
        self.mod = mod
        self.done: dict[str, PrimFunc] = {}
        self.statements = 0

    def function(self, name: str, callers: tuple[str, ...]) -> PrimFunc:
        if name in callers:
            cycle = " -> ".join([*callers[callers.index(name) :], name])
            raise BuildError(f"{name} calls itself ({cycle}); calls are inlined, so write the recursion as a loop")
        if len(callers) > limits.NESTING:
            raise BuildError(f"calls are nested deeper than the limit of {limits.NESTING} levels")
        if name not in self.done:
            func = self.mod[name]
            self.done[name] = self.expanded(func, (*callers, name)) if any(map(_call_in, walk(func.body))) else func
        return self.done[name]

    def expanded(self, func: PrimFunc, callers: tuple[str, ...]) -> PrimFunc:
        owners = {buffer.data: buffer for buffer in func.buffers}
        windows: set[Var] = set()
        for part in walk(func.body):
            owners.update(allocated_by(part))
            windows.update(window.buffer.data for window in getattr(part, "match_buffers", ()))

        def rewrite(stmt: s.Stmt) -> s.Stmt:
            if (call := _call_in(stmt)) is None:
                return stmt
            name, arguments = call
            place = f"{callers[-1]} calls {name}"
            if name not in self.mod.functions:
                raise BuildError(f"{place}, which is not in the module; build the whole module, not one function")
            callee = self.function(name, callers)
            self.statements += sum(1 for _ in walk(callee.body))
            if self.statements > limits.INLINED_STATEMENTS:
                raise BuildError(f"inlining calls adds more than the limit of {limits.INLINED_STATEMENTS:,} statements")
            return _CallSite(place, owners, windows).body(callee, arguments)

        return func.with_body(map_statements(func.body, rewrite))


def _call_in(stmt: s.Stmt) -> tuple[str, list[PrimExpr]] | None:
    match stmt:
        case s.Evaluate(value=Call(op="call_function", args=[StringImm(value=name), *arguments])):
            return name, arguments
    return None


class _CallSite:
    """Binds a callee's parameters to one call's arguments. `headers` go around its body, outermost first."""

    def __init__(self, place: str, owners: dict[Var, Buffer], windows: set[Var]) -> None:
        self.place, self.owners, self.windows = place, owners, windows
        self.values: dict[Var, PrimExpr] = {}
        self.headers: list[s.Stmt] = []
        self.checks: list[s.Stmt] = []

    def refuse(self, problem: str) -> BuildError:
        return BuildError(f"{self.place}, but {problem}")

    def body(self, callee: PrimFunc, arguments: list[PrimExpr]) -> s.Stmt:
        if len(arguments) != len(callee.params):
            raise self.refuse(f"passes {len(arguments)} argument(s) for {len(callee.params)} parameter(s)")
        arrays: dict[Buffer, tuple[Buffer, PrimExpr]] = {}
        for param, argument in zip(callee.params, arguments, strict=True):
            if buffer := callee.buffer_map.get(param):
                arrays[buffer] = self.pointee(buffer, argument)
            else:
                self.values[param] = self.scalar(param, argument)
        for buffer, (owner, offset) in arrays.items():
            self.infer_sizes(buffer, owner, offset)
        views = {buffer: self.view(buffer, owner, offset) for buffer, (owner, offset) in arrays.items()}
        self.check_sharing(callee, views)
        body = Renewer(self.values, views).stmt(map_statements(callee.body, _as_new_statement))
        body = s.sequence([*self.checks, body])
        for header in reversed(self.headers):
            body = header.with_children([body])
        return body

    def scalar(self, param: Var, argument: PrimExpr) -> PrimExpr:
        loses_fraction = dtypes.is_float(argument.dtype) and not dtypes.is_float(param.dtype)
        shapes = [(dtypes.is_number(value.dtype), dtypes.lanes(value.dtype)) for value in (param, argument)]
        if loses_fraction or shapes[0] != shapes[1]:
            raise self.refuse(f"passes `{argument}`, a {argument.dtype}, for {param.name}, a {param.dtype}")
        return self.evaluated_once(param.name, ops.cast(argument, param.dtype))

    def evaluated_once(self, name: str, value: PrimExpr) -> PrimExpr:
        if value.is_pure:
            return value
        self.headers.append(s.LetStmt(var := Var(name, value.dtype), value, s.sequence()))
        return var

    def pointee(self, buffer: Buffer, pointer: PrimExpr) -> tuple[Buffer, PrimExpr]:
        """The allocation that `pointer` points into, and how many elements past its `data`."""
        data, offset, dtype = pointer, ops.const(0), None
        match pointer:
            case Call(op="address_of", args=[BufferLoad() as load]):
                data, offset, dtype = load.buffer.data, load.buffer.element_offset(load.indices, "int64"), load.dtype
            case Call(op="tvm_access_ptr", args=[element, data, offset, *_]):
                dtype = element.dtype
        if data in self.windows:
            raise self.refuse(f"passes the window {data} for {buffer.name}; pass T.address_of(...) of its source")
        if not isinstance(data, Var) or (owner := self.owners.get(data)) is None:
            raise self.refuse(f"passes `{pointer}` for the buffer {buffer.name}; pass a buffer, or its .data")
        if {owner.dtype, dtype or owner.dtype} != {buffer.dtype}:
            raise self.refuse(f"passes {owner.name}, of {owner.dtype}, for {buffer.name}, of {buffer.dtype}")
        return owner, self.evaluated_once(f"{buffer.name}_offset", offset)

    def infer_sizes(self, buffer: Buffer, owner: Buffer, offset: PrimExpr) -> None:
        """Give the callee's symbols the sizes of a buffer that is passed whole, as a call from outside does."""
        pairs = [(buffer.elem_offset, ops.const(0))]
        if ops.as_int(offset) == 0 and len(buffer.shape) == len(owner.shape):
            pairs += zip(buffer.shape, owner.shape, strict=True)
            pairs += zip(buffer.strides, owner.effective_strides(), strict=False)
        for symbol, size in pairs:
            if isinstance(symbol, Var):
                self.values.setdefault(symbol, ops.cast(size, symbol.dtype))

    def view(self, buffer: Buffer, owner: Buffer, offset: PrimExpr) -> Buffer:
        for size in (*buffer.shape, *buffer.strides):
            if unknown := size.vars - self.values.keys():
                names = ", ".join(sorted(var.name for var in unknown))
                raise self.refuse(f"nothing gives {names} in the shape of {buffer.name}; make it a parameter")
        view = Rewriter(self.values).declare_buffer(buffer)
        start = offset + substitute(buffer.elem_offset, self.values)
        view = replace(view, data=owner.data, elem_offset=start, storage_scope=owner.storage_scope)
        if _same_layout(view, owner):
            return owner
        fits = ops.all_of([start >= 0, _end(view) <= _end(owner)])
        problem = f"{owner.name} {list(owner.shape)} is too small for {buffer.name} {list(view.shape)}"
        if ops.as_int(fits) == 0:
            raise self.refuse(problem)
        if ops.as_int(fits) is None:
            self.checks.append(s.AssertStmt(fits, str(self.refuse(problem))))
        self.headers.append(s.DeclBuffer(view, s.sequence()))
        return view

    def check_sharing(self, callee: PrimFunc, views: dict[Buffer, Buffer]) -> None:
        """A function is scheduled on the promise that what it writes overlaps no other argument."""
        for buffer, view in views.items():
            if buffer.data in touched(callee.body).writes:
                for other, other_view in views.items():
                    if other is not buffer and _may_overlap(view, other_view) and _is_unordered(callee):
                        raise self.refuse(
                            f"passes the same memory for {buffer.name} and {other.name}, "
                            "which its parallel or vectorized loops take to be apart"
                        )


def _same_layout(a: Buffer, b: Buffer) -> bool:
    first, second = [(*buffer.shape, *buffer.effective_strides(), buffer.elem_offset) for buffer in (a, b)]
    return len(first) == len(second) and all(map(Analyzer().can_prove_equal, first, second))


def _end(buffer: Buffer) -> PrimExpr:
    return buffer.element_offset([size - 1 for size in buffer.shape], "int64") + 1


def _may_overlap(a: Buffer, b: Buffer) -> bool:
    return a.data is b.data and ops.as_int(ops.any_of([_end(a) <= b.elem_offset, _end(b) <= a.elem_offset])) != 1


def _is_unordered(func: PrimFunc) -> bool:
    return any(isinstance(part, s.For) and part.is_unordered for part in walk(func.body))


def _as_new_statement(stmt: s.Stmt) -> s.Stmt:
    """Each call is a computation of its own. A statement call drops what the callee returns."""
    returns = isinstance(stmt, s.Evaluate) and isinstance(stmt.value, Call) and stmt.value.op == "ret"
    return s.sequence() if returns else stmt.fresh()
