"""The work that people reach for a tensor compiler to do, each written plainly, with its strongest rivals."""

import numpy as np
import torch
import torch.nn.functional as F
from rivals import Work, halide_rivals, normal, onnx_operator, placeholders, random

from tvmlite import te, tir, topi
from tvmlite.script import tir as T

# Attention


def attend(Q, K, V, causal=False):
    """Softmax(Q K') V over [head, position, feature]; several query heads may share one of K and V."""
    (heads, queries, width), keys, sharing = Q.shape, K.shape[1], int(Q.shape[0]) // int(K.shape[0])
    d, (m, s, p) = te.reduce_axis((0, width), "d"), [te.reduce_axis((0, keys), "j") for _ in range(3)]
    scores = (heads, queries, keys)
    S = te.compute(scores, lambda h, i, j: te.sum(Q[h, i, d] * K[h // sharing, j, d], axis=d), name="S")

    def logit(h, i, j):
        scaled = S[h, i, j] * int(width) ** -0.5
        return te.if_then_else(j <= i, scaled, te.min_value("float32")) if causal else scaled

    L = te.compute(scores, logit, name="L")
    M = te.compute(scores[:2], lambda h, i: te.max(L[h, i, m], axis=m), name="M")
    E = te.compute(scores, lambda h, i, j: te.exp(L[h, i, j] - M[h, i]), name="E")
    Z = te.compute(scores[:2], lambda h, i: te.sum(E[h, i, s], axis=s), name="Z")
    P = te.compute(scores, lambda h, i, j: E[h, i, j] / Z[h, i], name="P")
    return te.compute(Q.shape, lambda h, i, c: te.sum(P[h, i, p] * V[h // sharing, p, c], axis=p), name="O")


def attention(heads, kv_heads, queries, keys, width, causal):
    inputs = {
        "Q": normal(heads, queries, width),
        "K": normal(kv_heads, keys, width),
        "V": normal(kv_heads, keys, width),
    }
    tensors = placeholders(inputs)

    flops = 4 * heads * queries * keys * width / (1 + causal) * (queries > 1)

    def by_torch(q, k, v):
        q = q.reshape(kv_heads, -1, width)  # heads that share keys become more queries, so none may be causal
        return F.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=causal).reshape(heads, -1, width)

    return Work(te.create_prim_func([*tensors, attend(*tensors, causal)]), inputs, by_torch, flops=flops)


def logsumexp(rows, columns):
    inputs = {"X": normal(rows, columns, scale=5)}
    (X,), (m, s) = placeholders(inputs), [te.reduce_axis((0, columns), "k") for _ in range(2)]
    M = te.compute((rows,), lambda i: te.max(X[i, m], axis=m), name="M")
    Z = te.compute((rows,), lambda i: te.sum(te.exp(X[i, s] - M[i]), axis=s), name="Z")
    Y = te.compute((rows,), lambda i: te.log(Z[i]) + M[i], name="Y")
    return Work(te.create_prim_func([X, Y]), inputs, lambda x: x.logsumexp(1))


# Layers with weights


def linear(X, W, B, name):
    k = te.reduce_axis((0, W.shape[1]), "k")
    Y = te.compute((X.shape[0], W.shape[0]), lambda i, j: te.sum(X[i, k] * W[j, k], axis=k), name=name)
    return te.compute(Y.shape, lambda i, j: Y[i, j] + B[j], name=f"{name}_biased")


def dense(m, n, k):
    inputs = {"X": normal(m, k), "W": normal(n, k), "B": normal(n)}
    tensors = placeholders(inputs)
    return Work(
        te.create_prim_func([*tensors, linear(*tensors, "Y")]),
        inputs,
        F.linear,
        constants=("W", "B"),
        flops=2 * m * n * k * (m > 1),
    )


def gemm(m, n, k):
    inputs = {"A": normal(m, k), "B": normal(k, n)}
    tensors, out = placeholders(inputs), np.empty((m, n), "float32")
    rivals = {"numpy": lambda: lambda: np.matmul(*inputs.values(), out=out)}
    return Work(
        te.create_prim_func([*tensors, topi.matmul(*tensors)]), inputs, torch.matmul, rivals=rivals, flops=2 * m * n * k
    )


def convolution(channels, filters, size, window, stride):
    inputs = {"X": normal(1, channels, size, size), "W": normal(filters, channels, window, window)}
    X, W = placeholders(inputs)
    func = te.create_prim_func([X, W, topi.nn.relu(topi.nn.conv2d_nchw(X, W, stride, window // 2, 1))])
    flops = 2 * channels * filters * (window * -(-size // stride)) ** 2
    return Work(
        func, inputs, lambda x, w: F.conv2d(x, w, None, stride, window // 2).relu(), constants=("W",), flops=flops
    )


def encoder_layer(length, width, heads):
    """One layer of a BERT-like encoder, as a single function."""
    shapes = {"qkv": (3 * width, width), "out": (width, width), "up": (4 * width, width), "down": (width, 4 * width)}
    inputs, each = {"X": normal(length, width)}, width // heads
    for name, shape in shapes.items():
        inputs |= {f"W_{name}": normal(*shape, scale=shape[1] ** -0.5), f"B_{name}": normal(shape[0])}
    inputs |= {name: normal(width) for name in ("G1", "H1", "G2", "H2")}
    X, *weights, G1, H1, G2, H2 = tensors = placeholders(inputs)

    QKV = linear(X, *weights[0:2], "QKV")

    def part(start, name):
        return te.compute((heads, length, each), lambda h, i, c: QKV[i, start + h * each + c], name=name)

    parts = [part(n * width, name) for n, name in enumerate("QKV")]
    O = attend(*parts)
    joined = te.compute(X.shape, lambda i, c: O[c // each, i, c % each], name="joined")
    A = topi.nn.layer_norm(X + linear(joined, *weights[2:4], "Out"), G1, H1, [1], 1e-5)
    U = linear(A, *weights[4:6], "Up")
    G = te.compute(U.shape, lambda i, j: U[i, j] * 0.5 * (1.0 + te.erf(U[i, j] * 0.5**0.5)), name="gelu")
    Y = topi.nn.layer_norm(A + linear(G, *weights[6:8], "Down"), G2, H2, [1], 1e-5)

    flops = 4 * length * width * (6 * width + length)

    def by_torch(x, wq, bq, wo, bo, wu, bu, wd, bd, g1, h1, g2, h2):
        q, k, v = F.linear(x, wq, bq).reshape(1, length, 3, heads, each).permute(2, 0, 3, 1, 4).unbind()
        joined = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(length, width)
        a = F.layer_norm(x + F.linear(joined, wo, bo), (width,), g1, h1)
        return F.layer_norm(a + F.linear(F.gelu(F.linear(a, wu, bu)), wd, bd), (width,), g2, h2)

    return Work(te.create_prim_func([*tensors, Y]), inputs, by_torch, constants=tuple(inputs)[1:], flops=flops)


def residual_block(channels, size):
    inputs = {"X": normal(1, channels, size, size)}
    inputs |= {name: normal(channels, channels, 3, 3, scale=(9 * channels) ** -0.5) for name in ("W1", "W2")}
    X, W1, W2 = tensors = placeholders(inputs)
    inner = topi.nn.relu(topi.nn.conv2d_nchw(X, W1, 1, 1, 1))
    Y = topi.nn.relu(X + topi.nn.conv2d_nchw(inner, W2, 1, 1, 1))

    def by_torch(x, w1, w2):
        return (x + F.conv2d(F.conv2d(x, w1, padding=1).relu(), w2, padding=1)).relu()

    return Work(
        te.create_prim_func([*tensors, Y]), inputs, by_torch, constants=("W1", "W2"), flops=36 * (channels * size) ** 2
    )


# Narrow types


def int8_dense(m, n, k):
    """Exact over the whole range of both types; a rival whose sums saturate is left out."""
    x, w = random.integers(0, 256, (m, k), "uint8"), random.integers(-128, 128, (n, k), "int8")
    (X, W), r = placeholders({"X": x, "W": w}), te.reduce_axis((0, k), "k")
    Y = te.compute((m, n), lambda i, j: te.sum(X[i, r].astype("int32") * W[j, r].astype("int32"), axis=r), name="Y")
    expected = (x.astype("float64") @ w.T.astype("float64")).astype("int32")
    unsigned = [(w.T.astype("int16") + 128).astype("uint8"), np.array(0, "uint8"), np.array(128, "uint8")]
    rivals = {
        "onnxruntime-u8s8": lambda: onnx_operator("MatMulInteger", x, [w.T.copy()], expected),
        "onnxruntime-u8u8": lambda: onnx_operator("MatMulInteger", x, unsigned, expected),
    }
    return Work(
        te.create_prim_func([X, W, Y]),
        {"X": x, "W": w},
        None,
        expected,
        ("W",),
        rivals,
        tolerance=0,
        flops=m * n * k * (m > 1),
    )


def int4_dense(m, n, k, group=32):
    """Two weights to a byte, low half first, less 8, times their group's scale."""
    inputs = {"X": normal(m, k), "W": random.integers(0, 256, (n, k // 2), "uint8"), "S": normal(n, k // group)}
    (X, W, S), (x, w, s), r = placeholders(inputs), inputs.values(), te.reduce_axis((0, k), "k")

    def weight(j, c):
        nibble = (W[j, c // 2] >> (c % 2 * 4).astype("uint8")) & tir.const(15, "uint8")
        return (nibble.astype("float32") - 8.0) * S[j, c // group]

    D = te.compute((n, k), weight, name="decoded")
    Y = te.compute((m, n), lambda i, j: te.sum(X[i, r] * D[j, r], axis=r), name="Y")
    expected = x @ ((np.stack([w & 15, w >> 4], -1).reshape(n, k) - np.float32(8)) * s.repeat(group, 1)).T
    stored, sizes = [w.reshape(n, k // group, -1), s.ravel()], {"K": k, "N": n, "bits": 4, "block_size": group}
    rivals = {"onnxruntime": lambda: onnx_operator("MatMulNBits", x, stored, expected, domain="com.microsoft", **sizes)}
    return Work(te.create_prim_func([X, W, S, Y]), inputs, None, expected, ("W", "S"), rivals)


def narrow_dense(m, n, k, dtype):
    """16-bit inputs, summed in float32."""
    import ml_dtypes  # noqa: F401  (teaches NumPy the name bfloat16)

    inputs = {"X": normal(m, k).astype(dtype), "W": normal(n, k).astype(dtype)}
    (X, W), r = placeholders(inputs), te.reduce_axis((0, k), "k")
    Y = te.compute((m, n), lambda i, j: te.sum(X[i, r].astype("float32") * W[j, r].astype("float32"), axis=r), name="Y")
    x, w = (array.astype("float32") for array in inputs.values())
    narrow = [torch.from_numpy(array).to(getattr(torch, dtype)) for array in (x, w)]
    rivals = {"torch": lambda: lambda: F.linear(*narrow), "numpy-float32": lambda: lambda: x @ w.T}
    return Work(
        te.create_prim_func([X, W, Y]),
        inputs,
        None,
        x @ w.T,
        ("W",),
        rivals,
        tolerance=1e-2,
        flops=2 * m * n * k * (m > 1),
    )


# Sizes that are known only at the call


def any_gemm(m, n, k):
    work, (M, N, K) = gemm(m, n, k), [te.var(name) for name in "mnk"]
    A, B = te.placeholder((M, K), name="A"), te.placeholder((K, N), name="B")
    work.func = te.create_prim_func([A, B, topi.matmul(A, B)])
    return work


def any_dense(m, n, k):
    work = dense(m, n, k)
    X, (_, W, B) = te.placeholder((te.var("m"), k), name="X"), placeholders(work.inputs)
    work.func = te.create_prim_func([X, W, B, linear(X, W, B, "Y")])
    return work


def any_attention(heads, kv_heads, queries, keys, width, causal):
    work, n, m = attention(heads, kv_heads, queries, keys, width, causal), te.var("n"), te.var("m")
    shapes = {"Q": (heads, n, width), "K": (kv_heads, m, width), "V": (kv_heads, m, width)}
    tensors = [te.placeholder(shape, name=name) for name, shape in shapes.items()]
    work.func = te.create_prim_func([*tensors, attend(*tensors, causal)])
    return work


def any_softmax(rows, columns):
    X = te.placeholder((te.var("m"), te.var("n")), name="X")
    return Work(te.create_prim_func([X, topi.nn.softmax(X)]), {"X": normal(rows, columns)}, lambda x: x.softmax(1))


# Images: one formula serves te, Halide and NumPy. `stage(margin, f)` is a stage that is `margin` larger than the output


def pipeline(formula, image, margin, dtype, tolerance):
    height, width = (size - margin for size in image.shape)
    (X,) = placeholders({"X": image})

    def grown(margin):
        return [int(size) for size in np.add((height, width), margin)]

    def te_stage(margin, f):
        tensor = te.compute(grown(margin), lambda y, x: f(y, x))
        return lambda y, x: tensor[y, x]

    last = formula(lambda y, x: X[y, x], te_stage, lambda value, to: value.astype(to), te.min, te.max)
    func = te.create_prim_func([X, te.compute((height, width), lambda y, x: last(y, x), name="Y")])

    def numpy_stage(margin, f):
        array = f(*np.indices(grown(margin), sparse=True))
        return lambda y, x: array[y, x]

    last = formula(lambda y, x: image[y, x], numpy_stage, lambda value, to: value.astype(to), np.minimum, np.maximum)
    expected = last(*np.ogrid[:height, :width]).astype(dtype)

    def by_halide(hl, source):
        types = {"float32": hl.Float(32), "uint8": hl.UInt(8), "uint16": hl.UInt(16)}

        def stage(_, f, whole=False):
            result, x, y = hl.Func(), hl.Var("x"), hl.Var("y")
            result[x, y] = f(y, x)
            return result if whole else lambda y, x: result[x, y]

        last = formula(lambda y, x: source[x, y], stage, lambda value, to: hl.cast(types[to], value), hl.min, hl.max)
        return stage(0, last, whole=True)

    return Work(func, {"X": image}, None, expected, (), halide_rivals(by_halide, image, expected), tolerance)


def harris(height, width):
    def formula(X, stage, cast, least, most):
        def box(f):
            product = stage(2, f)
            return stage(0, lambda y, x: sum(product(y + a, x + b) for a in range(3) for b in range(3)))

        weights = list(enumerate((0.125, 0.25, 0.125)))
        dx = stage(2, lambda y, x: sum((X(y + a, x + 2) - X(y + a, x)) * w for a, w in weights))
        dy = stage(2, lambda y, x: sum((X(y + 2, x + a) - X(y, x + a)) * w for a, w in weights))
        xx, yy, xy = (box(lambda y, x, p=p, q=q: p(y, x) * q(y, x)) for p, q in [(dx, dx), (dy, dy), (dx, dy)])
        trace = stage(0, lambda y, x: xx(y, x) + yy(y, x))
        return lambda y, x: xx(y, x) * yy(y, x) - xy(y, x) * xy(y, x) - trace(y, x) * trace(y, x) * 0.0625

    return pipeline(formula, random.random((height + 4, width + 4), "float32"), 4, "float32", 1e-4)


def unsharp(height, width):
    def formula(X, stage, cast, least, most):
        weights = [(a, w / 64) for a, w in enumerate((1, 6, 15, 20, 15, 6, 1))]
        wide = stage(6, lambda y, x: cast(X(y, x), "float32"))
        down = stage((0, 6), lambda y, x: sum(wide(y + a, x) * w for a, w in weights))
        blurred = stage(0, lambda y, x: sum(down(y, x + a) * w for a, w in weights))
        return lambda y, x: cast(least(most(wide(y + 3, x + 3) * 2.0 - blurred(y, x), 0.0), 255.0), "uint8")

    return pipeline(formula, random.integers(0, 256, (height + 6, width + 6), "uint8"), 6, "uint8", 0.005)


def stencil_chain(height, width, stages):
    def formula(X, stage, cast, least, most):
        for left in range(stages - 1, -1, -1):

            def smooth(y, x, X=X):
                return (X(y, x + 1) + X(y + 1, x) + X(y + 1, x + 1) + X(y + 1, x + 2) + X(y + 2, x + 1)) * 0.25

            X = stage(2 * left, smooth) if left else smooth
        return X

    margin = 2 * stages
    return pipeline(formula, random.random((height + margin, width + margin), "float32"), margin, "float32", 1e-4)


# Loops that are no plain formula


def histogram(size):
    @T.prim_func
    def func(X: T.Buffer((size,), "uint8"), H: T.Buffer((256,), "int32")):
        for b in range(256):
            with T.block("clear"):
                vb = T.axis.spatial(256, b)
                H[vb] = 0
        for i in range(size):
            with T.block("count"):
                vi = T.axis.reduce(size, i)
                H[T.Cast("int32", X[vi])] = H[T.Cast("int32", X[vi])] + 1

    x = (random.normal(128, 20, size) % 256).astype("uint8")
    rivals = {"numpy": lambda: lambda: np.bincount(x, minlength=256)}
    rivals["torch"] = lambda: lambda: torch.bincount(torch.from_numpy(x), minlength=256)
    return Work(func, {"X": x}, None, np.bincount(x, minlength=256).astype("int32"), (), rivals, tolerance=0)


def running_sum(rows, columns):
    @T.prim_func
    def func(X: T.Buffer((rows, columns), "float32"), Y: T.Buffer((rows, columns), "float32")):
        for i, j in T.grid(rows, columns):
            with T.block("Y"):
                vi = T.axis.spatial(rows, i)
                vj = T.axis.scan(columns, j)
                Y[vi, vj] = T.if_then_else(vj > 0, Y[vi, vj - 1], T.float32(0)) + X[vi, vj]

    return Work(func, {"X": normal(rows, columns)}, lambda x: x.cumsum(1))


def sparse_rows(rows, per_row):
    from scipy import sparse

    matrix = sparse.random_array((rows, rows), density=per_row / rows, format="csr", dtype="float32", rng=random)
    inputs = {"starts": matrix.indptr, "columns": matrix.indices, "values": matrix.data, "X": normal(rows)}
    starts, columns, values, X = tensors = placeholders(inputs)

    def row(i):
        k = te.reduce_axis((starts[i], starts[i + 1]), "k")
        return te.sum(values[k] * X[columns[k]], axis=k)

    func, x = te.create_prim_func([*tensors, te.compute((rows,), row, name="Y")]), inputs["X"]
    held = torch.sparse_csr_tensor(*map(torch.from_numpy, list(inputs.values())[:3]), size=matrix.shape)
    rivals = {"scipy": lambda: lambda: matrix @ x, "torch": lambda: lambda: held @ torch.from_numpy(x)}
    return Work(func, inputs, None, matrix @ x, (), rivals)


def double_maths(size):
    inputs = {"X": random.uniform(0.1, 9, size)}
    (X,) = placeholders(inputs)
    Y = te.compute((size,), lambda i: te.exp(-X[i]) * te.sin(X[i]) + te.log(X[i]), name="Y")
    return Work(te.create_prim_func([X, Y]), inputs, lambda x: (-x).exp() * x.sin() + x.log(), tolerance=1e-14)


SUITE = {
    "attention/full": (attention, 12, 12, 1024, 1024, 64, False),
    "attention/causal": (attention, 4, 4, 4096, 4096, 64, True),
    "attention/decode": (attention, 32, 8, 1, 8192, 128, False),
    "attention/logsumexp": (logsumexp, 8, 4_000_000),
    "layers/gemm": (gemm, 3072, 3072, 3072),
    "layers/dense": (dense, 32, 3072, 768),
    "layers/conv-first": (convolution, 3, 64, 224, 7, 2),
    "layers/conv-last": (convolution, 512, 512, 7, 3, 1),
    "layers/residual": (residual_block, 128, 28),
    "layers/encoder": (encoder_layer, 128, 384, 12),
    "narrow/int8": (int8_dense, 256, 1024, 1024),
    "narrow/int8-row": (int8_dense, 1, 4096, 4096),
    "narrow/int4-row": (int4_dense, 1, 4096, 4096),
    "narrow/float16-row": (narrow_dense, 1, 4096, 4096, "float16"),
    "narrow/bfloat16-row": (narrow_dense, 1, 4096, 4096, "bfloat16"),
    "narrow/bfloat16": (narrow_dense, 256, 1024, 1024, "bfloat16"),
    "symbolic/gemm": (any_gemm, 1000, 777, 513),
    "symbolic/dense-1": (any_dense, 1, 3072, 768),
    "symbolic/dense-100": (any_dense, 100, 3072, 768),
    "symbolic/attention": (any_attention, 12, 12, 500, 500, 64, True),
    "symbolic/decode": (any_attention, 12, 12, 1, 700, 64, False),
    "symbolic/softmax": (any_softmax, 3001, 197),
    "images/harris": (harris, 1536, 2560),
    "images/unsharp": (unsharp, 1536, 2560),
    "images/stencil-chain": (stencil_chain, 1536, 2560, 12),
    "loops/histogram": (histogram, 8_000_000),
    "loops/running-sum": (running_sum, 512, 4096),
    "loops/sparse": (sparse_rows, 100_000, 20),
    "loops/float64-maths": (double_maths, 1_000_000),
}
