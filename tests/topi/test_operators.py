import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from te.running import numbers, run

from tvmlite import te, topi
from tvmlite.analysis.reductions import tuple_reduction
from tvmlite.error import TVMError
from tvmlite.ir.stmt import Block
from tvmlite.ir.traversal import walk
from tvmlite.testing import interpret
from tvmlite.topi import nn


def check(operator, expected, *arrays):
    inputs = [te.placeholder(array.shape, array.dtype, f"X{n}") for n, array in enumerate(arrays)]
    actual = run([*inputs, operator(*inputs)], *arrays)
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def blocks(operator, *shapes):
    inputs = [te.placeholder(shape, name="X") for shape in shapes]
    func = te.create_prim_func([*inputs, operator(*inputs)])
    return [stmt for stmt in walk(func.body) if isinstance(stmt, Block)][1:]


x = numbers(2, 3, 4)
NUMPY_NAMES = {"mod": "fmod", "floor_mod": "mod", "identity": "positive", "nearbyint": "rint"}
BINARY = "add subtract multiply divide floor_divide mod floor_mod maximum minimum power equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor atan2"  # noqa: E501
UNARY = "exp log sqrt tanh sin cos floor ceil round nearbyint abs negative identity logical_not isnan sign"


@pytest.mark.parametrize("name", BINARY.split())
def test_broadcasting(name):
    operator, reference = getattr(topi, name), getattr(np, NUMPY_NAMES.get(name, name))
    a, b = numbers(2, 1, 4), abs(numbers(3, 1)) + 1
    check(operator, reference(a, b), a, b)
    check(lambda B: operator(2, B), reference(2, b), b)


@pytest.mark.parametrize("name", UNARY.split())
def test_functions_of_each_element(name):
    check(getattr(topi, name), getattr(np, NUMPY_NAMES.get(name, name))(abs(x) + 0.25), abs(x) + 0.25)


@pytest.mark.parametrize(
    ("operator", "expected"),
    [
        (nn.relu, np.maximum(x, 0)),
        (lambda X: nn.leaky_relu(X, 0.1), np.where(x > 0, x, x * 0.1)),
        (nn.flatten, x.reshape(2, 12)),
        (lambda X: topi.cast(X / 2, "int8"), (x / 2).astype("int8")),
        (lambda X: topi.clip(X, -1, 2), x.clip(-1, 2)),
        (lambda X: topi.where(topi.less(X, 0), 9, X), np.where(x < 0, 9, x)),
        (lambda X: topi.full_like(X, 2) + topi.full((4,), "float32", 1), np.full(x.shape, 3)),
        (lambda X: topi.reshape(X, (4, -1, 2)), x.reshape(4, 3, 2)),
        (topi.transpose, x.T),
        (lambda X: topi.transpose(X, (1, -1, 0)), x.transpose(1, 2, 0)),
        (lambda X: topi.expand_dims(X, -1, 2), x[..., None, None]),
        (lambda X: topi.squeeze(topi.expand_dims(X, 1)), x),
        (lambda X: topi.broadcast_to(X, (2, 2, 3, 4)), np.stack([x, x])),
        (lambda X: topi.concatenate([X, X + 1, X], 1), np.concatenate([x, x + 1, x], 1)),
        (lambda X: nn.pad(X, (0, 1, 0), (0, 2, 1), 5), np.pad(x, [(0, 0), (1, 2), (0, 1)], constant_values=5)),
        (lambda X: nn.dilate(X, (2, 1, 1), 5), np.stack([x[0], np.full((3, 4), 5), x[1]])),
        (lambda X: topi.stack([X, X + 1, X], -2), np.stack([x, x + 1, x], -2)),
        (lambda X: topi.tile(X, (2, 1, 1, 2)), np.tile(x, (2, 1, 1, 2))),
        (lambda X: topi.tile(X, 2), np.tile(x, 2)),
        (lambda X: topi.repeat(X, 2, 1), x.repeat(2, 1)),
        (lambda X: topi.flip(X, -1), x[..., ::-1]),
        (lambda X: topi.strided_slice(X, [1, -1], [9, 0, 3], [1, -1]), x[1:, -1:0:-1, :3]),
        (lambda X: topi.strided_slice(X, [-3, 1], [3, -1], axes=[2, 0], slice_mode="size"), x[1:, :, -3:]),
        (lambda X: topi.split(X, 2, -1)[1], x[..., 2:]),
        (lambda X: topi.split(X, [1, 2], 1)[1], x[:, 1:2]),
        (lambda X: topi.elemwise_sum([X, X, X]), 3 * x),
        (lambda X: topi.trilu(X, 1, True) - topi.trilu(X, -1, False), np.triu(x, 1) - np.tril(x, -1)),
        (lambda X: topi.one_hot(X.astype("int32"), 5, 1, 3, -1, "int8"), np.where(x[..., None] == range(3), 5, 1)),
        (lambda X: X * topi.arange(1, 0, -0.25), x * np.arange(1, 0, -0.25)),
        (lambda X: topi.reinterpret(X, "int32"), x.view("int32")),
        (lambda X: topi.cumsum(X, 1, exclusive=True), x.cumsum(1) - x),
        (lambda X: topi.cumprod(X, -1), x.cumprod(-1)),
        (topi.cumsum, x.cumsum()),
        (lambda X: topi.sort(X, 1, False), -np.sort(-x, 1)),
        (lambda X: topi.sort(X[:1], 0), x[:1]),
        (lambda X: topi.tensordot(X, X.T, 1), np.tensordot(x, x.T, 1)),
        (lambda X: topi.tensordot(X, X.T, ([0, 2], [2, 0])), np.tensordot(x, x.T, ([0, 2], [2, 0]))),
    ],
)
def test_operators_of_one_tensor(operator, expected):
    check(operator, expected, x)


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("name", ["sum", "max", "min", "prod", "all", "any", "argmax", "argmin"])
def test_reductions(name, keepdims):
    data = x > -2 if name in ("all", "any") else x
    for axis in [None, 1, -1, *([] if "arg" in name else [(2, 0), ()])]:
        expected = getattr(np, name)(data, axis, keepdims=keepdims)
        check(lambda X, axis=axis: getattr(topi, name)(X, axis, keepdims), expected, data)


def test_argmax_ties_and_extremes():
    check(lambda X: topi.argmax(X, 2, select_last_index=True), 3 - x[..., ::-1].argmax(2), x)
    check(lambda X: topi.argmax(X, 1), [0, 0], np.full((2, 3), -np.inf, "float32"))
    check(lambda X: topi.argmax(X, 1), [0, 0], np.zeros((2, 3), "uint8"))
    assert not tuple_reduction(blocks(topi.argmin, (4, 5))[0]).relies_on_order


def test_products():
    a, b, bias = numbers(3, 4), numbers(5, 4), numbers(5)
    check(nn.dense, a @ b.T + bias, a, b, bias)
    check(nn.matmul, a @ b.T, a, b.T.copy())
    check(lambda A, B: topi.matmul(A, B, True, True), a @ b.T, a.T.copy(), b)
    check(
        lambda A, B: nn.dense(A, B, out_dtype="int32"), a @ b.T * 900, (a * 30).astype("int8"), (b * 30).astype("int8")
    )
    check(nn.batch_matmul, x @ b.T, x, b[None])
    check(lambda A, B: nn.batch_matmul(A, B, transpose_a=True, transpose_b=False), x.mT @ x, x, x.copy())


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("bqd,bkd->bqk", [(2, 3, 4), (2, 5, 4)]),
        ("kj, ji", [(2, 3), (3, 4)]),
        ("ii", [(3, 3)]),
        ("i...i->...i", [(3, 2, 3)]),
        ("...ij,...jk", [(2, 1, 2, 3), (3, 3, 2)]),
        ("ij,ij->i", [(2, 1), (2, 3)]),
        ("ab,bc,cd,d->a", [(2, 3), (3, 4), (4, 2), (2,)]),
        (",i->i", [(), (3,)]),
    ],
)
def test_einsum(subscripts, shapes):
    arrays = [numbers(*shape, seed=n) for n, shape in enumerate(shapes)]
    check(lambda *tensors: topi.einsum(subscripts, *tensors), np.einsum(subscripts, *arrays), *arrays)


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint8", "uint64", "float32"])
def test_take_stays_in_its_axis(dtype):
    at = np.array([[0, 9, 2], [1, 100, 0 if "uint" in dtype else -2]])
    for mode in ("clip", "wrap"):
        for axis in (None, 1):
            expected = np.take(x, at, axis, mode=mode)
            check(lambda X, At, a=axis, m=mode: topi.take(X, At, a, mode=m), expected, x, at.astype(dtype))


def test_gathers():
    at = np.int32([[0, -1, 1], [1, 0, -2]])
    check(lambda X, At: topi.take(X, At, 2, 1), [x[n][:, at[n].clip(0)] for n in range(2)], x, at)
    check(lambda X: topi.take(X, 1, 1), x[:, 1], x)
    check(lambda X, At: topi.gather(X, 2, At[..., None]), np.take_along_axis(x, at[..., None], 2), x, at)
    check(topi.gather_nd, x[at[0], at[1]], x, at)


def patches(image, kernel, stride, dilation, margins, fill=0):
    """An array indexed by batch, channel, output row and column, then window row and column."""
    image = np.pad(image, [(0, 0), (0, 0), margins[0::2], margins[1::2]], constant_values=fill)
    view = sliding_window_view(image, [(n - 1) * dilation + 1 for n in kernel], (2, 3))
    return view[:, :, :: stride[0], :: stride[1], ::dilation, ::dilation]


@pytest.mark.parametrize(
    ("stride", "padding", "dilation", "margins"),
    [((1, 1), 0, 1, (0, 0, 0, 0)), ((2, 1), (1, 2), 2, (1, 2, 1, 2)), ((2, 3), "SAME", 1, (1, 1, 1, 0))],
)
def test_convolutions(stride, padding, dilation, margins):
    image, weight = numbers(1, 2, 6, 5), numbers(2, 2, 3, 2)
    seen = patches(image, (3, 2), stride, dilation, margins)
    expected = np.einsum("ncyxij,fcij->nfyx", seen, weight)
    check(lambda X, W: nn.conv2d(X, W, stride, padding, dilation), expected, image, weight)
    check(lambda X, W: nn.conv2d_nchw(X, W, stride, margins, dilation), expected, image, weight)
    last = image.transpose(0, 2, 3, 1).copy(), weight.transpose(2, 3, 1, 0).copy()
    check(lambda X, W: nn.conv2d_nhwc(X, W, stride, padding, dilation), expected.transpose(0, 2, 3, 1), *last)
    each = np.einsum("ncyxij,cmij->ncmyx", seen, weight).reshape(1, 4, *expected.shape[2:])
    check(lambda X, W: nn.depthwise_conv2d_nchw(X, W, stride, padding, dilation), each, image, weight)


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize(("margins", "dilation"), [((0, 0, 0, 0), 1), ((1, 0, 1, 1), 1), ((1, 1, 0, 1), 2)])
def test_pooling(margins, dilation, ceil_mode):
    image = numbers(1, 2, 6, 7)

    def seen(fill):
        padded = np.pad(image, [(0, 0), (0, 0), margins[0::2], margins[1::2]], constant_values=fill)
        return patches(padded, (3, 2), (2, 2), dilation, (0, 0, int(ceil_mode), int(ceil_mode)), np.nan)

    def pool(kind, **options):
        return lambda X: nn.pool2d(X, (3, 2), (2, 2), (dilation, dilation), margins, kind, ceil_mode, **options)

    check(pool("max"), np.nanmax(seen(np.nan), (4, 5)), image)
    check(pool("avg"), np.nanmean(seen(0), (4, 5)), image)
    expected = np.nanmean(seen(np.nan), (4, 5)).transpose(0, 2, 3, 1)
    check(pool("avg", count_include_pad=False, layout="NHWC"), expected, image.transpose(0, 2, 3, 1).copy())


@pytest.mark.parametrize("axis", [-1, 1])
def test_normalizations(axis):
    expected = np.exp(x) / np.exp(x).sum(axis, keepdims=True)
    check(lambda X: nn.softmax(X + 200, axis), expected, x)
    check(lambda X: nn.log_softmax(X, axis), np.log(expected), x)
    axes = tuple(range(axis % 3, 3))
    gamma, beta = numbers(*x.shape[axis:]), numbers(*x.shape[axis:], seed=1)
    normal = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)
    check(lambda *tensors: nn.layer_norm(*tensors, axes), normal * gamma + beta, x, gamma, beta)


def test_a_symbolic_batch():
    X = te.placeholder((te.var("n"), 3, 4))
    func = te.create_prim_func([X, nn.softmax(topi.reshape(nn.relu(X + X), (X.shape[0], 12)))])
    interpret(func, x, y := np.empty((2, 12), "float32"))
    exp = np.exp(np.maximum(2 * x, 0)).reshape(2, 12)
    np.testing.assert_allclose(y, exp / exp.sum(1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize(
    ("operator", "shapes", "expected"),
    [
        (nn.dense, [(2, 3), (4, 3), (4,)], "T_matmul_NT:3 compute:1 T_add:2"),
        (topi.matmul, [(2, 3), (3, 4)], "T_matmul:3"),
        (nn.batch_matmul, [(2, 2, 3), (2, 4, 3)], "T_batch_matmul_NT:4"),
        (lambda X, W: nn.conv2d(X, W, 1, 0, 1), [(1, 2, 5, 5), (3, 2, 3, 3)], "pad_temp:4 conv2d_nchw:7"),
        (lambda X: nn.pool2d(X, 2, 2, 1, 0, "max"), [(1, 2, 4, 4)], "pool_max:6"),
        (nn.softmax, [(2, 3)], "T_softmax_maxelem:2 T_softmax_exp:2 T_softmax_expsum:2 T_softmax_norm:2"),
        (topi.argmax, [(2, 3)], "X_red_temp:2 X_red:1"),
    ],
)
def test_block_names_and_loop_counts(operator, shapes, expected):
    assert " ".join(f"{block.name_hint}:{len(block.iter_vars)}" for block in blocks(operator, *shapes)) == expected


@pytest.mark.parametrize(
    ("operator", "shapes", "message"),
    [
        (topi.add, [(2, 3), (2,)], "cannot broadcast"),
        (nn.dense, [(2, 3), (3, 4)], "inner sizes"),
        (lambda X: topi.reshape(X, (4, -1)), [(2, 3)], "cannot reshape"),
        (lambda X: topi.sum(X, 2), [(2, 3)], "axes"),
        (lambda X, W: nn.conv2d(X, W, 1, 0, 1), [(1, 2, 5, 5), (3, 1, 3, 3)], "input channels"),
        (lambda X, W: nn.conv2d(X, W, 1, 0, 1), [(1, 2, 2, 2), (3, 2, 3, 3)], "does not fit"),
        (lambda X: nn.pool2d(X, 2, 0, 1, 0, "max"), [(1, 2, 4, 4)], "stride"),
        (lambda X: topi.reshape(X, (-1, -1)), [(2, 3)], "cannot reshape"),
        (lambda X: topi.split(X, 2, 1), [(2, 3)], "equal parts"),
        (lambda X: topi.split(X, 0), [(2, 3)], "equal parts"),
        (lambda X: topi.take(X, X, mode="raise"), [(2, 3)], "mode is one of"),
        (lambda X: topi.take(X, X, 1), [(2, 0)], "at least one element"),
        (lambda X: topi.topk(X, 4), [(2, 3)], "cannot take 4"),
        (lambda X: topi.einsum("ij,jk", X, X), [(2, 3)], "along j"),
        (lambda X: topi.einsum("ii", X), [(2, 3)], "diagonal"),
        (lambda X: topi.einsum("ijk", X), [(2, 3)], "does not fit"),
        (lambda X: topi.einsum("ij->k", X), [(2, 3)], "distinct letters"),
        (lambda X, W: nn.group_conv2d_nchw(X, W, 1, 0, 1, 2), [(1, 2, 5, 5), (3, 1, 3, 3)], "equal group"),
    ],
)
def test_mistakes_are_named(operator, shapes, message):
    with pytest.raises(TVMError, match=message):
        blocks(operator, *shapes)


def test_two_sizes_with_one_name_are_told_apart():
    x, y = (te.placeholder((te.var("n"), te.var("n"))) for _ in range(2))
    for mistake in (topi.add, topi.nn.dense):
        with pytest.raises(ValueError, match="two different variables are named n"):
            mistake(x, y)


def test_an_array_in_place_of_a_weight_is_sent_to_jit_s_constants():
    with pytest.raises(TypeError, match="constants"):
        topi.nn.dense(te.placeholder((2, 8)), np.ones((5, 8), "float32"))
