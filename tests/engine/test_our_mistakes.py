"""An error in the plugin's own code is never TVM's, never a skip, and never a pass."""

import pytest
from harness_kit import IMPORT_ERROR, MISMATCH, RELU, UNSUPPORTED
from planted_typos import typo_in

from pytest_tvm.cli import main

ROUNDS = "(float16[64,64] x) => (float16[64,64] y) { a = MatMul (x, x)  y = Sin (a) }"
PLACES = [
    ("worker.prepare.worth:caveats", RELU, ()),
    ("models.weights:put_weights_back", RELU, ("--tvm-opsets=21",)),
    ("rewrites.lowering:lower", UNSUPPORTED, ("--tvm-rewrite=expand",)),
    ("backends.builds:release_memory", RELU, ()),
    ("backends.passes:PassWatcher.before", RELU, ()),
    ("backends.devices.values:to_tvm", RELU, ()),
    ("backends.devices.values:from_tvm", RELU, ()),
    ("models.compare:compare_value", RELU, ()),
    ("backends.builds:Builds.exposing", ROUNDS, ()),
    ("worker.measure:_undisturbed", RELU, ("--tvm-measure",)),
    ("backends.passes:write_ir", MISMATCH, ()),
    ("models.validity:later_opset_values", IMPORT_ERROR, ()),
    ("reproducer.issue:write_issue", UNSUPPORTED, ()),
    ("plugin.hooks:hook_comparison", RELU, ()),
]


@pytest.mark.parametrize(("place", "graph", "options"), PLACES, ids=[each[0] for each in PLACES])
def test_a_typo_is_a_plugin_error_with_its_traceback(project, place, graph, options):
    project.add("m.onnx", graph)
    with typo_in(place, project.worker):
        result = project.run(
            "--tvm-reduce=0", "--tvm-baseline=b", "--tvm-update-baseline", *options
        )
    [case] = project.cases().values()
    assert (case["status"], result.ret) == ("plugin-error", pytest.ExitCode.TESTS_FAILED)
    result.stdout.fnmatch_lines(["*Error: name 'tpyo' is not defined*"])
    assert not list(project.path.rglob("ISSUE.md"))
    assert "m.onnx::" not in (project.path / "b").read_text()


def test_adapt_verifies_nothing_where_it_could_not_look_at_the_nodes(project, capsys):
    project.add("m.onnx", ROUNDS)
    with typo_in("backends.builds:Builds.exposing", project.worker):
        assert main(["adapt", "zoo/m.onnx", "-o", "out.onnx"]) == 2
    assert "tpyo" in capsys.readouterr().err
    assert not (project.path / "out.onnx").exists()
