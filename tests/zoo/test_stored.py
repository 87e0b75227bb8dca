import numpy as np
import pytest
from harness_kit import BATCHED_RELU, proto
from onnx import numpy_helper
from zoo.kit import LFS, write

from pytest_tvm.core.errors import InvalidModelError
from pytest_tvm.models.signature import signature_of
from pytest_tvm.zoo import stored
from pytest_tvm.zoo.stored import read_stats_shapes, read_stored_sets
from pytest_tvm.zoo.stored_files import stored_files

SUB = "(float[N] a, float[N] b) => (float[N] y) { y = Sub (a, b) }"
A, B = np.float32([5, 7]), np.float32([1, 2])


def save_set(folder, inputs, outputs=(), names=("", "")):
    for index, (array, name) in enumerate(zip(inputs, names, strict=False)):
        write(folder / f"input_{index}.pb", numpy_helper.from_array(array, name))
    for index, array in enumerate(outputs):
        write(folder / f"output_{index}.pb", numpy_helper.from_array(array))


def read(folder, graph=SUB):
    sets, _ = read_stored_sets(write(folder / "m.onnx", proto(graph)), proto(graph))
    return {each.name: (each.feed, each.outputs) for each in sets}


def test_every_set_is_read_in_order(tmp_path):
    save_set(tmp_path / "test_data_set_10", [A, B], [A - B])
    save_set(tmp_path / "test_data_set_2", [B, A], names=("b", "a"))
    write(tmp_path / "test_data_set_2/._input_0.pb", b"litter")
    np.savez(tmp_path / "test_data_0.npz", inputs=[A, B], outputs=[A - B])
    np.savez(tmp_path / "test_data_1.npz", b=B, a=A, y=A - B)
    feed, outputs = {"a": A, "b": B}, {"y": A - B}
    np.testing.assert_equal(
        list(read(tmp_path).items()),
        [
            ("test_data_0.npz", (feed, outputs)),
            ("test_data_1.npz", (feed, outputs)),
            ("test_data_set_2", (feed, None)),
            ("test_data_set_10", (feed, outputs)),
        ],
    )


def test_sequences_and_optionals(tmp_path):
    graph = """(seq(float[N]) s, optional(float[N]) some, optional(float[N]) none,
      optional(seq(float[N])) both) => (seq(float[N]) y) { y = Identity (s) }"""
    values = {
        "input_0": numpy_helper.from_list([A, B]),
        "input_1": numpy_helper.from_optional(A),
        "input_2": numpy_helper.from_optional(None),
        "input_3": numpy_helper.from_optional([B]),
        "output_0": numpy_helper.from_list([]),
    }
    for name, value in values.items():
        write(tmp_path / f"test_data_set_0/{name}.pb", value)
    np.testing.assert_equal(
        read(tmp_path, graph)["test_data_set_0"],
        ({"s": [A, B], "some": A, "none": None, "both": [B]}, {"y": []}),
    )


def test_models_that_share_a_folder_take_only_inputs_that_fit(tmp_path):
    write(tmp_path / "other.onnx", proto(BATCHED_RELU))
    save_set(tmp_path / "test_data_set_0", [A, B], [A - B])
    save_set(tmp_path / "test_data_set_1", [np.ones((1, 3), np.float32)])
    np.testing.assert_equal(read(tmp_path), {"test_data_set_0": ({"a": A, "b": B}, None)})


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("test_data_set_0/input_1.pb", LFS, "input_1.pb is truncated or holds no ONNX value"),
        ("test_data_set_0/input_1.pb", b"", "input_1.pb is truncated"),
        ("test_data_1.npz", LFS, "test_data_1.npz is unusable.*git lfs pull"),
    ],
    ids=["pointer", "empty", "npz"],
)
def test_unusable_data_is_named(tmp_path, name, data, cause):
    save_set(tmp_path / "test_data_set_0", [A, B])
    write(tmp_path / name, data)
    with pytest.raises(InvalidModelError, match=cause):
        read(tmp_path)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("input_2.pb", b"", "3 input files, and the model has 2"),
        ("input_1.pb", numpy_helper.from_array(np.ones(2)), "value is float64"),
        ("input_1.pb", numpy_helper.from_array(A[None]), "the shape [1, 2]"),
    ],
    ids=["extra", "dtype", "shape"],
)
def test_a_set_that_does_not_fit_is_left_out_with_a_note(tmp_path, name, data, cause):
    for number in (0, 1):
        save_set(tmp_path / f"test_data_set_{number}", [A, B])
    write(tmp_path / "test_data_set_0" / name, data)
    [kept], [note] = read_stored_sets(write(tmp_path / "m.onnx", proto(SUB)), proto(SUB))
    assert kept.name == "test_data_set_1"
    assert note.startswith("test_data_set_0 does not fit")
    assert cause in note


def test_pickles_are_not_loaded(tmp_path):
    np.savez(tmp_path / "test_data_0.npz", inputs=np.array([A, None], object))
    with pytest.raises(InvalidModelError, match="allow_pickle=False"):
        read(tmp_path)


@pytest.mark.parametrize("is_npz", [False, True])
def test_the_limit_on_one_tensor(tmp_path, monkeypatch, is_npz):
    monkeypatch.setattr(stored, "MAX_TENSOR_BYTES", 4)
    if is_npz:
        np.savez_compressed(tmp_path / "test_data_0.npz", a=A, b=B)
    else:
        save_set(tmp_path / "test_data_set_0", [A, B])
    with pytest.raises(InvalidModelError, match="over the limit"):
        read(tmp_path)


def test_the_files_that_can_change_a_verdict(tmp_path):
    names = ["turnkey_stats.yaml", "test_data_set_0/INPUT_0.PB", "test_data_1.npz"]
    files = [write(tmp_path / name, b"") for name in [*names, "README.md"]]
    assert stored_files(tmp_path / "m.onnx") == files[:3]


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("onnx_input_dimensions:\n  x:\n  - 5\n  - 3\n  gone: [1]\n", {"x": [5, 3]}),
        ("\ufeffonnx_input_dimensions:\r\n  x: !!python/tuple [5, 3]\r\n", {"x": [5, 3]}),
        ("onnx_input_dimensions: {x: [5, 4]}", {}),
        ("onnx_input_dimensions: {x: [-1, 3]}", {}),
        ("onnx_input_dimensions: null", {}),
        ("{", {}),
        ("", {}),
    ],
)
def test_turnkey_stats_are_a_hint(tmp_path, text, shapes):
    write(tmp_path / "turnkey_stats.yaml", text)
    assert read_stats_shapes(tmp_path / "m.onnx", signature_of(proto(BATCHED_RELU))) == shapes
