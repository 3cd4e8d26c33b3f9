"""What a kernel accepts, what it refuses, and that it copies nothing."""

import array
import ctypes
import pickle

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from programs import script, two_stages

import tvmlite
from tvmlite import nd
from tvmlite.runtime.arguments import Parameters

A = np.arange(120, dtype="float32").reshape(12, 10)


@pytest.fixture(scope="module")
def fixed():
    return tvmlite.build(two_stages())


@pytest.fixture(scope="module")
def strided():
    return tvmlite.build(
        script(
            "a: T.handle, b: T.handle, k: T.int8",
            """
    n, s, t = T.int32(), T.int32(), T.int32()
    A = T.match_buffer(a, (n,), "float32", strides=(s,))
    B = T.match_buffer(b, (n,), "float32", strides=(t,))
    for i in range(n):
        B[i] = A[i] + k""",
        )
    )


class Exporter:
    def __init__(self, data):
        self.data = data

    def __dlpack__(self, **options):
        return self.data.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.data.__dlpack_device__()


class OldExporter(Exporter):
    def __dlpack__(self, stream=None):
        return self.data.__dlpack__()


class Subclass(np.ndarray):
    pass


WRAPPERS = [
    np.asarray,
    Exporter,
    OldExporter,
    memoryview,
    nd.from_dlpack,
    np.ctypeslib.as_ctypes,
    lambda a: a.view(Subclass),
    lambda a: a.view(pickle.loads(pickle.dumps(a.dtype))),
    lambda a: pytest.importorskip("torch").from_numpy(a),
]


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_kernel_writes_into_the_callers_memory(fixed, wrap):
    c = np.zeros_like(A)
    fixed(wrap(A.copy()), wrap(c))
    np.testing.assert_array_equal(c, A * 2 + 1)


def test_tensors_that_cannot_be_shared_are_refused(fixed):
    torch = pytest.importorskip("torch")
    with pytest.raises(ValueError, match=r"C is written.*detach"):
        fixed(A, torch.ones(12, 10, requires_grad=True))
    with pytest.raises(TypeError, match="A must hold float32"):
        fixed(torch.ones(12, 10, dtype=torch.bfloat16), A.copy())
    for tensor in [torch.ones(12, 10, device="meta"), torch.ones(12, 10).to_sparse(), torch.ones(12, 10)._neg_view()]:
        fixed(torch.ones(12, 10), A.copy())
        with pytest.raises(TypeError, match="A must be an array"):
            fixed(tensor, A.copy())
    with pytest.raises(ValueError, match="contiguous"):
        fixed(torch.ones(10, 12).T, A.copy())


def read_only(data):
    data.flags.writeable = False
    return data


@pytest.mark.parametrize("wrap", [np.asarray, nd.NDArray, Exporter])
@pytest.mark.parametrize(
    ("output", "error", "message"),
    [
        (np.zeros((12, 10)), TypeError, "C must hold float32, but holds float64"),
        (np.zeros((10, 12), "float32"), ValueError, r"C must have shape \(12, 10\), but has shape \(10, 12\)"),
        (np.zeros(120, "float32"), ValueError, "C must have shape"),
        (np.zeros((12, 20), "float32")[:, ::2], ValueError, "C must be contiguous"),
        (read_only(A.copy()), ValueError, "C is written, but the array is read-only"),
        (A, ValueError, "A and C overlap"),
    ],
)
def test_a_bad_array_is_named(fixed, wrap, output, error, message):
    with pytest.raises(error, match=message):
        fixed(A, wrap(output))


def test_other_bad_calls(fixed):
    with pytest.raises(TypeError, match=r"takes 2 arguments \(A, C\), but 1"):
        fixed(A)
    for thing in (A.tolist(), None, 3, "text"):
        with pytest.raises(TypeError, match="A must be an array"):
            fixed(thing, A.copy())
    with pytest.raises(TypeError, match="holds >f4"):
        fixed(A.astype(">f4"), A.copy())


def test_inputs_may_be_read_only_and_unaligned(fixed):
    c = np.frombuffer(bytearray(481), "float32", offset=1).reshape(12, 10)
    fixed(np.frombuffer(b"\0" + A.tobytes(), "float32", offset=1).reshape(12, 10), c)
    np.testing.assert_array_equal(c, A * 2 + 1)


def test_sizes_and_strides_come_from_the_arrays(strided):
    both = np.arange(10, dtype="float32")
    strided(both[::2], both[1::2], np.int64(-3))
    assert both.tolist() == [0, -3, 2, -1, 4, 1, 6, 3, 8, 5]
    out = array.array("f", [0, 0])
    strided((ctypes.c_float * 2)(1, 2), out, 1)
    assert list(out) == [2, 3]
    strided(both[:0], both[:0], 1)


def test_bad_sizes_strides_and_scalars(strided):
    a, b = np.zeros(4, "float32"), np.zeros(4, "float32")
    huge = as_strided(a, (1 << 31,), (0,))
    for arguments, error, message in [
        ((a, b[:3], 1), ValueError, "B must have shape .* with n = 4"),
        ((a[::-1], a, 1), ValueError, "overlap in memory"),
        ((a, as_strided(b, (4,), (0,)), 1), ValueError, "overlap each other"),
        ((huge, b, 1), ValueError, "the int32 n cannot hold"),
        ((a, b, 128), ValueError, "cannot hold 128"),
        ((a, b, 1.5), TypeError, "k must be a number of type int8"),
    ]:
        with pytest.raises(error, match=message):
            strided(*arguments)


def test_a_failed_assertion_is_an_error():
    kernel = tvmlite.build(script('A: T.Buffer((1,), "int32")', '\n    assert A[0] > 0, "positive"\n    A[0] = 5'))
    with pytest.raises(tvmlite.TVMError, match="positive"):
        kernel(np.zeros(1, "int32"))


@pytest.mark.parametrize(
    ("shape", "n"),
    [
        ("(n, 3)", 1 << 50),
        ("(n, 3)", (1 << 62) + 1),
        ("(n, n)", 1 << 32),
        ("(n, n, n)", 1 << 22),
        ("(1 << 30, 1 << 30, 1 << 30)", 9),
    ],
)
def test_a_temporary_that_cannot_be_allocated(shape, n):
    index = ", ".join(["I[0]"] * (shape.count(",") + 1))
    kernel = tvmlite.build(
        script(
            'I: T.Buffer((1,), "int64"), B: T.Buffer((1,), "float32"), n: T.int64',
            f'\n    X = T.alloc_buffer({shape}, "float32")\n    X[{index}] = 7.0\n    B[0] = X[{index}]',
        )
    )
    position, b = np.array([2]), np.zeros(1, "float32")
    with pytest.raises(MemoryError):
        kernel(position, b, n)
    if "n" in shape:
        kernel(position, b, 3)
        assert b[0] == 7


def test_a_layout_is_checked_in_python_only_once(strided, monkeypatch):
    a, b = np.arange(8, dtype="float32"), np.zeros(4, "float32")
    strided(a[::-2], b, 1)
    monkeypatch.setattr(Parameters, "views", lambda *_: pytest.fail("checked in Python"))
    strided(a[-2::-2], b, -3)
    assert b.tolist() == [3, 1, -1, -3]


def test_a_known_layout_is_still_refused_for_what_differs(strided):
    a, b = np.zeros((2, 4), "float32")
    strided(a[::-1], b, 1)
    for arguments, message in [
        ((b[::-1], b, 1), "overlap in memory"),
        ((a[::-1], read_only(b.copy()), 1), "read-only"),
        ((a[::-1], b, -129), "cannot hold"),
        ((a[::-1], b, 1 << 64), "cannot hold"),
        ((a[::-1].view("int32"), b, 1), "must hold float32"),
    ]:
        with pytest.raises(tvmlite.TVMError, match=message):
            strided(*arguments)


def test_autograd_hears_of_each_write_and_of_no_read(fixed, monkeypatch):
    torch = pytest.importorskip("torch")
    read, written = torch.nn.Parameter(torch.ones(12, 10)), torch.zeros(12, 10)
    for _ in range(3):
        before = written._version
        fixed(read, written)
        assert (read._version, written._version) == (0, before + 1) and (written == 3).all()
    with torch.no_grad():
        fixed(written, read)
    assert read._version == 1 and (read == 7).all()


def test_bfloat16_comes_from_any_library():
    torch = pytest.importorskip("torch")
    parameters = 'A: T.Buffer((3,), "bfloat16"), k: T.bfloat16, B: T.Buffer((3,), "bfloat16")'
    kernel = tvmlite.build(script(parameters, "\n for i in range(3): B[i] = A[i] * k"))
    for wrap in (lambda t: t, Exporter, OldExporter, nd.from_dlpack, lambda t: t.view(torch.uint16).numpy()):
        a, b = torch.tensor([[1.5, -2, 3e30], [0, 0, 0]], dtype=torch.bfloat16)
        kernel(wrap(a), 2.0, wrap(b))
        assert torch.equal(b, a * 2)


def test_a_bfloat16_tensor_goes_back_through_dlpack():
    torch, _ = pytest.importorskip("torch"), pytest.importorskip("ml_dtypes")
    given = torch.tensor([1.5, -2], dtype=torch.bfloat16)
    torch.testing.assert_close(torch.from_dlpack(nd.array(given)), given)


def test_read_only_memory_is_not_written_by_a_back_door(fixed):
    class Frozen(OldExporter):
        def __getitem__(self, key):
            return self.data[key]

    with pytest.raises(ValueError, match="C is written"):
        fixed(A, Frozen(A.copy()))
    fill = tvmlite.build(script("out: T.handle", "\n B = T.decl_buffer((1,), data=out)\n B[0] = 1.0"))
    with pytest.raises(ValueError, match="out is written"):
        fill(read_only(A.copy()))
