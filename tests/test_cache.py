"""The disk cache: what it keeps apart, what a hit gives back, and what it survives."""

import os
import warnings

import numpy as np
import pytest
from programs import matmul, script, two_stages

import tvmlite
from tvmlite import cache, compiler, te
from tvmlite.auto import autoschedule
from tvmlite.ir import assert_structural_equal


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TVMLITE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def forbid_work(monkeypatch):
    monkeypatch.setattr(compiler, "cut_into_pieces", lambda *_, **__: pytest.fail("compiled again"))
    monkeypatch.setattr(autoschedule, "generate", lambda *_, **__: pytest.fail("scheduled again"))


def test_a_hit_does_no_work_and_gives_the_same(monkeypatch):
    a, b = np.ones((6, 7), "float32"), np.ones((7, 10), "float32")

    def run(scale):
        kernel = tvmlite.build(tvmlite.autoschedule(matmul(), constants=["B"]).mod).with_constants(B=b * scale)
        kernel(a, c := np.empty((6, 10), "float32"))
        assert (c == 7 * scale).all() and (tvmlite.jit(matmul(), constants={"B": b * scale})(a) == c).all()

    run(1)
    forbid_work(monkeypatch)
    run(2)


def test_a_cached_schedule_is_of_the_callers_function_and_goes_on(monkeypatch):
    first = tvmlite.autoschedule(two_stages(te.var("n"), 64))
    forbid_work(monkeypatch)
    again = tvmlite.autoschedule(func := two_stages(n := te.var("n"), 64))
    assert_structural_equal(again.mod, first.mod)
    assert str(again.trace) == str(first.trace) and again.mod["main"].params[0] is func.params[0]
    assert "T.Buffer((3, 64)" in again.mod["main"].specialize({n: 3}).script()
    again.trace.apply_to_schedule(replayed := tvmlite.tir.Schedule(func))
    assert_structural_equal(replayed.mod, again.mod)
    again.cache_read("C", 0, "global")
    tvmlite.testing.assert_equivalent(func, again.mod, build=False)


def test_different_questions_have_different_entries():
    questions = [0.0, -0.0, 0, False, "0", None, (0,), [0], (("a", "b"),), (("a",), "b"), {"a": 1}, np.zeros(2000)]
    questions += [np.arange(2000) == 1000, np.arange(2000) == 1001, two_stages(), two_stages(12, 11)]
    questions += [script(f"{name}: T.Buffer((1,))", f"\n {name}[0] = 1.0") for name in "AB"]
    for _ in range(2):
        assert [cache.remembered(q, lambda n=n: n) for n, q in enumerate(questions)] == list(range(len(questions)))
    assert cache.info().entries == len(questions)


def test_an_imported_file_is_part_of_the_key(tmp_path):
    X = te.placeholder((1,), name="X")
    sch = tvmlite.tir.Schedule(
        te.create_prim_func([X, te.compute((1,), lambda i: tvmlite.tir.call_extern("float32", "f"), "Y")])
    )
    sch.annotate(sch.get_loops("Y")[0], "pragma_import_llvm", str(tmp_path / "f.ll"))
    for value in (1.0, 2.0):
        (tmp_path / "f.ll").write_text(f"define float @f() {{ ret float {value} }}")
        assert tvmlite.jit(sch)(np.zeros(1, "float32")) == value


def test_a_hit_warns_again_at_the_callers_line():
    for _ in range(2):
        with pytest.warns(UserWarning, match="careful") as heard:
            cache.remembered("question", lambda: warnings.warn("careful", stacklevel=1))
        assert [warning.filename for warning in heard] == [__file__]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.write_bytes(path.read_bytes()[:-1] + b"?"),
        lambda path: path.chmod(0o666),
    ],
    ids=["empty", "short", "changed", "open to others"],
)
def test_an_entry_that_cannot_be_trusted_is_replaced(folder, spoil):
    cache.remembered("question", lambda: 1)
    (path,) = folder.iterdir()
    assert (folder.stat().st_mode & 0o777, path.stat().st_mode & 0o777) == (0o700, 0o600)
    spoil(path)
    assert [cache.remembered("question", lambda n=n: n) for n in (2, 3)] == [2, 2]


def test_the_least_recently_used_entries_go_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 2500)
    for age, question in enumerate(["old", "newer"]):
        before = set(folder.glob("*"))
        cache.remembered(question, lambda: os.urandom(1000))
        os.utime((set(folder.iterdir()) - before).pop(), (age, age))
    (folder / "notes.txt").write_bytes(bytes(9000))
    kept = cache.remembered("old", bytes)
    cache.remembered("third", lambda: os.urandom(1000))
    assert cache.remembered("old", bytes) == kept != b"" and cache.remembered("newer", bytes) == b""
    assert cache.clear() == 3 and [path.name for path in folder.iterdir()] == ["notes.txt"]


def test_what_cannot_be_stored_is_still_returned(folder, tmp_path, monkeypatch):
    assert cache.remembered("question", lambda: lambda: 4)() == 4 and cache.info().entries == 0
    (tmp_path / "file").touch()
    for place in (str(tmp_path / "file" / "cache"), "off"):
        monkeypatch.setenv("TVMLITE_CACHE", place)
        assert [cache.remembered("question", lambda n=n: n) for n in (1, 2)] == [1, 2]
    assert cache.info().folder is None
