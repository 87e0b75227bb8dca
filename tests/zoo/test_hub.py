"""The real huggingface_hub, against a small hub on the loopback interface."""

import functools
import hashlib
import json
import os
import re
import shutil
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import huggingface_hub
import numpy as np
import pytest
from harness_kit import RELU, proto
from onnx import numpy_helper
from zoo.kit import found, matmul, pack, plan, save_external, weight, write

from pytest_tvm.core.errors import UsageError
from pytest_tvm.models.graph import all_tensors
from pytest_tvm.models.loading import load_model
from pytest_tvm.models.weights import array_of
from pytest_tvm.zoo.stored import read_stored_sets

OLD, NEW = "1" * 40, "2" * 40
COMMITS = {"main": NEW, "v1": OLD, "refs/pr/3": OLD, OLD: OLD, NEW: NEW}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        if file := re.fullmatch(r"/org/net/resolve/(\w+)/(.*)", path):
            if file[2] in self.server.lost:
                return self.answer(404, b"", {"X-Error-Code": "EntryNotFound"})
            self.server.served.add(file[2])
            data = (self.server.root / file[1] / file[2]).read_bytes()
            tags = {"X-Repo-Commit": file[1], "ETag": hashlib.sha256(data).hexdigest()}
            return self.answer(200, data, tags)
        path = path + "/revision/main" if path == "/api/models/org/net" else path
        asked = re.fullmatch(r"/api/models/org/net/(revision|tree)/(.*)", path)
        if not asked or asked[2] not in COMMITS:
            code = "RevisionNotFound" if asked else "RepoNotFound"
            return self.answer(404, b"", {"X-Error-Code": code})
        top = self.server.root / COMMITS[asked[2]]
        files = {f.relative_to(top).as_posix(): f for f in top.rglob("*") if f.is_file()}
        tree = [
            {"type": "file", "path": name, "size": f.stat().st_size, "oid": OLD}
            for name, f in files.items()
        ]
        info = {"id": "org/net", "sha": top.name, "siblings": [{"rfilename": n} for n in files]}
        return self.answer(200, json.dumps(tree if asked[1] == "tree" else info).encode(), {})

    do_HEAD = do_GET

    def answer(self, status, body, headers):
        self.send_response(status)
        for key, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """Whatever a release of huggingface_hub does, no request leaves this machine."""
    look_up = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        assert host == "127.0.0.1"
        return look_up(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.root, server.served, server.lost = tmp_path / "hub", set(), set()
    write(server.root / OLD / "onnx/a.onnx", proto(RELU, 13))
    top = server.root / NEW
    write(top / "onnx/a.onnx", proto(RELU, 18))
    write(top / "tvm-zoo.toml", '[models."onnx/a.onnx"]\nseed = 7')
    write(top / "weights.safetensors", b"not wanted")
    write(top / "onnx2/C.ONNX", proto(RELU))
    write(top / "onnx2/test_data_set_0/input_0.pb", b"")
    pack(top / "onnx/p.zip", {"m.onnx": proto(RELU).SerializeToString()})
    for place in ("initializer", "constant", "subgraph"):
        save_external(matmul(place=place), top / f"big/{place} [1].onnx", f"{place} [1].data")

    endpoint = f"http://127.0.0.1:{server.server_port}"
    download = functools.partial(
        huggingface_hub.snapshot_download,
        endpoint=endpoint,
        cache_dir=tmp_path / "cache",
        token=False,
    )
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    api = functools.partial(huggingface_hub.HfApi, endpoint=endpoint, token=False)
    monkeypatch.setattr(huggingface_hub, "HfApi", api)
    assets = functools.partial(huggingface_hub.cached_assets_path, assets_dir=tmp_path / "assets")
    monkeypatch.setattr(huggingface_hub, "cached_assets_path", assets)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_file_comes_with_its_settings_and_nothing_else(hub, tmp_path):
    [case] = found(tmp_path, "hf://org/net/onnx/a.onnx").values()
    assert (case.id, case.seed) == ("hf/org/net/onnx/a.onnx::opset18-static", 7)
    assert hub.served == {"onnx/a.onnx", "tvm-zoo.toml"}


@pytest.mark.parametrize("revision", [OLD, "v1", "refs/pr/3", "refs%2Fpr%2F3"])
def test_a_pinned_revision(hub, tmp_path, revision):
    [case] = found(tmp_path, f"hf://org/net@{revision}/onnx/a.onnx").values()
    assert case.id == "hf/org/net/onnx/a.onnx::opset13-static"


def test_two_revisions_cannot_hide_each_other(hub, tmp_path):
    with pytest.raises(UsageError, match="would both have the id"):
        found(tmp_path, "hf://org/net@v1/onnx", "hf://org/net/onnx")


def test_a_folder_and_a_whole_repository(hub, tmp_path):
    assert list(found(tmp_path, "hf://org/net/onnx2/")) == ["hf/org/net/onnx2/C.ONNX"]
    assert hub.served == {"onnx2/C.ONNX", "onnx2/test_data_set_0/input_0.pb", "tvm-zoo.toml"}
    assert len(found(tmp_path, "hf://org/net")) == 5
    assert not hub.served & {"weights.safetensors", "onnx/p.zip"}


def test_an_archive_counts_only_where_it_is_named(hub, tmp_path):
    assert list(found(tmp_path, "hf://org/net/onnx/p.zip")) == ["hf/org/net/onnx/p.zip/m.onnx"]
    assert list(found(tmp_path, "hf://org/net/onnx")) == ["hf/org/net/onnx/a.onnx"]


@pytest.mark.parametrize("place", ["initializer", "constant", "subgraph"])
def test_external_data_comes_too_and_works_offline(hub, tmp_path, monkeypatch, place):
    source = f"hf://org/net/big/{place} [1].onnx"
    online = found(tmp_path, source)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    hub.served.clear()
    assert found(tmp_path, source) == online
    assert not hub.served
    [case] = online.values()
    tensor = next(t for t in all_tensors(load_model(case.path)) if t.name == "w")
    assert np.array_equal(array_of(tensor), weight())


def test_a_partial_download_is_refused_whatever_the_hub_says(hub, tmp_path, monkeypatch):
    [case] = found(tmp_path, "hf://org/net/onnx/a.onnx").values()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    # As huggingface-hub 1.0 does.
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: case.path.parents[1])
    with pytest.raises(UsageError, match=r"incomplete, and lacks 'big/constant"):
        found(tmp_path, "hf://org/net")
    shutil.rmtree(tmp_path / "assets")
    assert "may lack models" in plan(tmp_path, "hf://org/net")[1][0]


def test_stored_outputs_count_as_in_a_whole_clone(hub, tmp_path):
    folder, x = hub.root / NEW / "pair", numpy_helper.from_array(np.ones((2, 3), np.float32))
    for name in ("a.onnx", "b.onnx"):
        write(folder / name, proto(RELU))
    for name in ("input_0.PB", "output_0.PB"):
        write(folder / "test_data_set_0" / name, x)
    [case] = found(tmp_path, "hf://org/net/pair/a.onnx").values()
    [stored], _ = read_stored_sets(case.path, load_model(case.path))
    assert (list(stored.feed), stored.outputs) == (["x"], None)


def test_offline_with_an_empty_cache(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UsageError, match=r"Cannot download hf://org/net: .*HF_HUB_OFFLINE"):
        found(tmp_path, "hf://org/net")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("hf://org/typo", "Repository Not Found"),
        ("hf://org/net@v9", "Revision Not Found"),
        ("hf://org/net/onnx/b.onnx", "no model is at 'onnx/b.onnx'"),
        ("hf://org/net/big", r"constant%20%5B1%5D\.data"),
    ],
)
def test_a_failed_download_is_named(hub, tmp_path, source, cause):
    hub.lost.add("big/constant [1].data")
    with pytest.raises(UsageError, match=f"Cannot download {source}: .*{cause}"):
        found(tmp_path, source)


@pytest.mark.parametrize("source", ["hf://", "hf://org", "hf://org/net@", "hf://org/net/../a"])
def test_a_malformed_source(hub, tmp_path, source):
    with pytest.raises(UsageError, match="is not of the form hf://org/repo"):
        found(tmp_path, source)


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(UsageError, match=r'pip install "pytest-tvm\[hub\]"'):
        found(tmp_path, "hf://org/net")


def test_its_settings_give_no_orders_until_the_user_repeats_them(hub, tmp_path):
    write(hub.root / NEW / "tvm-zoo.toml", '[models."onnx/*"]\nseed = 7\ncc = "theirs"')
    [case] = found(tmp_path, "hf://org/net/onnx").values()
    status, message = case.settled
    assert (status, case.toolchain.cc) == ("invalid-model", None)
    for source in (str(case.path), "cache"):
        [by_path] = found(tmp_path, source).values()
        assert by_path.toolchain.cc is None
    write(tmp_path / "tvm-zoo.toml", message[message.index("[models.") :])
    [case] = found(tmp_path, "hf://org/net/onnx").values()
    assert (case.settled, case.toolchain.cc, case.seed) == (None, "theirs", 7)
