"""TVM gets the plain forms right: each against onnxruntime's result for the original."""

import numpy as np
import onnx
import pytest
from edge_feeds import edge_pair, faults_in_tvm
from forms_kit import FAMILIES
from harness_kit import ZOOS
from rewrite_traps import FOLDER, TRAPS, feeds_of, normal, trap
from size_programs import STEPS, edge_sizes, size_program

from pytest_tvm.cli import main
from pytest_tvm.models.graph import frozen
from pytest_tvm.models.loading import load_model
from pytest_tvm.rewrites.classical import lower_classical
from pytest_tvm.rewrites.fold.folding import fold
from pytest_tvm.rewrites.fused import unfuse_contrib
from pytest_tvm.rewrites.recurrent import unroll_recurrent

#: These forms keep their operator, and ONNX leaves open what it does on such a feed: where a NaN
#: sorts, in which type float16 is added up, and what the mean of no integers is.
LEFT_TO_TVM = {
    **dict.fromkeys(["MaxPool", "TopK"], "nan"),
    "AveragePool": "large: x0 0",
    "ReduceMean": "N=0",
}


@pytest.fixture(autouse=True)
def _on_the_release_that_the_forms_are_written_for(lab):
    lab.check("(float[1] x) => (float[1] y) { y = Neg (x) }")
    if lab.is_on("0.25") or lab.is_on("0.26"):
        pytest.skip("older releases have faults in the plain operators too")


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_on_edge_feeds(family, lab):
    types = [np.float32, np.float16, np.float32, np.float64]
    pairs = {str(seed): edge_pair(family, seed, floats) for seed, floats in enumerate(types)}
    pairs = {seed: pair for seed, pair in pairs.items() if pair[0] != pair[1]}
    for *_, feeds in pairs.values():
        feeds.pop(LEFT_TO_TVM.get(family), None)
    for seed, found in faults_in_tvm(lab, pairs).items():
        assert not any(found.values()), f"seed {seed}: {found}"


@pytest.mark.parametrize("step", STEPS)
def test_fold_on_edge_sizes(step, lab):
    pairs = {}
    for seed in range(STEPS.index(step), 4 * len(STEPS), len(STEPS)):
        model = size_program(seed, 1)
        pairs[str(seed)] = model, fold(model), edge_sizes(step)
    for seed, found in faults_in_tvm(lab, pairs).items():
        assert found
        assert not any(found.values()), f"seed {seed}: {found}"


@pytest.mark.parametrize("name", TRAPS)
def test_adapt_writes_a_right_file_or_none(name, lab):
    out = lab.folder / "adapted.onnx"
    status = main(["adapt", str(FOLDER / f"{name}.onnxtxt"), "-o", str(out)])
    assert (status, out.exists()) in [(0, True)] + [(1, False)] * (TRAPS[name][0] is None)
    if out.exists():
        found = faults_in_tvm(lab, {name: (trap(name), onnx.load(out), feeds_of(name))})
        assert found == {name: dict.fromkeys(feeds_of(name))}


def test_a_resize_that_is_wrong_at_odd_sizes_is_mended_or_frozen(lab):
    path, out = ZOOS / "edges" / "half_scale_odd.onnxtxt", lab.folder / "adapted.onnx"
    assert main(["adapt", str(path), "-o", str(out)]) == 0
    original, adapted = load_model(path), onnx.load(out)
    [declared] = adapted.graph.input
    dims = declared.type.tensor_type.shape.dim
    shape = [dim.dim_value or size for dim, size in zip(dims, (1, 3, 375, 501), strict=True)]
    feeds = {"odd": {declared.name: normal(*shape)}}
    assert faults_in_tvm(lab, {"": (original, adapted, feeds)}) == {"": {"odd": None}}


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
