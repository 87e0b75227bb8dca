"""TVM gets the plain forms right: each against onnxruntime's result for the original."""

import onnx
import onnxruntime
import pytest
from forms_kit import FAMILIES, drawn, typed
from harness_kit import ZOOS
from onnx import numpy_helper

from pytest_tvm.models.graph import frozen
from pytest_tvm.rewrites.classical import lower_classical
from pytest_tvm.rewrites.fused import unfuse_contrib
from pytest_tvm.rewrites.recurrent import unroll_recurrent


@pytest.fixture(autouse=True)
def _on_the_release_that_the_forms_are_written_for(lab):
    lab.check("(float[1] x) => (float[1] y) { y = Neg (x) }")
    if lab.is_on("0.25") or lab.is_on("0.26"):
        pytest.skip("older releases have faults in the plain operators too")


@pytest.mark.parametrize(("seed", "mode"), [(3, "dynamic"), (4, "dynamic"), (5, "static")])
def test_each_family(seed, mode, project):
    for family in FAMILIES:
        rewrite, model, feed = drawn(family, seed)
        outputs = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
        data = project.zoo / family.replace(":", "_") / "test_data_set_0"
        data.mkdir(parents=True)
        onnx.save(typed(rewrite(model)), data.parent / "model.onnx")
        for kind, arrays in ("input", feed.values()), ("output", outputs):
            for index, array in enumerate(arrays):
                onnx.save_tensor(numpy_helper.from_array(array), data / f"{kind}_{index}.pb")
    project.run(f"--tvm-shape-modes={mode}", "--tvm-findings=1")
    statuses = project.statuses()
    assert len(statuses) == len(FAMILIES)
    assert not {case: status for case, status in statuses.items() if status != "passed"}


@pytest.mark.parametrize(
    ("name", "rewrite", "shapes"),
    [
        ("quant/bert_ortopt", unfuse_contrib, {}),
        ("speech/lstm_kws_ts", unroll_recurrent, {"mfcc": ["batch", 9, 13]}),
        ("tabular/sklearn_forest", lower_classical, {}),
    ],
)
def test_an_export(name, rewrite, shapes, lab):
    model = frozen(onnx.load(ZOOS / "exports" / f"{name}.onnx"), shapes)
    onnx.save(rewrite(model), lab.folder / "m.onnx")
    assert lab.check(lab.folder / "m.onnx", shape_mode="dynamic").status == "passed"
