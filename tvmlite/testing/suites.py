"""What test files written for TVM use to declare their cases. Importing this needs pytest."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import pytest

from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir import ops
from tvmlite.ir.equality import assert_structural_equal
from tvmlite.ir.expr import PrimExpr
from tvmlite.ir.function import IRModule, PrimFunc
from tvmlite.runtime.arrays import Device, cpu
from tvmlite.script.decorators import ir_module, prim_func
from tvmlite.target.options import Target, TargetLike

requires_llvm = pytest.mark.skipif(False, reason="tvmlite always has LLVM")
requires_gpu = requires_cuda = requires_tensorcore = pytest.mark.skip(reason="tvmlite runs on CPUs only")
requires_x86 = pytest.mark.skipif(not Target("llvm").cpu.is_x86, reason="this CPU is not an x86")
uses_gpu = pytest.mark.skipif(False, reason="the test runs on whichever targets are enabled")


def skip_if_32bit(reason: str) -> pytest.MarkDecorator:
    return pytest.mark.skipif(sys.maxsize < 1 << 32, reason=reason)


def device_enabled(target: TargetLike) -> bool:
    """Whether tvmlite builds for a target. It does not for a GPU."""
    try:
        Target(target)
    except ValueError:
        return False
    return True


def enabled_targets() -> list[tuple[str, Device]]:
    return [("llvm", cpu())]


def parametrize_targets(*targets: Any) -> Any:
    """Run a test for each target, given as its arguments `target` and `dev`. Used bare, it takes the enabled ones."""

    def decorate(test: Callable[..., Any], chosen: Sequence[TargetLike] = targets) -> Any:
        names = [name for name in ("target", "dev") if name in inspect.signature(test).parameters]
        cases = [
            pytest.param(
                *[target if name == "target" else cpu() for name in names],
                id=str(target),
                marks=pytest.mark.skipif(not device_enabled(target), reason=f"tvmlite cannot build for {target}"),
            )
            for target in chosen or [target for target, _ in enabled_targets()]
        ]
        return pytest.mark.parametrize(names, cases)(test)

    return decorate(targets[0], ()) if len(targets) == 1 and callable(targets[0]) else decorate


def assert_prim_expr_equal(lhs: PrimExpr | int, rhs: PrimExpr | int) -> None:
    """Raise ValueError unless the simplifier proves two integer expressions equal."""
    if not Analyzer().can_prove_equal(ops.integer(lhs, "lhs"), ops.integer(rhs, "rhs")):
        raise ValueError(f"{lhs} and {rhs} are not equal")


class _Targets:
    """A plugin for tests that take `target` or `dev` without a decorator."""

    @pytest.fixture
    def target(self) -> str:
        return "llvm"

    @pytest.fixture
    def dev(self) -> Device:
        return cpu()


def main() -> NoReturn:
    """Run the tests of the script that is being run."""
    sys.exit(pytest.main(sys.argv, plugins=[_Targets()]))


def fixture(func: Callable[..., Any] | None = None, *, cache_return_value: bool = False) -> Any:
    """A pytest fixture. Its value is never cached, which only costs time."""
    return pytest.fixture if func is None else pytest.fixture(func)


def parameter(*values: Any, ids: Sequence[str] | None = None, by_dict: Mapping[str, Any] | None = None) -> Any:
    """A fixture that takes each of the values in turn. It goes by the name that it is assigned to."""
    if by_dict is not None and (values or ids):
        raise ValueError("give either by_dict, or values and their ids")

    @pytest.fixture(params=list(by_dict.values() if by_dict else values), ids=list(by_dict) if by_dict else ids)
    def value(*_self: object, request: pytest.FixtureRequest) -> Any:  # it may be assigned in a class
        return request.param

    return value


def parameters(*rows: Sequence[Any], ids: Sequence[str] | None = None) -> list[Any]:
    """A fixture for each column of the rows. Together they take one row after another, and not all combinations."""
    if len({len(row) for row in rows}) != 1:
        raise ValueError("give one or more rows of values, all of the same length")
    # The columns share a fixture for the row, which pytest finds only if it has a name in the test's module.
    caller = sys._getframe(1).f_globals
    shared = f"_row_{len(caller)}"
    caller[shared] = parameter(*rows, ids=ids or ["-".join(map(str, row)) for row in rows])

    def column(position: int) -> Any:
        def value(*_self: object, **fixtures: Sequence[Any]) -> Any:
            return fixtures[shared][position]

        own = inspect.Parameter("_self", inspect.Parameter.VAR_POSITIONAL)
        row = inspect.Parameter(shared, inspect.Parameter.KEYWORD_ONLY)
        value.__signature__ = inspect.Signature([own, row])  # type: ignore[attr-defined]
        return pytest.fixture(value)

    return [column(position) for position in range(len(rows[0]))]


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
