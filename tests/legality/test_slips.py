"""A primitive with a bug cannot change a result: slips are planted in what each one proposes, hints and all."""

import random
from contextlib import suppress
from dataclasses import replace

import pytest
from tvmlite.tir import ScheduleError

from tvmlite.ir import ops
from tvmlite.ir.expr import Add, Sub
from tvmlite.ir.stmt import BlockRealize, BufferStore, For, ForKind, SeqStmt, sequence
from tvmlite.ir.traversal import map_statements, walk
from tvmlite.legality.judge import judge
from tvmlite.legality.verdict import Objection, Proof
from tvmlite.schedule import commit
from tvmlite.schedule.primitive import KINDS
from tvmlite.script import from_source
from tvmlite.testing.equivalence import Reference
from tvmlite.testing.strategies.programs import draw_script
from tvmlite.testing.strategies.scene import RULES
from tvmlite.testing.strategies.steps import DrawnSchedule, draw_step, weighted_rules

PRIMITIVES = sorted(rule.__name__ for rule in RULES)
TYPES = {"rolling_update": ["float32"], "widen": ["int8", "int32"], "tabulate": ["int8", "uint8"]}
SLIPS = {
    "a loop ends early": (For, lambda s: replace(s, extent=s.extent - 1)),
    "a loop ends late": (For, lambda s: replace(s, extent=s.extent + 1)),
    "a loop is parallel": (For, lambda s: replace(s, kind=ForKind.PARALLEL)),
    "a binding is off by one": (BlockRealize, lambda s: replace(s, iter_values=[v + 1 for v in s.iter_values])),
    "a guard is lost": (BlockRealize, lambda s: replace(s, predicate=ops.const(True))),
    "a statement is lost": (SeqStmt, lambda s: sequence(s.seq[1:])),
    "statements change places": (SeqStmt, lambda s: sequence(s.seq[::-1])),
    "a value is another": (BufferStore, lambda s: replace(s, value=other_value(s.value))),
}


def other_value(value):
    return Sub(*value.operands) if isinstance(value, Add) else value + ops.const(1, value.dtype)


def accepted_step(primitive):
    """A schedule of a small program, and a step of this primitive that changes it."""
    for seed in range(600):
        pick = random.Random(f"{primitive} {seed}").randrange
        sch = DrawnSchedule(
            from_source(draw_script(pick, max_stages=2, dtypes=TYPES.get(primitive, ["int32"]), symbolic=False))
        )
        with suppress(ScheduleError):
            first = draw_step(sch, weighted_rules(["annotate" if primitive == "unannotate" else "split"]), pick)
            first = draw_step(sch, weighted_rules(["compute_at"]), pick) if primitive == "fission" else first
            sch = sch.after(first) if seed % 2 else sch
            *setup, step = draw_step(sch, weighted_rules([primitive]), pick).splitlines() or [""]
            if (sch := sch.after("\n".join(setup))).after(step).mod["main"] is not sch.mod["main"]:
                return sch, step
    raise AssertionError(f"no {primitive} was accepted")


def planted(state, kind, slip):
    """In the innermost statement of that kind that the primitive made, or else in any."""
    old = set(walk(state.before.body))
    candidates = [stmt for stmt in walk(state.func.body) if isinstance(stmt, kind) and stmt is not state.func.body]
    chosen = ([stmt for stmt in candidates if stmt not in old] or candidates)[-1:]
    return state.func.with_body(map_statements(state.func.body, lambda s: slip(s) if s in chosen else s))


@pytest.mark.parametrize("primitive", PRIMITIVES)
def test_a_slip_that_changes_the_result_is_refused(primitive, monkeypatch):
    sch, step = accepted_step(primitive)
    reference, objection, refused = Reference(sch.original), commit._objection, []
    for name, (kind, slip) in SLIPS.items():

        def with_slip(state, is_unsafe, kind=kind, slip=slip):
            if state.func is not state.before:
                state.func = planted(state, kind, slip)
            return objection(state, is_unsafe)

        monkeypatch.setattr(commit, "_objection", with_slip)
        try:
            slipped = sch.after(step)
        except ScheduleError:
            refused.append(name)
        else:
            reference.check(slipped.mod, build=False)
    assert refused


def test_every_primitive_that_changes_a_function_is_drawn():
    changing = {kind.method for kind in KINDS.values() if not kind.is_pure and not kind.method.startswith("unsafe_")}
    assert changing - {"adopt", "adopt_part", "enter_postproc", "work_on", "reverse"} == set(PRIMITIVES)


@pytest.mark.parametrize("seed", range(12))
def test_the_exact_proof_agrees_with_the_quick_ones(seed):
    pick, audited = random.Random(seed).randrange, 0
    sch = DrawnSchedule(from_source(draw_script(pick, max_stages=3, symbolic=False)))
    for _ in range(10):
        with suppress(ScheduleError):
            before, sch = sch.mod["main"], sch.after(draw_step(sch, weighted_rules(), pick))
            verdict = judge(before, sch.mod["main"], proofs={Proof.SAME_VALUES})
            assert not (isinstance(verdict, Objection) and verdict.explained().is_certain), repr(sch)
            audited += verdict is Proof.SAME_VALUES
    assert audited
