"""From tensors to a function with a loop nest for each operation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from tvmlite.error import InvalidIRError
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.node import room_to_recurse
from tvmlite.ir.stmt import root_block, sequence
from tvmlite.ir.verify import verify
from tvmlite.te.elementwise import same_size
from tvmlite.te.empty_reductions import remedies
from tvmlite.te.index_type import with_index_type
from tvmlite.te.nests import LAYOUT_FREE, compute_stage, extern_stage, scan_stage
from tvmlite.te.operations import ComputeOp, ExternOp, PlaceholderOp
from tvmlite.te.requirements import checks_at_the_call, knowing_sizes
from tvmlite.te.scans import ScanOp
from tvmlite.te.tensor import Operation, Tensor, producers_first

Binds = Mapping[Tensor, Buffer]


def create_prim_func(
    ops: Sequence[Tensor | Var], index_dtype_override: str | None = None, *, binds: Binds | None = None
) -> PrimFunc:
    """A function whose parameters are these tensors and scalars. The other tensors they need become temporaries.

    `binds` gives some of the parameters a buffer from `tir.decl_buffer`, which may have strides.
    """
    if isinstance(index_dtype_override, Tensor):
        raise InvalidIRError("the tensors go in one list, as in te.create_prim_func([A, B])")
    arguments = _checked([ops] if isinstance(ops, Tensor) else ops)
    order = producers_first(argument.op for argument in arguments if isinstance(argument, Tensor))
    buffers: dict[Buffer, Buffer] = {t: t.like(_plain(t.name)) for op in order for t in op.outputs}
    buffers.update(_checked_binds(binds or {}, arguments).items())
    aliases = _scan_aliases(order, arguments)
    temporaries = [buffer for tensor, buffer in buffers.items() if tensor not in arguments and tensor not in aliases]
    buffers |= {alias: buffers[output] for alias, output in aliases.items()}
    in_cells = {part for op in order if isinstance(op, ScanOp) for part in op.cell}
    stages, names = [], _BlockNames()
    arrays = {tensor: buffers[tensor] for tensor in arguments if isinstance(tensor, Tensor)}
    checks, known = checks_at_the_call(order, knowing_sizes(size for tensor in arrays for size in tensor.shape))
    with room_to_recurse():
        if_empty = remedies(order, arrays, known)
        for op in order:
            if op in in_cells:
                continue
            if isinstance(op, ScanOp):
                stages.append(scan_stage(op, buffers, names.unique, if_empty.never_empty))
            elif isinstance(op, ComputeOp):
                stages.append(compute_stage(op, buffers, names.unique, op in if_empty.never_empty))
            elif isinstance(op, ExternOp):
                stages.append(extern_stage(op, buffers, names.unique))
            elif not isinstance(op, PlaceholderOp):
                raise InvalidIRError(f"{op.name} is a part of a stage schedule, so no function can take or read it")
            elif op.output(0) not in arguments and op.output(0) not in aliases:
                raise InvalidIRError(f"the placeholder {op.name} is needed, so it must be among the function's tensors")
    params = {x if isinstance(x, Var) else Var(f"var_{buffers[x].name}", "handle"): x for x in arguments}
    buffer_map = {param: buffers[x] for param, x in params.items() if isinstance(x, Tensor)}
    body = root_block(sequence([*checks, *stages, *if_empty.repairs]), temporaries)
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


def _checked_binds(binds: Binds, arguments: Mapping[Tensor | Var, None]) -> Binds:
    for tensor, buffer in binds.items():
        if not isinstance(tensor, Tensor) or tensor not in arguments:
            raise InvalidIRError(f"binds has the key {tensor!r:.60}, which is not one of the function's tensors")
        is_alike = type(buffer) is Buffer and (buffer.dtype, len(buffer.shape)) == (tensor.dtype, tensor.ndim)
        if not (is_alike and all(map(same_size, buffer.shape, tensor.shape))):
            raise InvalidIRError(
                f"binds must give {tensor.name} a tir.decl_buffer of {tensor.dtype} with the shape {list(tensor.shape)}"
            )
    if len({buffer.data for buffer in binds.values()}) < len(binds):
        raise InvalidIRError("binds gives two tensors the same memory")
    return binds


def _scan_aliases(order: Sequence[Operation], arguments: Iterable[Tensor | Var]) -> dict[Tensor, Tensor]:
    """The tensors that live in the output of a scan. What changes from step to step stays inside it."""
    aliases: dict[Tensor, Tensor] = {}
    for scan in order:
        if isinstance(scan, ScanOp):
            own = [*scan.state_placeholder, *[tensor for op in scan.cell for tensor in op.outputs]]
            readers = [op for op in order if op is not scan and op not in scan.cell]
            outside = {*arguments, *[tensor for op in readers for tensor in op.input_tensors]}
            for tensor in [*own, *scan.init]:
                if tensor in aliases or tensor in (outside if tensor in own else arguments):
                    raise InvalidIRError(f"{tensor.name} is a part of {scan.name}; outside it, use the scan's result")
            aliases |= scan.aliases()
    return aliases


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
