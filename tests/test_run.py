"""`tvmlite run`."""

import subprocess
import sys

import pytest

KERNEL = """
import sys
import numpy as np
import tvm
from tvm.script import tir as T

@T.prim_func
def fill(Größe: T.Buffer((4,), "int32")):
    for i in range(4):  # ζ
        Größe[i] = i * 2

out = tvm.nd.array(np.zeros(4, "int32"))
tvm.build(fill)(out)
print(out.numpy().sum(), __name__, sys.argv)
sys.exit(3)
"""

IMPORTS = """
import importlib.util, multiprocessing, subprocess, sys
import tvm.script.parser.tir, tvm.tir.schedule.analysis, tvm.contrib.util, tvm.testing, tvm.topi.nn, tvm.arith
import tvm.s_tir.meta_schedule.database as database
import topi.nn, tvm_ffi, tvmlite, neighbour
from tvm import relax, autotvm, meta_schedule
from tvm._ffi.base import TVMError
from tvm.ir.module import IRModule
from tvm.tir.schedule.trace import Trace

def size(n):
    return int(tvm.te.placeholder((n,)).shape[0])

if __name__ == "__main__":
    assert tvm is tvmlite is neighbour.tvm and topi is tvmlite.topi and database is meta_schedule.database
    assert (TVMError, IRModule, Trace) == (tvmlite.TVMError, tvmlite.IRModule, tvmlite.tir.Trace)
    assert tvm_ffi.structural_equal is tvmlite.ir.structural_equal
    assert importlib.util.find_spec("tvm.nothing") is None
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.map(size, [5]) == [5]
"""


def run(folder, *arguments):
    command = [sys.executable, "-m", "tvmlite", "run", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


def test_a_script_has_its_own_arguments_and_status(tmp_path):
    (tmp_path / "a b.py").write_bytes(KERNEL.replace("    ", "\t").replace("\n", "\r\n").encode("utf-8-sig"))
    done = run(tmp_path, "a b.py", "--help", "--", "-x")
    assert (done.returncode, done.stdout, done.stderr) == (3, "12 __main__ ['a b.py', '--help', '--', '-x']\n", "")


def test_every_form_of_import_leads_to_tvmlite(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.py").write_text(IMPORTS)
    (tmp_path / "in" / "neighbour.py").write_text("import tvm")
    done = run(tmp_path, "in/a.py")
    assert (done.returncode, done.stderr) == (0, "")


def test_a_traceback_starts_in_the_script(tmp_path):
    (tmp_path / "a.py").write_text("import tvm\nimport tvm.nothing")
    done = run(tmp_path, "a.py")
    assert done.returncode == 1 and done.stderr.count("File ") == 1 and 'a.py", line 2' in done.stderr


@pytest.mark.parametrize(("arguments", "start"), [(["absent.py"], "absent.py: No such file"), ([], "usage: ")])
def test_a_missing_script_is_bad_input(tmp_path, arguments, start):
    done = run(tmp_path, *arguments)
    assert done.returncode == 1 and done.stderr.startswith(start)
