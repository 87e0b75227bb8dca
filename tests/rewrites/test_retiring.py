"""Each equivalent exists for a fault of TVM's. A release that mends one fails its test here."""

import pytest
from harness_kit import ZOOS

from pytest_tvm.models.loading import load_model
from pytest_tvm.models.signature import signature_of
from pytest_tvm.rewrites.equivalents import EQUIVALENTS, ON_REQUEST, apply_equivalents

#: Each is named after its operator, and its first line says what TVM does wrong.
EXAMPLES = sorted((ZOOS / "equivalents").iterdir())


def operator_in(path):
    return path.stem.partition("_")[0]


def test_each_equivalent_has_an_example_that_it_rewrites():
    assert set(map(operator_in, EXAMPLES)) == {*EQUIVALENTS, *ON_REQUEST}
    for path in EXAMPLES:
        model = load_model(path)
        assert apply_equivalents(model, [operator_in(path)]) != model, path.name


@pytest.mark.slow
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_tvm_still_needs_the_equivalent(path, lab):
    rewrite = f"equivalents.{operator_in(path)}"
    mode = "dynamic" if signature_of(load_model(path)).is_symbolic else "static"
    plain = lab.check(path, shape_mode=mode)
    lab.skip_before("0.27", "older releases have other faults")
    assert plain.finding, f"TVM runs this now. Drop that part of {rewrite} with the older releases."
    assert lab.check(path, shape_mode=mode, rewrite=rewrite).status == "passed"
