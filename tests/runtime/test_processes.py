"""Threads, forks, pickles, and the memory and exit of a process."""

import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from programs import two_stages

import tvmlite

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def parallel_module(rows=128):
    """Its temporary is too large for the stack."""
    sch = tvmlite.tir.Schedule(two_stages(rows, 256))
    for block in "BC":
        sch.parallel(sch.get_loops(block)[0])
    return tvmlite.build(sch.mod)


def is_right(kernel, seed=0, rows=128):
    a = np.random.default_rng(seed).integers(0, 99, (rows, 256)).astype("float32")
    c = np.zeros_like(a)
    kernel(a, c)
    return bool((c == a * 2 + 1).all())


def python(code, **variables):
    preamble = "import os, threading, numpy as np, tvmlite\nfrom test_processes import *\n"
    here = Path(__file__).parent
    environment = {**os.environ, "PYTHONPATH": f"{here}{os.pathsep}{here.parent}", **variables}
    result = subprocess.run(
        [sys.executable, "-c", preamble + code], env=environment, capture_output=True, text=True, timeout=120
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.split()


def test_many_threads_call_and_build():
    kernel = parallel_module()
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda seed: is_right(kernel, seed), range(300)))
        assert all(pool.map(lambda rows: is_right(parallel_module(rows), rows=rows), range(40, 48)))


def test_a_fork_while_other_threads_build_and_run():
    kernel, stop = parallel_module(), threading.Event()

    def keep(work):
        while not stop.is_set():
            assert work()

    def in_child():
        sys.exit(not (is_right(kernel) and is_right(parallel_module(50), rows=50)))

    with ThreadPoolExecutor(2) as pool:
        busy = [pool.submit(keep, parallel_module), pool.submit(keep, lambda: is_right(kernel))]
        try:
            for _ in range(6):
                child = multiprocessing.get_context("fork").Process(target=in_child)
                child.start()
                child.join(60)
                code = child.exitcode
                child.kill()
                assert code == 0
        finally:
            stop.set()
    assert [future.exception() for future in busy] == [None, None]


def test_modules_and_kernels_are_pickled(tmp_path):
    module = parallel_module()
    copy = pickle.loads(pickle.dumps(module))
    assert is_right(copy) and copy.get_source() == module.get_source()
    (tmp_path / "kernel").write_bytes(pickle.dumps(module["main"]))
    assert python(f"print(is_right(pickle.loads(Path({str(tmp_path / 'kernel')!r}).read_bytes())))") == ["True"]


def test_a_kernel_outlives_its_module():
    kernel = parallel_module()["main"]
    parallel_module(7)
    assert is_right(kernel)


@on_linux
@pytest.mark.parametrize("variable", ["TVMLITE_NUM_THREADS", "TVM_NUM_THREADS"])
def test_the_size_of_the_pool(variable):
    code = f"""
os.environ.pop("TVMLITE_NUM_THREADS", None)
default = tvmlite.runtime.num_threads()
os.environ["{variable}"] = "nonsense"
print(tvmlite.runtime.num_threads() == default <= len(os.sched_getaffinity(0)))
os.environ["{variable}"] = "5"
before = len(os.listdir("/proc/self/task"))
print(is_right(parallel_module()), len(os.listdir("/proc/self/task")) - before)
os.environ["{variable}"] = "2"
print(tvmlite.runtime.num_threads())"""
    assert python(code) == ["True", "True", "4", "5"]


def test_python_exits_cleanly_while_a_kernel_runs():
    code = """
kernel, started = parallel_module(), threading.Event()
cycle = [parallel_module(9)]
cycle.append(cycle)
def forever():
    a, c = np.ones((2, 128, 256), "float32")
    while True:
        kernel(a, c)
        started.set()
threading.Thread(target=forever, daemon=True).start()
print(started.wait())"""
    assert python(code) == ["True"]


@on_linux
def test_dropped_kernels_give_their_memory_back():
    code = """
import gc
def resident_after(builds):
    for n in range(builds):
        tvmlite.build(two_stages(1, 1))
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
before = resident_after(250)  # by then the bounded caches are full
print((resident_after(200) - before) // 200)"""
    assert int(python(code)[0]) < 6000
