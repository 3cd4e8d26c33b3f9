"""Run tensor expressions in the reference interpreter."""

import numpy as np

from tvmlite import te
from tvmlite.ir import assert_structural_equal
from tvmlite.script import from_source
from tvmlite.testing import interpret


def numbers(*shape, dtype="float32", seed=0):
    """Small whole numbers: sums are exact, and ties are common."""
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


def run(tensors, *inputs):
    """The outputs, which follow the inputs in `tensors`. The function must also survive printing and parsing."""
    func = te.create_prim_func(tensors)
    assert_structural_equal(from_source(func.script()), func)
    outputs = [np.full([int(n) for n in t.shape], 77, t.dtype) for t in tensors[len(inputs) :]]
    interpret(func, *inputs, *outputs)
    return outputs[0] if len(outputs) == 1 else outputs
