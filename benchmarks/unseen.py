"""Formulas that autoschedule's rules were not developed on. They show whether the rules carry over."""

import numpy as np
import torch
import torch.nn.functional as F
from frontier import narrow_dense, pipeline
from rivals import Work, normal, onnx_operator, random

from tvmlite import te, topi


def work(formula, inputs, by_torch, symbolic=(), **options):
    """`symbolic` names the inputs whose first size is known only at the call."""
    rows = te.var("rows")
    tensors = [
        te.placeholder((rows, *array.shape[1:]) if name in symbolic else array.shape, str(array.dtype), name=name)
        for name, array in inputs.items()
    ]
    return Work(te.create_prim_func([*tensors, formula(*tensors)]), inputs, by_torch, **options)


def scored_attention(Q, K, V, score):
    dots = topi.nn.batch_matmul(Q, K)
    scores = te.compute(
        dots.shape, lambda h, i, j: score(h, i, j, dots[h, i, j] * int(Q.shape[2]) ** -0.5), name="scores"
    )
    return topi.nn.batch_matmul(topi.nn.softmax(scores), V, transpose_b=False)


def window_attention(heads, length, width, window):
    def score(_, i, j, dot):
        return te.if_then_else(te.all(j <= i, i - window < j), dot, -np.inf)

    back = torch.arange(length)[:, None] - torch.arange(length)
    mask = (back >= 0) & (back < window)
    return work(
        lambda Q, K, V: scored_attention(Q, K, V, score),
        {name: normal(heads, length, width) for name in "QKV"},
        lambda q, k, v: F.scaled_dot_product_attention(q[None], k[None], v[None], mask)[0],
        flops=4 * heads * int(mask.sum()) * width,
    )


def biased_attention(heads, queries, keys, width):
    shapes = {"Q": (queries, width), "K": (keys, width), "V": (keys, width), "B": (queries, keys)}
    return work(
        lambda Q, K, V, B: scored_attention(Q, K, V, lambda h, i, j, dot: dot + B[h, i, j]),
        {name: normal(heads, *shape) for name, shape in shapes.items()},
        lambda q, k, v, b: F.scaled_dot_product_attention(q[None], k[None], v[None], b[None])[0],
        flops=4 * heads * queries * keys * width,
    )


def gated_mlp(rows, width, hidden):
    def formula(X, G, U, D):
        gate, up = topi.nn.dense(X, G), topi.nn.dense(X, U)
        return topi.nn.dense(te.compute(up.shape, lambda i, j: gate[i, j] * te.sigmoid(gate[i, j]) * up[i, j]), D)

    weights = {"G": (hidden, width), "U": (hidden, width), "D": (width, hidden)}
    return work(
        formula,
        {"X": normal(rows, width)} | {name: normal(*shape, scale=shape[1] ** -0.5) for name, shape in weights.items()},
        lambda x, g, u, d: F.linear(F.silu(F.linear(x, g)) * F.linear(x, u), d),
        symbolic=["X"],
        constants=tuple(weights),
        flops=6 * rows * width * hidden,
    )


def rms_norm(rows, width):
    def formula(X, R, G):
        S, k = X + R, te.reduce_axis((0, width), "k")
        squares = te.compute(X.shape[:1], lambda i: te.sum(S[i, k] * S[i, k], axis=k), name="squares")
        scale = te.compute(X.shape[:1], lambda i: 1.0 / te.sqrt(squares[i] / width + 1e-6), name="scale")
        return te.compute(X.shape, lambda i, j: S[i, j] * scale[i] * G[j], name="Y")

    inputs = {"X": normal(rows, width), "R": normal(rows, width), "G": normal(width)}
    return work(formula, inputs, lambda x, r, g: F.rms_norm(x + r, (width,), g, 1e-6), ["X", "R"], constants=("G",))


def inverted_residual(channels, hidden, size):
    def formula(X, A, D, B):
        wide = topi.clip(topi.nn.conv2d_nchw(X, A, 1, 0, 1), 0.0, 6.0)
        mixed = topi.clip(topi.nn.depthwise_conv2d_nchw(wide, D, 1, 1, 1), 0.0, 6.0)
        return X + topi.nn.conv2d_nchw(mixed, B, 1, 0, 1)

    def by_torch(x, a, d, b):
        return x + F.conv2d(F.relu6(F.conv2d(F.relu6(F.conv2d(x, a)), d, padding=1, groups=hidden)), b)

    weights = {"A": (hidden, channels, 1, 1), "D": (hidden, 1, 3, 3), "B": (channels, hidden, 1, 1)}
    inputs = {"X": normal(1, channels, size, size)} | {
        name: normal(*shape, scale=0.2) for name, shape in weights.items()
    }
    return work(formula, inputs, by_torch, constants=tuple(weights), flops=2 * size**2 * hidden * (2 * channels + 9))


def sound_convolution(channels, filters, length, window, stride):
    return work(
        lambda X, W: topi.nn.gelu(topi.nn.conv1d(X, W, stride, window // 2, 1)),
        {"X": normal(1, channels, length), "W": normal(filters, channels, window, scale=0.05)},
        lambda x, w: F.gelu(F.conv1d(x, w, None, stride, window // 2)),
        constants=("W",),
        flops=2 * channels * filters * window * length / stride,
    )


def any_int8_dense(m, n, k):
    x, w = random.integers(0, 256, (m, k), "uint8"), random.integers(0, 256, (n, k), "uint8")

    def formula(X, W):
        r = te.reduce_axis((0, k), "k")
        return te.compute((X.shape[0], n), lambda i, j: te.sum(X[i, r].astype("int32") * W[j, r].astype("int32"), r))

    expected = (x.astype("float64") @ w.T.astype("float64")).astype("int32")
    rivals = {"onnxruntime": lambda: onnx_operator("MatMulInteger", x, [w.T.copy()], expected)}
    options = {"expected": expected, "constants": ("W",), "rivals": rivals, "tolerance": 0, "flops": m * n * k}
    return work(formula, {"X": x, "W": w}, None, ["X"], **options)


def edge_strength(height, width):
    def formula(X, stage, cast, least, most):
        wide = stage(4, lambda y, x: cast(X(y, x), "float32"))
        across = stage((4, 2), lambda y, x: wide(y, x) + wide(y, x + 1) * 2.0 + wide(y, x + 2))
        smooth = stage(2, lambda y, x: (across(y, x) + across(y + 1, x) * 2.0 + across(y + 2, x)) * 0.0625)
        dx = stage(0, lambda y, x: smooth(y + 1, x + 2) - smooth(y + 1, x))
        dy = stage(0, lambda y, x: smooth(y + 2, x + 1) - smooth(y, x + 1))
        return lambda y, x: cast(least(most(dx(y, x), 0.0 - dx(y, x)) + most(dy(y, x), 0.0 - dy(y, x)), 255.0), "uint8")

    return pipeline(formula, random.integers(0, 256, (height + 4, width + 4), "uint8"), 4, "uint8", 0.005)


def opening(height, width):
    def formula(X, stage, cast, least, most):
        def line(f, pick, down, across):
            return lambda y, x: pick(pick(f(y, x), f(y + down, x + across)), f(y + 2 * down, x + 2 * across))

        eroded = stage(2, line(stage((4, 2), line(X, least, 0, 1)), least, 1, 0))
        return line(stage((2, 0), line(eroded, most, 0, 1)), most, 1, 0)

    return pipeline(formula, random.integers(0, 256, (height + 4, width + 4), "uint8"), 4, "uint8", 0)


def nearest_distance(points, centres, width):
    def formula(X, C):
        k, c = te.reduce_axis((0, width), "k"), te.reduce_axis((0, centres), "c")
        norms = te.compute((centres,), lambda j: te.sum(C[j, k] * C[j, k], axis=k), name="norms")
        dots = topi.nn.dense(X, C)
        return te.compute((points,), lambda i: te.min(norms[c] - 2.0 * dots[i, c], axis=c), name="nearest")

    return work(
        formula,
        {"X": normal(points, width), "C": normal(centres, width)},
        lambda x, c: ((c * c).sum(1) - 2 * x @ c.T).amin(1),
        flops=2 * points * centres * width,
    )


def recurrent_layer(steps, batch, width):
    def formula(X, W):
        state, k = te.placeholder(X.shape, name="state"), te.reduce_axis((0, width), "k")
        first = te.compute((1, batch, width), lambda _, b, j: X[0, b, j], name="first")
        mixed = te.compute(X.shape, lambda t, b, j: te.sum(state[t - 1, b, k] * W[j, k], axis=k), name="mixed")
        return te.scan(first, te.compute(X.shape, lambda t, b, j: te.tanh(mixed[t, b, j] + X[t, b, j])), state)

    def by_torch(x, w):
        states = [x[0]]
        for t in range(1, steps):
            states.append(torch.addmm(x[t], states[-1], w.T).tanh())
        return torch.stack(states)

    inputs = {"X": normal(steps, batch, width), "W": normal(width, width, scale=0.5 * width**-0.5)}
    return work(formula, inputs, by_torch, constants=("W",), flops=2 * (steps - 1) * batch * width**2)


SUITE = {
    "attention/window": (window_attention, 8, 2048, 64, 256),
    "attention/biased": (biased_attention, 8, 300, 777, 80),
    "layers/gated-mlp": (gated_mlp, 77, 1024, 2816),
    "layers/rms-norm": (rms_norm, 300, 2048),
    "layers/inverted-residual": (inverted_residual, 32, 192, 28),
    "layers/conv1d": (sound_convolution, 384, 384, 1500, 3, 2),
    "narrow/uint8-any-rows": (any_int8_dense, 50, 2048, 768),
    "narrow/float16-8-rows": (narrow_dense, 8, 3072, 2048, "float16"),
    "images/edge-strength": (edge_strength, 1080, 1920),
    "images/opening": (opening, 2160, 3840),
    "loops/nearest-distance": (nearest_distance, 20_000, 256, 48),
    "loops/recurrent": (recurrent_layer, 32, 16, 512),
}
