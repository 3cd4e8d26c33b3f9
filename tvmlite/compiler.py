"""From functions to object code: cut each into pieces, lower and emit each distinct piece, and run LLVM once."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tvmlite.analysis.annotations import anonymous_key
from tvmlite.analysis.memory import touched, with_sources
from tvmlite.codegen import builder, foreign, kernel, machine
from tvmlite.ir import ops
from tvmlite.ir.buffer import decl_buffer
from tvmlite.ir.fingerprint import fingerprint
from tvmlite.ir.function import PrimFunc, function_of, parameters_of
from tvmlite.ir.node import room_to_recurse
from tvmlite.ir.stmt import BufferStore, sequence
from tvmlite.ir.traversal import walk
from tvmlite.lowering import passes
from tvmlite.lowering.bound_checks import check_indices, has_index
from tvmlite.lowering.checks import OUT_OF_BOUNDS, size_assertions
from tvmlite.lowering.imports import IMPORTS
from tvmlite.lowering.pieces import Cut, cut_into_pieces
from tvmlite.progress import progress
from tvmlite.runtime.arguments import Signature
from tvmlite.runtime.compiled import Compiled, KernelInfo, PieceInfo, Source
from tvmlite.runtime.native import PARTS
from tvmlite.target import Cpu


def lower_function(func: PrimFunc, cpu: Cpu, check_bounds: bool) -> PrimFunc:
    if check_bounds:
        size_assertions(func)  # refuses what is certain to stray, which the tests of the indices would hide
        func = check_indices(func)
    lowered = passes.lower(func, cpu)
    return lowered.with_body(sequence([*size_assertions(func), lowered.body]))


def compile_kernels(
    sources: Sequence[Source], cpu: Cpu, lent: Mapping[str, PieceInfo] | None = None, *, timed: bool = False
) -> Compiled:
    """The pieces in `lent` are borrowed from the library that has them, and not compiled again.

    A `timed` kernel has a piece for each nest, and one more parameter: an array of the times before and after each.
    """
    module = builder.Module(cpu)
    with machine.lock, room_to_recurse():
        cuts = [cut_into_pieces(source.func, cpu, each_nest=timed) for source in sources]
        symbols = [
            [_symbol(piece, s.check_bounds) for piece in cut.pieces] for s, cut in zip(sources, cuts, strict=True)
        ]
        distinct: dict[str, tuple[PrimFunc, bool]] = {}
        for source, cut, own in zip(sources, cuts, symbols, strict=True):
            module.imports += source.func.attrs.get(IMPORTS, ())
            for symbol, piece in zip(own, cut.pieces, strict=True):
                distinct.setdefault(symbol, (piece, source.check_bounds))
        # A piece that checks bounds notes the index in its own library, where the borrower would not look.
        offered = {symbol: info for symbol, info in (lent or {}).items() if not any(map(has_index, info.assertions))}
        borrowed = {symbol: offered[symbol] for symbol in distinct if symbol in offered}
        pieces: dict[str, PieceInfo] = {}
        with progress("compiling", len(distinct) - len(borrowed) + 1, "piece") as advance:
            for symbol in [symbol for symbol in distinct if symbol not in borrowed]:
                pieces[symbol] = _emit_piece(module, symbol, *distinct[symbol])
                advance()
            if borrowed:
                kernel.declare_borrowed(module, len(borrowed))
            kernels = [
                _emit_kernel(module, f"tvmlite_kernel_{n}", *parts, pieces | borrowed, list(borrowed), timed)
                for n, parts in enumerate(zip(sources, cuts, symbols, strict=True))
            ]
            text, imports = _linked(module, [*[info.symbol for info in kernels], *pieces])
            code = machine.object_code(text, cpu)
    return Compiled(cpu, text, code, imports, tuple(kernels), pieces, tuple(borrowed))


def _symbol(piece: PrimFunc, check_bounds: bool) -> str:
    """A piece that checks bounds names its buffers in its messages."""
    return (
        f"tvmlite_piece_{fingerprint(piece).text if check_bounds else anonymous_key(parameters_of(piece), piece.body)}"
    )


def _emit_piece(module: builder.Module, symbol: str, piece: PrimFunc, check_bounds: bool) -> PieceInfo:
    lowered = lower_function(piece, module.cpu, check_bounds)
    assertions = tuple(kernel.emit_piece(module, lowered, symbol))
    return PieceInfo(tuple(param.name for param in piece.params), assertions, kernel.scratch_bytes(lowered.body))


def _emit_kernel(
    module: builder.Module,
    symbol: str,
    source: Source,
    cut: Cut,
    symbols: Sequence[str],
    pieces: Mapping[str, PieceInfo],
    borrowed: Sequence[str],
    timed: bool,
) -> KernelInfo:
    func, calls, assertions = source.func, list[kernel.PieceCall](), list[str]()
    if timed:
        func = function_of([*parameters_of(func), decl_buffer((len(symbols) + 1, 2), "int64", "times")], func.body)
    for piece, own in zip(cut.pieces, symbols, strict=True):
        callee = borrowed.index(own) if own in borrowed else own
        calls.append(kernel.PieceCall(callee, kernel.slot_vars(piece), len(assertions)))
        names = dict(zip(pieces[own].parameters, [param.name for param in piece.params], strict=True))
        assertions += [_renamed(message, names) for message in pieces[own].assertions]
    kernel.emit_kernel(module, func, symbol, cut.regions, calls, func.buffers[-1].data if timed else None)
    shared, private = [ops.as_int(region.size) for region in cut.regions], [pieces[s].scratch_bytes for s in symbols]
    scratch = None if None in shared + private else sum(filter(None, shared)) + max(filter(None, private), default=0)
    return KernelInfo(signature_of(source.name, func), symbol, tuple(assertions), scratch)


def _renamed(message: str, names: Mapping[str, str]) -> str:
    """What the first of several like pieces says of a buffer, for another of them."""
    found = re.fullmatch(rf"({OUT_OF_BOUNDS}.*? outside )(.*)(, which has shape .*)", message)
    return found[1] + names.get(found[2], found[2]) + found[3] if found else message


def signature_of(name: str, func: PrimFunc) -> Signature:
    """A bare handle counts as written only if the function stores through it; what C does with it is not known."""
    writes = touched(func.body).writes
    stored = with_sources({part.buffer.data for part in walk(func.body) if isinstance(part, BufferStore)}, func.body)
    written = [
        n
        for n, p in enumerate(func.params)
        if (func.buffer_map[p].data in writes if p in func.buffer_map else p in stored)
    ]
    return Signature(name, replace(func, body=sequence(), attrs={}), frozenset(written))


def _linked(module: builder.Module, public: Sequence[str]) -> tuple[str, tuple[str, ...]]:
    """The module's text with what it imports, and the symbols that it still needs."""
    text, needed, cpu = module.text(), module.externals, module.cpu
    if module.imports:
        text = machine.linked([text, *dict.fromkeys(module.imports)], cpu, public)
        needed = machine.undefined_functions(text, cpu)
    if module.imports or module.calls_intrinsics:
        foreign.check_instructions_exist(text, cpu)
    support = {symbol for symbols in PARTS.values() for symbol in symbols if symbol in module.definitions}
    return text, tuple(sorted(support | needed))
