"""`jit`: which parameters are outputs, what comes back, and PyTorch's operators."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from programs import matmul, script, two_stages

import tvmlite
from tvmlite import te, tir, topi

A = np.arange(120, dtype="float32").reshape(12, 10)


def plain(func, **options):
    return tvmlite.jit(tir.Schedule(func), **options)


def test_outputs_are_new_and_of_the_inputs_library():
    run = tvmlite.jit(two_stages())
    first, second, third = run(A), run(np.asfortranarray(-A)), run(tvmlite.nd.array(A))
    assert_array_equal([first, second, third.numpy()], [A * 2 + 1, 1 - A * 2, A * 2 + 1])
    assert type(first) is np.ndarray and isinstance(third, tvmlite.nd.NDArray)
    assert_array_equal(pickle.loads(pickle.dumps(run))(memoryview(A)), first)
    assert repr(run).endswith("(A: float32[12, 10]) -> (C)>") and run.profile(A).nests


def test_a_sum_is_an_output_however_it_is_scheduled():
    sch = tir.Schedule(matmul(12, 12, 10))
    sch.decompose_reduction("C", sch.get_loops("C")[0])
    for given in (sch, tir.Schedule(sch.mod)):
        assert_array_equal(tvmlite.jit(given, constants={"B": A.T})(A), A @ A.T)


def test_shapes_follow_arrays_and_scalars():
    n, k = te.var("n"), te.var("k")
    X = te.placeholder((n,), name="X")
    run = plain(te.create_prim_func([X, k, te.compute((n - 2, k), lambda i, j: X[i + 2] + j, name="Y")]))
    for size, count in [(5, 2), (5, 3), (2, 1), (5, np.int64(2))]:
        assert_array_equal(run(A[0, :size], count), A[0, 2:size, None] + np.arange(count))
    with pytest.raises(ValueError, match=r"Y has shape .* n = 1"):
        run(A[0, :1], 2)


def test_elements_that_are_not_written_are_zero():
    run = plain(script('At: T.Buffer((2,), "int32"), Y: T.Buffer((9,))', "\n for i in range(2):\n  Y[At[i]] = 5.0"))
    for at in ([0, 1], [7, 8]):
        assert np.flatnonzero(run(np.int32(at))).tolist() == at


def test_what_is_read_before_it_is_written_is_an_input():
    run = plain(script("Y: T.Buffer((4,))", "\n for i in range(1, 4):\n  Y[i] = Y[i - 1] * 2.0"))
    assert run(y := np.ones(4, "float32")) is None and y.tolist() == [1, 2, 4, 8]


def test_mistakes_are_explained():
    unsized = te.create_prim_func([te.compute((te.var("m"),), lambda i: i, name="Y")])
    for mistake, error, message in [
        (lambda: plain(unsized), ValueError, "no input gives m"),
        (lambda: plain(two_stages())(A, A), TypeError, r"takes 1 inputs \(A\)"),
        (lambda: plain(two_stages())(A.tolist()), TypeError, "A must be an array"),
        (lambda: plain(two_stages(), constants=["A"]), TypeError, "maps names"),
        (lambda: plain(two_stages(), sizes={"n": 4}), ValueError, "built as it is"),
    ]:
        with pytest.raises(error, match=message):
            mistake()


def test_an_operator_has_symbolic_shapes_scalars_and_updates():
    torch = pytest.importorskip("torch")
    body = """
    n = T.int32()
    X = T.match_buffer(x, (n,))
    Y = T.match_buffer(y, (T.max(n // 2, 1),))
    Calls[0] += 1
    for i in range(T.max(n // 2, 1)):
        Y[i] = X[i] * scale"""
    func = script('x: T.handle, scale: T.float32, Calls: T.Buffer((1,), "int64"), y: T.handle', body)
    op, x, calls = plain(func).torch_op("tests::halve"), torch.arange(12.0)[::2], torch.zeros(1, dtype=torch.int64)
    assert op(x, 2.0, calls).tolist() == [0, 4, 8] and calls.item() == 1
    torch.library.opcheck(op, (x, 2.0, calls), test_utils=("test_schema", "test_faketensor"))
    assert op(x.to("meta"), 2.0, calls.to("meta")).is_meta
    with pytest.raises(TypeError, match="sparse"):
        plain(func)(x.to_sparse(), 2.0, calls)
    with pytest.raises(ValueError, match="library::name"):
        plain(func).torch_op("halve")


def test_a_layer_takes_its_modules_parameters():
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(10, 3)
    X, W = te.placeholder((te.var("rows"), 10), name="X"), te.placeholder((3, 10), name="weight")
    run = tvmlite.jit(te.create_prim_func([X, W, topi.nn.dense(X, W)]), constants={"weight": layer.weight})
    for x in (torch.from_numpy(A), torch.from_numpy(A)[::3], torch.empty(0, 10)):
        torch.testing.assert_close(run(x), x @ layer.weight.detach().T)
