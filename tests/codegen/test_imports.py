"""LLVM that a program brings with it."""

import subprocess
import sys
import venv

import numpy as np
import pytest

import tvmlite
from tvmlite.error import BuildError


def scaling(name, factor, attributes=0):
    return f"""
@{name}.factor = private constant float {factor}
@{name}.calls = global i32 0
define float @{name}(float %x) #{attributes} {{
  %factor = load float, ptr @{name}.factor
  %y = fmul float %x, %factor
  ret float %y
}}
attributes #{attributes} = {{ {"nounwind" if name == "triple" else "cold"} }}
"""


def importing(outer, inner):
    return tvmlite.script.from_source(f"""
@T.prim_func
def main(A: T.Buffer((2, 2), "float32")):
    for i in T.serial(2, annotations={{"pragma_import_llvm": {outer!r}}}):
        for j in T.serial(2, annotations={{"pragma_import_llvm": {inner!r}}}):
            A[i, j] = T.call_extern("float32", "half", T.call_extern("float32", "triple", A[i, j]))""")


def test_two_texts_may_define_the_same_function():
    func = importing(scaling("triple", 3.0), scaling("half", 0.5) + scaling("triple", 3.0, attributes=1))
    tvmlite.build(func)(a := np.ones((2, 2), "float32"))
    assert (a == 1.5).all()


def test_two_texts_may_not_disagree_about_a_function():
    func = importing(scaling("triple", 3.0), scaling("half", 0.5) + scaling("triple", 4.0, attributes=1))
    with pytest.raises(BuildError, match="define 'triple' in different ways"):
        tvmlite.build(func)


def test_the_check_of_foreign_llvm_finds_packages_that_were_added_at_run_time(tmp_path):
    venv.create(tmp_path, symlinks=True)
    code = f"""
import site
for path in {sys.path!r}:
    site.addsitedir(path)
import tvmlite
tvmlite.build(tvmlite.script.from_source({importing(scaling("triple", 3.0), scaling("half", 0.5)).script()!r}))"""
    subprocess.run([tmp_path / "bin/python", "-I", "-c", code], check=True, timeout=120)
