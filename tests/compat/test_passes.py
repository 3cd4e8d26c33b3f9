import numpy as np
import pytest
from programs import script, two_stages
from tvmlite.tir.stmt_functor import ir_transform, substitute
from tvmlite.transform import PassContext, Sequential, module_pass

import tvmlite
from tvmlite import te, tir


def swapping(kind, new, **options):
    @tir.transform.prim_func_pass(**options)
    def swap(func, mod, context):
        return func.with_body(ir_transform(func.body, None, lambda node: new(node.a, node.b), [kind]))

    return swap


def result(mod):
    tvmlite.build(mod)(np.full((12, 10), 5, "float32"), out := np.zeros((12, 10), "float32"))
    return out[0, 0]


def test_passes_run_by_phase_and_only_inside_their_context():
    to_sum, to_difference = swapping("tir.Mul", tir.Add, opt_level=0), swapping("tir.Add", tir.Sub, opt_level=0)
    with PassContext(config={"tir.add_lower_pass": [(2, to_difference), (1, to_sum)]}):
        with PassContext():
            assert result(two_stages()) == 5 * 2 + 1
        assert result(two_stages()) == 5 - 2 - 1
    assert result(two_stages()) == 5 * 2 + 1
    with pytest.raises(ValueError, match="pairs of a phase and a pass"):
        PassContext(config={"tir.add_lower_pass": [to_sum]})


def test_a_pass_may_vectorize_a_stage_schedule():
    def by_eights(loop):
        outer, inner = te.var("outer"), te.var("inner")
        body = tir.For(inner, 0, 8, tir.ForKind.VECTORIZED, substitute(loop.body, {loop.loop_var: outer * 8 + inner}))
        return tir.For(outer, 0, loop.extent // 8, tir.ForKind.SERIAL, body)

    vectorize = tir.transform.prim_func_pass(lambda f, *_: f.with_body(ir_transform(f.body, None, by_eights, ["For"])))
    A = te.placeholder((32,))
    B = te.compute(A.shape, lambda i: A[i] + 1.0)
    with PassContext(config={"tir.add_lower_pass": [(1, vectorize)]}):
        assert "outer" in str(tvmlite.lower(te.create_schedule(B.op), [A, B]))
        tvmlite.build(te.create_schedule(B.op), [A, B])(a := np.arange(32, dtype="float32"), b := np.zeros_like(a))
    assert (b == a + 1).all()


def test_a_sequence_skips_what_the_context_disables():
    steps = Sequential([swapping("tir.Mul", tir.Add, opt_level=3, name="costly")])
    assert result(steps(two_stages())) == 11
    with PassContext(opt_level=3):
        assert result(steps(two_stages())) == 8
    with PassContext(opt_level=3, disabled_pass=["costly"]):
        assert result(steps(two_stages())) == 11


def test_a_class_may_be_a_pass():
    @module_pass(opt_level=0)
    class Tag:
        def __init__(self, tag):
            self.tag = tag

        def transform_module(self, mod, context):
            return self.tag and mod.with_attr("tag", self.tag)

    assert Tag("mine")(two_stages()).attrs["tag"] == "mine"
    with pytest.raises(TypeError, match="the pass Tag must return an IRModule"):
        Tag(None)(two_stages())


def test_a_context_can_check_bounds():
    func = script('A: T.Buffer((4,), "int32")', "\n    A[0] = A[A[1]]")
    with PassContext(config={"tir.instrument_bound_checkers": True}):
        library = tvmlite.build(func)
    with pytest.raises(IndexError):
        library(np.full(4, 4, "int32"))
