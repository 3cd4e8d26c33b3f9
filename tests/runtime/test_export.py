import os
import platform
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from programs import matmul

import tvmlite
from tvmlite.error import BuildError
from tvmlite.runtime import export, load_module

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

PROGRAM = """
@I.ir_module
class Module:
    @T.prim_func
    def main(a: T.handle, b: T.handle, scale: T.float32, shift: T.int8):
        n = T.int32()
        A, B = T.match_buffer(a, (n, 8), "float32"), T.match_buffer(b, (n, 8), "float32")
        X = T.alloc_buffer((n, 8), "float32")
        assert shift < 100, "shift */ is too large"
        for i in T.parallel(n):
            for j in range(8):
                X[i, j] = A[i, j] * scale
        for i in T.parallel(n):
            for j in range(8):
                B[i, j] = X[n - 1 - i, j] + shift

    @T.prim_func
    def sine(A: T.Buffer((2,), "float64"), negate: T.bool):
        A[1] = T.Select(negate, -T.sin(A[0]), T.sin(A[0]))
"""
CALLER = r"""
#include <pthread.h>
#include <stdio.h>
#include "first.h"
#include "second.h"

static void *run(void *wrong) {
    float a[100 * 8], b[100 * 8];
    for (int i = 0; i < 800; i++) a[i] = i;
    for (int round = 0; round < 100; round++) {
        *(int *)wrong += (round % 2 ? first_main : second_main)(a, b, round, -3, 100);
        for (int i = 0; i < 800; i++) *(int *)wrong += b[i] != a[(99 - i / 8) * 8 + i % 8] * round - 3;
    }
    return NULL;
}

int main(void) {
    pthread_t threads[3];
    int wrong[3] = {0};
    double angle[2] = {0.5, 0};
    for (int t = 0; t < 3; t++) pthread_create(&threads[t], NULL, run, &wrong[t]);
    for (int t = 0; t < 3; t++) pthread_join(threads[t], NULL);
    first_sine(angle, true);
    printf("%d %.4f %d\n", wrong[0] + wrong[1] + wrong[2], angle[1], first_main(NULL, NULL, 0, 100, 0));
}
"""


@pytest.fixture(scope="module")
def library():
    return tvmlite.build(tvmlite.script.from_source(PROGRAM))


def assert_works(loaded):
    a, b = np.arange(40, dtype="float32").reshape(5, 8), np.zeros((5, 8), "float32")
    loaded(a, b, 2.0, -3)
    np.testing.assert_array_equal(b, a[::-1] * 2 - 3)
    angle = np.array([0.5, 0])
    loaded["sine"](angle, True)
    assert angle[1] == pytest.approx(-np.sin(0.5))
    with pytest.raises(tvmlite.TVMError, match="is too large"):
        loaded(a, b, 2.0, 100)
    with pytest.raises(ValueError, match="B must have shape"):
        loaded(a, b[:4], 2.0, 0)


def test_an_object_file_needs_no_compiler(library, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    library.export_library(tmp_path / "a.o")
    assert_works(load_module(tmp_path / "a.o"))
    with pytest.raises(BuildError, match=r"could not run cc.*object file"):
        library.export_library(tmp_path / "b.so")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.h", "a.o"]


@needs_cc
def test_a_replaced_shared_library_loads_anew(library, tmp_path):
    path = str(tmp_path / "my library.so")
    library.export_library(path)
    first = load_module(path)
    tvmlite.build(tvmlite.script.from_source(PROGRAM)["sine"]).export_library(path)
    assert load_module(path).entry_name == "sine"
    assert_works(first)


@needs_cc
@pytest.mark.parametrize("suffix", [".o", ".so"])
def test_a_c_program_with_threads_links_two_libraries(library, tmp_path, suffix):
    files = [tmp_path / f"{name}{suffix}" for name in ("first", "second")]
    for file in files:
        library.export_library(file)
    (tmp_path / "caller.c").write_text(CALLER)
    command = [
        "cc",
        "-Wall",
        "-Werror",
        "caller.c",
        *files,
        "-lm",
        "-pthread",
        f"-Wl,-rpath,{tmp_path}",
        "-o",
        "caller",
    ]
    linked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (linked.returncode, linked.stderr) == (0, "")
    output = subprocess.check_output(tmp_path / "caller", env={**os.environ, "TVMLITE_NUM_THREADS": "3"}, timeout=60)
    assert output.split() == [b"0", b"-0.4794", b"2"]


@needs_cc
def test_names_stay_text_in_the_header(tmp_path):
    A = tvmlite.te.placeholder((2,), name="int */ #error ??/\n/*")
    func = tvmlite.te.create_prim_func([A, tvmlite.te.compute((2,), lambda i: A[i] + 1, name="größe\\")])
    names = ['a"b\0*/', "a b  /", "a_b___"]
    library = tvmlite.build(tvmlite.IRModule({name: func.with_attr("global_symbol", name) for name in names}))
    library.export_library(tmp_path / "2 x.o")
    subprocess.run(["cc", "-std=c99", "-Wall", "-Werror", "-fsyntax-only", tmp_path / "2 x.h"], check=True)
    assert (tmp_path / "2 x.h").read_text().count("int32_t k2_x_a_b_") == 3
    out = np.zeros(2, "float32")
    load_module(tmp_path / "2 x.o")[names[0]](np.ones(2, "float32"), out)
    assert out.tolist() == [2, 2]


def test_imported_llvm_text_is_exported_too(tmp_path):
    text = "define float @twice(float %x) {\n %y = fadd float %x, %x\n ret float %y }"
    func = tvmlite.script.from_source(f"""
@T.prim_func
def main(A: T.Buffer((2,), "float32")):
    for i in T.serial(2, annotations={{"pragma_import_llvm": {text!r}}}):
        A[i] = T.call_extern("float32", "twice", A[i]) + T.call_extern("float32", "cbrtf", A[i])""")
    tvmlite.build(func).export_library(tmp_path / "a.o")
    a = np.array([1, 8], "float32")
    load_module(tmp_path / "a.o")(a)
    np.testing.assert_allclose(a, [3, 18], rtol=1e-6)


def test_an_archive_holds_the_object_and_its_header(library, tmp_path):
    library.export_library(tmp_path / "a.tar")
    assert_works(load_module(tmp_path / "a.tar"))
    with tarfile.open(tmp_path / "a.tar") as archive:
        assert archive.getnames() == ["a.o", "a.h"]
        assert b"int32_t a_sine(" in archive.extractfile("a.h").read()
    assert os.listdir(tmp_path) == ["a.tar"]


def test_another_function_may_make_the_file(library, tmp_path):
    export.write_through(library._compiled, tmp_path / "a.bin", lambda path, objects: shutil.copy(*objects, path))
    assert_works(load_module(tmp_path / "a.bin"))


@needs_cc
def test_a_saved_object_is_linked_and_loaded(library, tmp_path):
    for name, fmt in [("a.o", ""), ("a.ll", ""), ("a.txt", "s")]:
        export.save(library._compiled, tmp_path / name, fmt)
    assert (tmp_path / "a.ll").read_text() == library.get_source("ll")
    assert (tmp_path / "a.txt").read_text() == library.get_source("asm")
    export.link_shared(tmp_path / "a.so", [tmp_path / "a.o"])
    assert_works(load_module(tmp_path / "a.so"))
    with pytest.raises(ValueError, match="not 'so'; export_library"):
        export.save(library._compiled, tmp_path / "b.so", "")


def test_an_object_for_another_machine_loads_and_does_not_run(tmp_path):
    other = "aarch64" if platform.machine() == "x86_64" else "x86_64"
    for triple, magic in [(f"{other}-linux-gnu", b"\x7fELF"), (f"{other}-apple-macos", b"\xcf\xfa\xed\xfe")]:
        tvmlite.build(tvmlite.script.from_source(PROGRAM), f"llvm -mtriple={triple}").export_library(tmp_path / "a.o")
        assert (tmp_path / "a.o").read_bytes().startswith(magic)
        with pytest.raises(tvmlite.TVMError, match=f"built for {triple}"):
            load_module(tmp_path / "a.o")["sine"](np.zeros(2), True)


def test_bad_paths_and_files(library, tmp_path):
    path = tmp_path / "a.o"
    with pytest.raises(ValueError, match=r"must end in \.o"):
        library.export_library(tmp_path / "a.zip")
    (tmp_path / "mine.h").write_text("int mine;")
    with pytest.raises(FileExistsError, match="not a header that tvmlite wrote"):
        library.export_library(tmp_path / "mine.o")
    library.export_library(path)
    good = path.read_bytes()
    for contents, message in [
        (b"something else", "not written by tvmlite"),
        (good.replace(b"LIBRARY 1 ", b"LIBRARY 2 "), "format version 2"),
        (good.replace(b'"written": [1]', b'"written": [0]'), "damaged"),
        (good[: good.index(b'"code"') + 50], "damaged"),
        (good + good, "several"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=message):
            load_module(path)


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="the record holds x86-64 code")
def test_format_version_1_still_loads():
    """The file is the record from an export of PROGRAM for plain x86-64. It is never made again."""
    assert_works(load_module(Path(__file__).parent / "data" / "version_1.txt"))


def test_nothing_stands_beside_the_target_while_the_linker_runs(tmp_path):
    """So an export that is killed then leaves nothing."""
    (target := tmp_path / "target").mkdir()
    with pytest.raises(BuildError, match=r"could not link.*\n\[\]"):
        tvmlite.build(matmul()).export_library(target / "k.so", cc=f"sh -c 'echo [$(ls -A {target})] >&2; exit 1'")
