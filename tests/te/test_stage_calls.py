"""What each stage call means once it is replayed, and how it is refused."""

import pytest
from programs import check, outline

from tvmlite import te, tir
from tvmlite.ir import assert_structural_equal

A = te.placeholder((12, 10), name="A")
B = te.compute(A.shape, lambda i, j: A[i, j] + 1.0, name="B")
C = te.compute(A.shape, lambda i, j: B[i, j] * 2.0, name="C")
k = te.reduce_axis((0, 10), "k")
D = te.compute((12,), lambda i: te.sum(C[i, k], axis=k), name="D")
i, j = C.op.axis
(row,) = D.op.axis


def nest(s, args):
    sch = s.to_tir(args)
    check(te.create_prim_func(args), sch)
    return outline(sch)


def test_the_trace_replays_on_the_unscheduled_function():
    s = te.create_schedule(D.op)
    s[C].compute_inline()
    s[s.cache_read(A, "local", [B])].compute_at(s[B], B.op.axis[0])
    partial = s.rfactor(D, s[D].split(k, factor=5)[1], factor_axis=1)
    s[partial].vectorize(partial.op.axis[1])
    s[partial].compute_at(s[D], row)
    assert nest(s, [A, D]) == "12 (10 A_local, 10 B), 12 (5v 2 D_rf, 5 D)"
    sch, replayed = s.to_tir([A, D]), tir.Schedule(te.create_prim_func([A, D]))
    sch.trace.apply_to_schedule(replayed, remove_postproc=False)
    assert_structural_equal(replayed.mod, sch.mod)


def test_a_producers_splits_apply_to_its_region():
    s = te.create_schedule(C.op)
    s[B].vectorize(s[B].split(s[B].fuse(*B.op.axis), nparts=2)[1])
    s[B].compute_at(s[C], s[C].tile(i, j, 4, 5)[1])
    assert nest(s, [A, C]) == "3 2 (2 10v B, 4 5 C)"


def test_a_region_that_crosses_rows_is_the_last_axis():
    s = te.create_schedule(C.op)
    s[B].unroll(B.op.axis[0])
    s[B].vectorize(s[B].split(B.op.axis[1], factor=4)[1])
    s[B].compute_at(s[C], s[C].split(s[C].fuse(i, j), factor=8)[0])
    assert nest(s, [A, C]) == "15 (2 4v B, 8 C)"


def test_a_stage_may_be_attached_at_an_axis_of_one_value():
    s = te.create_schedule(D.op)
    s[B].compute_at(s[C], i)
    s[C].compute_at(s[D], row)
    assert nest(s, [A, D]) == "12 (10 B, 10 C, 10 D)"


def test_an_attachment_follows_a_later_split_inward_and_a_later_fuse():
    s = te.create_schedule(C.op)
    s[B].compute_at(s[C], i)
    _, inner = s[C].split(i, factor=4)
    assert nest(s, [A, C]) == "3 4 (10 B, 10 C)"
    s[C].fuse(inner, j)
    assert nest(s, [A, C]) == "3 40 (B, C)"


def test_a_write_cache_takes_over_the_splits_made_so_far():
    s = te.create_schedule(D.op)
    s[D].split(row, factor=4)
    s[D].split(k, factor=5)
    cache = s.cache_write(D, "local")
    assert [int(size) for size in cache.shape] == [3, 4]
    assert not s[D].op.reduce_axis
    s.rfactor(cache, cache.op.reduce_axis[0], factor_axis=2)
    assert nest(s, [A, D]).endswith("3 4 2 5 D_rf, 3 4 2 D, 12 D_local")


def test_a_write_cache_has_its_axes_in_the_order_given_so_far():
    s = te.create_schedule(C.op)
    s[C].reorder(j, i)
    first = s.cache_write(C, "global")
    s.cache_write(first, "local")
    s[first].split(first.op.axis[0], factor=5)
    assert nest(s, [A, C]) == "12 10 B, 10 12 C, 2 5 12 C_global_local, 12 10 C_global"


def test_stages_that_the_arguments_do_not_need_are_left_out():
    s = te.create_schedule(D.op)
    s.cache_write(D, "local")
    s[B].compute_inline()
    assert nest(s, [A, C]) == "12 10 C"


def test_pragmas_and_storage_calls():
    s = te.create_schedule(C.op)
    s[C].pragma(i, "auto_unroll_max_step", 16)
    s[C].pragma(j, "vectorize")
    s[C].split(i, factor=4)
    s[B].set_scope("local")
    s[C].set_scope("global")
    s[B].storage_align(B.op.axis[0], 16, 1)
    s[B].double_buffer()
    assert nest(s, [A, C]) == "12 10 B, 3 4 10v C"
    text = s.to_tir([A, C]).mod.script()
    for part in ('"pragma_auto_unroll_max_step": 16', 'scope="local"', "buffer_dim_align", "double_buffer_scope"):
        assert part in text


def test_a_kind_that_a_split_discards_is_warned_of():
    s = te.create_schedule(C.op)
    s[C].parallel(i)
    s[C].split(i, factor=4)
    with pytest.warns(UserWarning, match=r"s\[C\].parallel\(i\) has no effect"):
        assert nest(s, [A, C]) == "12 10 B, 3 4 10 C"


def store_from_first_row(s):
    s[D].bind(row, thread := te.thread_axis("threadIdx.x"))
    s[D].set_store_predicate(thread.var.equal(0))


def store_from_no_thread(s):
    s[D].bind(k, thread := te.thread_axis("threadIdx.x"))
    s[D].set_store_predicate(thread.var.equal(10))


@pytest.mark.parametrize(
    ("calls", "written", "cause"),
    [
        (lambda s: s[D].parallel(k), "s[D].parallel(k)", "writes D[0]"),
        (lambda s: s[D].compute_inline(), "s[D].compute_inline()", "is a reduction"),
        (lambda s: s[C].split(i), "s[C].split(i)", "either factor or nparts"),
        (lambda s: s[C].split(i, 0), "s[C].split(i, factor=0)", "must be positive"),
        (lambda s: s[C].split(i, nparts=1.5), "s[C].split(i, nparts=1.5)", "must be an integer"),
        (lambda s: s[C].split(k, 2), "s[C].split(k, factor=2)", "axes are now: i, j"),
        (lambda s: s[A].unroll(i), "s[A].unroll(i)", "is an input"),
        (lambda s: (s[C].fuse(i, j), s[C].unroll(j)), "s[C].unroll(j)", "replaced by s[C].fuse(i, j)"),
        (lambda s: s[C].fuse(s[C].split(i, 2)[0], j), "s[C].fuse(i.outer, j)", "reorder them first"),
        (lambda s: s[C].reorder(i, i), "s[C].reorder(i, i)", "named twice"),
        (lambda s: s[C].bind(i, "threadIdx.x"), "s[C].bind(i, 'threadIdx.x')", "te.thread_axis"),
        (lambda s: s[C].bind(i, te.thread_axis("warp")), "s[C].bind(i, warp)", "one of blockIdx.x"),
        (lambda s: s[B].compute_at(C, i), "s[B].compute_at(C, i)", "is a stage"),
        (lambda s: s[B].compute_at(s[D], row), "s[B].compute_at(s[D], i)", "reads what block B writes"),
        (lambda s: s[D].compute_at(s[C], i), "s[D].compute_at(s[C], i)", "comes after s[D]"),
        (lambda s: (s[B].compute_at(s[C], i), s[C].compute_inline()), "s[B].compute_at(s[C], i)", "is inlined"),
        (lambda s: s.rfactor(D, row), "s.rfactor(D, i, 0)", "not a reduce axis"),
        (lambda s: s.rfactor(D, k, 2), "s.rfactor(D, k, 2)", "from -2 to 1"),
        (lambda s: s.cache_write(A, "local"), "s.cache_write(A, 'local')", "te.compute"),
        (lambda s: s.cache_read(A, "local", [C]), "s.cache_read(A, 'local', [C])", "s[C] does not read A"),
        (store_from_first_row, "s[D].set_store_predicate(", "would not be stored"),
        (store_from_no_thread, "s[D].set_store_predicate(", "no thread that stores"),
    ],
)
def test_a_refusal_names_the_call_that_was_written(calls, written, cause):
    s = te.create_schedule(D.op)
    with pytest.raises(tir.ScheduleError) as caught:
        calls(s)
        s.to_tir([A, D])
    error = caught.value
    assert written in error.cause and cause in error.cause
    assert f".{error.primitive}(" in written
    assert not error.suggestions


def test_tensors_from_elsewhere_are_refused():
    s = te.create_schedule(C.op)
    with pytest.raises(tir.ScheduleError, match="whose stages are: A, B, C"):
        s[D]
    with pytest.raises(ValueError, match=r"C\.local is a part of a stage schedule"):
        s.to_tir([A, s.cache_write(C, "local")])


def test_prefetch_finds_the_reader_inside_the_axis():
    s = te.create_schedule(C.op)
    s[B].compute_at(s[C], i)
    s[C].prefetch(A, i, 2)
    sch = s.to_tir([A, C])
    assert list(sch.get(sch.get_loops("C")[0]).annotations.values()) == [{"A": 2}]
    check(te.create_prim_func([A, C]), sch)
    s[B].compute_root()
    with pytest.raises(tir.ScheduleError, match=r"s\[C\].prefetch\(A, i, 2\), nothing inside i reads A"):
        s.to_tir([A, C])
