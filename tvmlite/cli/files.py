"""Reading programs and traces as data, and blaming the right place for a mistake."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from contextlib import contextmanager

from tvmlite import driver, limits
from tvmlite.compat import tir
from tvmlite.error import DiagnosticError, TVMError
from tvmlite.ir.function import IRModule, as_module
from tvmlite.lowering.inline_calls import inline_calls
from tvmlite.script import from_source


class InputError(Exception):
    """A message that starts with the place of the mistake."""


@contextmanager
def blaming(place: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except DiagnosticError as error:
        raise InputError(str(error)) from None
    except json.JSONDecodeError as error:
        raise InputError(f"{place}:{error.lineno}:{error.colno}: not JSON: {error.msg}") from None
    except OSError as error:
        raise InputError(f"{error.filename or place}: {error.strerror or error}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{place}: {error}; save the file as UTF-8") from None
    except (TVMError, ValueError, TypeError, MemoryError, RecursionError) as error:
        raise InputError(f"{place}: {error}") from None


def _read(path: str) -> str:
    with open(path, encoding="utf-8-sig") as file:
        text = file.read(limits.SOURCE_CHARACTERS + 1)
    if len(text) > limits.SOURCE_CHARACTERS:
        raise ValueError(f"the file has more than {limits.SOURCE_CHARACTERS:,} characters")
    return text


def read_module(path: str, function: str | None) -> IRModule:
    mod = as_module(from_source(_read(path), filename=path))
    if function is None:
        return mod
    key = next((key for key in mod if function in (key, symbol_of(mod, key))), None)
    if key is None:
        raise ValueError(f"there is no function {function!r}; there are {symbols_of(mod)}")
    return IRModule({key: inline_calls(mod, key)})


def load(options: argparse.Namespace) -> tir.Schedule:
    sch = tir.Schedule(read_module(options.file, options.function))
    if options.trace is not None:
        with blaming(options.trace):
            if "sch." in (text := _read(options.trace)) and not text.lstrip().startswith(("{", "[")):
                raise ValueError("this is Python, not JSON; save the trace with json.dumps(sch.trace.as_json())")
            tir.Trace.apply_json_to_schedule(json.loads(text), sch)
    return sch


def symbol_of(mod: IRModule, key: str) -> str:
    return str(mod[key].attrs.get("global_symbol", key))


def symbols_of(mod: IRModule) -> str:
    return ", ".join(symbol_of(mod, key) for key in mod)


def entry_of(mod: IRModule) -> str:
    keys = driver.public_functions(mod)
    if len(keys) != 1 and "main" not in keys:
        raise ValueError(f"choose one of {symbols_of(mod)} with --function")
    return keys[0] if len(keys) == 1 else "main"
