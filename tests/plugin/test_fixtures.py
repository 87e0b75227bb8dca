import pytest
from harness_kit import BATCHED_RELU, MISMATCH, RELU, UNSUPPORTED, model_text

HEAD = f"""
import numpy as np, onnx.parser, pytest
from hypothesis import given, settings
from pytest_tvm import TvmCase, TvmResult, strategies
RELU, BATCHED, UNSUPPORTED = {tuple(map(model_text, (RELU, BATCHED_RELU, UNSUPPORTED)))!r}
"""


def test_the_fixtures_need_no_option(project):
    project.add("relu.onnx", BATCHED_RELU)
    project.pytester.makepyfile(
        test_own=HEAD
        + """
@pytest.mark.tvm(models="zoo", opsets=[13], dims={"N": [1, 4]}, shape_modes=["static"])
def test_marked(tvm_case):
    result = tvm_case.run()
    assert isinstance(tvm_case, TvmCase) and isinstance(result, TvmResult)
    assert (result.actual["y"] == np.maximum(result.inputs["x"], 0)).all()

@pytest.mark.parametrize("kind", ["text", "proto", "path"])
def test_forms(tvm_check, kind):
    model = {"text": BATCHED, "proto": onnx.parser.parse_model(BATCHED), "path": "zoo/relu.onnx"}
    result = tvm_check(model[kind], inputs={"x": [[-1, 2, 3]]}, shape_modes=["static"])
    assert result.actual["y"].tolist() == [[0, 2, 3]]

@settings(max_examples=8, database=None, derandomize=True)
@given(strategies.inputs(BATCHED))
def test_given(tvm_check, feed):
    assert tvm_check(BATCHED, feed).actual["y"].shape == feed["x"].shape

def test_fault(tvm_check):
    tvm_check(UNSUPPORTED)

def test_wrong_dtype(tvm_check):
    tvm_check(RELU, {"x": np.ones((2, 3))})

def test_wrong_setting(tvm_check):
    tvm_check(RELU, opset=13)

def test_wrong_target(tvm_check):
    tvm_check(RELU, targets=["lvm"])

def test_nameless_inputs(tvm_check):
    tvm_check(RELU, np.ones((2, 3), "f"))

def test_fractions_for_integers(tvm_check):
    tvm_check(BATCHED.replace("float", "int32"), {"x": [[0.5, 1, 2]]})

def test_given_inputs_and_dims_both_run(tvm_check):
    result = tvm_check(BATCHED, {"x": [[1, 2, 3]]}, dims={"N": 4}, shape_modes=["static"])
    assert result.inputs["x"].shape == (1, 3)
    assert "more were generated" in result.notes[0]

def test_other_inputs_follow_dims(tvm_check):
    model = BATCHED.replace("x)", "x, float[M] z)", 1)
    result = tvm_check(model, {"x": [[1, 2, 3]]}, dims={"M": 9}, shape_modes=["static"])
    assert result.inputs["z"].shape == (9,)

def test_no_models(tvm_case):
    tvm_case.run()
"""
    )
    result = project.pytest()
    result.assert_outcomes(passed=8, failed=6, skipped=1)
    result.stdout.fnmatch_lines(
        [
            "reproducer:   tvm-results/repro/celu-unsupported-*verified",
            "rerun:        pytest test_own.py::test_fault --tvm-out=tvm-results/rerun",
            'invalid-model: The given input "x" is float32[[]2,3[]], but its value is float64.',
            "tvm_check: unknown key 'opset'. Did you mean 'opsets'?",
            "TVM does not accept the target 'lvm'*",
            "invalid-model: The given inputs have no names*",
            'invalid-model: The value given for input "x" does not fit it: int32 cannot hold*',
        ]
    )
    statuses = project.statuses()
    assert statuses["test_own.py::test_marked[zoo/relu.onnx-opset13-N=4-static]"] == "passed"
    assert statuses["test_own.py::test_fault::opset18-static"] == "unsupported"
    assert sum("test_given::" in case_id for case_id in statuses) == 2
    assert project.ids("test_own.py::test_fault") == ["test_own.py::test_fault"]


@pytest.mark.slow
def test_own_tests_share_the_baseline_and_work_under_xdist(project):
    project.add("celu.onnx", UNSUPPORTED)
    project.pytester.makepyfile(
        test_own=HEAD
        + """
@pytest.mark.tvm(models="zoo")
def test_case(tvm_case):
    result = tvm_case.run()
    assert result.status == "unsupported"
    result.assert_ok()
"""
    )
    project.pytest("--tvm-baseline=known.toml", "--tvm-update-baseline", "--tvm-reduce=0")
    project.pytest("--tvm-baseline=known.toml", "-n", "1").assert_outcomes(xfailed=1)
    assert [case["baseline"] for case in project.cases().values()] == ["known"]


def test_hooks_give_inputs_and_judge_outputs(project):
    expected = {
        "accepted": "passed",
        "broken": "invalid-model",
        "given": "passed",
        "refused": "mismatch",
        "rejected": "mismatch",
        "skipped": "skipped",
        "untouched": "passed",
    }
    for name in expected:
        project.add(f"{name}.onnx", MISMATCH if name == "accepted" else RELU)
    project.pytester.makeconftest("""
        import pytest

        def pytest_tvm_inputs(case):
            if "skipped" in case.model:
                pytest.importorskip("no_such_tokenizer")
            if "given" in case.model:
                return {"x": [[1, 2, 3], [4, 5, 6]]}

        def pytest_tvm_compare(case, expected, actual):
            assert "rejected" not in case.model, "top class differs"
            if "refused" in case.model:
                pytest.fail("no")
            if "broken" in case.model:
                actual["logits"]
            if "given" in case.model:
                case.path.with_name(f"sum-{actual['y'].sum():g}").touch()
            return True if "accepted" in case.model else None
    """)
    result = project.run("--tvm-explore=3")
    result.stdout.fnmatch_lines(
        [
            "invalid-model: Your hook pytest_tvm_compare failed at conftest.py:14 with KeyError*",
            "mismatch: pytest_tvm_compare rejects the outputs: top class*",
        ]
    )
    assert project.statuses() == {
        f"zoo/{name}.onnx::opset18-{kind}": status
        for name, status in expected.items()
        for kind in ("static", "explore")
    }
    assert "accepts this" in project.cases()["zoo/accepted.onnx::opset18-static"]["notes"][0]
    assert (project.zoo / "sum-21").exists()
