import shutil
import tarfile

import numpy as np
import pytest
from programs import two_stages
from tvmlite.contrib import cc, tar, util

import tvmlite
from tvmlite import rpc

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="linking needs a C compiler")


def assert_runs(library):
    library(np.ones((12, 10), "float32"), out := np.zeros((12, 10), "float32"))
    assert (out == 3).all()


@needs_cc
def test_an_object_file_is_linked(tmp_path):
    tvmlite.build(two_stages()).export_library(tmp_path / "a.o")
    cc.create_shared(tmp_path / "a.so", str(tmp_path / "a.o"))
    assert_runs(tvmlite.module.load(tmp_path / "a.so"))
    with pytest.raises(tvmlite.TVMError, match="no-such-gcc"):
        cc.cross_compiler("no-such-gcc")(tmp_path / "b.so", [tmp_path / "a.o"])


def test_a_local_session_loads_what_was_uploaded():
    folder, remote = util.tempdir(), rpc.LocalSession()
    tvmlite.build(two_stages()).export_library(folder.relpath("lib.tar"), tar.tar)
    remote.upload(folder.relpath("lib.tar"))
    folder.remove()
    assert_runs(remote.load_module("lib.tar"))
    with pytest.raises(AttributeError, match="load it on the other machine"):
        _ = rpc.connect


def test_an_archive_is_flat(tmp_path):
    (source := tmp_path / "in" / "Zoë.o").parent.mkdir()
    source.write_bytes(b"code")
    tar.tar(archive := tmp_path / "a.tar", [source])
    with pytest.raises(ValueError, match="two of the files"):
        tar.tar(archive, [source, source])
    with pytest.raises(FileNotFoundError):
        tar.tar(archive, [tmp_path / "absent.o"])
    tar.untar(archive, tmp_path / "out")
    assert [(path.name, path.read_bytes()) for path in (tmp_path / "out").iterdir()] == [("Zoë.o", b"code")]


def test_an_archive_stays_in_its_folder(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../outside"))
    with pytest.raises(tarfile.FilterError):
        tar.untar(tmp_path / "a.tar", tmp_path / "out")
    assert not (tmp_path / "outside").exists()


def test_an_absent_module_imports_and_says_what_to_use():
    from tvmlite.contrib import cblas

    with pytest.raises(AttributeError, match="autoschedule"):
        _ = cblas.matmul
