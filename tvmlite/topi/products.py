"""Products of tensors over named axes."""

from __future__ import annotations

import numbers
import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from tvmlite import te
from tvmlite.error import InvalidIRError
from tvmlite.ir import ops
from tvmlite.ir.expr import PrimExpr
from tvmlite.te.elementwise import broadcast_shape, narrowed, tabulate
from tvmlite.te.precision import common_type
from tvmlite.te.products import sum_of_products
from tvmlite.te.reducers import as_tuple
from tvmlite.te.tensor import Tensor
from tvmlite.topi.utils import checked_axes, require_same_sizes

Labels = Sequence[Hashable]  # for each axis its letter or, in `...`, its place counted from the end
Operand = tuple[Tensor, Labels]


def einsum(subscripts: str, *operand: Tensor) -> Tensor:
    """NumPy's einsum. Three or more operands are multiplied two at a time, from the left."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term) for term in (*terms, right)):
        raise InvalidIRError(f'einsum takes letters and "...", as in "ij,jk->ik", not {subscripts!r}')
    if len(terms) != len(operand):
        raise InvalidIRError(f"einsum {subscripts!r} names {len(terms)} operand(s), but is given {len(operand)}")
    operands = [(tensor, _labels(term, tensor)) for term, tensor in zip(terms, operand, strict=True)]
    uses = Counter(label for _, labels in operands for label in labels)
    hidden = sorted(label for label in uses if isinstance(label, int))
    if not arrow:
        right = "..." + "".join(sorted(label for label, n in uses.items() if isinstance(label, str) and n == 1))
    before, dots, after = right.partition("...")
    result = [*before, *(hidden if dots else []), *after]
    if len(set(result)) < len(result) or not set(hidden) <= set(result) <= set(uses):
        raise InvalidIRError(
            f'the result of einsum {subscripts!r} must have distinct letters of the operands, and "..." if they do'
        )
    return _product("T_einsum", operands, result)


def _labels(term: str, tensor: Tensor) -> Labels:
    before, dots, after = term.partition("...")
    spare = tensor.ndim - len(before) - len(after)
    if spare < 0 or (spare and not dots):
        raise InvalidIRError(f"in einsum, {term!r} does not fit {tensor.name}, which has {tensor.ndim} dimension(s)")
    return [*before, *range(-spare, 0), *after]


def tensordot(a: Tensor, b: Tensor, axes: Any) -> Tensor:
    """The sum over that many last axes of `a` and first axes of `b`, or over a pair of lists of axes."""
    if isinstance(axes, numbers.Integral):
        axes = list(range(-int(axes), 0)), list(range(int(axes)))
    own, other = (checked_axes(as_tuple(part), tensor.ndim) for part, tensor in zip(axes, (a, b), strict=True))
    require_same_sizes("the summed sizes of tensordot", [a.shape[n] for n in own], [b.shape[n] for n in other])
    first = list(range(a.ndim))
    second = [own[other.index(n)] if n in other else a.ndim + n for n in range(b.ndim)]
    return _product("T_tensordot", [(a, first), (b, second)], [n for n in (*first, *second) if n not in own])


def _product(name: str, operands: Sequence[Operand], result: Labels) -> Tensor:
    dtype = common_type(*[tensor.dtype for tensor, _ in operands])
    while len(operands) > 2:
        needed = {*result, *[label for _, labels in operands[2:] for label in labels]}
        kept = [label for label in _sizes(name, operands[:2]) if label in needed]
        operands = [(_contraction(f"{name}_partial", operands[:2], kept, dtype), kept), *operands[2:]]
    return narrowed(_contraction(name, operands, result, dtype), dtype)


def _sizes(name: str, operands: Sequence[Operand]) -> Mapping[Hashable, PrimExpr]:
    sizes: dict[Hashable, PrimExpr] = {}
    for tensor, labels in operands:
        for label, size in zip(labels, tensor.shape, strict=True):
            require_same_sizes(f"the sizes of a diagonal of {tensor.name}", [tensor.shape[labels.index(label)]], [size])
            role = f"{name}, along {label if isinstance(label, str) else '...'},"
            (sizes[label],) = broadcast_shape(role, [sizes.get(label, size)], [size])
    return sizes


def _contraction(name: str, operands: Sequence[Operand], result: Labels, dtype: str) -> Tensor:
    sizes = _sizes(name, operands)
    summed = {
        label: te.reduce_axis((0, size), label if isinstance(label, str) else "k")
        for label, size in sizes.items()
        if label not in result
    }

    def formula(*index: PrimExpr) -> Any:
        at: dict[Hashable, Any] = dict(zip(result, index, strict=True)) | summed

        def place(label: Hashable, size: PrimExpr) -> Any:
            return 0 if ops.as_int(size) == 1 and ops.as_int(sizes[label]) != 1 else at[label]

        factors = [tensor(*map(place, labels, tensor.shape)) for tensor, labels in operands]
        return sum_of_products(factors, list(summed.values()), dtype)

    return tabulate(name, [sizes[label] for label in result], formula)
