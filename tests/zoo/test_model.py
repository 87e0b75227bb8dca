import os
import random
import sys

import numpy as np
import onnx
import pytest
from harness_kit import BATCHED_RELU, RELU, model_text, proto
from onnx import TensorProto, numpy_helper
from zoo.kit import HTML, LFS, matmul, save_external, weight, write

from pytest_tvm.core.errors import InvalidModelError
from pytest_tvm.models import weights
from pytest_tvm.models.graph import all_tensors
from pytest_tvm.models.loading import digest_of, load_model, read_header
from pytest_tvm.models.signature import signature_of

SMALL, LARGE = matmul(4).SerializeToString(), matmul().SerializeToString()


def loaded_weights(path):
    model = weights.with_weights(load_model(path))
    return [numpy_helper.to_array(t) for t in all_tensors(model) if t.name == "w"]


def with_entry(path, key, value):
    model = onnx.load(path, load_external_data=False)
    next(e for e in model.graph.initializer[0].external_data if e.key == key).value = value
    return write(path, model)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_as_any_editor_saves_it(tmp_path, encoding, newline):
    text = f"# modèle\n{model_text(RELU)}\n".replace("\n", newline)
    assert load_model(write(tmp_path / "M.ONNXTXT", text.encode(encoding))) == proto(RELU)


BROKEN = {
    "pointer.onnx": (LFS, "git-LFS pointer. Run `git lfs pull`"),
    "pointer.onnxtxt": (LFS, "git-LFS pointer"),
    "page.onnx": (HTML, "HTML page. Download the raw file"),
    "empty.onnx": (b"", "is empty. Download"),
    "small.onnx": (SMALL[:1000], "truncated"),
    "large.onnx": (LARGE[:220_000], "truncated"),
    "no-opset.onnx": (LARGE[:-6], "no opset: it is truncated"),
    "zeros.onnx": (bytes(300_000), "not ONNX"),
    "json.onnx": (b'{"error": "Entry not found"}', "not ONNX"),
    "cut.onnxtxt": (model_text(RELU)[:-9].encode(), "does not parse.*line: 2"),
    "binary.onnxtxt": (SMALL, "does not parse"),
}


@pytest.mark.parametrize("read", [read_header, load_model])
@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_names_its_cause(tmp_path, read, name):
    data, message = BROKEN[name]
    with pytest.raises(InvalidModelError, match=message):
        read(write(tmp_path / name, data))


def test_a_weight_that_does_not_fill_its_shape(tmp_path):
    model = matmul()
    model.graph.initializer[0].dims[0] += 1
    with pytest.raises(InvalidModelError, match='"w" has a broken size'):
        load_model(write(tmp_path / "m.onnx", model))


@pytest.mark.parametrize("form", ["small", "large", "external"])
def test_damage_gives_a_model_or_a_message(tmp_path, form):
    path = tmp_path / "m.onnx"
    data = {
        "small": proto(BATCHED_RELU).SerializeToString(),
        "large": LARGE,
        "external": save_external(matmul(), path).read_bytes(),
    }[form]
    chance, refused = random.Random(0), 0
    for _ in range(400):
        damaged = bytearray(data)
        damaged[chance.randrange(-60, min(len(data), 120))] = chance.choice([0, 1, 99, 127, 255])
        try:
            signature = signature_of(read_header(write(path, damaged)))
            weights.with_weights(load_model(path))
        except InvalidModelError:
            refused += 1
        else:
            dims = [dim for each in signature.inputs.values() for dim in each.dims or ()]
            assert all(isinstance(dim, int | str) for dim in dims)
    assert refused > 100


@pytest.mark.parametrize("rows", [4, 300])
def test_initializers_listed_as_inputs_are_not_fed(tmp_path, rows):
    model = matmul(rows)
    model.graph.input.insert(0, onnx.helper.make_tensor_value_info("w", 1, [rows, 200]))
    assert list(signature_of(read_header(write(tmp_path / "m.onnx", model))).inputs) == ["x"]


@pytest.mark.parametrize("place", ["initializer", "constant", "subgraph"])
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_external_data(tmp_path, place, link):
    path = save_external(matmul(place=place), tmp_path / "m" / "m.onnx", "data é/100%41.bin")
    if link:
        data = path.parent / "data é/100%41.bin"
        link(data.rename(tmp_path / "blob"), data)
    arrays = loaded_weights(path)
    assert len(arrays) == (2 if place == "subgraph" else 1)
    assert all(np.array_equal(array, weight()) for array in arrays)


def test_a_link_to_a_model_finds_the_data_beside_the_real_file(tmp_path):
    (tmp_path / "link.onnx").symlink_to(save_external(matmul(), tmp_path / "store" / "m.onnx"))
    assert np.array_equal(loaded_weights(tmp_path / "link.onnx"), [weight()])


def test_a_data_path_written_on_windows(tmp_path):
    path = with_entry(save_external(matmul(), tmp_path / "m.onnx", "d/w"), "location", ".\\d\\w")
    assert np.array_equal(loaded_weights(path), [weight()])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux allows such a name")
def test_a_path_that_is_not_utf8(tmp_path):
    path = write(tmp_path / os.fsdecode(b"mod\xe8le.onnx"), LARGE)
    assert np.array_equal(loaded_weights(path), [weight()])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "is missing"),
        (b"", "is empty"),
        (LFS, "is a git-LFS pointer"),
        (HTML, "is an HTML page"),
        (bytes(1000), "is truncated"),
    ],
    ids=["missing", "empty", "pointer", "page", "truncated"],
)
def test_broken_external_data_is_named(tmp_path, data, cause):
    path = save_external(matmul(), tmp_path / "m.onnx")
    (tmp_path / "w.data").unlink()
    if data is not None:
        write(tmp_path / "w.data", data)
    with pytest.raises(InvalidModelError, match=f'"w.data" {cause}'):
        load_model(path)


@pytest.mark.parametrize("location", ["../w.data", "a/../../w.data", "..\\w.data", "C:w", "{}"])
def test_a_data_path_that_climbs_out_is_refused(tmp_path, location):
    outside = write(tmp_path / "w.data", weight().tobytes())
    path = save_external(matmul(), tmp_path / "zoo" / "m.onnx")
    with pytest.raises(InvalidModelError, match="leaves the model's folder"):
        load_model(with_entry(path, "location", location.format(outside)))


@pytest.mark.parametrize("offset", ["-4", "ten", ""])
def test_a_broken_offset(tmp_path, offset):
    path = with_entry(save_external(matmul(), tmp_path / "m.onnx"), "offset", offset)
    with pytest.raises(InvalidModelError, match="broken offset"):
        load_model(path)


def test_constants_over_the_limit_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "MAX_EMBEDDED_BYTES", weight().nbytes - 1)
    with pytest.raises(InvalidModelError, match="Constant nodes are over the limit"):
        load_model(save_external(matmul(place="constant"), tmp_path / "m.onnx"))


def test_the_digest_covers_external_data(tmp_path):
    path, twin = (save_external(matmul(), tmp_path / name / "m.onnx") for name in "ab")
    assert digest_of(path) == digest_of(twin)
    write(tmp_path / "b" / "w.data", (-weight()).tobytes())
    assert digest_of(path) != digest_of(twin)


@pytest.mark.parametrize(
    ("kind", "size"),
    [(TensorProto.FLOAT16, 30), (TensorProto.BOOL, 15), (TensorProto.UINT4, 8)],
)
def test_byte_size(kind, size):
    assert weights.byte_size(TensorProto(data_type=kind, dims=[3, 5])) == size
