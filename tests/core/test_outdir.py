import errno
import os
import shutil
import tempfile

import pytest

from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.manifest import MANIFEST
from pytest_tvm.core.outdir import OutDir, amend, write_atomically


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / "results"


def begun(folder, run_id):
    out = OutDir(folder, run_id)
    out.begin()
    out.end()
    return out


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST)
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def disk_is_full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_new_run_removes_the_old_files_and_keeps_the_users(folder):
    out = begun(folder, "first")
    for name in ("report.json", "repro/a/repro.py", "repro/a/ir/x.py", "repro/b/repro.py"):
        out.write(name, b"old")
    for name in ("notes.txt", "repro/a/mine.txt", ".report.json.77.partial"):
        (folder / name).touch()

    begun(folder, "second")

    assert files_in(folder) == ["notes.txt", "repro/a/mine.txt"]
    assert not (folder / "repro/b").exists()


def test_a_reproducer_with_an_edit_stays_whole_until_the_edit_is_gone(folder):
    out = begun(folder, "first")
    for cause in ("edited", "replayed"):
        for name in ("ISSUE.md", "repro.py"):
            out.write(f"repro/{cause}/{name}", b"drafted")
    issue = folder / "repro/edited/ISSUE.md"
    issue.write_bytes(b"written")
    os.utime(issue, (0, 0))
    amend(issue, b"written, and replayed")
    amend(folder / "repro/replayed/ISSUE.md", b"replayed")
    for run_id in ("second", "third"):
        out = begun(folder, run_id)
        assert files_in(folder / "repro") == ["edited/ISSUE.md", "edited/repro.py"]
        assert (out.place_for("repro/edited"), out.reproducers()) == ("repro/edited-2", [])
    issue.unlink()
    begun(folder, "fourth")
    assert files_in(folder) == []


def test_an_edit_is_kept_in_the_folder_of_a_release_that_recorded_no_digests(folder):
    names = [f"{c}/{name}" for c in ("edited", "plain") for name in ("ISSUE.md", "reproducer.json")]
    for second, name in enumerate(names):
        write_atomically(folder / "repro" / name, b"old")
        os.utime(folder / "repro" / name, (second, second))
    (folder / "repro/edited/ISSUE.md").write_text("edited while the run went on")
    (folder / MANIFEST).write_text("\nrepro/".join(["0123456789abcdef", *names]))
    for run_id in ("second", "third"):
        begun(folder, run_id)
        assert files_in(folder / "repro") == names[:2]


def test_the_processes_of_one_run_keep_each_others_files(folder):
    begun(folder, "same").write("repro/a/repro.py", b"")
    assert begun(folder, "same").wrote("repro/a/repro.py")


def test_a_report_of_another_program_is_not_replaced(folder):
    folder.mkdir()
    (folder / "report.html").write_text("mine")
    with pytest.raises(UsageError, match=r"report\.html was not written by pytest-tvm.*--tvm-out"):
        begun(folder, "first")
    assert (folder / "report.html").read_text() == "mine"


def test_a_reproducer_that_this_run_did_not_write_does_not_count(folder):
    (folder / "repro/a").mkdir(parents=True)
    (folder / "repro/a/reproducer.json").write_text("mine")
    out = begun(folder, "first")
    assert not out.wrote("repro/a/reproducer.json")
    with pytest.raises(FileExistsError):
        out.write("repro/a/reproducer.json", b"")


def test_a_file_in_place_of_the_folder_names_the_option(folder):
    folder.touch()
    with pytest.raises(UsageError, match=r"Cannot write results to .*--tvm-out"):
        begun(folder, "first")


def test_nothing_outside_the_folder_is_written_or_removed(folder):
    out, outside = begun(folder, "first"), folder.with_name("outside")
    with pytest.raises(UsageError, match="not a path inside"):
        out.write("../outside", b"")
    outside.touch()
    with (folder / MANIFEST).open("a") as manifest:
        manifest.write(f"\n../outside\n{outside}")
    begun(folder, "second")
    assert outside.exists()


def test_a_manifest_that_was_cut_short_still_serves(folder):
    out = begun(folder, "first")
    out.write("repro/a/one", b"")
    with (folder / MANIFEST).open("a") as manifest:
        manifest.write("\nrepro/a")
    out.write("repro/b/two", b"")
    begun(folder, "second")
    assert files_in(folder) == []


@pytest.mark.parametrize(("module", "step"), [(shutil, "copyfile"), (os, "fsync")])
def test_a_half_copied_folder_lacks_its_last_file(folder, tmp_path, monkeypatch, module, step):
    (tmp_path / "source").mkdir()
    for name in ("a.json", "z.py"):
        (tmp_path / "source" / name).write_text("text")
    out = begun(folder, "first")
    monkeypatch.setattr(module, step, disk_is_full)
    with pytest.raises(OSError, match="No space"):
        out.copy_folder(tmp_path / "source", "repro/a", last="a.json")
    assert not out.wrote("repro/a/a.json")


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path, monkeypatch):
    write_atomically(tmp_path / "file", b"old")
    monkeypatch.setattr(os, "fsync", disk_is_full)
    with pytest.raises(OSError, match="No space"):
        write_atomically(tmp_path / "file", b"new")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("file", b"old")]


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_a_write_keeps_a_link_and_the_mode(tmp_path):
    (tmp_path / "file").touch(0o640)
    (tmp_path / "link").symlink_to("file")
    write_atomically(tmp_path / "link", b"new")
    assert (tmp_path / "file").read_bytes() == b"new"
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o640
