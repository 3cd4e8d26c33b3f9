"""The commands that work on a TVMScript file. Each takes the program, with any trace applied, and its options."""

from __future__ import annotations

import argparse
import json
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import tvmlite
from tvmlite import driver
from tvmlite.cli.files import InputError, blaming, entry_of, read_module, symbol_of, symbols_of
from tvmlite.codegen import machine
from tvmlite.compat import tir
from tvmlite.interpreter import inputs
from tvmlite.ir.function import PrimFunc
from tvmlite.lowering.inline_calls import inline_calls
from tvmlite.script import display

LEXERS = {"script": "python", "lowered": "python", "ll": "llvm", "asm": "gas", "report": "text"}
_REPEATS = 5


def check(sch: tir.Schedule, options: argparse.Namespace) -> None:
    """parse, schedule and compile a program, without running it"""
    for kernel in driver.compile_module(sch.mod, options.target.cpu).kernels:
        print(f"ok: {kernel.signature}")


def show(sch: tir.Schedule, options: argparse.Namespace) -> None:
    """print a program at one stage of its compilation"""
    target = options.target
    if options.format in ("ll", "asm"):
        emit = machine.assembly if options.format == "asm" else machine.optimized_text
        text = emit(driver.compile_module(sch.mod, target.cpu).source(), target.cpu)
    elif options.format == "report":
        text = str(sch.report(target))
    else:
        text = (sch.mod if options.format == "script" else driver.lower(sch.mod, target=target)).script()
    display.show(text, LEXERS[options.format])


def prove(sch: tir.Schedule, options: argparse.Namespace) -> None:
    """prove that another program computes the same, or show where it does not"""
    before = inline_calls(sch.mod, entry_of(sch.mod))
    with blaming(options.other):
        mod = read_module(options.other, options.function)
        try:
            tir.Schedule(before).adopt(inline_calls(mod, entry_of(mod)))
        except tir.ScheduleError as error:
            raise ValueError(f"{'' if error.is_undecided else 'not the same: '}{error.cause}") from None
    print(f"proved: {options.other} computes the same as {options.file}")


def bench(sch: tir.Schedule, options: argparse.Namespace) -> None:
    """time a program on made-up arguments"""
    key = entry_of(sch.mod)
    arguments = _arguments(sch.mod[key], dict(options.size))
    library = driver.build(sch.mod, target=options.target, check_bounds=options.check_bounds)
    name = symbol_of(sch.mod, key)
    timer = library.time_evaluator(name, number=1, repeat=_REPEATS, min_repeat_ms=options.seconds * 1000 / _REPEATS)
    with _ended_by_ctrl_c():
        result = timer(*arguments)
    print(f"{name}: {result.median * 1000:.4g} ms a call (median of {_REPEATS}; best {result.min * 1000:.4g} ms)")


@contextmanager
def _ended_by_ctrl_c() -> Iterator[None]:
    """Python's own handler would wait for the kernel to return."""
    handler = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, signal.SIG_DFL if handler is signal.default_int_handler else handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _arguments(func: PrimFunc, given: dict[str, int]) -> list[object]:
    """Integer arrays hold zeros, since they may be indices. Dense arrays start on a cache line."""
    symbols = inputs.symbols(func)
    if unknown := given.keys() - {var.name for var in symbols}:
        raise ValueError(f"the function has no size {min(unknown)}")
    if missing := [var.name for var in symbols if var.name not in given]:
        raise ValueError(f"give each size a value, as in {' '.join(f'--size {name}=512' for name in missing)}")
    drawn = inputs.draw_arguments(func, {var: given[var.name] for var in symbols}, range(1), np.random.default_rng(0))
    return [tvmlite.nd.array(a) if isinstance(a, np.ndarray) and a.flags.c_contiguous else a for a in drawn]


def tune(sch: tir.Schedule, options: argparse.Namespace) -> None:
    """search for a fast schedule, and write it as a JSON trace"""
    if options.output is not None:
        output = Path(options.output).absolute()  # a mistake shows before the search, not after
        output.parent.resolve(strict=True)
        if output.is_dir() or output.resolve() == Path(options.file).resolve():
            raise InputError(f"{options.output}: give --output a file of its own, such as trace.json")
    mod = sch.mod
    if len(mod.functions) > 1:
        raise ValueError(f"choose one of {symbols_of(mod)} with --function")
    sizes: dict[str, list[int]] = {}
    for name, value in options.size:
        sizes.setdefault(name, []).append(value)
    best = tvmlite.tune(mod, options.seconds, options.target, options.database, seed=options.seed, sizes=sizes)
    best.trace.apply_to_schedule(sch, remove_postproc=False)
    text = json.dumps(sch.trace.as_json())
    if options.output is None:
        print(text)
    else:
        Path(options.output).write_text(text + "\n", encoding="utf-8")
