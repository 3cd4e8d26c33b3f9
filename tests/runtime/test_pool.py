"""The thread pool among its neighbours: OpenMP, control groups, the C library and the linker."""

import ctypes
import ctypes.util
import os
import platform
import shutil
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import tvmlite
from tvmlite.codegen import machine
from tvmlite.runtime.jit import Code
from tvmlite.runtime.native import support_text
from tvmlite.target import host_cpu

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="tests what Linux and its C library do")
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")

THIRDS = """
@T.prim_func
def thirds(A: T.Buffer((262144,), "float32"), C: T.Buffer((262144,), "float32")):
    B = T.alloc_buffer((262144,), "float32")
    for i in T.parallel(262144):
        B[i] = A[i] / 3.0
    for i in T.parallel(262144):
        C[i] = B[262143 - i]
"""


def run(*command, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    done = subprocess.run(command, env=environment | variables, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def python(code, **variables):
    preamble = f"""
import ctypes, os, numpy as np, tvmlite
kernel = tvmlite.build(tvmlite.script.from_source({THIRDS!r}))
a, c = np.ones((2, 262144), "float32")
"""
    return run(sys.executable, "-c", preamble + textwrap.dedent(code), **variables)


def export(path, target="llvm"):
    tvmlite.build(tvmlite.script.from_source(THIRDS), target).export_library(path)
    return path


def c_program(folder, text, *objects):
    (folder / "main.c").write_text(text)
    run("cc", "-o", folder / "main", folder / "main.c", *objects, "-lm", "-ldl", "-pthread")
    return folder / "main"


def test_workers_round_as_their_caller_does():
    downward = 0x400 if platform.machine() == "x86_64" else 0x800000
    code = f"""
        for mode in (0, {downward}, 0):
            ctypes.CDLL("libm.so.6").fesetround(mode)
            seen = set()
            for _ in range(100):
                kernel(a, c)
                seen |= {{c.view("int32").min(), c.view("int32").max()}}
            print(*seen)
    """
    nearest = int(np.float32(1 / 3).view("int32"))
    assert python(code, TVMLITE_NUM_THREADS="3").split() == [str(nearest), str(nearest - 1), str(nearest)]


@pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="needs GCC's OpenMP")
def test_openmp_pins_the_main_thread_and_not_the_workers():
    code = """
        import time
        count, cpus = tvmlite.runtime.num_threads(), os.sched_getaffinity(0)
        threads = set(os.listdir("/proc/self/task"))
        ctypes.CDLL("libgomp.so.1", ctypes.RTLD_GLOBAL)
        assert len(os.sched_getaffinity(0)) == 1 and tvmlite.runtime.num_threads() == count
        kernel(a, c)
        for worker in set(os.listdir("/proc/self/task")) - threads:
            while os.sched_getaffinity(int(worker)) != cpus:
                time.sleep(0.01)
        from tvmlite.auto.trial import Workers
        with (workers := Workers(1)).borrowed() as tuner:
            assert os.sched_getaffinity(tuner.process.pid) == cpus and len(os.sched_getaffinity(0)) == 1
        workers.close()
    """
    python(code, OMP_PROC_BIND="true", OMP_PLACES="threads")


@needs_cc
def test_workers_have_large_stacks_whatever_the_default(tmp_path):
    text = """
        #define _GNU_SOURCE
        #include <pthread.h>
        #include <stdint.h>
        #include <stdio.h>
        int tvmlite_parallel_for(int (*)(void *, int64_t, int64_t, int), void *, int64_t, int64_t);
        static volatile size_t size;
        static int task(void *unused, int64_t first, int64_t stop, int thread) {
            pthread_attr_t own;
            if (thread && !pthread_getattr_np(pthread_self(), &own)) pthread_attr_getstacksize(&own, (size_t *)&size);
            return 0;
        }
        int main(void) {
            pthread_attr_t small;
            pthread_attr_init(&small);
            pthread_attr_setstacksize(&small, 128 << 10);
            pthread_setattr_default_np(&small);
            while (!size) tvmlite_parallel_for(task, 0, 0, 1000);
            printf("%zu", size >> 20);
        }
    """
    assert run(c_program(tmp_path, text, export(tmp_path / "a.o")), TVMLITE_NUM_THREADS="2") == "8"


@needs_cc
@on_x86
def test_the_shared_pool_runs_on_the_plainest_cpu(tmp_path):
    text = """
        #include "old.h"
        float a[262144] = {6}, c[262144];
        int main(void) { return old_thirds(a, c) || c[262143] != 2; }
    """
    new, old = export(tmp_path / "new.o", "llvm -mcpu=diamondrapids"), export(tmp_path / "old.o", "llvm -mcpu=x86-64")
    run(c_program(tmp_path, text, new, old), TVMLITE_NUM_THREADS="2")


@needs_cc
def test_closing_a_library_ends_its_workers_and_frees_its_memory(tmp_path):
    text = """
        #include <dlfcn.h>
        #include <malloc.h>
        #include <unistd.h>
        float a[262144], c[262144];
        int main(int count, char **words) {
            for (int round = 0; round < 20; round++) {
                void *library = dlopen(words[1], RTLD_NOW);
                if (((int (*)(float *, float *))dlsym(library, "plugin_thirds"))(a, c)) return 1;
                usleep(round % 2 * 2000); /* so that the workers are asleep, or still spinning */
                dlclose(library);
                if (dlopen(words[1], RTLD_NOW | RTLD_NOLOAD)) return 2;
            }
            usleep(2000);
            return mallinfo().uordblks + mallinfo().hblkhd > sizeof a ? 3 : 0;
        }
    """
    run(c_program(tmp_path, text), export(tmp_path / "plugin.so"), TVMLITE_NUM_THREADS="3")


@pytest.fixture(scope="module")
def quota():
    """The pool's reader of control groups, which takes the folder that stands for the root."""
    wrapper = "define i32 @quota(ptr %root) {\n%count = call i32 @cpu_quota(ptr %root)\nret i32 %count\n}"
    code = Code(machine.object_code(support_text("pool", host_cpu()) + wrapper, host_cpu(), level=0), ["quota"])
    return lambda root: ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_char_p)(code.addresses["quota"])(bytes(root))


def version_1(group, time):
    return {f"cpu/{group}/cpu.cfs_quota_us": f"{time}\n", f"cpu/{group}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "max 100000\n"}, -1),
        ("0::/\n", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "1000 100000\n"}, 1),
        ("0::/a b/c\n", {"a b/cpu.max": "250000 100000\n", "a b/c/cpu.max": "800000 100000\n"}, 3),
        ("0::/a/c\n", {"a/cpu.max": "max 100000\n", "a/c/cpu.max": "200000 50000\n"}, 4),
        ("0::/\n", {"cpu.max": "5 0\n"}, -1),
        ("5:cpuset:/other\n4:cpu,cpuacct:/job\n0::/\n", version_1("job", 300000) | version_1("other", 1), 3),
        ("9:name=systemd:/\n4:cpuacct,cpu:/docker/unseen\n", version_1("", 150000), 2),
        ("1:cpu:/\n", version_1("", -1), -1),
        (f"0::{'/long' * 2000}\n", {}, -1),
        ("nonsense", {}, -1),
        (None, {}, -1),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_the_quota_of_a_control_group(quota, tmp_path, groups, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert quota(tmp_path) == expected
