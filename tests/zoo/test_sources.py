import os
import unicodedata

import pytest
from harness_kit import RELU, proto
from zoo.kit import HTML, LFS, found, matmul, pack, write

from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.manifest import MANIFEST
from pytest_tvm.core.result import Status
from pytest_tvm.zoo import archives
from pytest_tvm.zoo.labels import label_sources

MODEL = proto(RELU).SerializeToString()
archive_names = pytest.mark.parametrize("name", ["a.tar.gz", "a.ZIP"])


def problem_of(folder, name):
    status, message = found(folder, name)[name].settled
    assert status is Status.INVALID_MODEL
    return message


def test_litter_and_foreign_folders_are_passed_over(tmp_path):
    litter = "._a.onnx ._a.zip a.onnx.data .git/a.onnx __MACOSX/a.onnx env/a.onnx out/a.onnx"
    for name in ["A.ONNX", "x.onnx/model.onnx", "env/pyvenv.cfg", "out/mine.onnx"]:
        write(tmp_path / "zoo" / name, MODEL)
    for name in litter.split():
        write(tmp_path / "zoo" / name, MODEL)
    (tmp_path / "zoo/out" / MANIFEST).write_text("run\na.onnx")
    assert list(found(tmp_path)) == ["zoo/A.ONNX", "zoo/out/mine.onnx", "zoo/x.onnx/model.onnx"]


def test_links_are_followed_once_and_folders_keep_their_real_names(tmp_path):
    for name in ("zoo/z/m.onnx", "store/n.onnx", "unrelated.onnx"):
        write(tmp_path / name, MODEL)
    (tmp_path / "zoo/a").mkdir()
    links = {"a/early": "../z", "z/loop": "..", "up": "..", "self": "self", "more": "../store"}
    for name, target in links.items():
        (tmp_path / "zoo" / name).symlink_to(target)
    assert list(found(tmp_path)) == ["zoo/more/n.onnx", "zoo/z/m.onnx"]


@pytest.mark.parametrize("name", ["m.onnx", "m.zip"])
@pytest.mark.parametrize("target", ["gone", "m.onnx", "pipe"])
def test_a_link_to_no_file_is_an_invalid_model(tmp_path, name, target):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / name).symlink_to(target)
    assert "broken link, or no regular file" in problem_of(tmp_path, name)


def test_ids_are_composed_and_safe(tmp_path):
    for name in (unicodedata.normalize("NFD", "é.onnx"), "a::b.onnx", "c\x1b.onnx"):
        write(tmp_path / "zoo" / name, MODEL)
    assert list(found(tmp_path)) == ["zoo/a:%3Ab.onnx", "zoo/c\\x1b.onnx", "zoo/é.onnx"]


def test_overlapping_sources_give_each_model_once(tmp_path):
    pack(tmp_path / "zoo/a/p.zip", {"m.onnx": MODEL})
    assert list(found(tmp_path, "zoo/a", "zoo", "./zoo/a/p.zip")) == ["zoo/a/p.zip/m.onnx"]


def test_two_models_never_share_an_id(tmp_path):
    write(tmp_path / "project/zoo/m.onnx", MODEL)
    write(tmp_path / "data/zoo/m.onnx", MODEL)
    project = tmp_path / "project"
    assert list(found(project, "zoo", "../data/zoo")) == ["data/zoo/m.onnx", "zoo/m.onnx"]
    with pytest.raises(UsageError, match=r"would both have the id zoo/m\.onnx"):
        found(project, ".", "../data/zoo")


def test_a_project_reached_through_a_link_keeps_its_labels(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    source = str(tmp_path / "link/a/zoo")
    assert label_sources([source], tmp_path, tmp_path / "real") == {source: "a/zoo"}


@archive_names
@pytest.mark.parametrize("target", ["missing.onnx", "m.onnx"])
def test_a_link_to_nothing_in_an_archive_is_an_invalid_model(tmp_path, name, target):
    pack(tmp_path / "zoo" / name, {"m.onnx": target, "fine.onnx": MODEL})
    assert "broken link" in found(tmp_path)[f"zoo/{name}/m.onnx"].settled[1]


@archive_names
def test_an_archive_is_a_folder(tmp_path, name):
    files = {
        "./net/m.onnx": MODEL,
        "net/._m.onnx": b"litter",
        "net/second.onnx": "first.onnx",
        "net/first.onnx": "m.onnx",
        "latest": "net",
        "net/third.onnx": "../latest/m.onnx",
        "net/inner.zip": b"not opened",
        "net/tvm-zoo.toml": b'[models."m.onnx"]\nseed = 7',
    }
    pack(tmp_path / "zoo" / name, files)
    for source in ("zoo", f"zoo/{name}"):
        cases = found(tmp_path, source)
        assert {label: case.seed for label, case in cases.items()} == {
            f"zoo/{name}/net/first.onnx": 0,
            f"zoo/{name}/net/m.onnx": 7,
            f"zoo/{name}/net/second.onnx": 0,
            f"zoo/{name}/net/third.onnx": 0,
        }
        assert {case.path.read_bytes() for case in cases.values()} == {MODEL}
    assert [each.name for each in (tmp_path / "zoo").iterdir()] == [name]


def test_zip_names_from_macos_and_windows(tmp_path):
    path = pack(tmp_path / "a.zip", {"d\\": b"", "d\\modXXle.onnx": MODEL})
    write(path, path.read_bytes().replace(b"XX", "è".encode()))
    assert list(found(tmp_path, "a.zip")) == ["a.zip/d/modèle.onnx"]


def test_a_zip_without_models_is_not_unpacked(tmp_path):
    write(tmp_path / "zoo/m.onnx", MODEL)
    pack(tmp_path / "zoo/images.zip", {"cat.jpg": b"cat"})
    assert list(found(tmp_path)) == ["zoo/m.onnx"]
    assert not list(tmp_path.rglob("cat.jpg"))


@archive_names
@pytest.mark.parametrize("member", ["../../out", "..\\..\\out", "{}/out", "C:/out", "link"])
def test_a_member_that_climbs_out_is_refused(tmp_path, name, member):
    data = "../../out" if member == "link" else b"data"
    pack(tmp_path / name, {"m.onnx": MODEL, member.format(tmp_path): data})
    assert "leaves its folder" in problem_of(tmp_path, name)
    assert not (tmp_path / "out").exists()


@archive_names
@pytest.mark.parametrize(("limit", "value"), [("MAX_UNPACKED_BYTES", 5000), ("MAX_MEMBERS", 1)])
def test_limits_hold_before_the_bytes_are_written(tmp_path, monkeypatch, name, limit, value):
    monkeypatch.setattr(archives, limit, value)
    pack(tmp_path / name, {"m.onnx": MODEL, "bulk": bytes(5000)})
    assert "over the limit" in problem_of(tmp_path, name)
    assert not list(tmp_path.rglob("bulk"))


@archive_names
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: LFS, "git-LFS pointer"),
        (lambda data: HTML, "HTML page"),
        (lambda data: b"", "is empty"),
        (lambda data: data[:100_000], "truncated or damaged"),
        (lambda data: data[:-5], "truncated or damaged"),
        (lambda data: data[:9000] + bytes([data[9000] ^ 1]) + data[9001:], "damaged"),
    ],
    ids=["pointer", "page", "empty", "half", "almost", "one-bit"],
)
def test_a_broken_archive_names_its_cause(tmp_path, name, damage, cause):
    path = pack(tmp_path / name, {"m.onnx": matmul().SerializeToString()})
    write(path, damage(path.read_bytes()))
    assert cause in problem_of(tmp_path, name)
