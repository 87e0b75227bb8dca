"""The exports at older opsets. They get a verdict, and the conversion brings no fault."""

import pytest
from harness_kit import ZOOS

from pytest_tvm.models.graph import opset_of
from pytest_tvm.models.loading import load_model

EXPORTS = sorted((ZOOS / "exports").rglob("*.onnx"))
#: With its LayerNormalization written out, onnxruntime rounds to float16 at other places.
UNCONVERTIBLE = {"vit_fp16": (13, 15)}


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.stem)
def test_an_export_fails_at_an_older_opset_only_where_it_fails_at_its_own(path, lab):
    def outcome(opset):
        verdict = lab.check(path, convert_to=opset)
        return verdict.status.value, verdict.finding and verdict.finding.seen_in.op

    own = outcome(None)
    older = {n: outcome(n) for n in (13, 15, 17) if n < opset_of(load_model(path))}
    print(f"{path.stem}: {own}, {older}")
    for opset in UNCONVERTIBLE.get(path.stem, ()):
        assert older.pop(opset) == ("unconvertible", None)
    assert older
    assert set(older.values()) <= {own, ("passed", None)}
