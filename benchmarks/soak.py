"""Check random schedules of random programs: each accepted one must give the original's result, interpreted and built.

    python benchmarks/soak.py --count 20000 --jobs 2

A case is one program with a few schedules, and depends only on the seed and its number. Cases run in worker
processes, so one that crashes or hangs is reported like any other fault, with a script that repeats it.
"""

from __future__ import annotations

import argparse
import gc
import itertools
import multiprocessing
import random
import sys
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from tvmlite.tir import ScheduleError

from tvmlite.ir import assert_structural_equal
from tvmlite.legality.judge import judge
from tvmlite.legality.verdict import Objection, Proof
from tvmlite.script import from_source
from tvmlite.testing.equivalence import Reference
from tvmlite.testing.strategies.programs import draw_script
from tvmlite.testing.strategies.steps import DrawnSchedule, draw_step, weighted_rules

SCHEDULES_PER_PROGRAM = 8  # each adds a few steps to one of the latest


class Case:
    """Runs in a worker. Before each risky action it sends the script, which is all that is left after a crash."""

    def __init__(self, options: argparse.Namespace, number: int, pipe: Connection) -> None:
        self.options, self.pipe, self.tally = options, pipe, Counter[str]()
        self.slowest = 0.0
        self.random = random.Random(f"{options.seed}/{number}")
        self.rules = weighted_rules()
        if options.favour:
            favoured = weighted_rules(options.favour)
            self.rules += favoured * (1 + len(self.rules) // 2 // len(favoured))

    def run(self) -> None:
        files = self.options.programs
        text = self.random.choice(files).read_text() if files else draw_script(self.random.randrange)
        self.pipe.send(("program", f"import tvmlite\nfunc = tvmlite.script.from_source('''\n{text}''')"))
        checked = [DrawnSchedule(from_source(text))]
        reference = Reference(checked[0].original)
        for _ in range(SCHEDULES_PER_PROGRAM):
            sch = self.random.choice([sch for sch in checked if len(sch.steps) < self.options.steps][-3:])
            for _ in range(self.random.randint(1, 3)):
                sch = self.advanced(sch)
            if all(sch.steps != other.steps for other in checked):
                self.check(reference, sch)
                checked.append(sch)
                self.tally.update(schedules=1, steps=len(sch.steps))

    def announce(self, *steps: str) -> None:
        self.pipe.send(("steps", "\n".join(["sch = tvmlite.tir.Schedule(func, seed=0)", *steps])))

    def advanced(self, sch: DrawnSchedule) -> DrawnSchedule:
        if not (step := draw_step(sch, self.rules, self.random.randrange)):
            return sch
        self.announce(*sch.steps, step)
        started = time.process_time()
        try:
            longer = sch.after(step)
        except ScheduleError as error:
            self.timed(started, step)
            self.tally[f"{'undecided' if error.is_undecided else 'refused'} {error.primitive}"] += 1
            if self.options.audit:
                str(error)  # tries the suggestions
            return sch
        self.tally.update(f"accepted {i.kind.method}" for i in longer.trace.insts[len(sch.trace.insts) :])
        self.timed(started, step)
        if self.options.audit:
            audit(sch, longer)
        return longer

    def timed(self, started: float, step: str) -> None:
        self.slowest = max(self.slowest, seconds := time.process_time() - started)
        assert seconds < self.options.slow, f"{step.splitlines()[-1]} took {seconds:.1f} s"

    def check(self, reference: Reference, sch: DrawnSchedule) -> None:
        """On a fault, leave announced the fewest steps that were found to show one."""
        fault = self.fault_in(reference, sch)
        position = len(sch.steps)
        while fault and (position := position - 1) >= 0:
            shorter = DrawnSchedule(sch.original)
            with suppress(ScheduleError, IndexError):
                for step in (*sch.steps[:position], *sch.steps[position + 1 :]):
                    shorter = shorter.after(step)
                if simpler := self.fault_in(reference, shorter):
                    sch, fault = shorter, simpler
        if fault:
            self.announce(*sch.steps, "tvmlite.testing.assert_equivalent(func, sch.mod)")
            raise fault

    def fault_in(self, reference: Reference, sch: DrawnSchedule) -> Exception | None:
        self.announce(*sch.steps, "tvmlite.testing.assert_equivalent(func, sch.mod)")
        try:
            reference.check(sch.mod)
            if self.options.audit:
                assert_structural_equal(from_source(sch.mod.script()), sch.mod)
        except Exception as fault:
            return fault
        return None


def audit(before: DrawnSchedule, after: DrawnSchedule) -> None:
    """Judge an accepted step again by the third proof alone, which must not find a witness."""
    verdict = judge(before.mod["main"], after.mod["main"], proofs={Proof.SAME_VALUES})
    if isinstance(verdict, Objection) and (found := verdict.explained()).is_certain:
        raise AssertionError(f"a quick proof accepts what the exact one refuses: {found.text}")


def serve(options: argparse.Namespace, pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    gc.set_threshold(100_000)  # the default collects after every few hundred nodes
    while True:
        case, fault = Case(options, pipe.recv(), pipe), ""
        try:
            case.run()
        except AssertionError as error:
            fault = str(error) or traceback.format_exc(-4, chain=False)
        except Exception as error:
            error.__notes__ = []
            fault = traceback.format_exc(-4, chain=False)
        pipe.send(("done", (case.tally, fault, case.slowest)))


@dataclass
class Worker:
    options: argparse.Namespace
    number: int = -1  # of its case
    script: dict[str, str] = field(default_factory=dict)
    deadline: float = 0.0

    def start(self) -> None:
        self.pipe, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("spawn").Process(target=serve, args=(self.options, theirs))
        self.process.start()
        theirs.close()

    def stop(self) -> None:
        self.process.kill()
        self.process.join()

    def assign(self, number: int) -> None:
        self.number, self.script, self.deadline = number, {}, time.monotonic() + self.options.timeout
        self.pipe.send(number)

    def outcome(self) -> Any:
        """The tally, fault and slowest step of its case, once that has ended."""
        try:
            while self.pipe.poll():
                kind, content = self.pipe.recv()
                if kind == "done":
                    return content
                self.script[kind], self.deadline = content, time.monotonic() + self.options.timeout
            if time.monotonic() < self.deadline:
                return None
            fault = f"no answer in {self.options.timeout} s"
        except (EOFError, ConnectionError):
            self.process.join()
            fault = f"the process ended with status {self.process.exitcode}"
        self.stop()
        self.start()
        return Counter(), fault, 0.0


def outcomes(options: argparse.Namespace, total: Counter[str]) -> Iterator[tuple[Worker, Counter[str], str, float]]:
    numbers = iter(options.case) if options.case else itertools.count()
    end = time.monotonic() + options.seconds
    with ExitStack() as cleanup:
        busy = []
        for number in itertools.islice(numbers, options.jobs):
            busy.append(worker := Worker(options))
            worker.start()
            cleanup.callback(worker.stop)
            worker.assign(number)
        while busy:
            wait([worker.pipe for worker in busy], timeout=1)
            for worker in list(busy):
                if outcome := worker.outcome():
                    yield worker, *outcome
                    is_over = total["schedules"] >= options.count or total["faults"] >= options.max_faults
                    if is_over or time.monotonic() > end or (following := next(numbers, None)) is None:
                        busy = [other for other in busy if other is not worker]
                    else:
                        worker.assign(following)


def report(total: Counter[str], seconds: float) -> None:
    length = total["steps"] / max(1, total["schedules"])
    print(f"{'primitive':26}{'accepted':>10}{'refused':>10}{'undecided':>10}")
    for name in sorted({key.split()[1] for key in total if " " in key and " get_" not in key}):
        print(f"{name:26}", *[f"{total[f'{verb} {name}']:9}" for verb in ("accepted", "refused", "undecided")])
    print(f"{total['schedules']} schedules of {length:.1f} steps on average, over {total['programs']} programs")
    print(f"{total['faults']} faults, in {seconds:.0f} s")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=1000, help="schedules to check, each with an accepted step")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no case after this long")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--steps", type=int, default=10, help="a schedule this long grows no further")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for one step or check")
    parser.add_argument("--slow", type=float, default=3, help="a step that takes this many seconds of CPU is a fault")
    parser.add_argument("--max-faults", type=int, default=20, help="stop after this many")
    parser.add_argument("--case", type=int, nargs="+", help="run just these cases")
    parser.add_argument("--favour", nargs="+", metavar="PRIMITIVE", help="draw these more often")
    parser.add_argument("--programs", type=Path, nargs="+", help="TVMScript files, in place of random programs")
    parser.add_argument("--audit", action="store_true", help="also check quick proofs, refusals' text and printing")
    options, total, started = parser.parse_args(), Counter[str](), time.monotonic()
    try:
        weighted_rules(options.favour)
    except ValueError as error:
        parser.error(str(error))
    slowest = 0.0
    for worker, tally, fault, seconds in outcomes(options, total):
        slowest = max(slowest, seconds)
        total.update(tally, programs=1, faults=bool(fault))
        if fault:
            heading = f"# Fault in --seed {options.seed} --case {worker.number}"
            print(heading, *worker.script.values(), *[f"# {line}" for line in fault.splitlines()], "", sep="\n")
            sys.stdout.flush()
    report(total, time.monotonic() - started)
    print(f"the slowest step took {slowest:.2f} s of CPU")
    return 1 if total["faults"] else 0


if __name__ == "__main__":
    sys.exit(main())
