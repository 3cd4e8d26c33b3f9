"""From tensors to a function with a loop nest for each operation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from tvmlite.error import InvalidIRError
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.node import room_to_recurse
from tvmlite.ir.stmt import root_block, sequence
from tvmlite.ir.verify import verify
from tvmlite.te.index_type import with_index_type
from tvmlite.te.nests import LAYOUT_FREE, compute_stage, extern_stage
from tvmlite.te.operations import ComputeOp, ExternOp, PlaceholderOp
from tvmlite.te.tensor import Operation, Tensor


def create_prim_func(ops: Sequence[Tensor | Var], index_dtype_override: str | None = None) -> PrimFunc:
    """A function whose parameters are these tensors and scalars. The other tensors they need become temporaries."""
    arguments = _checked([ops] if isinstance(ops, Tensor) else ops)
    order = producers_first(argument.op for argument in arguments if isinstance(argument, Tensor))
    buffers: dict[Buffer, Buffer] = {t: t.like(_plain(t.name)) for op in order for t in op.outputs}
    stages, names = [], _BlockNames()
    with room_to_recurse():
        for op in order:
            if isinstance(op, ComputeOp):
                stages.append(compute_stage(op, buffers, names.unique))
            elif isinstance(op, ExternOp):
                stages.append(extern_stage(op, buffers, names.unique))
            elif not isinstance(op, PlaceholderOp):
                raise InvalidIRError(f"{op.name} is a part of a stage schedule, so no function can take or read it")
            elif op.output(0) not in arguments:
                raise InvalidIRError(f"the placeholder {op.name} is needed, so it must be among the function's tensors")
    params = {x if isinstance(x, Var) else Var(f"var_{buffers[x].name}", "handle"): x for x in arguments}
    buffer_map = {param: buffers[x] for param, x in params.items() if isinstance(x, Tensor)}
    body = root_block(sequence(stages), [buffer for tensor, buffer in buffers.items() if tensor not in arguments])
    func = PrimFunc(tuple(params), body, buffer_map, {"global_symbol": "main", "tir.noalias": True})
    weights = {tensor for op in order for tensor in op.attrs.get(LAYOUT_FREE, ())}
    if places := [n for n, argument in enumerate(arguments) if argument in weights]:
        func = func.with_attr("layout_free_buffers", places)
    try:
        verify(func)
    except InvalidIRError as error:
        raise InvalidIRError(
            f"{error}. A te.var must be a whole dimension of a listed tensor, or be listed itself; "
            "a reduce axis must be in the axis= of its reduction"
        ) from None
    with room_to_recurse():
        return with_index_type(func, index_dtype_override) if index_dtype_override else func


def _checked(given: Iterable[object]) -> dict[Tensor | Var, None]:
    arguments: dict[Tensor | Var, None] = {}
    for argument in given:
        if not isinstance(argument, Tensor | Var):
            raise InvalidIRError(f"create_prim_func takes tensors and variables, not a {type(argument).__name__}")
        if argument in arguments:
            raise InvalidIRError(f"{argument.name} is listed twice among the function's parameters")
        arguments[argument] = None
    return arguments


def producers_first(wanted: Iterable[Operation]) -> list[Operation]:
    """These operations and all that they read, each after its inputs."""
    order: dict[Operation, None] = {}
    pending = list(wanted)[::-1]
    while pending:
        if waiting := [tensor.op for tensor in pending[-1].input_tensors if tensor.op not in order]:
            pending += reversed(waiting)
        else:
            order[pending.pop()] = None
    return list(order)


def _plain(name: str) -> str:
    return name.replace(".", "_")


class _BlockNames:
    """A repeated name gets a number: compute, compute_1, compute_2."""

    def __init__(self) -> None:
        self.taken = {"root"}
        self.repeats = Counter[str]()

    def unique(self, wanted: str) -> str:
        name = stem = _plain(wanted)
        while name in self.taken:
            self.repeats[stem] += 1
            name = f"{stem}_{self.repeats[stem]}"
        self.taken.add(name)
        return name
