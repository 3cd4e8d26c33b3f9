"""Show that the tests need every legality check: disable each in turn, and see a test fail.

    python benchmarks/disable_checks.py [PYTEST ARGUMENTS]

A first run notes the tests in which each check objects to something. Those tests then run again with the check
patched to object to nothing. The exact check counts once for each function that calls it.
"""

from __future__ import annotations

import contextlib
import importlib
import inspect
import io
import multiprocessing
import pkgutil
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pytest
from tvmlite.tir import ScheduleError

from tvmlite.arith.integer_sets import UndecidedError
from tvmlite.error import BuildError
from tvmlite.schedule import primitives

ROOT = Path(__file__).parents[1]
EXACT = "schedule.state:State.violation"
CHECKS: dict[str, object] = {  # with what each returns when it has no objection
    EXACT: None,
    "schedule.state:State.recheck_unordered_loops": None,
    "schedule.site:Site.left_behind": [],
    "schedule.primitives.blocks:outputs_of": [],
    "schedule.primitives.purity:inputs_are_final": True,
    "schedule.primitives.purity:defines_its_buffer": True,
    "schedule.primitives.compute_at:_Move.is_plainly_legal": True,
    "schedule.primitives.compute_at:_Move.follows_final_tiles": True,
    "schedule.primitives.reduction:_init_is_independent": True,
    "schedule.primitives.rfactor:_visits_in_order": True,
    "analysis.dataflow:_Flow.stray_access": None,
    "analysis.dataflow:_require_same_unknown_guards": None,
    "analysis.independence:find_race": None,
    "analysis.independence:init_runs_first": True,
    "analysis.independence:is_one_sum": True,
    "analysis.independence:is_private": True,
    "analysis.independence:is_written_first": True,
    "lowering.checks:_check_bounds": None,
}


def requirements() -> Iterator[str]:
    """The primitives' functions whose only job is to refuse."""
    for found in pkgutil.iter_modules(primitives.__path__):
        module = importlib.import_module(f"{primitives.__name__}.{found.name}")
        for name, function in inspect.getmembers(module, inspect.isfunction):
            is_own = function.__module__ == module.__name__ and function.__annotations__.get("return") == "None"
            if is_own and name.lstrip("_").startswith("require_"):
                yield f"schedule.primitives.{found.name}:{name}"


class Patcher:
    """A pytest plugin that watches all the checks, and disables one."""

    def __init__(self, disabled: str) -> None:
        self.disabled, self.test = disabled, ""
        self.objections: dict[str, dict[str, None]] = {}
        self.failed: list[str] = []
        for check, silence in {**CHECKS, **dict.fromkeys(requirements())}.items():
            module, _, path = check.partition(":")
            holder = pkgutil.resolve_name(f"tvmlite.{module}:{path.rpartition('.')[0]}")
            original = getattr(holder, name := path.rpartition(".")[2])
            importers = [m for key, m in sys.modules.items() if key.startswith("tvmlite")]
            for user in [holder, *[m for m in importers if vars(m).get(name) is original]]:
                setattr(user, name, self.watched(check, original, silence))

    def watched(self, check: str, original: Callable[..., object], silence: object) -> Callable[..., object]:
        if check != EXACT:
            self.objections[check] = {}

        def run(*arguments: object, **keywords: object) -> object:
            name = f"the exact check in {_caller()}" if check == EXACT else check
            if name == self.disabled:
                return silence
            tests = self.objections.setdefault(name, {})
            try:
                result = original(*arguments, **keywords)
            except (ScheduleError, UndecidedError, BuildError):
                tests[self.test] = None
                raise
            if result != silence:
                tests[self.test] = None
            return result

        return run

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self.test = item.nodeid

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.failed += [report.nodeid] * report.failed


def _caller() -> str:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals["__name__"] == "tvmlite.schedule.state":
        frame = frame.f_back
    return f"{frame.f_globals['__name__'].rpartition('.')[2]}.{frame.f_code.co_qualname}"


def run_tests(arguments: list[str], disabled: str) -> Any:
    patcher = Patcher(disabled)
    with contextlib.chdir(ROOT), contextlib.redirect_stdout(io.StringIO()):
        pytest.main(["-p", "no:cacheprovider", "--tb=no", *arguments], plugins=[patcher])
    return patcher.objections, patcher.failed


def in_a_process(arguments: list[str], disabled: str = "") -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(run_tests, arguments, disabled).result()


def main() -> int:
    objections, broken = in_a_process(sys.argv[1:] or ["tests/schedule", "tests/analysis"])
    caught = 0
    for check, tests in sorted(objections.items()):
        passing = [test for test in tests if test not in broken]
        failed = in_a_process(["-x", *passing], check)[1] if passing else []
        print(f"{check:66} {failed[0].rpartition('/')[2] if failed else 'NO TEST FAILS'}", flush=True)
        caught += bool(failed)
    print(f"A test fails without {caught} of the {len(objections)} checks. {len(broken)} tests fail as it is.")
    return 0 if caught == len(objections) and not broken else 1


if __name__ == "__main__":
    sys.exit(main())
