import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from harness_kit import BATCHED_RELU, proto
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from zoo.kit import matmul, write

from pytest_tvm.models.signature import signature_of
from pytest_tvm.models.weights import array_of, is_external
from pytest_tvm.models.wire import read_outline, read_without_weights

TENSORS = st.tuples(
    st.sampled_from(["float32", "float16", "float64", "int64", "uint8", "bool", "complex64"]),
    st.sampled_from([0, 1, 4096, 4097, 17_000]),
    st.booleans(),
)


@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(st.lists(TENSORS, max_size=4))
def test_it_reads_what_onnx_reads(tmp_path_factory, tensors):
    model = proto(BATCHED_RELU)
    model.metadata_props.add(key="note", value="é" * 20_000)
    model.model_version = -1  # the longest varint
    large = set()
    for index, (dtype, size, is_raw) in enumerate(tensors):
        array = (np.arange(size) % 251).astype(dtype)
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        values = array.tobytes() if is_raw else array
        model.graph.initializer.append(
            helper.make_tensor(f"w{index}", kind, [size], values, is_raw)
        )
        model.graph.input.append(helper.make_tensor_value_info(f"w{index}", kind, [size]))
        if array.nbytes > 16_384 and (is_raw or dtype in ("float32", "complex64")):
            large.add(index)
    path = write(tmp_path_factory.getbasetemp() / "wire.onnx", model)

    expected, (actual, left), outline = (
        onnx.load(path),
        read_without_weights(path),
        read_outline(path),
    )

    assert left == large == {i for i, t in enumerate(actual.graph.initializer) if is_external(t)}
    assert signature_of(outline) == signature_of(expected)
    assert outline.graph.ByteSize() < 1000
    for ours, theirs in zip(actual.graph.initializer, expected.graph.initializer, strict=True):
        assert ours.name == theirs.name
        np.testing.assert_array_equal(array_of(ours), numpy_helper.to_array(theirs), strict=True)
    del actual.graph.initializer[:], expected.graph.initializer[:]
    assert actual == expected


@pytest.mark.parametrize("place", ["constant", "subgraph"])
def test_other_tensors_stay_in_the_model_but_not_in_the_outline(tmp_path, place):
    path = write(tmp_path / "m.onnx", matmul(place=place))
    assert read_without_weights(path) == (onnx.load(path), set())
    assert read_outline(path).ByteSize() < 1000


def test_fields_of_a_later_onnx_are_passed_over(tmp_path):
    unknown = b"\xf9\x07" + bytes(8) + b"\xfd\x07" + bytes(4)
    path = write(tmp_path / "m.onnx", unknown + proto(BATCHED_RELU).SerializeToString())
    assert read_without_weights(path)[0] == onnx.load(path)


@pytest.mark.parametrize("keep", [1, 3, 5, 40, 100_000, -30, -1])
@pytest.mark.parametrize("read", [onnx.load, read_outline, read_without_weights])
def test_it_refuses_the_cuts_that_onnx_refuses(tmp_path, read, keep):
    with pytest.raises(DecodeError):
        read(write(tmp_path / "m.onnx", matmul().SerializeToString()[:keep]))
