"""A jitted function as a PyTorch custom operator. This is the only code that imports PyTorch."""

from __future__ import annotations

import keyword
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tvmlite.ir import dtypes
from tvmlite.ir import expr as e
from tvmlite.ir.buffer import Buffer
from tvmlite.runtime.arguments import Parameters, full_shape

_OPERATORS: dict[type, Callable[..., Any]] = {
    e.Add: operator.add, e.Sub: operator.sub, e.Mul: operator.mul, e.FloorDiv: operator.floordiv,
    e.FloorMod: operator.mod, e.LT: operator.lt, e.LE: operator.le, e.GT: operator.gt, e.GE: operator.ge,
    e.EQ: operator.eq, e.NE: operator.ne, e.And: operator.and_, e.Or: operator.or_, e.Cast: lambda value: value,
}  # fmt: skip


def register(
    name: str, run: Callable[..., Any], parameters: Parameters, inputs: Sequence[int], outputs: Sequence[int]
) -> Any:
    """`run` takes the parameters at `inputs` and returns those at `outputs`."""
    import torch

    if not re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f'an operator is named as "library::name", not {name!r}')
    declared, written = parameters.declared, parameters.signature.written
    names = _argument_names({n: declared[n].name for n in inputs})
    arguments = [f"{_schema_type(declared[n], f'(a{n}!)' if n in written else '')} {names[n]}" for n in inputs]
    results = "Tensor" if len(outputs) == 1 else f"({', '.join(['Tensor'] * len(outputs))})"
    mutated = [names[n] for n in inputs if n in written]
    schema = f"({', '.join(arguments)}) -> {results}"

    def call(*given: Any) -> Any:
        made = run(*given)
        if made is None or any(isinstance(value, torch.Tensor) for value in given):
            return made
        return torch.from_numpy(made) if len(outputs) == 1 else tuple(map(torch.from_numpy, made))

    def shapes_alone(*given: Any) -> Any:
        sizes = {var: value for var, value in parameters.known.items() if var in parameters.sizes}
        for n, value in zip(inputs, given, strict=True):
            parameter = declared[n]
            pairs = (
                zip(parameter.shape, value.shape, strict=False)
                if isinstance(parameter, Buffer)
                else [(parameter, value)]
            )
            sizes = {size: actual for size, actual in pairs if isinstance(size, e.Var)} | sizes
        device = next((value.device for value in given if isinstance(value, torch.Tensor)), "cpu")  # or "meta"
        made = tuple(_fake(torch, buffer, sizes, device) for n in outputs if isinstance(buffer := declared[n], Buffer))
        return made[0] if len(made) == 1 else made or None

    op = torch.library.custom_op(name, call, mutates_args=mutated, schema=schema)
    op.register_fake(shapes_alone)
    return op


def _argument_names(names: Mapping[int, str]) -> Mapping[int, str]:
    """The parameters' own names, if a schema can hold them all."""
    are_plain = all(name.isascii() and name.isidentifier() and not keyword.iskeyword(name) for name in names.values())
    return names if are_plain and len(set(names.values())) == len(names) else {n: f"input{n}" for n in names}


def _schema_type(parameter: Buffer | e.Var, mark: str) -> str:
    if isinstance(parameter, Buffer) or parameter.dtype == "handle":
        return f"Tensor{mark}"
    return "float" if dtypes.is_float(parameter.dtype) else "bool" if dtypes.is_bool(parameter.dtype) else "SymInt"


def _fake(torch: Any, buffer: Buffer, sizes: Mapping[e.Var, Any], device: object) -> Any:
    shape = [_evaluated(torch, size, sizes) for size in full_shape(buffer)]
    made = torch.empty(shape, dtype=getattr(torch, dtypes.element(buffer.dtype)), device=device)
    strides = list(made.stride())
    for n, stride in enumerate(buffer.strides):
        if stride.vars <= sizes.keys():
            strides[n] = _evaluated(torch, stride, sizes) * dtypes.lanes(buffer.dtype)
    return torch.empty_strided(shape, strides, dtype=made.dtype, device=device) if buffer.strides else made


def _evaluated(torch: Any, size: e.PrimExpr, values: Mapping[e.Var, Any]) -> Any:
    """A size in terms of PyTorch's integers, which may be symbolic."""
    if isinstance(size, e.Var | e.IntImm):
        return values[size] if isinstance(size, e.Var) else size.value
    operands = [_evaluated(torch, operand, values) for operand in size.operands]
    if isinstance(size, e.Min | e.Max):
        return (torch.sym_min if isinstance(size, e.Min) else torch.sym_max)(*operands)
    if size.is_choice:
        return operands[1] if operands[0] else operands[2]
    if isinstance(size, e.Div | e.Mod):  # these round toward zero
        a, b = operands
        quotient = a // b if (a < 0) == (b < 0) else -(-a // b)
        return quotient if isinstance(size, e.Div) else a - quotient * b
    if type(size) not in _OPERATORS:
        raise ValueError(f"PyTorch cannot trace the size `{size}`; write it with + - * // % min and max")
    return _OPERATORS[type(size)](*operands)
