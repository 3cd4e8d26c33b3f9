"""Structural equality and the verifier."""

from dataclasses import replace

import pytest

from tvmlite.error import InvalidIRError
from tvmlite.ir import IRModule, assert_structural_equal, structural_equal
from tvmlite.ir.buffer import decl_buffer
from tvmlite.ir.expr import IntImm, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import BufferStore, sequence, serial
from tvmlite.ir.traversal import Renewer
from tvmlite.ir.verify import verify
from tvmlite.script import from_source
from tvmlite.target import Target

SUM = """
@T.prim_func
def main(A: T.Buffer((4, 4), "float32"), B: T.Buffer((4,), "float32")):
    for i, k in T.grid(4, 4):
        with T.block("B"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                B[vi] = 0.0
            B[vi] = B[vi] + A[vi, vk]
"""


def test_names_do_not_count():
    assert_structural_equal(from_source(SUM), from_source(SUM.replace("vk", "r").replace('"B"', '"sum"')))


@pytest.mark.parametrize(
    ("old", "new"),
    [("A[vi, vk]", "A[vk, vi]"), ("[i, k]", "[k, i]"), ("0.0", "-0.0"), ("(4, 4), ", "(4, 5), "), ("+", "*"),
     ("float32", "float64"), ("grid(4, 4)", "grid(4, 3)")],
)  # fmt: skip
def test_everything_else_does(old, new):
    assert not structural_equal(from_source(SUM), from_source(SUM.replace(old, new)))
    with pytest.raises(ValueError, match=r"at <root>\."):
        assert_structural_equal(from_source(SUM), from_source(SUM.replace(old, new)))


def test_free_variables_match_one_to_one_when_asked():
    a, b, c = map(Var, "abc")
    assert not structural_equal(a + b, b + c)
    assert structural_equal(a + b, b + c, map_free_vars=True)
    assert not structural_equal(a + a, b + c, map_free_vars=True)
    assert not structural_equal(b + c, a + a, map_free_vars=True)


def test_a_module_may_hold_one_function_twice():
    func = from_source(SUM)
    assert_structural_equal(IRModule({"f": func, "g": func}), IRModule({"g": from_source(SUM), "f": from_source(SUM)}))


def test_the_verifier():
    A, i = decl_buffer((4,), name="A"), Var("i")
    store = BufferStore(A, 0.0, (i,))
    loop = serial(i, 4, store)
    func = PrimFunc((handle := Var("a", "handle"),), loop, {handle: A})
    verify(func)
    verify(func.with_body(sequence([loop, Renewer().stmt(loop)])))
    for body, message in [
        (sequence([loop, store]), "variable i"),
        (sequence([loop, loop]), "twice"),
        (replace(loop, extent=i), "variable i"),
        (replace(loop, body=replace(store, buffer=A.like("X"))), "buffer X"),
    ]:
        with pytest.raises(InvalidIRError, match=message):
            verify(func.with_body(body))


def test_attributes_are_equal_after_printing_and_parsing():
    func = from_source(SUM).with_attr({"a": IntImm("int32", 1), "b": float("nan"), "target": Target("llvm")})
    assert_structural_equal(from_source(func.script()), func)
    assert not structural_equal(func.with_attr("a", 2), func)
    assert not structural_equal(func.with_attr("b", 0.0), func)


def test_a_module_is_edited_as_in_tvm():
    func = from_source(SUM)
    mod = IRModule({"f": func})
    copy = mod.clone()
    copy.update(IRModule({"g": func}))
    copy.update_func(copy.get_global_var("f"), func.with_attr("new", 1))
    assert [name.name_hint for name in copy.functions] == copy.get_global_vars() == ["f", "g"]
    del copy["g"]
    assert (list(copy), copy["f"].attrs["new"], mod["f"]) == (["f"], 1, func)
    for program in (func, mod):
        with pytest.raises(TypeError, match=r"tvmlite\.build"):
            program()
    with pytest.raises(TypeError, match="by name"):
        IRModule(func)
