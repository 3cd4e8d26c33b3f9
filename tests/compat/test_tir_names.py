import importlib
import pickle

import numpy as np
import pytest
from programs import matmul, softmax, two_stages
from tvmlite.tir import stmt_functor
from tvmlite.tir.schedule import DepKind
from tvmlite.tir.schedule.testing import assert_structural_equal_ignore_global_symbol

import tvmlite
from tvmlite import ir, testing, tir


def test_a_function_built_by_hand_is_scheduled_and_runs():
    A, B = tir.decl_buffer([8], name="A"), tir.decl_buffer([8], name="B")
    i, axis, x = tir.Var("i", "int32"), tir.IterVar((0, 8), "v", tir.IterVar.DataPar), tir.Var("x", "float32")
    value = tir.Call("float32", "tir.exp", [tir.max(x, tir.const(2, "float32"))])
    body = tir.LetStmt(x, A[axis.var], tir.BufferStore(B, value, [axis.var]))
    regions = [[tir.BufferRegion(buffer, [ir.Range.from_min_extent(axis.var, 1)])] for buffer in (A, B)]
    block = tir.Block([axis], *regions, "B", body, init=None, alloc_buffers=None, annotations=None)
    loop = tir.For(i, 0, 8, tir.ForKind.SERIAL, tir.BlockRealize([i], True, block), span=None)
    func = tir.PrimFunc([A, B], tir.BlockRealize([], True, tir.Block([], [], [], "root", tir.SeqStmt([loop]))))
    sch = tir.Schedule(pickle.loads(pickle.dumps(func)), debug_mask="all")
    sch.vectorize(*sch.get_loops("B"))
    a, b = np.arange(8, dtype="float32"), np.zeros(8, "float32")
    tvmlite.build(sch.mod)(a, b)
    np.testing.assert_allclose(b, np.exp(np.maximum(a, 2)), rtol=1e-6)


def test_the_classes_recognise_nodes_from_elsewhere():
    func = matmul()
    assert isinstance(func, tir.PrimFunc) and not isinstance(func.body, tir.For)
    assert isinstance(func.body.block.reads, tuple) and isinstance(func.body.block, tir.SBlock)
    match func.body.block.body:
        case tir.For(extent=tir.IntImm(value=extent)):
            assert extent == 6
        case _:
            pytest.fail("no match")
    assert [ir.Range(2, 5).extent.value, ir.Range(5).extent.value] == [3, 5]


@pytest.mark.parametrize(
    "name", ["tir", "tir.expr", "tir.stmt", "tirx", "tirx.expr", "s_tir", "s_tir.schedule.testing"]
)
def test_every_exported_name_exists(name):
    module = importlib.import_module(f"tvmlite.{name}")
    assert [missing for missing in module.__all__ if not hasattr(module, missing)] == []


def test_visiting_order():
    kinds = []
    stmt_functor.post_order_visit(two_stages().body, lambda node: kinds.append(type(node).__name__))
    assert kinds.count("For") == 4 and kinds.index("Mul") < kinds.index("BufferStore") < kinds.index("Block")
    outer = []
    stmt_functor.pre_order_visit(two_stages().body, lambda node: outer.append(node) or not isinstance(node, tir.For))
    assert sum(isinstance(node, tir.For) for node in outer) == 2


def test_transforming_and_substituting():
    func = two_stages(1, 1)
    body = stmt_functor.ir_transform(func.body, None, lambda node: node.a - node.b, ["tir.Mul"])
    testing.interpret(func.with_body(body), np.full((1, 1), 5, "float32"), out := np.zeros((1, 1), "float32"))
    assert out.item() == 5 - 2 + 1
    x = tir.Var("x", "int32")
    assert stmt_functor.substitute(x * 2 + 1, {x: 3}).value == 7


def test_renewing_shares_nothing():
    func = matmul(tvmlite.te.var("m"))
    new = stmt_functor.renew_defs(func)
    assert_structural_equal_ignore_global_symbol(new.with_attr("global_symbol", "other"), func)
    assert new.buffers[0].shape[0] is not func.buffers[0].shape[0] and new.params[0] is not func.params[0]
    with pytest.raises(ValueError, match="not structurally equal"):
        assert_structural_equal_ignore_global_symbol(new, matmul())


def test_dependences_follow_the_schedule():
    sch = tir.Schedule(softmax())
    root, middle = sch.get_sref(sch.get_block("root")), sch.get_sref(sch.get_block("E"))
    scope = sch.state.get_block_scope(root)
    assert [(d.dst.stmt.name_hint, d.kind) for d in scope.get_deps_by_src(middle)] == [
        ("S", DepKind.RAW),
        ("Y", DepKind.RAW),
    ]
    assert [d.src.stmt.name_hint for d in scope.get_deps_by_dst(middle)] == ["M"]
    assert middle.parent.parent.parent.same_as(root) and middle.parent.parent.seq_index == 1
    assert not sch.copy().get_sref(middle.stmt).same_as(middle)
    sch.compute_inline("E")
    assert middle.stmt is None and scope.get_deps_by_src(middle) == []
    with pytest.raises(tir.ScheduleError, match="only by its primitives"):
        sch.state.replace(root, root.stmt)


def test_replacing_a_loop_keeps_its_sref():
    state = tir.ScheduleState(func := two_stages(), debug_mask="all")
    loop = func.body.block.body[0]
    sref = state.get_sref(loop)
    state.replace(sref, tir.For(loop.loop_var, 0, 3, tir.ForKind.UNROLLED, loop.body))
    assert sref.stmt is state.mod["main"].body.block.body[0] and sref.stmt.extent.value == 3
    assert state.get_sref(matmul().body.block) is None
    with pytest.raises(tir.ScheduleError, match="cannot put a Block"):
        state.replace(sref, func.body.block)
