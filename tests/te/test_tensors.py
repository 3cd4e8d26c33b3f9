import numpy as np
import pytest
from numpy.testing import assert_array_equal
from te.running import numbers, run

from tvmlite import te, topi
from tvmlite.error import TVMError
from tvmlite.ir import assert_structural_equal
from tvmlite.ir.buffer import decl_buffer
from tvmlite.ir.expr import Var
from tvmlite.ir.stmt import Block, serial
from tvmlite.ir.traversal import walk
from tvmlite.script import from_source
from tvmlite.testing import interpret

A, B = te.placeholder((4, 6), name="A"), te.placeholder((6,), name="B")
a, b = numbers(4, 6), numbers(6)


def blocks(func):
    return [stmt for stmt in walk(func.body) if isinstance(stmt, Block)][1:]


def test_the_function_is_the_one_that_tvm_users_expect():
    k = te.reduce_axis((2, 6), "k")
    Y = te.compute((4,), lambda i: te.sum(A[i][k + 1 - 1], axis=k), "Y", attrs={"note": 1})
    expected = """
@T.prim_func
def main(A: T.Buffer((4, 6), "float32"), Z: T.Buffer((), "float32")):
    T.func_attr({"tir.noalias": True})
    Y = T.alloc_buffer((4,))
    for i in range(4):
        for k in range(2, 6):
            with T.block("Y"):
                v_i, v_k = T.axis.remap("SR", [i, k])
                T.block_attr({"note": 1})
                with T.init():
                    Y[v_i] = T.float32(0)
                Y[v_i] = Y[v_i] + A[v_i, v_k]
    with T.block("Z"):
        vi = T.axis.spatial(1, 0)
        Z[()] = Y[0]
"""
    assert_structural_equal(te.create_prim_func([A, te.compute((), lambda: Y[0])]), from_source(expected))


def test_operations_describe_themselves():
    k = te.reduce_axis((0, 6), "k")
    Y = te.compute((4, 1), lambda *i: te.sum(B[k] * A[i[0], k], k), "Y", "dot", varargs_names=["row", "one"])
    assert [axis.var.name for axis in (*Y.op.axis, *Y.op.reduce_axis)] == ["row", "one", "k"]
    assert (Y.op.name, Y.op.tag, Y.op.num_outputs, list(Y.op.input_tensors)) == ("Y", "dot", 1, [B, A])
    assert Y.op.output(0).same_as(Y) and A.op.output(0).same_as(A) and not A.op.input_tensors


def test_several_outputs():
    tensors = [A, *te.compute(A.shape, lambda i, j: (A[i, j] + 1, A[i, j] > 0), "Y")]
    assert [block.name_hint for block in blocks(te.create_prim_func(tensors))] == ["Y_v0", "Y_v1"]
    assert_array_equal(run(tensors, a), [a + 1, a > 0])


def test_tensor_arithmetic_broadcasts():
    assert_array_equal(run([A, B, (1 - A) * B / 2 + -A], a, b), (1 - a) * b / 2 - a)
    S = te.placeholder((), name="S")
    Y = te.compute((6,), lambda j: S * B[j] + B[j] * S)
    assert_array_equal(run([B, S, Y], b, np.array(3, "float32")), b * 6)


def test_a_long_chain_gets_distinct_names():
    last = te.compute((6,), lambda j: B[j], "compute_2")
    for _ in range(2000):
        last = te.compute((6,), lambda j, before=last: before[j] + 1)
    names = [block.name_hint for block in blocks(te.create_prim_func([B, last]))]
    assert names[:4] == ["compute_2", "compute", "compute_1", "compute_3"] and len(set(names)) == 2001


def test_a_formula_may_be_a_long_sum():
    Y = te.compute((1,), lambda i: sum(B[n % 6] * n for n in range(1200)))
    interpret(te.create_prim_func([B, Y]), b, y := np.empty(1, "float32"))
    assert y == (np.resize(b, 1200) * np.arange(1200)).sum()


def test_extern_statements():
    def reverse_and_total(ins, outs):
        j = Var("j")
        return [
            outs[1].vstore([0], 0.0),
            serial(j, 6, outs[0].vstore([5 - j], ins[0][j])),
            serial(j, 6, outs[1].vstore([0], outs[1][0] + ins[0][j])),
        ]

    backwards, total = te.extern([(6,), (1,)], [B + 1], reverse_and_total)
    assert_array_equal(run([B, backwards * total], b), (b[::-1] + 1) * (b + 1).sum())


def test_an_extern_call_declares_its_regions():
    given = decl_buffer((te.var("n"),), name="given", offset_factor=1)

    def call(ins, outs):
        return te.call_extern("int32", "fill", ins[0].data, outs[0].access_ptr("w"), ins[0].shape[0])

    func = te.create_prim_func([B, te.extern((2,), [B], call, "E", "int8", in_buffers=given)])
    (block,) = blocks(func)
    assert [region.buffer for region in (*block.reads, *block.writes)] == func.buffers
    assert block.body.value.args[1] is func.buffers[0].data and block.body.value.args[3].value == 6
    assert_structural_equal(from_source(func.script()), func)


def scaled_sums(n, m, scale):
    X, k = te.placeholder((n, m * 2), name="X"), te.reduce_axis((0, m * 2), "k")
    doubled = X + X
    Y = te.compute((n,), lambda i: te.sum(doubled[i, k] * scale, k), "Y")
    return te.create_prim_func([X, Y, *[v for v in (m, scale) if isinstance(v, Var)]])


def test_symbols_and_specializing_them():
    n, m, scale = te.var("n"), te.var("m"), te.var("scale", "float32")
    func = scaled_sums(n, m, scale)
    interpret(func, a, y := np.empty(4, "float32"), 3, 0.5)
    assert_array_equal(y, a.sum(1))
    fixed = func.specialize({func.params[0]: decl_buffer((4, 6)), m: 3, scale: 0.5})
    assert_structural_equal(fixed, scaled_sums(4, 3, 0.5))
    assert_structural_equal(func.specialize({n: 4}).specialize({scale: 0.5, m: 3}), fixed)
    for wrong, message in [
        ({func.params[0]: decl_buffer((4, 7)), m: 3}, "which is 6, where 7"),
        ({func.params[1]: decl_buffer((5,)), n: 4}, "which is 4, where 5"),
        ({func.params[1]: decl_buffer((4, 1))}, "1 dimension"),
        ({func.params[1]: 4}, "is an array"),
        ({m: 1.5}, "cannot be 1.5"),
        ({n: -1}, "negative"),
        ({te.var("other"): 1}, "other"),
    ]:
        with pytest.raises(TVMError, match=message):
            func.specialize(wrong)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ([A + B, A], "placeholder B"),
        ([A, A], "twice"),
        ([A, "B"], "not a str"),
        ([te.placeholder((te.var("n") + 1,))], "variable n"),
    ],
)
def test_bad_parameters(tensors, message):
    with pytest.raises(TVMError, match=message):
        te.create_prim_func(tensors)


def test_the_index_type_can_be_overridden():
    def shifted(dtype):
        X = te.placeholder((te.var("n", dtype), te.const(6, dtype)))
        k = te.reduce_axis((0, te.const(5, dtype)))
        return [X, te.compute(X.shape[:1], lambda i: te.sum(X[i, k + 1], k)) + 1]

    assert_structural_equal(te.create_prim_func(shifted("int32"), "int64"), te.create_prim_func(shifted("int64")))
    func = te.create_prim_func([A, topi.argmax(A, 1)], index_dtype_override="int64")
    interpret(from_source(func.script()), a, at := np.empty(4, "int32"))
    assert_array_equal(at, a.argmax(1))
