"""The command `tvmlite`: its options and its exit status. Only `run` treats a file as Python."""

from __future__ import annotations

import argparse
import io
import math
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NoReturn

import tvmlite
from tvmlite import cache
from tvmlite.cli import programs
from tvmlite.cli.files import InputError, blaming, load
from tvmlite.compat import shims, tir
from tvmlite.target import Target

__all__ = ["main"]

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports these signals
_ProgramCommand = Callable[[tir.Schedule, argparse.Namespace], None]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(1, f"{self.format_usage()}{self.prog}: {message}\n")


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # what is printed is a script, and scripts are UTF-8 in any locale
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    options = _parser().parse_args(argv)
    try:
        options.run(options)
        sys.stdout.flush()
    except InputError as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it flushes at exit
        return _PIPE_CLOSED
    return 0


def _on_program(command: _ProgramCommand, options: argparse.Namespace) -> None:
    with blaming("--target"):
        options.target = Target(options.target)
    with warnings.catch_warnings(), blaming(options.file):
        warnings.showwarning = lambda text, *_, **__: print(f"{options.file}: warning: {text}", file=sys.stderr)
        command(load(options), options)


def _run(options: argparse.Namespace) -> None:
    """Python takes this process over, so the arguments, tracebacks, signals and exit status are the script's own."""
    script, *arguments = options.script[options.script[0] == "--" :]
    with blaming(script):
        os.stat(script)
    path = os.pathsep.join(filter(None, [*shims.__path__, os.environ.get("PYTHONPATH")]))
    os.execve(sys.executable, [sys.executable, "--", script, *arguments], {**os.environ, "PYTHONPATH": path})


def _cache(options: argparse.Namespace) -> None:
    folder, entries, size, most = cache.info()
    if folder is None:
        print("the cache is off, since TVMLITE_CACHE says so")
    elif options.action == "info":
        print(f"folder: {folder}\nentries: {entries}\nsize: {size / 2**20:.1f} MiB of at most {most / 2**20:.0f} MiB")
    else:
        with blaming(str(folder)):
            print(f"entries removed from {folder}: {cache.clear()}")


def _parser() -> argparse.ArgumentParser:
    common = _Parser(add_help=False)
    common.add_argument("file", help="a TVMScript file, whose last function or module is used")
    common.add_argument("--trace", metavar="JSON", help="a schedule to apply first, as Trace.as_json gives it")
    common.add_argument("--function", metavar="NAME", help="the function of a module to work on")
    common.add_argument("--target", default="llvm", help='such as "llvm -mcpu=haswell" (default: this CPU)')
    parser = _Parser(
        prog="tvmlite", description="Check, compare, time and tune TVMScript programs, and run TVM scripts."
    )
    parser.add_argument("--version", action="version", version=f"tvmlite {tvmlite.__version__}")
    commands = parser.add_subparsers(required=True, dest="command")

    def command(run: _ProgramCommand) -> argparse.ArgumentParser:
        subparser = commands.add_parser(run.__name__, parents=[common], help=run.__doc__, description=run.__doc__)
        subparser.set_defaults(run=partial(_on_program, run))
        return subparser

    command(programs.check)
    command(programs.show).add_argument(
        "-f", "--format", choices=programs.LEXERS, default="script", help="(default: script)"
    )
    command(programs.prove).add_argument("other", help="a TVMScript file that should compute the same")
    timing = command(programs.bench)
    timing.add_argument("--size", action="append", default=[], type=_size, metavar="NAME=N", help="set a symbolic size")
    timing.add_argument("--seconds", type=_seconds, default=1.0, help="how long to measure (default: 1)")
    timing.add_argument("--check-bounds", action="store_true", help="stop at an index that is out of range")
    tuning = command(programs.tune)
    tuning.add_argument("--size", action="append", default=[], type=_size, metavar="NAME=N", help="a typical size")
    tuning.add_argument("--seconds", type=_seconds, default=30.0, help="how long to search (default: 30)")
    tuning.add_argument("-o", "--output", metavar="JSON", help="where to write the trace (default: standard output)")
    tuning.add_argument("--database", metavar="PATH", help="where measurements are kept from one run to the next")
    tuning.add_argument("--seed", type=int, default=0, help="of the search's random choices (default: 0)")
    purpose = "run a Python script that was written for TVM, with tvm meaning tvmlite"
    running = commands.add_parser("run", help=purpose, description=purpose, usage="%(prog)s script [argument ...]")
    running.add_argument("script", nargs=argparse.PARSER, help="the script, and then its own arguments")
    running.set_defaults(run=_run)
    purpose = "show or empty the disk cache of schedules and machine code"
    caching = commands.add_parser("cache", help=purpose, description=purpose)
    caching.add_argument("action", choices=["info", "clear"])
    caching.set_defaults(run=_cache)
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
