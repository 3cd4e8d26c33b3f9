"""What test files written for TVM use to declare their cases. Importing this needs pytest."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import pytest

from tvmlite.ir.equality import assert_structural_equal
from tvmlite.ir.function import IRModule, PrimFunc
from tvmlite.script.decorators import ir_module, prim_func

requires_llvm = pytest.mark.skipif(False, reason="tvmlite always has LLVM")
requires_gpu = requires_cuda = pytest.mark.skip(reason="tvmlite runs on CPUs only")


def main() -> NoReturn:
    """Run the tests of the script that is being run."""
    sys.exit(pytest.main(sys.argv))


def fixture(func: Callable[..., Any] | None = None, *, cache_return_value: bool = False) -> Any:
    """A pytest fixture. Its value is never cached, which only costs time."""
    return pytest.fixture if func is None else pytest.fixture(func)


def parameter(*values: Any, ids: Sequence[str] | None = None, by_dict: Mapping[str, Any] | None = None) -> Any:
    """A fixture that takes each of the values in turn. It goes by the name that it is assigned to."""
    if by_dict is not None and (values or ids):
        raise ValueError("give either by_dict, or values and their ids")

    @pytest.fixture(params=list(by_dict.values() if by_dict else values), ids=list(by_dict) if by_dict else ids)
    def value(request: pytest.FixtureRequest) -> Any:
        return request.param

    return value


class CompareBeforeAfter:
    """A test that `transform` turns `before` into `expected`.

    Each of the three may be a fixture. Else the programs may be undecorated TVMScript, `expected` may be the class of
    an exception, and `transform` is a method that returns a function from module to module.
    """

    def __init_subclass__(cls) -> None:
        for name in ("before", "expected"):
            if isinstance(program := vars(cls).get(name), PrimFunc | IRModule | type) or inspect.isfunction(program):
                setattr(cls, name, _program_fixture(program))
        if inspect.isfunction(transform := vars(cls).get("transform")):
            cls.transform = pytest.fixture(transform, name="transform")  # type: ignore[attr-defined]

    def test_compare(self, before: Any, expected: Any, transform: Callable[[IRModule], IRModule]) -> None:
        if _is_error(expected):
            with pytest.raises(expected):
                transform(_nameless(before))
        else:
            assert_structural_equal(transform(_nameless(before)), _nameless(expected))


def _program_fixture(program: Any) -> Any:
    def parsed(self: object) -> Any:
        if isinstance(program, PrimFunc | IRModule) or _is_error(program):
            return program
        return ir_module(program) if isinstance(program, type) else prim_func(program)

    return pytest.fixture(parsed)


def _is_error(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Exception)


def _nameless(program: PrimFunc | IRModule) -> IRModule:
    return program if isinstance(program, IRModule) else IRModule({"main": program.without_attr("global_symbol")})
