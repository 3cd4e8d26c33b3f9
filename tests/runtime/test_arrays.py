import pickle

import numpy as np
import pytest
from programs import two_stages

import tvmlite
from tvmlite import nd, runtime


def test_a_tensor_is_an_aligned_copy():
    source = np.arange(6, dtype="int16").reshape(2, 3).T
    tensor = nd.array(source, device=tvmlite.cpu(0))
    source[0, 0] = tensor.numpy()[0, 1] = 9
    assert tensor.asnumpy().tolist() == [[0, 3], [1, 4], [2, 5]]
    assert (tensor.shape, tensor.dtype, tensor.device) == ((3, 2), "int16", tvmlite.device("llvm", 0))
    assert np.from_dlpack(tensor).ctypes.data % 64 == 0
    assert isinstance(tensor, runtime.Tensor)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(tensor)), tensor)


def test_empty_and_copies():
    func = two_stages(2, 2)
    tensor = runtime.empty(func.buffers[0].shape, "float32", tvmlite.cpu()).copyfrom(np.eye(2))
    assert tensor.copyto(nd.empty((2, 2))).numpy().tolist() == [[1, 0], [0, 1]]
    assert nd.empty(3, "int8x4").shape == (3, 4)
    assert nd.array(np.float32(2)).numpy() == 2
    assert nd.empty((0, 3)).numpy().size == 0
    with pytest.raises(ValueError, match="shape"):
        tensor.copyfrom(np.ones(2))
    with pytest.raises(MemoryError):
        nd.empty((1 << 40, 1 << 40))


def test_a_gpu_does_not_exist():
    assert tvmlite.cpu().exist and not tvmlite.cuda(0).exist
    with pytest.raises(ValueError, match=r"only on the CPU.*tvmlite.cpu\(\)"):
        nd.array(np.ones(1), tvmlite.device("cuda"))


@pytest.mark.parametrize("wrap", [nd.array, memoryview])
def test_time_evaluator_calls_as_often_as_it_says(wrap):
    counter = tvmlite.script.from_source('@T.prim_func\ndef count(A: T.Buffer((1,), "int64")):\n    A[0] += 1')
    library, calls = tvmlite.build(counter), wrap(np.zeros(1, "int64"))
    result = library.time_evaluator(library.entry_name, tvmlite.cpu(), number=4, repeat=3)(calls)
    assert np.asarray(calls)[0] == 1 + 4 * 3
    assert len(result.results) == 3 and 0 < result.min <= result.median <= result.max
    assert "mean (ms)" in str(result)
    result = library.time_evaluator("count", tvmlite.cpu(), number=1, min_repeat_ms=5)(calls)
    assert result.mean * np.asarray(calls)[0] >= 0.005


def test_the_names_of_older_scripts():
    assert runtime.enabled("llvm") and not runtime.enabled("cuda")
    library = tvmlite.build(tvmlite.lower(two_stages(2, 2), binds=None))
    library(nd.array(np.eye(2, dtype="float32"), ctx=tvmlite.cpu()), result := nd.empty((2, 2), ctx=tvmlite.cpu()))
    assert (result.numpy().tolist(), library.imported_modules) == ([[3, 1], [1, 3]], [])
    with pytest.raises(ValueError, match="only on the CPU"):
        nd.array([1], ctx=runtime.cuda())
    with pytest.raises(TypeError, match="binds"):
        tvmlite.lower(two_stages(), binds={"A": None})
