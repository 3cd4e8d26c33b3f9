"""Puts a fragment into the form in which programs are compared: a list of assignments, under loops that load nothing.

Whatever else a program does becomes an assignment too, so that the proofs need no case for it:

- What a let, test or bound loads is assigned to a variable, which stands for it if the memory may then change.
- A loop whose length depends on data runs for PASSES passes, under a guard.
- An opaque call assigns each element that it writes a function of all that it reads.
- An assert assigns ASSERTED a function of its condition and of the parameters, which the caller sees if it fails.
- A call that is made only for its effect adds a term to EFFECTS.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import replace

from tvmlite.analysis.context import Access, Context
from tvmlite.analysis.memory import allocated_by, pointers, touched, touched_by_children
from tvmlite.analysis.operations import declared_accesses
from tvmlite.analysis.reductions import Combiner, accumulation, combine, separate_accumulations
from tvmlite.ir import dtypes, ops
from tvmlite.ir import stmt as s
from tvmlite.ir.buffer import Buffer, decl_buffer
from tvmlite.ir.expr import Add, BufferLoad, Call, PrimExpr, StringImm, Var
from tvmlite.ir.node import cached_on_node
from tvmlite.ir.traversal import (
    Rewriter,
    all_expressions,
    layout_expressions,
    loads_in,
    own_expressions,
    subexpressions,
    substitute,
    with_own_expressions,
)
from tvmlite.legality.assignments import (
    ASSERTED,
    EFFECTS,
    PASSES,
    Assignment,
    assignment,
    bound_in,
    every,
    made_for,
    with_shared_variables,
)
from tvmlite.legality.fragments import Fragment
from tvmlite.legality.verdict import require

_WITHOUT_EFFECT = ("assume", "tvm_storage_sync", "undef", "call_pure_extern", "call_llvm_pure_intrin")


def assignments(fragment: Fragment, parameters: Sequence[Buffer], wanted: Set[Var] | None = None) -> list[Assignment]:
    """In the order of the text. Of a regular fragment, one may ask for just those that touch the `wanted` memory."""
    collector = _Collector(parameters, wanted)
    collector.visit(*fragment)
    combiners = {a.memory: a.combiner for a in sorted(collector.found, key=lambda a: len(a.loops)) if a.combiner}
    return [_as_formula(a) if a.combiner and a.combiner != combiners[a.memory] else a for a in collector.found]


def _as_formula(old: Assignment) -> Assignment:
    """Of several combiners on one buffer only the deepest makes sums. Another may just scale the old value."""
    assert old.combiner is not None
    value = combine(old.combiner, BufferLoad(old.target.buffer, old.target.indices), old.value)
    return assignment(old.stmt, old.context, old.order, old.target, value, None, old.is_plain)


@cached_on_node
def is_regular(stmt: s.Stmt) -> bool:
    """Whether `stmt` is just loops, tests that load nothing, and stores."""
    _, stmt = s.plain_nest(stmt)
    if isinstance(stmt, s.BufferStore):
        return not pointers(stmt)
    if isinstance(stmt, s.While | s.AssertStmt) or (isinstance(stmt, s.Block) and stmt.match_buffers):
        return False
    return all(e.is_pure and e.dtype != "handle" for e in own_expressions(stmt)) and all(map(is_regular, stmt.children))


class _Resolver(Rewriter):
    """Puts an expression in terms of loop variables and allocations."""

    def __init__(self, context: Context, unowned: dict[Var, Buffer]) -> None:
        super().__init__()
        self.context, self.unowned, self.variables = context, unowned, context.values  # type: ignore[assignment]
        self.is_plain = True
        self.addressed: dict[Var, int] = {}

    def expr(self, expr: PrimExpr) -> PrimExpr:
        if expr.dtype != "handle" or not isinstance(expr, Var):
            return super().expr(expr)
        if let := self.context.pointers.get(expr):
            return self.expr(let.value)
        named = self.context.windows.get(expr) or self.context.owner(expr)
        buffer = named and (named[0] if isinstance(named, tuple) else named.buffer)
        return self._address(buffer, [ops.const(0)] * len(buffer.shape)) if buffer else expr

    def compound(self, expr: PrimExpr) -> PrimExpr:
        match expr:
            case BufferLoad():
                access = self.element(expr.buffer, expr.indices)
                is_one = access.buffer.dtype == expr.dtype and not access.inner_ranges
                return BufferLoad(access.buffer, access.indices) if is_one else every(expr.dtype, access)
            case Call(op="address_of", args=[BufferLoad() as load]):
                return self._address(load.buffer, load.indices)
        return super().compound(expr)

    def element(self, buffer: Buffer, indices: Sequence[PrimExpr]) -> Access:
        context, indices = self.context, self.exprs(indices)
        owner = context.owner(buffer.data)
        if owner and owner[0] is buffer and not buffer.strides and buffer.access_dtype(indices) == buffer.dtype:
            return Access(buffer, indices)
        self.is_plain, access = False, context.access(buffer, indices)
        require(len(context.beneath([buffer.data])) == 1, f"{buffer.name} may be a view of more than one buffer")
        if not context.owner(memory := access.buffer.data):
            require(self.unowned.setdefault(memory, access.buffer) is access.buffer, f"{memory} has two views")
        return access

    def _address(self, buffer: Buffer, indices: Sequence[PrimExpr]) -> PrimExpr:
        """Of a pointer, a call can tell the place in the allocation, the layout, and which others lead there too."""
        access, self.is_plain = self.element(buffer, indices), False
        number = ops.const(self.addressed.setdefault(access.buffer.data, len(self.addressed)))
        layouts = [part for own in (access.buffer, buffer) for part in self.exprs(layout_expressions(own))]
        return Call("handle", "address", (number, *with_shared_variables(access, "address").indices, *layouts))


class _Collector:
    def __init__(self, parameters: Sequence[Buffer], wanted: Set[Var] | None) -> None:
        self.parameters, self.wanted = parameters, wanted
        self.found: list[Assignment] = []
        self.order = 0
        self.declared: set[object] = set()
        self.unowned: dict[Var, Buffer] = {}

    def visit(self, stmt: s.Stmt, context: Context) -> None:
        loops, stmt = s.plain_nest(stmt)
        if loops:
            context = context.inside(loops, self.order + 1)
        self.order += len(loops) + 1
        match stmt:
            case s.SeqStmt():
                for child, memory in zip(stmt.seq, touched_by_children(stmt), strict=True):
                    if self.wanted is None or not self.wanted.isdisjoint(memory.all):
                        self.visit(child, context)
            case s.BufferStore():
                self.store(stmt, stmt, context)
            case s.IfThenElse(test, s.BufferStore() as a, s.BufferStore() as b) if _is_one_store(test, a, b):
                self.store(replace(a, value=ops.if_then_else(test, a.value, b.value)), a, context)
            case s.Evaluate() | s.AssertStmt():
                self.act(stmt, context)
            case s.While():
                self.repeat(stmt, context)
            case _:
                self.enter(stmt, context)

    def enter(self, stmt: s.Stmt, context: Context) -> None:
        for memory in allocated_by(stmt) if self.wanted is None else ():
            require(memory not in self.declared, f"{memory} is allocated twice")
            self.declared.add(memory)
        header = stmt
        if not all(expr.is_pure for expr in own_expressions(stmt)):
            header, context = self.with_loads_made(stmt, context)
        for n, child in enumerate(header.children):
            inner = context.within(header, n, self.order)
            if isinstance(stmt, s.Block) and child is stmt.body and (stores := _separate_sums(stmt)):
                for store in stores:
                    self.order += 1
                    self.store(store, stmt.body, inner)
            elif self.wanted is None or not self.wanted.isdisjoint(touched(child).all):
                self.visit(child, inner)

    def assign(
        self, stmt: s.Stmt, context: Context, target: Buffer, value: PrimExpr, combiner: Combiner | None = None
    ) -> None:
        self.found.append(assignment(stmt, context, self.order, Access(target, ()), value, combiner))
        self.order += 1

    def store(self, store: s.BufferStore, stmt: s.Stmt, context: Context) -> None:
        match store.value:
            case Call(op="if_then_else", args=[test, value, kept]) if (
                kept is store.target and test.is_pure and test.dtype == "bool"
            ):
                return self.store(replace(store, value=value), stmt, context.guarded(test))
        resolver = _Resolver(context, self.unowned)
        target = with_shared_variables(resolver.element(store.buffer, store.indices), "write")
        found = accumulation(store) if not pointers(store) else None
        if found and not _adds_to_own_element(store, found.term, target, context):
            found = None
        value = self.evaluate(found.term if found else store.value, stmt, resolver)
        if target.inner_ranges or value.dtype != target.buffer.dtype:
            value = Call(target.buffer.dtype, "lane", (value, *target.inner_ranges))
        is_plain = resolver.is_plain and store is stmt and _uses_only_axes(store, context)
        self.found.append(
            assignment(stmt, context, self.order, target, value, found.combiner if found else None, is_plain)
        )

    def evaluate(self, expr: PrimExpr, stmt: s.Stmt, resolver: _Resolver) -> PrimExpr:
        """The value of an expression, once the assignments that its opaque calls make are listed."""
        value, context = resolver.expr(expr), resolver.context
        if not resolver.addressed:
            return value
        regions = [declared_accesses(context, *entry) for entry in pointers(s.Evaluate(expr)).items()]
        reads = [every("void", access) for own, _ in regions for access in own]
        writes = [with_shared_variables(access, "write") for _, own in regions for access in own]
        places = [part for region in reads for part in region.operands[0].operands]
        for access in writes:
            places += [*access.indices, *[span.extent for span in access.inner_ranges.values()]]
        corners = dict.fromkeys(
            [*[v for r in reads for v in bound_in(r)], *[v for w in writes for v in w.inner_ranges]], 0
        )
        value = Call(value.dtype, "opaque", (value, *reads, *[substitute(place, corners) for place in places]))
        for n, access in enumerate(writes):
            written = Call(access.buffer.dtype, "lane", (value, ops.const(n), *access.inner_ranges))
            self.found.append(assignment(stmt, context, self.order, access, written))
        return value

    def act(self, stmt: s.Evaluate | s.AssertStmt, context: Context) -> None:
        (expr,), count = own_expressions(stmt), len(self.found)
        value = self.evaluate(expr, stmt, _Resolver(context, self.unowned))
        calls = {part.op for part in subexpressions(expr) if isinstance(part, Call) and part.is_opaque}
        if isinstance(stmt, s.AssertStmt) or "ret" in calls:
            seen = [every("void", context.region_access(buffer.whole())) for buffer in self.parameters]
            message = StringImm(getattr(stmt, "message", ""))
            self.assign(stmt, context, ASSERTED, Call("int32", "assert", (ASSERTED[()], value, message, *seen)))
        elif calls.difference(_WITHOUT_EFFECT) and len(self.found) == count:
            self.assign(stmt, context, EFFECTS, Call("int32", "effect", (value,)), Add)
        elif not value.is_pure and len(self.found) == count:
            variable, context = _variable(value, context)
            self.assign(stmt, context, variable, value)

    def with_loads_made(self, stmt: s.Stmt, context: Context) -> tuple[s.Stmt, Context]:
        """A header that runs its children alike, and what it needs around it, once it has loaded what it loads."""
        if isinstance(stmt, s.LetStmt) and stmt.var.dtype == "handle":
            require(all(i.is_pure for load in loads_in(stmt.value) for i in load.indices), "an address depends on data")
            require(pointers(stmt), f"{stmt.var} points to memory of which nothing is known")
            return stmt, context

        def loaded(expr: PrimExpr) -> PrimExpr:
            nonlocal context
            value = self.evaluate(expr, stmt, _Resolver(context, self.unowned))
            is_steady = context.is_steady(expr, stmt) and context.is_steady(value, stmt)
            variable, context = _variable(value, context)
            self.assign(stmt, context, variable, value)
            name = Var("loaded", value.dtype)
            context = context.changed(values={**context.values, name: value if is_steady else variable[()]})
            return name

        if isinstance(stmt, s.BlockRealize) or (isinstance(stmt, s.IfThenElse) and stmt.else_case is None):
            is_block = isinstance(stmt, s.BlockRealize)
            for clause in ops.conjuncts(getattr(stmt, name := "predicate" if is_block else "condition")):
                test = clause if clause.is_pure else loaded(clause)
                context = context.guarded(test)
            stmt = replace(stmt, **{name: ops.const(True)})  # type: ignore[arg-type]
        header = with_own_expressions(stmt, loaded)
        if isinstance(header, s.For):
            counter = made_for(header.loop_var).setdefault("counter", header.loop_var.fresh())
            body = s.IfThenElse(counter < header.extent, s.LetStmt(header.loop_var, header.min + counter, header.body))
            header = replace(header, loop_var=counter, min=ops.const(0), extent=PASSES, body=body)
        return header, context

    def repeat(self, loop: s.While, context: Context) -> None:
        """Whether the loop ever ends is an effect."""
        going, context = _variable(loop.condition, context)
        self.assign(loop, context, going, ops.const(True))
        counter = made_for(going.data).setdefault("counter", Var("pass"))
        inside = context.within(replace(s.serial(counter, PASSES), uid=loop.uid), 0, self.order)
        self.order += 1
        tested = inside.guarded(going[()])
        self.assign(loop, tested, going, self.evaluate(loop.condition, loop, _Resolver(tested, self.unowned)))
        self.visit(loop.body, tested)
        self.order += 1
        self.assign(loop, context, EFFECTS, Call("int32", "effect", (going[()],)), Add)


def _is_one_store(test: PrimExpr, a: s.BufferStore, b: s.BufferStore) -> bool:
    """Whether data only chooses the value that an element gets."""
    return a.target is b.target and not (test.is_pure or accumulation(a) or accumulation(b))


def _variable(value: PrimExpr, context: Context) -> tuple[Buffer, Context]:
    """Room for a value from here on. The same value gets the same variable in any program, unless that is in use."""
    made, depth = made_for(value), len(context.owners)
    variable = made.setdefault(depth, decl_buffer((), value.dtype if value.dtype != "void" else "int32", "loaded"))
    return variable, context.within(s.Allocate(variable, s.sequence()))


def _adds_to_own_element(store: s.BufferStore, term: PrimExpr, target: Access, context: Context) -> bool:
    """Under another name, the accumulator may be of another type, or be read by the term too."""
    loads = loads_in(term, *[context.values[var] for var in term.vars if var in context.values])
    is_same_type = dtypes.element(store.value.dtype) == dtypes.element(target.buffer.dtype)
    return is_same_type and target.buffer.data not in context.beneath(load.buffer.data for load in loads)


def _uses_only_axes(store: s.BufferStore, context: Context) -> bool:
    others = store.value.vars.union(*[index.vars for index in store.indices]) - context.axes.keys()
    return others.isdisjoint(context.values) and all(loop.loop_var not in others for loop in context.loops)


@cached_on_node
def _separate_sums(block: s.Block) -> list[s.BufferStore]:
    """A body that works out all its sums and then stores them, as for a mean and a variance, as one store for each."""
    sums = separate_accumulations(block) if isinstance(block.body, s.LetStmt) else None
    stores = [
        s.BufferStore(at.buffer, combine(own.combiner, at, own.term), at.indices) for at, own in (sums or {}).items()
    ]
    needed = set(loads_in(*[store.value for store in stores]))
    return stores if all(e in needed for e in all_expressions(block.body) if isinstance(e, BufferLoad)) else []
