import numpy as np
import pytest

import tvmlite
from tvmlite import te, tir


def test_an_extern_stage_written_with_the_builder():
    def running_sum_of_magnitudes(ins, outs):
        ib = tir.ir_builder.create()
        source, target = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0])
        total = ib.allocate("float32", 1, "total", scope="local")
        ib.scope_attr(0, "pragma_auto_unroll_max_step", 16)
        total[0] = 0.0
        with ib.for_range(0, 12, for_type="unroll") as n:
            value = ib.let("value", source[n])
            with ib.if_scope(value < 0):
                total[0] -= value
            with ib.else_scope():
                total[0] += value
            target[n // 4, n % 4] = total[0]
        return ib.get()

    A = te.placeholder((3, 4), name="A")
    B = te.extern(A.shape, [A], running_sum_of_magnitudes, name="B")
    a, b = np.arange(-5, 7, dtype="float32").reshape(3, 4), np.empty((3, 4), "float32")
    tvmlite.build(te.create_schedule(B.op), [A, B], "llvm")(a, b)
    np.testing.assert_array_equal(b.ravel(), abs(a).cumsum())


def test_misuse_is_named():
    ib = tir.ir_builder.create()
    with pytest.raises(tvmlite.TVMError, match="directly after an if_scope"), ib.else_scope():
        pass
    with pytest.raises(tvmlite.TVMError, match="one of serial"), ib.for_range(0, 4, kind="fast"):
        pass
    with pytest.raises(tvmlite.TVMError, match="statement or a call"):
        ib.emit("A[0] = 1")
    with pytest.raises(tvmlite.TVMError, match="after the last `with`"), ib.new_scope():
        ib.get()
