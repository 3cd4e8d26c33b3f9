"""These start real worker processes. They assert no speeds, and are generous with every deadline."""

import json
import os
import pty
import select
import signal
import subprocess
import sys
import termios
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
from programs import check, matmul, script, two_stages

import tvmlite
from tvmlite import meta_schedule as ms
from tvmlite import te, tir
from tvmlite.auto import trial, tuning
from tvmlite.auto.database import Database
from tvmlite.auto.hints import Hints
from tvmlite.auto.space import hinted_space
from tvmlite.ir import assert_structural_equal
from tvmlite.script import from_source


@pytest.fixture(autouse=True)
def own_locks(tmp_path, monkeypatch):
    """So that a tuner elsewhere on this machine does not hold these up."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def wait_for(condition):
    until = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < until
        time.sleep(0.02)


def tune_trials(func, count, path=None, executor=None, **hints):
    hints = Hints.checked(tvmlite.IRModule({"main": func}), **hints)
    return tuning.Tuner(func, "llvm", Database(path), hinted_space(hints), 0, hints).run(120, count, executor)


def test_a_run_is_checked_kept_and_resumed(tmp_path):
    func, path, children = matmul(24, 32, 16), tmp_path / "new" / "trials.jsonl", psutil.Process().children()
    check(func, first := tune_trials(func, 3, path))
    assert [line["winner"] for line in lines(path)] == [False, False, False, True]
    assert psutil.Process().children() == children
    assert_structural_equal(tvmlite.tune(func, seconds=0, database=path).mod, first.mod)
    renamed = from_source(func.script().replace('"C"', '"product"'))
    assert_structural_equal(tvmlite.tune(renamed, seconds=0, database=path).mod, first.mod)
    tune_trials(func, 2, path)
    results = [line["result"] for line in lines(path) if not line["winner"]]
    assert len(set(results)) == len(results) == 5


@pytest.mark.filterwarnings("error")
def test_a_symbolic_program_is_measured_at_typical_sizes_and_stays_general(tmp_path):
    func, path = matmul(rows := te.var("rows"), 32, 16), tmp_path / "trials.jsonl"
    sch = tune_trials(func, 3, path, sizes={"rows": [40, 3]}, constants=["B"])
    assert lines(path)[-1]["winner"] and not any(line["error"] for line in lines(path))
    kernel, b = tvmlite.build(sch.mod), np.arange(512, dtype="float32").reshape(16, 32)
    for count in (1, 3, 40, 77):
        kernel(a := np.arange(count * 16, dtype="float32").reshape(count, 16) % 7, b, c := np.empty((count, 32), "f"))
        np.testing.assert_array_equal(c, a @ b)
    again = tvmlite.tune(func, seconds=0, database=path, sizes={rows: [3, 40]}, constants=["B"])
    assert_structural_equal(again.mod, sch.mod)
    tune_trials(func, 1, path, sizes={"rows": 40}, constants=["B"])
    assert len({line["program"] for line in lines(path)}) == 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_integer_parameter_gets_its_typical_value(tmp_path, dtype):
    func = script("a: T.handle, b: T.handle, n: T.int32, scale: T.float32", f"""
    A, B = T.match_buffer(a, (n + 1,), "{dtype}"), T.match_buffer(b, (n,), "{dtype}")
    for i in range(n):
        with T.block("B"):
            v = T.axis.spatial(n, i)
            B[v] = T.Cast("{dtype}", A[v + 1] * scale)
    """)  # fmt: skip
    tune_trials(func, 1, path := tmp_path / "trials.jsonl", sizes={"n": 100})
    assert lines(path)[-1]["winner"]


def test_with_too_little_time_the_default_comes_back():
    func = matmul(24, 32, 16)
    with pytest.warns(UserWarning, match="not checked"):
        sch = tvmlite.tune(func, seconds=0.01)
    assert_structural_equal(sch.mod, tvmlite.autoschedule(func).mod)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_unguarded_script_shows_progress_and_can_be_stopped(tmp_path, stop):
    path, program = tmp_path / "trials.jsonl", tmp_path / "unguarded.py"
    program.write_text(
        "import signal, tvmlite, programs\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"print('started', flush=True)\ntvmlite.tune(programs.matmul(96, 96, 96), seconds=600, database={str(path)!r})"
    )
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    with subprocess.Popen([sys.executable, program], stdout=subprocess.PIPE, stderr=terminal, env=env) as tuner:
        try:
            shown = b""
            while b"best" not in shown:
                wait_for(lambda: select.select([screen], [], [], 0)[0])
                shown += os.read(screen, 4096)
            workers, finished = psutil.Process(tuner.pid).children(), path.read_bytes().count(b"\n")
            tuner.send_signal(stop)
            assert tuner.communicate(timeout=30)[0] == b"started\n"
        finally:
            tuner.kill()
    wait_for(lambda: all(not w.is_running() or w.status() == psutil.STATUS_ZOMBIE for w in workers))
    assert len(Database(path)) >= finished >= 1


HOOKED = """
    for i in range(8):
        with T.block("B"):
            v = T.axis.spatial(8, i)
            B[v] = A[v] + T.call_extern("float32", "hook")
"""
HOOKS = [
    "ret float 1.0",
    "store volatile i8 0, ptr inttoptr (i64 8 to ptr)\nret float 1.0",
    "br label %again\nagain:\nbr label %again",
    "ret float 2.0",
]


def hook(body):
    return f"define float @hook() {{\n{body}\n}}"


def test_a_crash_a_hang_and_a_wrong_result_cost_a_trial_each(tmp_path, monkeypatch):
    monkeypatch.setattr(trial, "TRIAL_SECONDS", 4)
    sch = tir.Schedule(script('A: T.Buffer((8,), "float32"), B: T.Buffer((8,), "float32")', HOOKED))
    sch.annotate(sch.get_loops("B")[0], "pragma_import_llvm", hook(HOOKS[0]))

    def space(sch):
        (loop,) = sch.get_loops("B")
        sch.unannotate(loop, "pragma_import_llvm")
        sch.annotate(loop, "pragma_import_llvm", hook(HOOKS[sch.get(sch.sample_categorical(range(4), [1] * 4))]))

    with pytest.warns(UserWarning, match="wrong result.* B holds"):
        database = ms.tune_tir(sch.mod, "llvm", tmp_path, 10, space=ms.space_generator.ScheduleFn(space), seed=0)
    errors = " ".join(record.error for record in database.records())
    assert "Segmentation fault" in errors and "still running" in errors
    assert_structural_equal(ms.compile_tir(database, sch.mod, "llvm").mod, sch.mod)


def test_a_sampled_function_is_tuned(tmp_path):
    def space(sch):
        i, j = sch.get_loops("C")
        _, inner = sch.split(j, sch.sample_perfect_tile(j, n=2))
        sch.split(i, sch.sample_partitioned_tile(i, 3, 1, 2))
        sch.compute_at("B", sch.sample_compute_location("B"))
        other = sch.copy()
        other.unroll(inner)
        return [sch, other]

    func = two_stages()
    database = tvmlite.s_tir.meta_schedule.tune_tir(
        mod=func, target="llvm --num-cores=1", max_trials_global=5, num_trials_per_iter=5, space=space,
        work_dir=str(tmp_path), task_name="main", seed=1,
    )  # fmt: skip
    assert len({str(record.trace) for record in database.get_all_tuning_records()}) == 5
    best = ms.tir_integration.compile_tir(ms.database.JSONDatabase(work_dir=tmp_path), func, "llvm --num-cores=1")
    assert "sample_perfect_tile" in str(best.trace)
    check(func, best)
    assert ms.compile_tir(database, matmul(), "llvm") is None


def test_a_space_that_is_always_refused_says_why(tmp_path):
    with pytest.raises(tvmlite.TVMError, match="no block named 'D'"):
        ms.tune_tir(two_stages(), "llvm", tmp_path, 4, space=lambda sch: sch.get_block("D"))


def test_a_cluster_outlives_a_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    func, path, killed = matmul(24, 32, 16), tmp_path / "trials.jsonl", []
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster,
        distributed.Client(cluster) as client,
    ):
        victim = psutil.Process(next(iter(client.run(os.getpid).values())))

        def kill_midway():
            wait_for(lambda: len(Database(path)) >= 1)
            victim.kill()
            killed.append(len(Database(path)))

        (killer := threading.Thread(target=kill_midway)).start()
        sch = tune_trials(func, 7, path, client.get_executor())
        killer.join()
    check(func, sch)
    assert killed[0] < 7 <= len(lines(path)) and lines(path)[-1]["winner"]


def test_tuning_goes_on_here_when_the_executor_closes(tmp_path):
    class Closing(ThreadPoolExecutor):
        def submit(self, task, job):
            if isinstance(job, trial.Job):
                raise Exception("Client is closed.")
            return super().submit(task, job)

    with Closing(1) as executor, pytest.warns(UserWarning, match="Client is closed"):
        tune_trials(matmul(24, 32, 16), 1, path := tmp_path / "trials.jsonl", executor)
    assert lines(path)[-1]["winner"]


def test_times_from_another_model_are_kept_apart(tmp_path):
    class MixedCluster(ThreadPoolExecutor):
        """The first trials land on a machine that claims to be far faster."""

        count = 0

        def submit(self, task, job):
            self.count += (is_trial := isinstance(job, trial.Job) and job.reference is None)
            if is_trial and self.count <= 2:
                return super().submit(trial.Outcome, "another model", [1e-12])
            return super().submit(task, job, *([workers] if isinstance(job, trial.Job) else []))

    with closing(trial.Workers()) as workers, MixedCluster(1) as executor:
        tune_trials(matmul(24, 32, 16), 4, path := tmp_path / "trials.jsonl", executor)
    assert [line["machine"] == "another model" for line in lines(path)] == [True, True, False, False, False]
    assert lines(path)[-1]["winner"] and lines(path)[-1]["seconds"] > 1e-12


def test_bad_arguments(tmp_path):
    A = te.placeholder((te.var("rows"),), name="A")
    with pytest.raises(ValueError, match=r"rows.*sizes=.*specialize"):
        tvmlite.tune(te.create_prim_func([A, te.compute(A.shape, lambda i: A[i] + 1)]))
    with pytest.raises(ValueError, match="seconds"):
        tvmlite.tune(matmul(), seconds=-1)
    with pytest.raises(TypeError, match="Executor"):
        tvmlite.tune(matmul(), executor="cluster")
    with pytest.raises(ValueError, match="one function at a time"):
        tvmlite.tune(tvmlite.IRModule({"a": matmul(), "b": two_stages()}))
    with pytest.raises(TypeError, match="max_trails"):
        ms.tune_tir(matmul(), "llvm", tmp_path, 1, max_trails=1)
