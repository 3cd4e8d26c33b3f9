"""Layers of networks, against PyTorch."""

import numpy as np
import pytest
from te.running import run

from tvmlite import te, topi
from tvmlite.topi import nn

torch = pytest.importorskip("torch")
F = torch.nn.functional


def real(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("float32")


def check(operator, reference, *arrays):
    inputs = [te.placeholder(array.shape, array.dtype, f"X{n}") for n, array in enumerate(arrays)]
    actual, expected = run([*inputs, operator(*inputs)], *arrays), reference(*map(torch.from_numpy, arrays)).numpy()
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)


def channels_last(operator):
    return lambda X, *rest: topi.transpose(operator(topi.transpose(X, (0, 2, 3, 1)), *rest), (0, 3, 1, 2))


IMAGE, SIGNAL, VOLUME = real(2, 4, 5, 7), real(2, 4, 9), real(1, 2, 3, 4, 5)
GAMMA, BETA, MEAN, VARIANCE = *real(3, 4), abs(real(4)) + 0.5


# fmt: off
LAYERS = [
    (nn.gelu, F.gelu, [SIGNAL * 3]),
    (lambda X: nn.gelu(X, "tanh"), lambda x: F.gelu(x, approximate="tanh"), [SIGNAL * 3]),
    (nn.silu, F.silu, [SIGNAL]),
    (lambda X: nn.softplus(X, 2.0), lambda x: F.softplus(x, 2), [SIGNAL * 40]),
    (nn.prelu, F.prelu, [SIGNAL, GAMMA]),
    (lambda X, W: nn.rms_norm(X, W, -1, 0.1), lambda x, w: F.rms_norm(x, (9,), w, 0.1), [SIGNAL, real(9)]),
    (lambda X, G, B: nn.group_norm(X, G, B, 2, 1, [2, 3]), lambda x, g, b: F.group_norm(x, 2, g, b),
        [IMAGE, GAMMA, BETA]),
    (channels_last(lambda X: nn.group_norm(X, None, None, 2, -1, [1, 2])), lambda x: F.group_norm(x, 2), [IMAGE]),
    (lambda X, G, B: nn.instance_norm(X, G, B, 1, [2]), lambda x, g, b: F.instance_norm(x, weight=g, bias=b),
        [SIGNAL, GAMMA, BETA]),
    (lambda *T: nn.batch_norm(*T)[0], lambda x, g, b, m, v: F.batch_norm(x, m, v, g, b),
        [SIGNAL, GAMMA, BETA, MEAN, VARIANCE]),
    (lambda *T: nn.batch_norm(*T, center=False, training=True)[0],
        lambda x, g, b, m, v: F.batch_norm(x, None, None, g, training=True), [SIGNAL, GAMMA, BETA, MEAN, VARIANCE]),
    (lambda *T: nn.batch_norm(*T, training=True)[1], lambda x, g, b, m, v: m * 0.9 + x.mean((0, 2)) * 0.1,
        [SIGNAL, GAMMA, BETA, MEAN, VARIANCE]),
    (lambda X, W: nn.conv1d(X, W, 2, (2, 1), 2, groups=2), lambda x, w: F.conv1d(F.pad(x, (2, 1)), w, None, 2, 0, 2, 2),
        [SIGNAL, real(6, 2, 3)]),
    (lambda X, W: nn.group_conv2d_nchw(X, W, 2, 1, 1, 2), lambda x, w: F.conv2d(x, w, None, 2, 1, 1, 2),
        [IMAGE, real(6, 2, 2, 3)]),
    (channels_last(lambda X, W: nn.group_conv2d_nhwc(X, topi.transpose(W, (2, 3, 1, 0)), 2, 0, 1, 2)),
        lambda x, w: F.conv2d(x, w, None, 2, 0, 1, 2), [IMAGE, real(6, 2, 2, 3)]),
    (channels_last(lambda X, W: nn.depthwise_conv2d_nhwc(X, topi.transpose(W, (2, 3, 0, 1)), 2, 1, 1)),
        lambda x, w: F.conv2d(x, w.reshape(8, 1, 2, 3), None, 2, 1, 1, 4), [IMAGE, real(4, 2, 2, 3)]),
    (lambda X, W: nn.conv3d_ncdhw(X, W, (1, 2, 2), (1, 0, 0), 1, 1),
        lambda x, w: F.conv3d(x, w, None, (1, 2, 2), (1, 0, 0)), [VOLUME, real(2, 2, 2, 2, 3)]),
    (lambda X, W: nn.conv1d_transpose_ncw(X, W, 3, 4, "float32", 2),
        lambda x, w: F.conv_transpose1d(x, w, None, 3, 4, 2), [SIGNAL, real(4, 2, 3)]),
    (lambda X, W: nn.conv2d_transpose_nchw(X, W, (2, 1), (1, 0), "float32", (1, 0)),
        lambda x, w: F.conv_transpose2d(x, w, None, (2, 1), (1, 0), (1, 0)), [real(1, 2, 3, 4), real(2, 3, 3, 2)]),
    (lambda X: nn.pool3d(X, 2, 2, 1, 1, "max"), lambda x: F.max_pool3d(x, 2, 2, 1), [VOLUME]),
    (lambda X: nn.adaptive_pool(X, (3, 4), "avg"), lambda x: F.adaptive_avg_pool2d(x, (3, 4)), [IMAGE]),
    (lambda X: nn.adaptive_pool(X, (6, 1), "max"), lambda x: F.adaptive_max_pool2d(x, (6, 1)), [IMAGE]),
    (lambda X: nn.adaptive_pool1d(X, 3, "avg"), lambda x: F.adaptive_avg_pool1d(x, 3), [SIGNAL]),
    (channels_last(lambda X: nn.global_pool(X, "avg", "NHWC")), lambda x: x.mean((2, 3), True), [IMAGE]),
    (lambda X: nn.upsampling(X, 2, 2.0), lambda x: F.interpolate(x, scale_factor=2), [IMAGE]),
]
# fmt: on


@pytest.mark.parametrize(("operator", "reference", "arrays"), LAYERS)
def test_layer(operator, reference, arrays):
    check(operator, reference, *arrays)


@pytest.mark.parametrize(("kernel", "stride", "padding"), [(2, 2, 1), (3, 2, 1), (1, 3, 0), (2, 3, 1), (4, 3, 2)])
def test_ceil_mode(kernel, stride, padding):
    for x in (real(1, 1, size) for size in range(4, 8)):
        check(
            lambda X: nn.pool1d(X, kernel, stride, 1, padding, "max", True),
            lambda x: F.max_pool1d(x, kernel, stride, padding, ceil_mode=True),
            x,
        )
        check(
            lambda X: nn.pool1d(X, kernel, stride, 1, padding, "avg", True),
            lambda x: F.avg_pool1d(x, kernel, stride, padding, True),
            x,
        )


@pytest.mark.parametrize("size", [(8, 3), (2, 11)])
@pytest.mark.parametrize(
    ("method", "coordinates", "rounding", "options"),
    [
        ("nearest_neighbor", "asymmetric", "", {"mode": "nearest"}),
        ("nearest_neighbor", "half_pixel", "round_prefer_ceil", {"mode": "nearest-exact"}),
        ("linear", "half_pixel", "", {"mode": "bilinear"}),
        ("linear", "align_corners", "", {"mode": "bilinear", "align_corners": True}),
        ("cubic", "pytorch_half_pixel", "", {"mode": "bicubic"}),
    ],
)
def test_resizing(method, coordinates, rounding, options, size):
    check(
        lambda X: topi.image.resize2d(X, None, size, "NCHW", method, coordinates, rounding, -0.75),
        lambda x: F.interpolate(x, size, **options),
        real(1, 2, 5, 7),
    )
