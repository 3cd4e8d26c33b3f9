"""The command `tvmlite`. Its files are data: nothing in them runs as Python."""

from __future__ import annotations

import argparse
import io
import json
import math
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import numpy as np

import tvmlite
from tvmlite import driver, limits
from tvmlite.codegen import machine
from tvmlite.compat import tir
from tvmlite.error import DiagnosticError, TVMError
from tvmlite.interpreter import inputs
from tvmlite.ir.function import IRModule, PrimFunc, as_module
from tvmlite.lowering.inline_calls import inline_calls
from tvmlite.runtime.compiled import Compiled
from tvmlite.script import display, from_source
from tvmlite.target import Target

_LEXERS = {"script": "python", "lowered": "python", "ll": "llvm", "asm": "gas", "report": "text"}
_REPEATS = 5
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports these signals


class _InputError(Exception):
    """A message that starts with the place of the mistake."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(1, f"{self.format_usage()}{self.prog}: {message}\n")


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # what is printed is a script, and scripts are UTF-8 in any locale
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    options = _parser().parse_args(argv)
    try:
        with _blaming("--target"):
            options.target = Target(options.target)
        with warnings.catch_warnings(), _blaming(options.file):
            warnings.showwarning = lambda text, *_, **__: print(f"{options.file}: warning: {text}", file=sys.stderr)
            options.run(_load(options), options)
        sys.stdout.flush()
    except _InputError as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it flushes at exit
        return _PIPE_CLOSED
    return 0


def _parser() -> argparse.ArgumentParser:
    common = _Parser(add_help=False)
    common.add_argument("file", help="a TVMScript file, whose last function or module is used")
    common.add_argument("--trace", metavar="JSON", help="a schedule to apply first, as Trace.as_json gives it")
    common.add_argument("--function", metavar="NAME", help="the function of a module to work on")
    common.add_argument("--target", default="llvm", help='such as "llvm -mcpu=haswell" (default: this CPU)')
    parser = _Parser(prog="tvmlite", description="Check, show, compare, time and tune TVMScript programs.")
    parser.add_argument("--version", action="version", version=f"tvmlite {tvmlite.__version__}")
    commands = parser.add_subparsers(required=True, dest="command")

    def command(run: Callable[[tir.Schedule, argparse.Namespace], None]) -> argparse.ArgumentParser:
        subparser = commands.add_parser(run.__name__, parents=[common], help=run.__doc__, description=run.__doc__)
        subparser.set_defaults(run=run)
        return subparser

    command(check)
    command(show).add_argument("-f", "--format", choices=_LEXERS, default="script", help="(default: script)")
    command(prove).add_argument("other", help="a TVMScript file that should compute the same")
    timing = command(bench)
    timing.add_argument("--size", action="append", default=[], type=_size, metavar="NAME=N", help="set a symbolic size")
    timing.add_argument("--seconds", type=_seconds, default=1.0, help="how long to measure (default: 1)")
    tuning = command(tune)
    tuning.add_argument("--seconds", type=_seconds, default=30.0, help="how long to search (default: 30)")
    tuning.add_argument("-o", "--output", metavar="JSON", help="where to write the trace (default: standard output)")
    tuning.add_argument("--database", metavar="PATH", help="where measurements are kept from one run to the next")
    tuning.add_argument("--seed", type=int, default=0)
    return parser


def _size(text: str) -> tuple[str, int]:
    name, _, number = text.partition("=")
    if not number.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a name and a whole number, as in n=512, not {text!r}")
    return name, int(number)


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a positive number, not {text!r}")


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except DiagnosticError as error:
        raise _InputError(str(error)) from None
    except json.JSONDecodeError as error:
        raise _InputError(f"{place}:{error.lineno}:{error.colno}: not JSON: {error.msg}") from None
    except OSError as error:
        raise _InputError(f"{error.filename or place}: {error.strerror or error}") from None
    except UnicodeDecodeError as error:
        raise _InputError(f"{place}: {error}; save the file as UTF-8") from None
    except (TVMError, ValueError, TypeError, MemoryError, RecursionError) as error:
        raise _InputError(f"{place}: {error}") from None


def _read(path: str) -> str:
    with open(path, encoding="utf-8-sig") as file:
        text = file.read(limits.SOURCE_CHARACTERS + 1)
    if len(text) > limits.SOURCE_CHARACTERS:
        raise ValueError(f"the file has more than {limits.SOURCE_CHARACTERS:,} characters")
    return text


def _module(path: str, function: str | None) -> IRModule:
    mod = as_module(from_source(_read(path), filename=path))
    if function is None:
        return mod
    key = next((key for key in mod if function in (key, _name(mod, key))), None)
    if key is None:
        raise ValueError(f"there is no function {function!r}; there are {_names(mod)}")
    return IRModule({key: inline_calls(mod, key)})


def _load(options: argparse.Namespace) -> tir.Schedule:
    sch = tir.Schedule(_module(options.file, options.function))
    if options.trace is not None:
        with _blaming(options.trace):
            if "sch." in (text := _read(options.trace)) and not text.lstrip().startswith(("{", "[")):
                raise ValueError("this is Python, not JSON; save the trace with json.dumps(sch.trace.as_json())")
            tir.Trace.apply_json_to_schedule(json.loads(text), sch)
    return sch


def _name(mod: IRModule, key: str) -> str:
    return str(mod[key].attrs.get("global_symbol", key))


def _names(mod: IRModule) -> str:
    return ", ".join(_name(mod, key) for key in mod)


def _entry(mod: IRModule) -> str:
    keys = driver.public_functions(mod)
    if len(keys) != 1 and "main" not in keys:
        raise ValueError(f"choose one of {_names(mod)} with --function")
    return keys[0] if len(keys) == 1 else "main"


def _compile(sch: tir.Schedule, target: Target) -> Compiled:
    return driver.compile_lowered(driver.lower(sch.mod, target=target), target.cpu)


def check(sch: tir.Schedule, options: argparse.Namespace) -> None:
    """parse, schedule and compile a program, without running it"""
    for kernel in _compile(sch, options.target).kernels:
        print(f"ok: {kernel.signature}")


def show(sch: tir.Schedule, options: argparse.Namespace) -> None:
    """print a program at one stage of its compilation"""
    target = options.target
    if options.format in ("ll", "asm"):
        emit = machine.assembly if options.format == "asm" else machine.optimized_text
        text = emit(_compile(sch, target).source(), target.cpu)
    elif options.format == "report":
        text = str(sch.report(target))
    else:
        text = (sch.mod if options.format == "script" else driver.lower(sch.mod, target=target)).script()
    display.show(text, _LEXERS[options.format])


def prove(sch: tir.Schedule, options: argparse.Namespace) -> None:
    """prove that another program computes the same, or show where it does not"""
    before = inline_calls(sch.mod, _entry(sch.mod))
    with _blaming(options.other):
        mod = _module(options.other, options.function)
        try:
            tir.Schedule(before).adopt(inline_calls(mod, _entry(mod)))
        except tir.ScheduleError as error:
            raise ValueError(f"{'' if error.is_undecided else 'not the same: '}{error.cause}") from None
    print(f"proved: {options.other} computes the same as {options.file}")


def bench(sch: tir.Schedule, options: argparse.Namespace) -> None:
    """time a program on made-up arguments"""
    key = _entry(sch.mod)
    arguments = _arguments(sch.mod[key], dict(options.size))
    library, name = driver.build(sch.mod, target=options.target), _name(sch.mod, key)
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
            raise _InputError(f"{options.output}: give --output a file of its own, such as trace.json")
    mod = sch.mod
    if len(mod.functions) > 1:
        raise ValueError(f"choose one of {_names(mod)} with --function")
    best = tvmlite.tune(
        mod, seconds=options.seconds, target=options.target, database=options.database, seed=options.seed
    )
    best.trace.apply_to_schedule(sch, remove_postproc=False)
    text = json.dumps(sch.trace.as_json())
    if options.output is None:
        print(text)
    else:
        Path(options.output).write_text(text + "\n", encoding="utf-8")
