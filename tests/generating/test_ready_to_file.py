"""What a reproducer folder gives to someone who would mend TVM."""

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from harness_kit import CRASH, MISMATCH, proto

from pytest_tvm.core.case import ShapeSet
from pytest_tvm.core.result import Gravity, Result, Status
from pytest_tvm.models.graph import all_nodes
from pytest_tvm.report.causes import group_by_cause
from pytest_tvm.reproducer.model_code import model_code
from pytest_tvm.reproducer.regression import write_regression_test
from pytest_tvm.reproducer.specification import specification_of

ONE = ShapeSet({"N": 1})
#: Right in TVM, so a pipeline makes it fail.
SCALED = "(float[N,3] x) => (float[N,3] y) <float s = {2.5}> { m = Mul (x, s)  y = Relu (m) }"


@pytest.mark.slow
def test_regression_tests_fail_where_tvm_is_wrong_and_pass_where_it_is_right(lab, tmp_path):
    for kind, graph in (("wrong", MISMATCH), ("right", SCALED)):
        found = lab.check(graph, pipeline="generating.batch_one:wrong", shape_sets=(ONE,)).finding
        for pipeline in ("default", "fused"):  # TVM's own helper cannot run the second
            toolchain = replace(found.trial.toolchain, pipeline=pipeline)
            trial = replace(found.trial, toolchain=toolchain)
            finding = replace(found, trial=trial)
            write_regression_test(finding, f"{kind}-{pipeline}", finding.model, tmp_path)
            test = (tmp_path / "regression.py").rename(tmp_path / f"test_{kind}_{pipeline}.py")
            assert ("check_correctness(" in test.read_text()) == (pipeline == "default")
    command = [sys.executable, "-m", "pytest", "-v", "--tb=line", "--disable-plugin-autoload"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    outcomes = re.findall(r"::test_(wrong|right)_\w+ (PASSED|FAILED)", output.stdout)
    assert outcomes == 2 * [("right", "PASSED")] + 2 * [("wrong", "FAILED")]
    assert output.stdout.count("AssertionError") >= 1


def test_a_model_is_written_as_code_that_builds_it_again():
    model = proto(CRASH)
    model.graph.node[0].input[0] = model.graph.input[0].name = "\"'); raise SystemExit #\n"
    names = {"np": np, "onnx": onnx, "helper": onnx.helper, "TensorProto": onnx.TensorProto}
    exec(model_code(model, keeps_initializers=True), names)
    graph = names["model"].graph
    assert graph.input == model.graph.input
    # The builder sorts a node's attributes, and so the branches.
    assert sorted(map(_essence, all_nodes(graph))) == sorted(map(_essence, all_nodes(model.graph)))
    values = [onnx.numpy_helper.to_array(each).tolist() for each in graph.initializer]
    assert values == [1000, [1], [400000000000]]


def _essence(node):
    numbers = [(each.name, each.i) for each in node.attribute]
    return node.op_type, list(node.input), list(node.output), sorted(numbers)


def test_the_specification_is_that_of_the_models_opset(lab):
    finding = lab.check(MISMATCH, 11).finding
    specification = specification_of(finding, finding.seen_in)
    assert specification.url == "https://onnx.ai/onnx/operators/onnx__MaxPool.html#maxpool-11"
    assert "auto_pad: auto_pad must be" in specification.words


def test_wrong_results_lead_and_nan_is_last():
    def case(model, cause, status, **fields):
        return Result(id=f"{model}::a", model=model, cause=cause, status=status, **fields)

    cases = [
        case("zoo/a.onnx", "nan", Status.MISMATCH, gravity=Gravity.NAN_ONLY),
        case("generated::1", "limit", Status.IMPORT_ERROR, gravity=Gravity.STATED_LIMIT),
        case("generated::2", "error", Status.COMPILE_ERROR),
        case("generated::3", "error", Status.COMPILE_ERROR),
        case("generated::4", "wrong", Status.MISMATCH),
    ]
    order = [cause.example.cause for cause in group_by_cause(cases)]
    assert order == ["wrong", "error", "limit", "nan"]
