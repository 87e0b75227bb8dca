import pytest
from harness_kit import RELU

LOADED = """
import sys

def loaded(*names):
    return [name for name in names if name in sys.modules]
"""


def test_unused_it_imports_nothing_writes_nothing_and_says_nothing(project):
    test = 'def test_it():\n    assert not loaded("tvm", "onnx", "onnxruntime", "numpy", "msgspec")'
    project.pytester.makepyfile(LOADED + test)
    result = project.pytest("-q", "-p", "no:cacheprovider", own_process=True)
    result.assert_outcomes(passed=1)
    assert "tvm" not in result.stdout.str().lower()
    assert not (project.path / "tvm-results").exists()


@pytest.mark.lengthy
def test_a_tvm_that_cannot_be_imported_stops_the_run_and_blames_no_model(project):
    project.add("a.onnx", RELU)
    project.add("b.onnx", RELU)
    (project.path / "tvm.py").write_text("raise ImportError('undefined symbol')")
    project.pytester.syspathinsert()
    result = project.pytester.runpytest_inprocess("--tvm-models=zoo")  # with a host of its own
    assert result.ret == 4
    result.stdout.fnmatch_lines(["TVM or onnxruntime cannot be imported: *undefined symbol"])
    result.assert_outcomes(errors=1)
