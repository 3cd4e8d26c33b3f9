import itertools

import numpy as np
import pytest
from tvmlite.tir import IndexMap

import tvmlite
from tvmlite.ir import ops
from tvmlite.ir.traversal import substitute


def numbers(exprs):
    return tuple(map(ops.as_int, exprs))


@pytest.mark.parametrize(
    ("function", "shape", "new_shape"),
    [
        (lambda i: [i // 4, i % 4], [16], (4, 4)),
        (lambda i: [i // 4, i % 4], [14], (4, 4)),
        (lambda i: [i // 4, i % 4], [3], (1, 4)),
        (lambda i: [(i + 1) // 4, (i + 1) % 4], [14], (4, 4)),
        (lambda i: [(i + 5) // 4, (i + 5) % 4], [14], (5, 4)),
        (lambda i: [i // 32, i // 4 % 8, i % 4], [116], (4, 8, 4)),
        (lambda i: [i // 4, i % 4], [1], (1, 4)),
        (lambda i: [2 * i + 1], [5], (10,)),
        (lambda i: [6 - i], [5], (7,)),
        (lambda i: [i, i], [3], (3, 3)),
        (lambda i, j: [j // 8, i, j % 8], [1, 31], (4, 1, 8)),
        (lambda i, j: [(i * 5 + j) // 4, (i * 5 + j) % 4], [3, 5], (4, 4)),
        (lambda i, j: [i * 8 + j], [3, 5], (21,)),
        (lambda i, j: [i, i + j], [3, 5], (3, 7)),
    ],
)
def test_the_inverse_and_its_padding_agree_with_the_map_at_every_point(function, shape, new_shape):
    mapping = IndexMap.from_func(function)
    assert numbers(mapping.map_shape(shape)) == new_shape
    inverse, is_padding = mapping.non_surjective_inverse(shape)
    sources = {tuple(function(*point)): point for point in itertools.product(*map(range, shape))}
    for place in itertools.product(*map(range, new_shape)):
        at = dict(zip(inverse.initial_indices, place, strict=True))
        assert ops.as_int(substitute(is_padding, at)) == (place not in sources)
        assert place not in sources or numbers(inverse.map_indices(place)) == sources[place]


def test_inverse_needs_a_map_without_padding():
    split = IndexMap.from_func(lambda i: [i // 4, i % 4])
    assert split.inverse([16]).is_equivalent_to(IndexMap.from_func(lambda a, b: [b + 4 * a]))
    assert not split.inverse([16]).is_equivalent_to(IndexMap.from_func(lambda a, b: [a + 4 * b]))
    with pytest.raises(tvmlite.TVMError, match="axis0 == 3 and 2 <= axis1"):
        split.inverse([14])
    with pytest.raises(tvmlite.TVMError, match="cannot work i back"):
        IndexMap.from_func(lambda i: [i % 4]).inverse([8])


def test_a_given_inverse_is_used_only_if_it_is_one():
    right = IndexMap.from_func(lambda i, j: [i + j, i + 2 * j], inverse_index_map=lambda a, b: [2 * a - b, b - a])
    assert numbers(right.non_surjective_inverse([3, 3])[0].map_indices([3, 5])) == (1, 2)
    wrong = IndexMap.from_func(lambda i, j: [j, i], inverse_index_map=lambda a, b: [a, b])
    assert numbers(wrong.inverse([3, 3]).map_indices([1, 2])) == (2, 1)


def test_starred_indices_and_separators():
    mapping, separators = IndexMap.from_func_with_separators(
        lambda *rest, k: [*rest, IndexMap.AXIS_SEPARATOR, k // 4, k % 4], ndim=3
    )
    assert numbers(mapping.map_indices([1, 2, 7])) == (1, 2, 1, 3)
    assert separators == [2]


def test_map_ndarray_moves_the_elements():
    mapping, array = IndexMap.from_func(lambda i, j: [j // 4, i, j % 4]), np.arange(1.0, 13).reshape(2, 6)
    want = np.pad(array, [(0, 0), (0, 2)]).reshape(2, 2, 4).transpose(1, 0, 2)
    np.testing.assert_array_equal(mapping.map_ndarray(array), want)
    np.testing.assert_array_equal(mapping.map_ndarray(tvmlite.nd.array(array)).numpy(), want)
