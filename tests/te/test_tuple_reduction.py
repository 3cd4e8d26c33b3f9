import numpy as np
import pytest

from tvmlite.analysis.reductions import tuple_reduction
from tvmlite.ir.stmt import Block
from tvmlite.ir.traversal import map_statements, substitute, walk
from tvmlite.script import from_source
from tvmlite.testing import interpret

PROGRAM = """
@T.prim_func
def main(X: T.Buffer((40, 6), "int32"), At: T.Buffer((40,), "int32"), Top: T.Buffer((40,), "int32")):
    for i, k in T.grid(40, 6):
        with T.block("best"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                At[vi] = {first}
                Top[vi] = 1
            {body}
"""


def program(body, first=-1):
    body = body.replace("TOP", "Top[vi]").replace("AT", "At[vi]").replace("NEW", "X[vi, vk]")
    return from_source(PROGRAM.format(first=first, body=body.replace("; ", "\n" + " " * 12)))


def recognised(func):
    return tuple_reduction([stmt for stmt in walk(func.body) if isinstance(stmt, Block)][-1])


def results(func, x):
    interpret(func, x, at := np.empty(40, "int32"), top := np.empty(40, "int32"))
    return at, top


@pytest.mark.parametrize(
    ("body", "relies_on_order"),
    [
        ("a = T.Select(TOP > NEW or TOP == NEW and AT > vk, AT, vk); b = T.max(TOP, NEW); AT = a; TOP = b", False),
        ("a = T.Select(NEW >= TOP and (NEW != TOP or AT < vk), AT, vk); b = T.min(TOP, NEW); TOP = b; AT = a", False),
        (
            "AT = T.Select(TOP == NEW, T.min(AT, vk), T.if_then_else(not TOP < NEW, AT, vk)); TOP = T.max(NEW, TOP)",
            False,
        ),
        ("a = T.Select(TOP >= NEW, AT, vk); b = T.max(TOP, NEW); AT = a; TOP = b", True),
        ("if NEW <= TOP:;     TOP = NEW;     AT = vk", True),
    ],
)
def test_the_update_gives_the_same_answer_even_backwards(body, relies_on_order):
    func = program(body)
    found = recognised(func)
    assert found.relies_on_order == relies_on_order

    def backwards(stmt):
        if not isinstance(stmt, Block) or stmt.init is None:
            return stmt
        k = stmt.iter_vars[1].var
        terms = [substitute(term, {k: 5 - k}) for term in found.terms]
        return stmt.with_children([stmt.init, found.update([store.target for store in found.stores], terms)])

    x = np.random.default_rng(0).integers(0, 3, (40, 6), "int32")
    np.testing.assert_array_equal(results(func.with_body(map_statements(func.body, backwards)), x), results(func, x))


@pytest.mark.parametrize(
    ("body", "first"),
    [
        ("TOP = T.max(TOP, NEW); AT = T.Select(TOP > NEW or TOP == NEW and AT < vk, AT, vk); TOP = 0", -1),
        ("TOP = T.max(TOP, NEW); AT = T.Select(TOP >= NEW, AT, vk)", -1),  # compares with the new maximum
        ("AT = T.Select(TOP >= NEW, AT, vk); TOP = T.max(TOP, NEW)", 3),  # ties with the seed go by arrival
        ("AT = T.Select(TOP >= NEW, AT, 5 - vk); TOP = T.max(TOP, NEW)", -1),
        ("AT = T.Select(TOP >= NEW, AT, vk); TOP = T.min(TOP, NEW)", -1),
        ("AT = T.Select(TOP >= NEW, AT, vk); TOP = TOP + NEW", -1),
        ("AT = T.Select(TOP >= NEW or AT > NEW, AT, vk); TOP = T.max(TOP, NEW)", -1),
        ("AT = T.Select(TOP >= Top[0], AT, vk); TOP = T.max(TOP, Top[0])", -1),
    ],
)
def test_lookalikes_are_not_recognised(body, first):
    assert recognised(program(body, first)) is None
