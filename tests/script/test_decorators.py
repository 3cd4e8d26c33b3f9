"""Decorated functions and classes, here with postponed annotations, and in a notebook."""

# ruff: noqa: N805  (the functions of a module take no self)

from __future__ import annotations

import importlib
import io
import runpy
import sys

import pytest

from tvmlite.error import DiagnosticError, TVMError
from tvmlite.ir import assert_structural_equal
from tvmlite.script import from_source, ir_module
from tvmlite.script import ir as I
from tvmlite.script import relax as R
from tvmlite.script import tir as T


def expected(body, size=4):
    return from_source(f'@T.prim_func\ndef main(A: T.Buffer(({size},), "int32")):\n    {body}')


@pytest.mark.parametrize("path", ["tir", "tirx", "s_tir", "parser.tir", "parser.tirx"])
def test_import_paths(path):
    assert importlib.import_module(f"tvmlite.script.{path}") is T


def test_relax_imports_and_says_it_is_out_of_scope():
    with pytest.raises(TVMError, match="graph-level"):
        R.function  # noqa: B018


def test_closures_reach_the_signature_and_the_body():
    def make(size, dtype, value):
        @T.prim_func
        def main(A: T.Buffer[size, dtype]):
            A[0] = value

        return main

    assert_structural_equal(make(7, "int32", 3), expected("A[0] = 3", 7))


def test_python_helpers_give_values_and_statements():
    def square(x):
        return x * x

    def clear(buffer):
        for index in (1, 2):
            T.buffer_store(buffer, 0, [index])

    @T.prim_func
    def main(A: T.Buffer(4, "int32")):
        A[0] = square(A[1])
        clear(A)

    assert_structural_equal(main, expected("A[0] = A[1] * A[1]; A[1] = 0; A[2] = 0"))


def test_macro_hygiene():
    value = 1

    @T.macro
    def own(B):
        B[0] = value

    @T.macro(hygienic=False)
    def callers(B):
        B[1] = value

    @T.prim_func
    def main(A: T.Buffer(4, "int32")):
        value = 2  # noqa: F841
        own(A)
        callers(A)

    assert_structural_equal(main, expected("A[0] = 1; A[1] = 2"))


def test_functions_of_a_class_call_each_other():
    @I.ir_module
    class Kernels:
        I.module_attrs({"note": 1})

        @T.prim_func
        def main(A: T.Buffer(4, "int32")):
            cls = Kernels
            cls.later(A, 1)
            Kernels.later(A.data, 2)

        @T.prim_func(private=True)
        def later(A: T.Buffer(4, "int32"), n: T.int32):
            A[n] = n

    assert Kernels.attrs == {"note": 1}
    assert "Module.later(A.data, 1)" in Kernels.script()
    assert_structural_equal(from_source(Kernels.script()), Kernels)


@pytest.mark.parametrize("checks", [True, False])
def test_a_module_decides_whether_its_functions_are_checked(checks):
    def define():
        @ir_module(check_well_formed=checks)
        class Module:
            @T.prim_func
            def main(A: T.Buffer(4, "int32")):
                k = T.int32()
                A[k] = 0

        return Module

    if checks:
        with pytest.raises(DiagnosticError, match=r"test_decorators\.py:\d+:13: .* k,"):
            define()
    else:
        assert "check_well_formed=False" in define().script()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_show_has_colour_only_in_a_terminal(is_terminal, monkeypatch):
    output = io.StringIO()
    output.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stdout", output)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    expected("A[0] = 1").show()
    assert ("\x1b[" in output.getvalue()) == is_terminal


def test_cells_of_a_real_kernel():
    import nbformat
    from nbclient import NotebookClient

    cells = [
        "from tvmlite.script import tir as T, ir_module\nN = 4\n@T.macro\ndef put(B):\n    B[0] = N",
        "@ir_module\nclass M:\n    @T.prim_func\n    def f(A: T.Buffer((N,), 'int32')):\n"
        "        T.func_attr({'note': '<script>'})\n        put(A)",
        "M.show()",
        "@T.prim_func\ndef g(A: T.Buffer((N,), 'int32')):\n    A[0] = oops",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook, timeout=120, allow_errors=True).execute()
    shown = notebook.cells[2].outputs[0].data
    assert "A[0] = 4" in shown["text/plain"]
    assert "<span style=" in shown["text/html"]
    assert "&lt;script&gt;" in shown["text/html"]
    assert ":3:12: undefined name 'oops'" in notebook.cells[3].outputs[0].evalue


@pytest.mark.skipif(sys.version_info < (3, 12), reason="type parameters came in Python 3.12")
def test_a_function_with_type_parameters_sees_its_surroundings(tmp_path):
    (path := tmp_path / "generic.py").write_text(
        "from tvmlite.script import tir as T\n"
        "def make(dtype):\n"
        "    @T.prim_func\n"
        "    def f[n](A: T.Buffer((n,), dtype)):\n"
        "        A[n - 1] = 1\n"
        "    return f\n"
    )
    (buffer,) = runpy.run_path(str(path))["make"]("int8").buffers
    assert (buffer.dtype, buffer.shape[0].dtype) == ("int8", "int64")
