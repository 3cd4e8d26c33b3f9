import json
import os
import signal
import subprocess
import sys
from functools import partial

import pytest
from programs import matmul, two_stages

import tvmlite
from tvmlite.cli import main

COMMAND = [sys.executable, "-m", "tvmlite"]
TEXT = two_stages().script()
TWO_FUNCTIONS = """
@I.ir_module
class Module:
    @T.prim_func
    def gather(a: T.handle, index: T.handle):
        n = T.int32()
        A, J = T.match_buffer(a, (n,), "float32"), T.match_buffer(index, (n,), "int32")
        for i in range(n):
            A[i] = A[J[i]]

    @T.prim_func
    def clear(A: T.Buffer((4,), "int8")):
        A[0] = 0
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command on a.py, which holds `text`, and gives its status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(command, *options, text=TEXT):
        (tmp_path / "a.py").write_bytes(text if isinstance(text, bytes) else text.encode())
        try:
            status = main([command, "a.py", *options])
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return run


def test_version():
    output = subprocess.check_output([sys.executable, "-m", "tvmlite", "--version"], text=True)
    assert output == f"tvmlite {tvmlite.__version__}\n"


def test_check_reads_files_as_people_save_them_and_runs_nothing(run, tmp_path):
    saved = "\ufeff# Größe\nopen('ran', 'w')\n" + TEXT.replace("    ", "\t")
    assert run("check", text=saved.replace("\n", "\r\n")) == (0, "ok: main(A: float32[12, 10], C: float32[12, 10])\n")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("form", "sign"),
    [("script", 'T.block("B")'), ("lowered", "decl_buffer"), ("ll", "define"), ("asm", "ret"), ("report", "ratio")],
)
def test_show(run, form, sign):
    status, output = run("show", "--format", form)
    assert status == 0 and sign in output


def test_a_trace_is_applied(run, tmp_path):
    sch = tvmlite.tir.Schedule(two_stages())
    sch.split(sch.get_loops(sch.get_block("C"))[0], [None, 4])
    (tmp_path / "t.json").write_text(json.dumps(sch.trace.as_json()), encoding="utf-8-sig")
    assert run("show", "--trace", "t.json") == (0, sch.mod.script() + "\n")
    status, output = run("check", "--trace", "t.json", text=TEXT.replace('"C"', '"D"'))
    assert status == 1 and output.startswith("t.json: ")


@pytest.mark.parametrize("contents", ["", "{\n  oops", "[1, 2]", "null", '{"version": 99}', "[" * 100_000])
def test_a_bad_trace_is_blamed(run, tmp_path, contents):
    (tmp_path / "t.json").write_text(contents)
    status, output = run("check", "--trace", "t.json")
    assert status == 1 and output.startswith("t.json:")


@pytest.mark.parametrize(
    ("options", "text", "start"),
    [
        ([], "@T.prim_func\ndef f(A: T.Buffer((2, 2), 'int8')):\n    A[0] = 1", "a.py:3:5: "),
        ([], "@T.prim_func\ndef f(A: T.Buffer((2,), 'int8')):\n    for i in range(3):\n        A[i] = 1", "a.py: "),
        ([], "", "a.py:1:1: "),
        ([], TEXT.encode("utf-16"), "a.py: 'utf-8' codec"),
        (["--trace", "absent.json"], TEXT, "absent.json: No such file"),
        (["--target", "cuda"], TEXT, "--target: tvmlite generates code only for CPUs"),
        (["--function", "other"], TEXT, "a.py: there is no function 'other'; there are main"),
        (["--unknown"], TEXT, "usage: "),
    ],
)
def test_bad_input_has_status_1_and_a_place(run, options, text, start):
    status, output = run("check", *options, text=text)
    assert status == 1 and output.startswith(start)


def test_bench_asks_for_what_it_needs(run):
    def bench(*options):
        return run("bench", "--seconds", "0.01", *options, text=TWO_FUNCTIONS)

    assert bench() == (1, "a.py: choose one of gather, clear with --function\n")
    assert bench("--function", "gather") == (1, "a.py: give each size a value, as in --size n=512\n")
    assert bench("--function", "gather", "--size", "m=1") == (1, "a.py: the function has no size m\n")
    status, output = bench("--function", "gather", "--size", "n=100")
    assert status == 0 and output.startswith("gather: ") and "ms a call" in output


def test_a_printed_trace_is_told_from_json(run, tmp_path):
    (tmp_path / "t.py").write_text('b0 = sch.get_block("C")')
    assert "json.dumps(sch.trace.as_json())" in run("check", "--trace", "t.py")[1]


@pytest.mark.parametrize("output", [".", "a.py"])
def test_tune_will_not_write_over_its_input(run, output):
    assert run("tune", "-o", output) == (1, f"{output}: give --output a file of its own, such as trace.json\n")


def test_tune_writes_a_trace_that_the_other_commands_take(run, tmp_path):
    func = matmul(32, 32, 32)
    assert run("tune", "--seconds", "1", "-o", "t.json", text=func.script())[0] == 0
    status, output = run("show", "--trace", "t.json", text=func.script())
    assert status == 0 and "T.vectorized" in output
    tvmlite.testing.assert_equivalent(func, tvmlite.script.from_source(output))


@pytest.mark.parametrize(
    ("factor", "status", "said"), [("2.0", 0, "proved: b.py"), ("3.0", 1, "b.py: not the same: C[0, 0] would differ")]
)
def test_prove_compares_two_files(run, tmp_path, factor, status, said):
    inlined = f"for i, j in T.grid(12, 10): Y[i, j] = X[i, j] * {factor} + 1.0"
    (tmp_path / "b.py").write_text(f"@T.prim_func\ndef f(X: T.Buffer((12, 10)), Y: T.Buffer((12, 10))):\n    {inlined}")
    outcome, text = run("prove", "b.py")
    assert outcome == status and text.startswith(said)


def test_neither_a_script_nor_a_trace_reads_another_file(run, tmp_path):
    (tmp_path / "other.ll").write_text("; private words")
    sch = tvmlite.tir.Schedule(two_stages())
    sch.annotate("B", "pragma_import_llvm", "other.ll")
    (tmp_path / "trace.json").write_text(json.dumps(sch.trace.as_json()))
    for status, text in (
        run("show", "-f", "lowered", text=sch.mod.script()),
        run("show", "-f", "lowered", "--trace", "trace.json"),
    ):
        assert status == 1 and "open no file" in text and "private words" not in text


def test_a_script_is_shown_as_utf8_in_any_locale(tmp_path):
    (tmp_path / "a.py").write_text(TEXT.replace('"B"', '"Zoë"'), encoding="utf-8")
    plain = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "Zoë".encode() in subprocess.check_output([*COMMAND, "show", tmp_path / "a.py"], env=plain)


def test_ctrl_c_ends_a_kernel(tmp_path):
    (tmp_path / "a.py").write_text("""
@T.prim_func
def main(A: T.Buffer((1,), "int32")):
    A[0] = T.call_extern("int32", "raise", 2)
    while A[0] == 0:
        A[0] = T.call_extern("int32", "sched_yield")
""")
    as_in_a_terminal = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    done = subprocess.run([*COMMAND, "bench", tmp_path / "a.py"], preexec_fn=as_in_a_terminal, timeout=60)
    assert done.returncode == -signal.SIGINT


def test_bench_can_check_bounds(run):
    past_the_end = TWO_FUNCTIONS.replace("A[J[i]]", "A[J[i] + n]")
    status, output = run("bench", "--function", "gather", "--size", "n=8", "--check-bounds", text=past_the_end)
    assert status == 1 and output.startswith("a.py: ") and " A" in output


def test_tune_takes_typical_sizes(run):
    func = matmul(tvmlite.te.var("m"), 16, 16)
    status, output = run("tune", "--size", "n=8", text=func.script())
    assert status == 1 and output.startswith("a.py: ") and "'n'" in output
    assert run("tune", "--size", "m=4", "--size", "m=9", "--seconds", "1", "-o", "t.json", text=func.script())[0] == 0
    _, output = run("show", "--trace", "t.json", text=func.script())
    tvmlite.testing.assert_equivalent(func, tvmlite.script.from_source(output))


def test_the_cache_is_shown_and_emptied(tmp_path, monkeypatch, capsys):
    def said(action):
        assert main(["cache", action]) == 0
        return capsys.readouterr().out

    monkeypatch.setenv("TVMLITE_CACHE", str(tmp_path))
    (tmp_path / "notes.txt").touch()
    tvmlite.build(two_stages())
    assert said("info").startswith(f"folder: {tmp_path}\nentries: 1\n")
    assert said("clear").endswith(": 1\n") and [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
    monkeypatch.setenv("TVMLITE_CACHE", "off")
    assert "is off" in said("info")
