"""The plain forms keep onnxruntime's results, and leave alone what they are not meant for."""

import os
from unittest import mock

import numpy as np
import onnx
import pytest
from forms_kit import FAMILIES, MICROSOFT, ML, Draw, drawn, every_equivalent, one_node, typed
from harness_kit import RELU, ZOOS, proto
from onnx import numpy_helper

from pytest_tvm.models.compare import compare
from pytest_tvm.models.graph import all_nodes, copy_of, frozen
from pytest_tvm.models.wire import point_at
from pytest_tvm.rewrites.classical import lower_classical, without_zipmap
from pytest_tvm.rewrites.equivalents import apply_equivalents
from pytest_tvm.rewrites.function_bodies import expand_function_bodies
from pytest_tvm.rewrites.fused import unfuse_contrib
from pytest_tvm.rewrites.lowering import NoFormError
from pytest_tvm.rewrites.recurrent import MAX_STEPS, unroll_recurrent

with mock.patch.dict(os.environ, ORT_DISABLE_TELEMETRY="1"):
    from pytest_tvm.backends.onnxruntime_session import Session

EXPORTS = ZOOS / "exports"


def differences(model, rewritten, feed):
    return compare(Session(model).run(feed), Session(rewritten).run(feed))


def operators(model):
    return [node.op_type for node in all_nodes(model.graph) if node.op_type != "Constant"]


def rnn(steps, **attributes):
    draw = Draw(0)
    operands = [draw.fed(*steps, 2), draw.floats(1, 4, 2), draw.floats(1, 4, 4)]
    return one_node("RNN", operands, "yh", hidden_size=4, **attributes)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_form_keeps_the_results_and_the_signature(family):
    changed = 0
    for seed in range(6):
        rewrite, model, feed = drawn(family, seed)
        before = copy_of(model)
        rewritten = rewrite(model)
        assert model == before
        assert rewritten.graph.input == model.graph.input
        assert [v.name for v in rewritten.graph.output] == [v.name for v in model.graph.output]
        assert not any(node.domain for node in all_nodes(typed(rewritten).graph))
        assert not differences(model, rewritten, feed), f"seed {seed}"
        changed += rewritten != model
    assert changed


@pytest.mark.parametrize("op", ["LSTM", "GRU", "RNN"])
def test_the_batch_may_come_first(op):
    """onnxruntime lacks this layout, so it runs the other one on transposed values."""
    for seed in range(3):
        _, model, feed = drawn(op, seed)
        expected = Session(model).run(feed)
        model.opset_import[0].version = 14
        model.graph.node[0].attribute.append(onnx.helper.make_attribute("layout", 1))
        feed = {name: x.swapaxes(0, 1) if x.ndim == 3 else x for name, x in feed.items()}
        model = frozen(model, {name: x.shape for name, x in feed.items()})
        expected = {n: np.moveaxis(y, -2, 0) for n, y in expected.items()}
        assert not compare(expected, Session(unroll_recurrent(model)).run(feed))


@pytest.mark.parametrize(
    "rewrite", [unroll_recurrent, unfuse_contrib, lower_classical, apply_equivalents]
)
def test_a_model_that_needs_nothing_stays_as_it_is(rewrite):
    model = proto("""(float[N,2,H,W] x) => (float[N,2,?,?] y, int64[1] n)
      <float two = {2}, float[4] twice = {1, 1, 2, 2}, int64[1] first = {0}> {
      a = Pow (x, two)
      b = Resize (a, "", twice)
      y = MaxPool <kernel_shape = [2, 2]> (b)
      s = Shape (x)  d = Gather (s, first)  n = Mul (d, d) }""")
    assert rewrite(model) == model


def test_only_the_nodes_that_need_it_and_the_operators_asked_for_change():
    model = proto("""(float[3] x) => (bool[3] y) <float f = {2}, int64 i = {2}> {
      a = Pow (x, f)  b = Pow (a, i)  c = Relu (b)  d = Celu (c)
      y = IsInf <detect_negative = 0> (d) }""")
    assert operators(apply_equivalents(model, ["Pow"])) == "Pow Cast Pow Relu Celu IsInf".split()
    assert {"Cast", "And", "Relu"} <= set(operators(apply_equivalents(model)))
    assert "Relu" not in operators(apply_equivalents(model, ["Relu"]))
    assert {"Relu", "Celu"} & set(operators(expand_function_bodies(model, ["Celu"]))) == {"Relu"}
    assert not {"Relu", "Celu"} & set(operators(expand_function_bodies(model)))


def test_branches_that_use_the_same_names_keep_their_own_types():
    model = proto("""(float[3] x, bool c) => (float[3] y) <int64 e = {2}> {
      y = If <then_branch = t () => (float[3] r) { a = Neg (x)  r = Pow (a, e) },
              else_branch = f () => (float[3] r) {
                a = Cast <to = 7> (x)  p = Pow (a, e)  r = Cast <to = 1> (p) }> (c) }""")
    rewritten = apply_equivalents(model)
    assert operators(rewritten) == "If Neg Cast Pow Cast Mul Cast".split()
    for taken in True, False:
        feed = {"x": np.array([1.5, -2.5, 3], np.float32), "c": np.array(taken)}
        assert not differences(model, rewritten, feed)


def test_a_node_in_a_local_function_is_found():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 18, "my" : 1]>
      g (float[3] x) => (float[3] y) { y = my.Act (x) }
      <domain: "my", opset_import: ["" : 18]> Act (a) => (b) { b = Celu (a) }""")
    rewritten = expand_function_bodies(model, ["Celu"])
    assert "Elu" in operators(rewritten)
    assert not differences(model, rewritten, {"x": Draw(0).floats(3)})


@pytest.mark.parametrize("family", ["LSTM", "Attention", "MatMulNBits", "QLinearConv"])
def test_weights_on_disk_are_neither_read_nor_moved(family, tmp_path):
    rewrite, model, feed = drawn(family, 0)
    hollow, path, data = copy_of(model), tmp_path / "weights", b""
    for tensor in (each for each in hollow.graph.initializer if len(each.dims) > 1):
        raw = numpy_helper.to_array(tensor).tobytes()
        tensor.ClearField("raw_data")
        point_at(tensor, str(path), len(data), len(raw))
        data += raw
    rewritten = rewrite(hollow)
    assert all(
        tensor in rewritten.graph.initializer
        for tensor in hollow.graph.initializer
        if tensor.external_data
    )
    assert rewritten.graph.input == model.graph.input
    path.write_bytes(data)
    assert not differences(model, rewritten, feed)


@pytest.mark.parametrize(
    ("rewrite", "model", "reason"),
    [
        (unroll_recurrent, rnn(["S", 1])[0], "the number of steps is not fixed"),
        (unroll_recurrent, rnn([MAX_STEPS + 1, 1])[0], f"only 1 to {MAX_STEPS} are unrolled"),
        (unroll_recurrent, rnn([2, 1], activations=["Swish"])[0], "activation .*Swish"),
        (
            unfuse_contrib,
            one_node(
                "Attention",
                [Draw(0).fed(1, 2, 4), np.ones((4, 12), "f")],
                domain=MICROSOFT,
                num_heads=1,
                do_rotary=1,
            )[0],
            "attribute .do_rotary. has no plain form",
        ),
        (
            lower_classical,
            one_node(
                "LinearClassifier",
                [Draw(0).fed(1, 1)],
                "ls",
                domain=ML,
                coefficients=[1.0, 2.0],
                classlabels_strings=["a", "b"],
            )[0],
            "its labels are strings",
        ),
        (
            lambda model: expand_function_bodies(model, ["Det"]),
            one_node("Det", [Draw(0).fed(2, 2)])[0],
            "ONNX gives it no function body",
        ),
        (
            apply_equivalents,
            proto("""(float s, int64 n) => (float y) { [it] y = Loop (n, "", s) <body =
              b (int64 i, bool c, float t) => (bool d, float u) { d = Not (c)  u = Neg (t) }> }"""),
            "its trip count is not a constant",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_node_and_the_reason(rewrite, model, reason):
    named = f"^{model.graph.node[0].op_type} .it. cannot be rewritten: .*{reason}"
    with pytest.raises(NoFormError, match=named):
        rewrite(model)


def test_a_list_of_dicts_becomes_a_table_under_the_same_name():
    model = onnx.load(EXPORTS / "tabular/sklearn_forest.onnx")
    feed = {"X": Draw(0).floats(5, 6)}
    expected = Session(model).run(feed)
    rows = [list(each.values()) for each in expected["output_probability"]]
    expected["output_probability"] = np.array(rows, np.float32)
    for rewritten in without_zipmap(model), lower_classical(model):
        onnx.checker.check_model(rewritten, full_check=True)
        assert not compare(expected, Session(rewritten).run(feed))


def test_other_rewrites_keep_a_list_of_dicts():
    model = onnx.load(EXPORTS / "tabular/sklearn_forest.onnx")
    model.graph.node.extend(proto(RELU.replace("(x)", "(X)")).graph.node)
    assert expand_function_bodies(model, ["Relu"]).graph.output == model.graph.output


@pytest.mark.parametrize(
    "name",
    """constant_value_ints constantofshape_scalar constantofshape_vector_gather dropout_mask_dtype
    loop_fixed_trip_count maxpool_same_lower_odd pow_int resize_channels_last
    splittosequence_uneven_chunk""".split(),
)
def test_tvm_gets_an_equivalent_right(name, lab):
    model = onnx.parser.parse_model((ZOOS / "corpus" / f"{name}.onnxtxt").read_text("utf-8"))
    rewritten = every_equivalent(model)
    inputs = {v.name: v.type.tensor_type for v in model.graph.input}
    feed = {
        name: (9 * Draw(0).floats(*(dim.dim_value for dim in tensor.shape.dim))).astype(
            onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        )
        for name, tensor in inputs.items()
    }
    assert not differences(model, rewritten, feed)
    onnx.save(rewritten, lab.folder / "m.onnx")
    assert lab.check(lab.folder / "m.onnx").status == "passed"


def test_tvm_runs_an_unrolled_lstm_with_a_symbolic_batch(lab):
    model = frozen(onnx.load(EXPORTS / "speech/lstm_kws_ts.onnx"), {"mfcc": ["batch", 2, 13]})
    onnx.save(unroll_recurrent(model), lab.folder / "m.onnx")
    assert lab.check(lab.folder / "m.onnx", shape_mode="dynamic").status == "passed"
