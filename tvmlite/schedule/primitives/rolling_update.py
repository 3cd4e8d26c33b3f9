"""Moving a sum into the loop of a reduction whose final value it needs, as online softmax and FlashAttention do.

The method is that of Zhao et al., "Neptune", PLDI 2026. For `Z = sum(exp(x - M))` with `M = max(x)`, it gives:

    M_init; Z_start                     # Z_running = 0
    for tile:
        M_previous = M
        M = max(M, x)
        M_repair = exp(M_previous - M)
        M_weight = exp(x - M)
        Z: Z_running = Z_running * M_repair + sum(M_weight)
    Z_final                             # Z = Z_running, times the factors that all its terms have
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tvmlite.analysis.context import ranges_of
from tvmlite.analysis.masks import where_unmasked
from tvmlite.analysis.memory import allocated_by, touched
from tvmlite.analysis.reductions import Accumulation, accumulation
from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.arith.intervals import Sweep
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer, Range
from tvmlite.ir.expr import Add, BufferLoad, Max, Min, Mul, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import AxisKind, Block, BlockRealize, BufferStore, For, IterVar, Stmt, sequence, statements
from tvmlite.ir.traversal import Replacer, loads_in, substitute
from tvmlite.legality.verdict import Rescaled
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike, LoopRV
from tvmlite.schedule.primitive import on_state, primitive
from tvmlite.schedule.primitives.reduction import decompose_reduction, loop_roles
from tvmlite.schedule.rewrite import blocks
from tvmlite.schedule.rewrite.destinations import other_destinations
from tvmlite.schedule.rewrite.repairs import Extreme, NoRepairError, Repairable, repairable
from tvmlite.schedule.rewrite.rolled import Expander, formula_of, repaired_sums, with_base, without_masked_tiles
from tvmlite.schedule.rewrite.tiles import Tile
from tvmlite.schedule.sref import StmtSRef, child_blocks, keys_within
from tvmlite.schedule.state import NoProposalError, State


@primitive("RollingUpdate")
def rolling_update(state: State, block: BlockLike, loop: LoopRV) -> None:
    """Move a sum into a reduce loop of a block whose final value it reads, and repair it as that value changes.

    Formulas between the two are inlined, and its other inputs move before the loop. Iterations in which every term is
    masked are skipped.
    """
    roll = _Roll(state, block, loop)
    if roll.move_inputs_up():
        roll = _Roll(state, block, loop)
    skips = state.choice([True, False])
    state.instead, state.culprits = roll.instead, [roll.block, roll.loop]
    roll.run(skips)


class _Roll:
    def __init__(self, state: State, block: BlockLike, loop: LoopRV) -> None:
        self.state, self.handle = state, loop
        (self.sref, self.scope), target = state.inner_block(block), state.loop(loop)
        self.block, self.loop, self.name = self.sref.stmt, target.stmt, self.sref.stmt.name_hint
        update, init = self.block.body, self.block.init
        found = accumulation(update) if isinstance(update, BufferStore) else None
        if not (found and found.combiner is Add and isinstance(update, BufferStore) and isinstance(init, BufferStore)):
            raise self.refuse(f"block {self.name} must be a sum with a T.init")
        if self.sref.is_within(self.loop) or not target.scope or target.scope.stmt is not self.scope.stmt:
            raise self.refuse(
                f"loop {self.loop.loop_var} must stand in the scope of block {self.name}, and not hold it"
            )
        self.update, self.seed = update, init.value
        self.spatial = [axis for axis in self.block.iter_vars if not axis.is_reduce]
        if any(ops.as_int(axis.dom.min) != 0 for axis in self.block.iter_vars):
            raise self.refuse(f"the axes of block {self.name} must start at zero")
        carried = [realize for realize in child_blocks(self.loop) if self._is_carried(realize)]
        self.changing, self.formulas = self._dependents(carried)
        self.term = Expander([store for _, store in self.formulas]).expr(found.term)
        self.lead, self.read = self._lead(carried)
        self.counterparts = self._counterparts()

    def instead(self) -> Iterator[str]:
        return other_destinations(self.state.before, self.block, is_producer=False)

    def refuse(self, cause: str) -> ScheduleError:
        return ScheduleError(cause, at=[self.block, self.loop], instead=self.instead)

    # What the sum needs

    def _is_carried(self, realize: BlockRealize) -> bool:
        """Whether a block's result is complete only once the loop has run."""
        store = realize.block.body
        if not isinstance(store, BufferStore) or not accumulation(store):
            return False
        return all(self.loop.loop_var not in substitute(index, realize.bindings).vars for index in store.indices)

    def _dependents(self, carried: Sequence[BlockRealize]) -> tuple[set[Var], list[tuple[Block, BufferStore]]]:
        """The memory that depends on the loop's results, and the formulas after the loop that write some of it."""
        changing, formulas = {memory for realize in carried for memory in touched(realize).writes}, []
        siblings, inside = child_blocks(self.scope.stmt), child_blocks(self.loop)
        for realize in siblings[siblings.index(inside[-1]) + 1 : siblings.index(self.sref.realize)] if inside else ():
            if not changing.isdisjoint(touched(realize).reads):
                changing |= touched(realize).writes
                formulas += [(realize.block, store)] if (store := formula_of(realize.block)) else []
        return changing, formulas

    def _lead(self, carried: Sequence[BlockRealize]) -> tuple[StmtSRef[Block], BufferLoad]:
        """The block whose tiles the sum will follow, and the sum's load of its result."""
        for realize in carried:
            reads = [load for load in loads_in(self.term) if load.buffer.data in touched(realize).writes]
            if reads and self.loop.loop_var in loop_roles(realize)[1]:
                return self.state.sref(realize.block), reads[0]
        raise self.refuse(f"block {self.name} reads the result of no reduction over loop {self.loop.loop_var}")

    def _counterparts(self) -> dict[Var, IterVar]:
        """The sum's axes, by those of the leading block that take the same values."""
        lead, own = self.lead.stmt, {axis.var: axis for axis in self.block.iter_vars}
        assert isinstance(lead.body, BufferStore)
        found = {
            theirs: own[index]
            for theirs, index in zip(lead.body.indices, self.read.indices, strict=True)
            if isinstance(theirs, Var) and isinstance(index, Var) and index in own and not own[index].is_reduce
        }
        summed = [axis for axis in self.block.iter_vars if axis.is_reduce]
        for axis in lead.iter_vars:
            alike = [a for a in summed if self.sref.known.can_prove_equal(a.dom.extent, axis.dom.extent)]
            if axis.is_reduce and alike:
                found[axis.var] = summed.pop(summed.index(alike[0]))
            if axis.var not in found and ops.as_int(axis.dom.extent) != 1:
                raise self.refuse(f"block {self.name} has no axis that runs with {axis.var} of block {lead.name_hint}")
        return {axis.var: found[axis.var] for axis in lead.iter_vars if axis.var in found}

    @property
    def _lead_sum(self) -> Accumulation:
        store = self.lead.stmt.body
        found = accumulation(store) if isinstance(store, BufferStore) else None
        assert found is not None
        return found

    def _in_own_axes(self, expr: PrimExpr) -> PrimExpr:
        values = {axis.var: axis.dom.min for axis in self.lead.stmt.iter_vars}
        return substitute(expr, values | {var: axis.var for var, axis in self.counterparts.items()})

    def _analysed(self) -> tuple[Extreme, Repairable]:
        found = self._lead_sum
        extreme = Extreme(self.read, self._in_own_axes(found.term), found.combiner)
        summed = {axis.var for axis in self.block.iter_vars if axis.is_reduce}
        try:
            return extreme, repairable(
                self.term, extreme if found.combiner in (Max, Min) else None, self.changing, summed
            )
        except NoRepairError as error:
            raise self.refuse(
                f"`{error.args[0]}` has no repair for when {self.read.buffer.name} changes; that takes "
                "exp(k * (x - m)) where m is the largest or least x, or a factor other than 1 / m that all terms share"
            ) from None

    # The new function

    def move_inputs_up(self) -> bool:
        """Of the statements between the loop and the sum, those that compute what else its terms read."""
        path = [self.sref, *self.sref.outward()]
        own = next(sref for sref in path if sref.above and self.loop.uid in keys_within(sref.above.stmt))
        assert own.above is not None
        parts, wanted = own.above.stmt.children, {load.buffer.data for load in loads_in(self.term)}
        first = next(n for n, part in enumerate(parts) if self.loop.uid in keys_within(part))
        moved: list[Stmt] = []
        for part in reversed(parts[first + 1 : own.position]):
            if not wanted.isdisjoint(touched(part).writes) and self.changing.isdisjoint(touched(part).all):
                moved.insert(0, part)
                wanted |= touched(part).reads
        if moved:
            self.state.replace(
                own.above, *parts[:first], *moved, *[part for part in parts[first:] if part not in moved]
            )
            self.state.pass_through(self.state.func)
        return bool(moved)

    def run(self, skips: bool) -> None:
        state = self.state
        extreme, term = self._analysed()
        self.running = self.update.buffer.like(
            f"{self.update.buffer.name}_running", shape=[axis.dom.extent for axis in self.spatial]
        )[tuple(axis.var for axis in self.spatial)]
        spelled_out, bases = self._with_bases(extreme, term)
        state.pass_through(spelled_out)

        spatial_vars, reduce_vars = loop_roles(self.lead.realize)
        top = next(loop for loop in self.lead.loops if loop.loop_var in reduce_vars)
        if not spatial_vars.isdisjoint(reduce_vars):
            raise self.refuse(f"a loop of block {self.lead.stmt.name_hint} runs over spatial and reduce axes at once")
        final = self._final(term.finished(self.running))
        if self._is_ready_after(top, final):
            state.replace(self.sref.alone())
            self._insert_beside(top, 1, self._tile(top).nest(f"{self.name}_final", self.spatial, final)[0])
        else:
            state.replace(
                self.sref.alone(), Tile([], {}, self._nonempty).nest(f"{self.name}_final", self.spatial, final)[0]
            )
        if self.lead.stmt.init is not None:
            self._take_init_out(top)
        start = BufferStore(self.running.buffer, ops.const(0, self.running.dtype), self.running.indices)
        self._insert_beside(top, 0, self._tile(top).nest(f"{self.name}_start", self.spatial, start)[0])
        state.allocate(self.scope.stmt, self.running.buffer)
        self._enter_loop(extreme, term, reduce_vars)
        self._drop_idle_formulas()
        self._skip_masked_tiles(skips)

        sums = [own for own in repaired_sums(state.sref(self.loop).stmt) if own.update.buffer is self.running.buffer]
        based, base = with_base(state.func, sums[0]) if sums else (state.func, None)
        state.pass_through(based, Rescaled({self.running.buffer: bases}, {self.running.buffer: [base] if base else []}))

    @property
    def _nonempty(self) -> list[PrimExpr]:
        """A sum of no terms leaves its element alone."""
        tests = [axis.dom.extent > 0 for axis in self.block.iter_vars if axis.is_reduce]
        return [test for test in tests if not self.sref.alone().known.can_prove(test)]

    def _final(self, value: PrimExpr) -> BufferStore:
        is_zero = self.seed is ops.const(0, self.seed.dtype)
        return BufferStore(self.update.buffer, value if is_zero else Add(self.seed, value), self.update.indices)

    def _with_bases(self, extreme: Extreme, term: Repairable) -> tuple[PrimFunc, list[Buffer]]:
        """The function as it is, but for a sum that first copies each changing value that its terms use."""
        used = [load for load in loads_in(term.as_written) if load.buffer.data in self.changing]
        sources: dict[PrimExpr, BufferLoad] = {term.base: extreme.value} if term.weights else {}
        sources.update(zip(used, used, strict=True))
        held = {
            part: self.running.buffer.like(f"{load.buffer.name}_held", dtype=load.dtype)[self.running.indices]
            for part, load in sources.items()
        }
        stores = [(self.running, ops.const(0, self.running.dtype)), *[(held[p], load) for p, load in sources.items()]]
        block = replace(
            self.block,
            init=sequence(BufferStore(at.buffer, value, at.indices) for at, value in stores),
            body=replace(
                self.update,
                buffer=self.running.buffer,
                indices=self.running.indices,
                value=Add(self.running, Replacer(held).expr(term.as_written)),
            ),
        )
        state, nest, start = self.state, self.sref.alone(), self.state.func
        state.replace(self.sref, with_inferred_regions(block))
        final = Tile([], {}, self._nonempty).nest(f"{self.name}_final", self.spatial, self._final(self.running))[0]
        state.replace(nest, state.sref(block).alone().stmt, final)
        bases = [at.buffer for at in held.values()]
        state.allocate(self.scope.stmt, self.running.buffer, *bases)
        self._drop_idle_formulas()
        spelled_out, state.func = state.func, start
        return spelled_out, bases

    def _tile(self, loop: For, is_inside: bool = False) -> Tile:
        """The leading block's part of `loop`, or of one iteration of it."""
        loops, bindings = self.lead.loops, self.lead.realize.bindings
        depth = [own.uid for own in loops].index(loop.uid) + is_inside
        guards = [*ops.conjuncts(self.lead.realize.predicate), *([] if is_inside else self._nonempty)]
        return Tile(loops[depth:], {axis.var: bindings[var] for var, axis in self.counterparts.items()}, guards)

    def _is_ready_after(self, top: For, final: BufferStore) -> bool:
        """Whether nothing between the loop and the sum's old place has to come before the sum's last step."""
        siblings, own = child_blocks(self.scope.stmt), touched(final)
        between = siblings[siblings.index(child_blocks(top)[-1]) + 1 : siblings.index(self.sref.realize)]
        return all(own.all.isdisjoint(touched(b).writes) and own.writes.isdisjoint(touched(b).reads) for b in between)

    def _insert_beside(self, loop: For, side: int, stmt: Stmt) -> None:
        sref = self.state.sref(loop)
        self.state.replace(sref, *([sref.stmt, stmt] if side else [stmt, sref.stmt]))

    def _take_init_out(self, top: For) -> None:
        """The leading block keeps its name."""
        state, lead = self.state, self.lead.stmt
        handles = state.block_handle(lead), state.loop_handle(top)
        state.handles = {*state.handles, *handles}
        on_state(decompose_reduction)(state, *handles)
        state.replace(state.sref(lead), replace(state.sref(lead).stmt, name_hint=lead.name_hint))
        state.instead = self.instead

    def _enter_loop(self, extreme: Extreme, term: Repairable, reduce_vars: set[Var]) -> None:
        tile, value, init = self._tile(self.loop, is_inside=True), term.rolling, None
        shared = [replace(axis, iter_type=AxisKind.SPATIAL) for axis in self.counterparts.values()]
        if term.weights:
            old = self._stage("previous", extreme.finite, shared, tile, before_lead=True)
            scale = self._stage("repair", term.repair(old, extreme.finite), shared, tile)
            init = BufferStore(self.running.buffer, Mul(self.running, scale), self.running.indices)
            weights = {
                w: self._stage("weight", substitute(w, {term.base: extreme.finite}), shared, tile) for w in term.weights
            }
            value = substitute(Replacer(weights).expr(value), {term.base: extreme.finite})
        loop_axes = {
            loop.loop_var: self._axis_for(loop, tile) for loop in self.lead.loops if loop.loop_var in reduce_vars
        }
        apart = {
            axis.var: substitute(tile.bindings[axis.var], {var: own.var for var, own in loop_axes.items()})
            for axis in self.counterparts.values()
            if axis.is_reduce
        }
        axes = [*[axis for axis in self.block.iter_vars if axis.var not in apart], *loop_axes.values()]
        bindings = {**tile.bindings, **{axis.var: var for var, axis in loop_axes.items()}}
        if not any(axis.is_reduce for axis in axes):  # the tile is one term
            axes.append(IterVar(Range.from_min_extent(0, 1), Var("v_term"), AxisKind.REDUCE))
            bindings[axes[-1].var] = ops.const(0)
        store = replace(
            self.update,
            buffer=self.running.buffer,
            indices=self.running.indices,
            value=Add(self.running, substitute(value, apart)),
        )
        nest, block = replace(tile, bindings=bindings).nest(
            self.name, sorted(axes, key=lambda a: a.is_reduce), store, init
        )
        self._insert_in_loop(nest, before_lead=False)
        self.state.replace(
            self.state.sref(block), replace(block, uid=self.block.uid, annotations=self.block.annotations)
        )

    def _axis_for(self, loop: For, tile: Tile) -> IterVar:
        """The sum starts anew in each tile, so only the loops inside a tile are reduce axes."""
        var = Var(f"v_{loop.loop_var.name}", loop.loop_var.dtype)
        if loop in tile.loops:
            return IterVar(loop.range, var, AxisKind.REDUCE)
        known = self.scope.child(0).known
        values = Sweep(ranges_of(self.lead.loops), known).interval(loop.loop_var)
        return IterVar(values.as_range(loop.range, known), var, AxisKind.SCAN)

    def _stage(
        self, role: str, value: PrimExpr, axes: Sequence[IterVar], tile: Tile, before_lead: bool = False
    ) -> PrimExpr:
        """A load of a formula in the loop that has this value. Another sum may have needed the same."""
        used = [axis for axis in axes if axis.var in value.vars]
        if not value.vars.isdisjoint({axis.var for axis in self.block.iter_vars} - {axis.var for axis in used}):
            return value
        element = tuple(axis.var for axis in used)
        for realize in child_blocks(self.state.sref(self.loop).stmt):
            store = formula_of(realize.block)
            if store and len(store.indices) == len(used) and Expander([store]).expr(store.buffer[element]) is value:
                return BufferLoad(store.buffer, element)
        name = f"{self.lead.stmt.name_hint}_{role}"
        name += f"_{self.name}" * bool(self.state.find(name))
        buffer = self.read.buffer.like(name, shape=[axis.dom.extent for axis in used], dtype=value.dtype)
        self._insert_in_loop(tile.nest(name, used, BufferStore(buffer, value, element))[0], before_lead)
        self.state.allocate(self.scope.stmt, buffer)
        return BufferLoad(buffer, element)

    def _insert_in_loop(self, stmt: Stmt, before_lead: bool) -> None:
        loop = self.state.sref(self.loop)
        body = statements(loop.stmt.body)
        at = body.index(self.state.sref(self.lead.stmt).path_from(loop.stmt).stmt) if before_lead else len(body)
        self.state.replace(loop, replace(loop.stmt, body=sequence([*body[:at], stmt, *body[at:]])))

    def _drop_idle_formulas(self) -> None:
        state = self.state
        for block, store in reversed(self.formulas):
            scope = state.sref(self.scope.stmt).stmt
            if store.buffer.data in allocated_by(scope) and store.buffer.data not in touched(scope).reads:
                state.replace(state.sref(block).alone())
                blocks.free_buffer(state, store.buffer, scope)

    def _skip_masked_tiles(self, skips: bool) -> None:
        state, lead, found = self.state, self.lead, self._lead_sum
        inputs = [store for realize in child_blocks(self.scope.stmt) if (store := formula_of(realize.block))]
        score = Expander([store for store in inputs if store.buffer.data not in self.changing]).expr(found.term)
        tests = [substitute(test, lead.realize.bindings) for test in where_unmasked(score) if found.combiner is Max]
        loop = state.sref(self.loop)
        shorter = without_masked_tiles(state.func, loop.stmt, self._tile(self.loop, is_inside=True).loops, tests)
        is_shorter = not loop.known.can_prove_equal(shorter.extent, loop.stmt.extent)
        if not (skips or is_shorter):
            raise NoProposalError
        if skips and is_shorter:
            state.replace(loop, shorter)
