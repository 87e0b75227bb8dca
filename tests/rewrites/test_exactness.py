"""Rewrites keep onnxruntime's results at edge sizes and values, in TVM too, or they refuse."""

import numpy as np
import onnx
import pytest
from edge_feeds import edge_pair, faults_in_tvm
from forms_kit import FAMILIES, drawn
from plain_pairs import faults, in_onnxruntime
from rewrite_traps import FOLDER, TRAPS, feeds_of, normal, trap
from size_programs import STEPS, edge_sizes, size_program

from pytest_tvm.core.errors import RewriteError
from pytest_tvm.rewrites.equivalents import apply_equivalents
from pytest_tvm.rewrites.fold.folding import fold
from pytest_tvm.rewrites.fused import unfuse_contrib
from pytest_tvm.rewrites.lowering import NoFormError

#: These hand all their attributes on to the node that takes their place.
PASS_ON = {"AveragePool", "MaxPool", "ReduceMean", "ScatterElements", "TopK"}
PASS_ON |= {"ConvInteger", "QLinearConv"}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_form_is_exact_on_edge_feeds(family):
    for seed, floats in enumerate([np.float32, np.float16]):
        if (family, floats) == ("ScatterElements", np.float16):
            continue  # onnxruntime's ScatterND reduces no float16, so the rewrite is refused
        found = faults(*edge_pair(family, seed, floats))
        assert found or floats is np.float16  # for which onnxruntime lacks some kernels
        assert not any(found.values()), f"seed {seed}: {found}"


@pytest.mark.parametrize("step", STEPS)
def test_fold_is_exact_on_edge_sizes(step):
    for seed in range(STEPS.index(step), (12 if step == "sliced" else 2) * len(STEPS), len(STEPS)):
        model = size_program(seed, 1)
        found = faults(model, fold(model), edge_sizes(step))
        assert found
        assert not any(found.values()), f"seed {seed}: {found}"


def test_an_attribute_that_a_form_does_not_know_is_refused():
    for family in sorted(FAMILIES.keys() - PASS_ON):
        rewrite, model, _ = next(
            each for seed in range(9) if (each := drawn(family, seed))[0](each[1]) != each[1]
        )
        model.graph.node[0].attribute.append(onnx.helper.make_attribute("novel", 1))
        with pytest.raises(RewriteError, match=r"attribute.*novel"):
            rewrite(model)


def test_an_input_that_a_form_does_not_know_is_refused():
    rewrite, model, _ = drawn("GroupQueryAttention", 0)
    inputs = model.graph.node[0].input
    inputs.extend([""] * (11 - len(inputs)) + ["x0"])
    with pytest.raises(NoFormError, match='its input "x0" has no plain form'):
        rewrite(model)


def pair_of(name):
    return trap(name), TRAPS[name][0](trap(name)), feeds_of(name)


@pytest.mark.parametrize(
    "name", sorted(each.stem for each in FOLDER.iterdir() if TRAPS[each.stem][0])
)
def test_a_rewritten_trap_keeps_its_results(name):
    assert faults(*pair_of(name)) == dict.fromkeys(feeds_of(name))


@pytest.mark.lengthy
def test_tvm_gets_the_edges_right(lab):
    """The traps that only TVM shows, and a few forms. tests/long/test_forms.py has the rest."""
    lab.skip_before("0.27", "earlier releases cannot import some of them")
    traps = (
        "causal_mask_empty_past mha_f16_large onehotencoder_nan relu_hides_nan slice_above_table"
    )
    pairs = {name: pair_of(name) for name in traps.split()}
    pairs |= {family: edge_pair(family, 0) for family in ("HardSigmoid", "LinearClassifier")}
    for name, found in faults_in_tvm(lab, pairs).items():
        assert found
        assert not any(found.values()), name


@pytest.mark.parametrize(
    ("name", "rewrite", "reason"),
    [
        ("gqa_window_cache", unfuse_contrib, 'attribute "sliding_window_cache" has no plain form'),
        ("loop_break", apply_equivalents, "it may end before its trip count"),
    ],
)
def test_a_trap_without_an_exact_form_is_refused(name, rewrite, reason):
    with pytest.raises(NoFormError, match=reason):
        rewrite(trap(name))


@pytest.mark.parametrize("length", [0, 2, 4, 6, 10])
def test_sizes_that_do_not_broadcast_are_still_refused(length):
    feed = {"past": normal(1, 2), "x": normal(1, 3), "mask": normal(1, length)}
    model = trap("mask_wrong_length")
    assert [in_onnxruntime(each)(feed) for each in (model, fold(model))] == [None, None]
