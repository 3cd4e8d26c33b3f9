"""Small programs, and ways to check a schedule of one, for tests to share."""

import pytest

from tvmlite import te, testing, tir
from tvmlite.ir import assert_structural_equal
from tvmlite.ir.stmt import Block, For, ForKind, SeqStmt
from tvmlite.script import from_source

_MARKS = {ForKind.PARALLEL: "p", ForKind.VECTORIZED: "v", ForKind.UNROLLED: "u", ForKind.THREAD_BINDING: "t"}


def matmul(m=6, n=10, k=7, dtype="float32"):
    A, B = te.placeholder((m, k), dtype, name="A"), te.placeholder((k, n), dtype, name="B")
    r = te.reduce_axis((0, k), "k")
    C = te.compute((m, n), lambda i, j: te.sum(A[i, r] * B[r, j], axis=r), name="C")
    return te.create_prim_func([A, B, C])


def two_stages(rows=12, columns=10):
    A = te.placeholder((rows, columns), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] * 2.0, name="B")
    C = te.compute(A.shape, lambda i, j: B[i, j] + 1.0, name="C")
    return te.create_prim_func([A, C])


def blur(rows=8, columns=12):
    A = te.placeholder((rows + 2, columns + 2), name="A")
    X = te.compute((rows + 2, columns), lambda i, j: A[i, j] + A[i, j + 1] + A[i, j + 2], name="X")
    Y = te.compute((rows, columns), lambda i, j: X[i, j] + X[i + 1, j] + X[i + 2, j], name="Y")
    return te.create_prim_func([A, Y])


def softmax(rows=6, columns=12):
    A = te.placeholder((rows, columns), name="A")
    k, r = te.reduce_axis((0, columns), "k"), te.reduce_axis((0, columns), "k")
    M = te.compute((rows,), lambda i: te.max(A[i, k], axis=k), name="M")
    E = te.compute(A.shape, lambda i, j: te.exp(A[i, j] - M[i]), name="E")
    S = te.compute((rows,), lambda i: te.sum(E[i, r], axis=r), name="S")
    return te.create_prim_func([A, te.compute(A.shape, lambda i, j: E[i, j] / S[i], name="Y")])


def script(parameters, body):
    """A function from its parameter list and its body, which is indented by at least one level."""
    return from_source(f"@T.prim_func\ndef main({parameters}):{body}")


def schedule(func):
    return tir.Schedule(func, debug_mask="all")


def check(func, sch):
    """The schedule prints as text that parses back, and gives the original's result, interpreted and compiled."""
    assert_structural_equal(from_source(sch.mod.script()), sch.mod)
    testing.assert_equivalent(func, sch.mod)


def refusal(sch, step, *arguments, **keywords):
    """The error of a step that must be refused and change nothing."""
    before, steps = sch.mod["main"], len(sch.trace.insts)
    with pytest.raises(tir.ScheduleError) as caught:
        step(*arguments, **keywords)
    assert sch.mod["main"] is before
    assert len(sch.trace.insts) == steps
    return caught.value


def outline(sch):
    """The loop nest in one line, such as "4p (3 8 B, 24v C)"."""
    return _outline(sch.mod["main"].body.block.body)


def _outline(stmt):
    if isinstance(stmt, SeqStmt):
        return ", ".join(map(_outline, stmt.seq))
    if isinstance(stmt, For):
        inner = f"({_outline(stmt.body)})" if isinstance(stmt.body, SeqStmt) else _outline(stmt.body)
        return f"{stmt.extent}{_MARKS.get(stmt.kind, '')} {inner}"
    inner = "".join(map(_outline, stmt.children))
    return stmt.name_hint + (f"{{{inner}}}" if inner else "") if isinstance(stmt, Block) else inner
