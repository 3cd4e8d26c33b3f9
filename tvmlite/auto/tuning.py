"""`tune`: propose, generate and measure until the time is nearly up, then let the best few compete."""

from __future__ import annotations

import hashlib
import math
import os
import pickle
import statistics
import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import replace
from numbers import Real
from typing import Any

from tqdm import tqdm

from tvmlite.auto import trial
from tvmlite.auto.database import Database, Key, Record, best_first, ranked
from tvmlite.auto.digest import digest
from tvmlite.auto.hints import Hints, Sizes
from tvmlite.auto.machine import describe, turn
from tvmlite.auto.reference import reference_for
from tvmlite.auto.search import Search
from tvmlite.auto.space import Choices, Space, hinted_space
from tvmlite.auto.workload import Workload
from tvmlite.driver import public_functions
from tvmlite.error import TVMError
from tvmlite.ir.function import IRModule, PrimFunc, as_module
from tvmlite.ir.node import room_to_recurse
from tvmlite.limits import TRIAL_SECONDS
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.schedule import Schedule
from tvmlite.schedule.trace import Trace, TraceError
from tvmlite.target import Cpu, Target
from tvmlite.target.cpu import host_cpu, obstacle_to_running
from tvmlite.target.options import TargetLike

__all__ = ["tune"]

_FINALISTS, _MOST_FINALISTS = 4, 12  # besides the default; more if the search leaves time over
_LOCAL_WORKERS = 4  # one process generates the candidates and one at a time is timed, so more would only wait
_FRUITLESS = 50  # proposals in a row that give nothing new to measure, after which the space counts as used up
_REFERENCE_SHARE = 0.03  # of the time, for running the unscheduled program


def tune(
    func: PrimFunc | IRModule,
    seconds: float = 30,
    target: TargetLike = "llvm",
    database: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    seed: int | None = None,
    *,
    constants: Iterable[str] | None = None,
    sizes: Sizes | None = None,
) -> Schedule:
    """The fastest schedule measured within the time, starting from `autoschedule`'s.

    `database` is a file that keeps the trials and that a later run resumes from; `seconds=0` only looks in it.
    `executor` runs the trials elsewhere, such as on a Dask cluster. `seed` fixes the search's own randomness.
    `sizes` gives one typical value, or several, for each symbolic size; the schedule is timed at those and is right for
    any. The arrays named in `constants` are bound by `with_constants`, so work on them alone is not timed.
    """
    if not isinstance(seconds, Real) or not 0 <= seconds < math.inf:
        raise ValueError(f"seconds must be a finite number that is not negative, not {seconds!r:.60}")
    hints = Hints.checked(as_module(func), constants, sizes)
    return Tuner(func, target, Database(database), hinted_space(hints), seed, hints).run(seconds, executor=executor)


def key_for(mod: IRModule, cpu: Cpu, machine: str, workload: str = "") -> Key:
    features = hashlib.sha256(" ".join(sorted(cpu.features)).encode()).hexdigest()[:8]
    return Key(digest(mod) + workload, f"{cpu.name}-{features}", machine)


def replayed(record: Record, mod: IRModule) -> Schedule | None:
    """The record's schedule, unless its trace no longer leads to the program that was measured."""
    with suppress(ScheduleError, TraceError):
        Trace.apply_json_to_schedule(record.trace, sch := Schedule(mod))
        return sch if digest(sch.mod) == record.result else None
    return None


class Tuner:
    def __init__(
        self,
        func: PrimFunc | IRModule,
        target: TargetLike,
        database: Database,
        space: Space,
        seed: int | None,
        hints: Hints | None = None,
    ) -> None:
        self.start = time.monotonic()
        self.mod, self.target, self.database, self.space = as_module(func), Target(target), database, space
        if len(entries := public_functions(self.mod)) != 1:
            raise ValueError(f"tuning takes one function at a time, but the module has {len(entries)}; pass mod[name]")
        self.entry = entries[0]
        self.workload = Workload.of(self.mod[self.entry], hints or Hints())
        self.search = Search(space.is_ranked, seed)
        self.schedules: dict[str, Schedule] = {}  # by the digest of what they give, like `codes`
        self.codes: dict[str, bytes] = {}
        self.unmeasured: list[tuple[Choices, str | None]] = []  # duplicates, with their digest, and refusals
        self.running: dict[Future[trial.Outcome], Record] = {}
        self.generating: list[float] = []  # how long each schedule took to make, which cannot be interrupted
        self.trials, self.busy, self.trouble = 0, 0.0, ""

    def run(self, seconds: float, trials: float = math.inf, executor: Any = None) -> Schedule:
        self.seconds, self.end, self.most_trials = seconds, self.start + seconds, trials
        executor = executor.get_executor() if hasattr(executor, "get_executor") else executor  # a Dask client
        if executor is not None and not isinstance(executor, Executor):
            raise TypeError(f"executor must be a concurrent.futures.Executor, not {executor!r:.60}")
        self.executor: Executor | None = executor
        machine, self.cpu = self._machine()
        self.key = key_for(self.mod, self.cpu, machine, self.workload.label)
        is_plain = self.target.cpu == host_cpu()  # then each machine generates code for itself
        self.original = _pickled((self.mod, self.entry, None if is_plain else self.target, self.workload))
        if seconds == 0 or trials == 0:
            return self._best_known() or self._or_refusal(self.space.realize(self.mod, self.cpu, {})[0])
        if self.database.path is not None:
            self.database.path.open("ab").close()  # so that a file that cannot be written is found out now
        with ExitStack() as stack:
            self.width = min(os.cpu_count() or 1, _LOCAL_WORKERS)
            self.threads = ThreadPoolExecutor(self.width + 1)
            self.workers = trial.Workers(0 if executor else self.width)
            self.is_over = False
            stack.callback(self._stop)
            is_watched = sys.stderr is not None and (sys.stderr.isatty() or hasattr(sys.stderr, "parent_header"))
            layout = "tuning {percentage:3.0f}% |{bar}| {elapsed}{postfix}"
            self.bar = stack.enter_context(tqdm(total=1, bar_format=layout, disable=not is_watched))
            default = self._explore(trials)
            return self._final(default)

    def _stop(self) -> None:
        self.is_over = True  # what dies from here on was killed by us, and is not the candidate's fault
        for future in self.running:
            future.cancel()
        self.workers.close()
        self.threads.shutdown(wait=False, cancel_futures=True)

    def _machine(self) -> tuple[str, Cpu]:
        """The machine whose times count: this one if the executor has its like, or else the executor's commonest."""
        machine, cpu = describe()
        if self.executor is not None and self.seconds:
            asked = [self.executor.submit(_describe, (self.start, n)) for n in range(8)]
            wait(asked, min(self.seconds / 2, TRIAL_SECONDS), FIRST_COMPLETED)
            found = Counter(f.result() for f in wait(asked, min(self.seconds / 20, 1)).done if not f.exception())
            if not found:
                failure = next((future.exception() for future in asked if future.done()), None)
                raise TVMError(f"the executor ran no task: {failure or 'does it have workers?'}")
            machine, cpu = (machine, cpu) if (machine, cpu) in found else found.most_common(1)[0][0]
        elif obstacle := obstacle_to_running(self.target.cpu):
            raise ValueError(f"code for this target cannot be timed here: {obstacle}; use executor=, or autoschedule")
        return machine, cpu if self.target.cpu == host_cpu() else self.target.cpu

    # The search

    def _records(self) -> list[Record]:
        return [r for r in self.database.records() if r.key == self.key and r.space == self.space.name]

    def _explore(self, trials: float) -> Record | None:
        """Returns the default schedule's record, which is not measured yet; None if the space refuses its default."""
        default, fruitless = self._generate({}), 0
        if default is not None and default.result not in {record.result for record in self._records()}:
            self._submit(default)
        while (left := self._search_end() - time.monotonic()) > 0:
            has_time = left > statistics.median(self.generating) + self._typical_trial()
            is_open = self.trials < trials and fruitless < _FRUITLESS and has_time
            if is_open and len(self.running) < self._window():
                with suppress(TimeoutError):
                    fruitless = 0 if self._try_another(default) else fruitless + 1
            elif not self.running:
                break
            if self._collect(min(left, 0.25) if not is_open or len(self.running) >= self._window() else 0):
                fruitless = 0  # a new parent may lead somewhere new
        return default

    def _try_another(self, default: Record | None) -> bool:
        with turn(self._search_end()):
            records = self._records()
            times = {record.result: record.seconds for record in records}
            measured = [(record.choices, record.seconds) for record in records]
            pending = [record.choices for record in self.running.values()]
            if default is not None and not measured:  # its trial may have been lost, or timed on another model
                pending.append(default.choices)
            for choices, result in self.unmeasured:
                if result is None or result in times:
                    measured.append((choices, math.inf if result is None else times[result]))
            for choices, _ in measured:
                self.search.mark(choices)
            wishes = self.search.propose(measured, pending)
            candidate = None if wishes is None else self._generate(wishes)
        if candidate is None:
            return False
        if candidate.result in times or any(candidate.result == other.result for other in self.running.values()):
            self.unmeasured.append((candidate.choices, candidate.result))
            return False
        self._submit(candidate)
        return True

    def _generate(self, wishes: dict[str, int]) -> Record | None:
        start = time.monotonic()
        sch, choices = self.space.realize(self.mod, self.cpu, wishes)
        self.generating.append(time.monotonic() - start)
        self.search.mark(choices)
        if not isinstance(sch, ScheduleError) and _shapes(sch.mod[self.entry]) != _shapes(self.mod[self.entry]):
            sch = ScheduleError("it changes the shape of a parameter; do that before tuning")
        if isinstance(sch, ScheduleError):
            self.unmeasured.append((choices, None))
            self.trouble = sch.cause
            return None
        result = digest(sch.mod)
        self.schedules.setdefault(result, sch)
        return Record(self.key, self.space.name, choices, result, sch.trace.simplified().as_json(), math.inf)

    def _submit(self, candidate: Record) -> None:
        def keep(future: Future[trial.Outcome]) -> None:
            """Called as soon as the trial ends, so that nothing which stops the tuner later can lose it."""
            try:
                outcome = future.result()
                if outcome.times or (outcome.error and not self.is_over):
                    seconds, key = min(outcome.times, default=math.inf), self.key._replace(machine=outcome.machine)
                    self.database.add(replace(candidate, key=key, seconds=seconds, error=outcome.error))
            except Exception as error:  # a lost machine costs its trial, and says nothing about it
                outcome = trial.Outcome("", error=f"{type(error).__name__}: {error}")
            if kept.set_running_or_notify_cancel():
                kept.set_result(outcome)

        kept: Future[trial.Outcome] = Future()
        task = self._start([candidate], self._search_end(), None)
        kept.add_done_callback(lambda _: task.cancel())
        task.add_done_callback(keep)
        self.running[kept] = candidate
        self.trials += 1

    def _start(self, records: list[Record], until: float, reference: bytes | None) -> Future[trial.Outcome]:
        programs = [(_pickled(self.schedules[r.result].mod), self.codes.get(r.result)) for r in records]
        job = trial.Job(self.original, programs, until - time.monotonic(), self._longest_call(), reference)
        if self.executor is not None:
            try:
                return self.executor.submit(trial.run, job)
            except Exception as error:  # each kind of executor has its own for being closed or broken
                warnings.warn(f"tuning goes on in this machine, because the executor broke: {error}", stacklevel=2)
                self.executor = None
        return self.threads.submit(trial.run, job, self.workers)

    def _collect(self, seconds: float) -> bool:
        done = wait(self.running, seconds, FIRST_COMPLETED).done
        for future in done:
            candidate, outcome = self.running.pop(future), future.result()
            self.busy, self.trouble = self.busy + outcome.busy, outcome.error or self.trouble
            self.codes.update(zip([candidate.result], outcome.codes, strict=False))
        self._show((time.monotonic() - self.start) / self.seconds or self.trials / self.most_trials, self._best_time())
        return bool(done)

    def _show(self, progress: float, best: float) -> None:
        self.bar.n = min(1, progress)
        self.bar.set_postfix_str(f"{self.trials} trials" + (f", best {best * 1e3:.4g} ms" if best < math.inf else ""))

    def _best_time(self) -> float:
        return min([record.seconds for record in self._records()], default=math.inf)

    def _longest_call(self) -> float:
        """Of the best schedule so far, at its largest size."""
        return self._best_time() * self.workload.spread

    def _typical_trial(self) -> float:
        return self.busy / max(1, self.trials - len(self.running))

    def _window(self) -> int:
        """How many trials may be under way. An executor gets twice what it has shown that it can work on at once."""
        return self.width if self.executor is None else 2 + int(2 * self.busy / (time.monotonic() - self.start))

    def _search_end(self) -> float:
        """The final round needs time for the reference, and for a few calls of each finalist."""
        if self.seconds == math.inf:
            return math.inf
        calls = 8 * (_FINALISTS + 1) * best if (best := self._longest_call()) < math.inf else 0
        return self.end - min(0.4 * self.seconds, 1.5 + 1.5 * _REFERENCE_SHARE * self.seconds + calls)

    # The end

    def _revived(self, record: Record) -> Schedule | None:
        """A schedule from an earlier run: by its trace or, if blocks were renamed since, by its decisions."""
        if record.result not in self.schedules:
            wishes = {name: choice.value for name, choice in record.choices.items()}
            sch = replayed(record, self.mod) or self.space.realize(self.mod, self.cpu, wishes)[0]
            if isinstance(sch, Schedule) and digest(sch.mod) == record.result:
                self.schedules[record.result] = sch
        return self.schedules.get(record.result)

    def _best_known(self) -> Schedule | None:
        return next(filter(None, map(self._revived, best_first(self._records())[: 2 * _FINALISTS])), None)

    def _or_refusal(self, sch: Schedule | ScheduleError) -> Schedule:
        if isinstance(sch, ScheduleError):
            raise sch
        return sch

    def _final(self, default: Record | None) -> Schedule:
        """One measurement of each of many schedules favours the lucky, so the best few meet again, and are checked."""
        records = self._records()
        failed = {record.result for record in records if record.error}
        field = {default.result: default} if default and default.result not in failed else {}
        spare = (self._search_end() - time.monotonic()) / (0.3 + 24 * min(self._longest_call(), TRIAL_SECONDS))
        size = _FINALISTS + max(0, min(spare if self.seconds < math.inf else 0, _MOST_FINALISTS - _FINALISTS))
        for record in [*best_first(records)[:1], *ranked(records)[: 2 * _MOST_FINALISTS]]:
            if len(field) <= size and (not field or self._has_time_to_revive(record)) and self._revived(record):
                field[record.result] = record
        if not field:
            raise TVMError(
                f"no schedule could be measured: {self.trouble or (records[-1].error if records else 'no time')}"
            )
        finalists = list(field.values())
        outcome = self._compete(finalists)
        faults = outcome.faults or [""] * len(finalists)
        for record, fault in zip(finalists, faults, strict=True):
            if fault:
                self.database.add(replace(record, seconds=math.inf, error=fault, is_winner=False))
                warnings.warn(f"a schedule gave a wrong result, and is dropped: {fault}", stacklevel=4)
        is_timed = bool(outcome.times) and outcome.machine == self.key.machine
        times = outcome.times if is_timed else [record.seconds for record in finalists]
        if not (right := [n for n, fault in enumerate(faults) if not fault]):
            raise TVMError(f"every schedule that was checked gave a wrong result: {faults[0]}")
        best = min(right, key=times.__getitem__)
        if outcome.faults is None:
            reason = outcome.error or "the time ran out"
            warnings.warn(f"the schedule's output was not checked against the program's: {reason}", stacklevel=4)
        elif is_timed:
            self.database.add(replace(finalists[best], seconds=times[best], is_winner=True))
        self.database.records()  # so that it holds all in memory, should its folder be a temporary one
        self._show(1, times[best])
        return self.schedules[finalists[best].result]

    def _has_time_to_revive(self, record: Record) -> bool:
        """One from an earlier run has to be scheduled and built again."""
        return record.result in self.schedules or self.end - time.monotonic() > 1 + 2 * self._typical_trial()

    def _compete(self, finalists: list[Record]) -> trial.Outcome:
        func = self.mod[self.entry]
        seconds = _REFERENCE_SHARE * min(self.seconds, TRIAL_SECONDS) / len(self.workload.cases)
        fixed = [{**self.mod.functions, self.entry: func.specialize(sizes)} for sizes in self.workload.sizes(func)]
        reference = _pickled([reference_for(IRModule(functions), self.entry, seconds) for functions in fixed])
        outcome = trial.Outcome("")
        for _ in range(2):  # an executor may lose the first
            future = self._start(finalists, self.end - 0.05, reference)
            try:
                return future.result(None if self.end == math.inf else max(0, self.end - time.monotonic()))
            except TimeoutError:
                future.cancel()
                break
            except Exception as error:
                outcome.error = f"{type(error).__name__}: {error}"
        return outcome


def _describe(unique: object) -> tuple[str, Cpu]:
    """Dask would run equal calls only once."""
    return describe()


def _shapes(func: PrimFunc) -> list[object]:
    return [(buffer.dtype, [str(size) for size in buffer.shape]) for buffer in func.buffers]


def _pickled(value: object) -> bytes:
    with room_to_recurse():
        return pickle.dumps(value)
