"""Regressions and mends, planted in copies of TVM, and those between its releases."""

import sys
import time

import pytest
from harness_kit import MODELS
from tvm_copies import FRONTEND, RENAMED, copy_of_tvm

UNARY, BINARY = (f"relax/transform/legalize_ops/{name}.py" for name in ("unary", "binary"))
#: operator: the file, and an edit to it. The first four have a known wrong result already.
PLANTED = {
    "ScatterElements": (FRONTEND, "inputs[1], inputs[2], axis=axis", "inputs[1], inputs[2]"),
    "ArgMax": (FRONTEND, "keepdims, relax.op.argmax)", "keepdims, relax.op.argmin)"),
    "Clip": (FRONTEND, "topi.minimum, results, hi)", "topi.maximum, results, hi)"),
    "IsInf": (UNARY, "(topi.isinf,", "(topi.isnan,"),
    "Selu": (FRONTEND, "relax.const(-alpha) * relax.op", "relax.const(alpha) * relax.op"),
    "DepthToSpace": (FRONTEND, "[0, 1, 4, 2, 5, 3]", "[0, 1, 4, 3, 5, 2]"),
    "Ceil": (UNARY, "(topi.ceil,", "(topi.round,"),
    "BitwiseXor": (BINARY, "_binary(topi.bitwise_xor)", "_binary(topi.bitwise_or)"),
    "LessOrEqual": (BINARY, "_binary(topi.less_equal)", "_binary(topi.less)"),
    "LeakyRelu": ("topi/nn/elemwise.py", "value * calpha", "value * calpha * calpha"),
    "PRelu": ("topi/nn/elemwise.py", "xval * slope(", "-xval * slope("),
    "CumSum": ("topi/scan.py", "exclusive=exclusive,", "exclusive=False,"),
}
MENDS = """
def _is_inf(cls, bb, inputs, attr, params):
    x = inputs[0]
    is_positive = relax.op.greater(x, relax.const(0, x.ty.dtype))
    signs = (relax.const(bool(attr.get(f"detect_{s}", 1))) for s in ("positive", "negative"))
    return relax.op.logical_and(relax.op.isinf(x), relax.op.where(is_positive, *signs))

def _in_own_type(convert):
    def converting(cls, bb, inputs, attr, params):
        return relax.op.astype(convert(bb, inputs, attr, params), inputs[0].ty.dtype)
    return classmethod(converting)

IsInf._impl_v10 = classmethod(_is_inf)
Clip._impl_v1 = _in_own_type(Clip._impl_v1)
for _name in [each for each in vars(GridSample) if each.startswith("_impl_v")]:
    setattr(GridSample, _name, _in_own_type(getattr(GridSample, _name)))
"""


@pytest.fixture
def run(project, lab, monkeypatch, tmp_path):
    """Tests a copy against the installed TVM, and gives the exit status and the seconds."""
    if not lab.is_on("0.27"):
        pytest.skip("the edits are to TVM 0.27")

    def run(edits, *options, against=sys.prefix, **how):
        folder = copy_of_tvm(tmp_path / str(time.monotonic_ns()), edits, **how)
        with monkeypatch.context() as patch:
            patch.setenv("PYTHONPATH", str(folder), prepend=":")
            began = time.monotonic()
            result = project.pytest(f"--tvm-against={against}", "-q", *options, own_process=True)
        return result.ret, time.monotonic() - began

    return run


def news_in(project):
    faults = (fault for case in project.report()["cases"] for fault in case["findings"])
    return {
        (f["cause"], (f["culprit"] or {}).get("op")) for f in faults if f["baseline"] != "known"
    }


@pytest.mark.parametrize("seed", [2511, 2512, 2513])
@pytest.mark.parametrize("edits", [{}, RENAMED], ids=["unchanged", "cosmetic"])
def test_a_copy_that_does_the_same_is_green(run, edits, seed):
    status, seconds = run(edits, "--tvm-generate=500", f"--tvm-seed={seed}")
    print(f"500 graphs took {seconds:.0f} s")
    assert status == 0


@pytest.mark.parametrize("op", PLANTED)
def test_a_planted_regression_is_found_with_no_hint(run, project, op):
    file, old, new = PLANTED[op]
    options = "--tvm-generate=2500", "--tvm-seed=2510", "-x"
    _, seconds = run({old: new}, *options, file=file)
    print(f"{op}: {project.report()['generated']['graphs']} graphs, {seconds:.0f} s")
    assert [name for _, name in news_in(project)] == [op]


def test_what_is_mended_is_listed_as_fixed_and_nothing_else_is(run, project):
    assert run({}, f"--tvm-models={MODELS / 'bugs'}", appended=MENDS)[0] == 0
    fixed = [case for case in project.report()["cases"] if case["baseline"] == "fixed"]
    assert {case["other_build"]["op"] for case in fixed} == {"IsInf", "Clip", "GridSample"}


def test_the_range_regression_is_found_from_the_release_before(run, project):
    assert run({}, f"--tvm-models={MODELS}", against="0.26")[0] == 1
    assert "Range" in {name for _, name in news_in(project)}
