"""What TVM's scripts ask of the IR in Python: hashes, types and offsets."""

import pickle

from programs import blur, matmul, script, softmax

from tvmlite.ir import DataType, ops, structural_equal, structural_hash
from tvmlite.ir.buffer import decl_buffer
from tvmlite.ir.expr import Var
from tvmlite.script import from_source


def test_equal_programs_hash_alike_and_others_do_not():
    funcs = [matmul(2, 3, 4), matmul(2, 3, 5), matmul(2, 3, 4, "float64"), blur(), softmax()]
    assert len(set(map(structural_hash, funcs))) == len(funcs)
    for func in funcs:
        assert structural_hash(from_source(func.script())) == structural_hash(func)
        assert structural_hash(pickle.loads(pickle.dumps(func))) == structural_hash(func)


def test_the_order_of_variables_counts_and_their_names_do_not():
    def store(names, value):
        return structural_hash(script('A: T.Buffer(1, "int32")', f"\n for {names} in T.grid(2, 2): A[0] = {value}"))

    assert store("i, j", "i - j") == store("a, b", "a - b") != store("i, j", "j - i")


def test_attributes_hash_by_value_in_any_order():
    one, other = matmul().with_attr({"a": 1, "b": [2.0]}), matmul().with_attr({"b": (2,), "a": ops.const(1)})
    assert structural_equal(one, other) and structural_hash(one) == structural_hash(other)


def test_a_list_of_variables_of_any_types_can_be_searched():
    variables = [Var("x", dtype) for dtype in ("handle", "int32", "uint64", "float16")]
    assert [variables.index(var) for var in variables] == [0, 1, 2, 3]


def test_a_data_type_is_its_name():
    dtype = DataType("bfloat16").with_lanes(4)
    assert (dtype, dtype.bits, dtype.lanes, dtype.itemsize, dtype.type_code) == ("bfloat16x4", 16, 4, 8, 4)
    assert Var("x", dtype).dtype == "bfloat16x4"


def test_an_offset_comes_in_a_list():
    assert list(map(int, decl_buffer((4, 10), strides=(16, 1), elem_offset=5).offset_of([2, 3]))) == [40]
