"""What hand-written stage schedules ask about operations: tags, formulas, and which to inline."""

import numpy as np
import pytest
from te.running import numbers, run

import tvmlite
from tvmlite import te, topi
from tvmlite.ir.traversal import Rewriter, substitute
from tvmlite.te.reducers import Reduce


def blocks(s, tensors):
    sch = s.to_tir(tensors)
    return [sch.get(block).name_hint for block in sch.get_child_blocks(sch.get_block("root"))]


def pipeline():
    A = te.placeholder((4, 6), name="A")
    Doubled = A * 2
    return A, Doubled, topi.nn.relu(topi.sum(topi.transpose(Doubled), 1))


@pytest.mark.parametrize(
    ("inline", "left"),
    [
        (te.AutoInlineInjective, ["T_transpose_red", "compute"]),
        (te.AutoInlineElemWise, ["T_transpose", "T_transpose_red", "compute"]),
    ],
)
def test_stages_are_inlined_by_kind(inline, left):
    A, _, Y = pipeline()
    inline(s := te.create_schedule(Y.op))
    assert blocks(s, [A, Y]) == left
    tvmlite.build(s, [A, Y])(a := numbers(4, 6), y := np.empty(6, "float32"))
    assert (y == np.maximum(2 * a.sum(0), 0)).all()


def test_what_is_scheduled_or_needs_a_buffer_is_not_inlined():
    A, Doubled, Y = pipeline()
    s = te.create_schedule(Y.op)
    s[Doubled].parallel(Doubled.op.axis[0])
    te.AutoInlineInjective(s)
    assert "T_multiply" in blocks(s, [A, Y])
    Y = topi.sort(topi.cumsum(Doubled, 0))
    assert "T_sort_key" in blocks(topi.generic.schedule_injective(Y), [A, Y])


def test_traverse_inline_stops_at_a_reduction():
    A, _, Y = pipeline()
    s, tags = te.create_schedule((Z := Y + 1).op), []
    topi.utils.traverse_inline(s, Z.op, lambda op: tags.append(op.tag))
    assert tags == [topi.tag.COMM_REDUCE, topi.tag.ELEMWISE, topi.tag.BROADCAST]
    assert blocks(s, [A, Z]) == ["T_multiply", "T_transpose", "T_transpose_red", "T_add"]


def test_a_tag_scope_is_a_block_or_a_decorator():
    @te.tag_scope(tag="ramp")
    def ramp(**options):
        return te.compute((4,), lambda i: i, **options)

    assert [ramp().op.tag, ramp(tag="own").op.tag, te.compute((4,), lambda i: i).op.tag] == ["ramp", "own", ""]
    assert isinstance(ramp().op, te.tensor.ComputeOp)


def computed_afresh(op, tensors):
    """A real tensor with the formula that a stage shows."""

    def formula(*index):
        rewriter = Rewriter(dict(zip(op.axis, index, strict=True)), tensors)
        (body,) = op.body
        if not isinstance(body, Reduce):
            return rewriter.expr(body)
        where = substitute(body.condition, rewriter.variables)
        return te.sum(rewriter.expr(body.source[0]), axis=body.axis, where=where, init=body.init or None)

    return te.compute([axis.dom.extent for axis in op.axis], formula)


@pytest.mark.parametrize("call", ["rfactor", "cache_write"])
def test_the_formulas_of_new_stages_compute_the_same(call):
    A, k = te.placeholder((6, 12), name="A"), te.reduce_axis((1, 12), "k")
    Total = te.compute((6,), lambda i: te.sum(A[i, k], axis=k, init=5.0), name="Total")
    s = te.create_schedule(Total.op)
    s[Total].split(Total.op.axis[0], factor=4)
    _, inner = s[Total].split(k, factor=3)
    New = s.rfactor(Total, inner, 1) if call == "rfactor" else s.cache_write(Total, "local")
    Again = computed_afresh(s[Total].op, {New: computed_afresh(New.op, {})})
    assert (run([A, Again], a := numbers(6, 12)) == 5 + a[:, 1:].sum(1)).all()
    assert call != "rfactor" or New.op.name in str(s[Total].op.body[0])
