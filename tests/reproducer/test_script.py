"""repro.py exits 1 for its own fault, 0 without it, and 125 for anything else."""

import pytest
from harness_kit import IMPORT_ERROR, MISMATCH, UNSUPPORTED

from pytest_tvm.core.jobs import RunScript
from pytest_tvm.reproducer.script import render_script

LOAD = "mod = from_onnx(model, shape_dict=shapes)"
RUN = 'actual = relax.VirtualMachine(executable, device)["main"](*arguments)'


def raising(kind, op="Pow", message="other words"):
    """A line that fails inside a library, while that holds a node."""
    code = f"def convert(node): raise {kind}({message!r})\nconvert(make({op!r}, [], []))"
    return f"exec({code!r}, {{'make': onnx.helper.make_node}})"


@pytest.fixture
def script_of(lab):
    def prepare(graph):
        finding = lab.check(graph).finding
        script, _ = render_script(finding, finding.model, lab.folder, is_private=False)

        def status(old="", new="", *, alone=True):
            assert old in script
            (lab.folder / "repro.py").write_text(script.replace(old, new))
            return lab.judge.ask(RunScript(lab.folder / "repro.py", lab.folder, 60, alone=alone))

        return finding, status

    return prepare


def test_an_error_counts_by_its_class_its_stage_and_its_operator(script_of):
    finding, status = script_of(IMPORT_ERROR)
    kind = f"type({finding.error!r}, (Exception,), dict(__module__=str()))"
    assert status() == 1
    assert status(LOAD, raising(kind)) == 1
    assert status(LOAD, raising(kind, "PowerSet")) == 125
    assert status(LOAD, raising("KeyError")) == 125
    assert status(LOAD, f"raise {kind}()") == 125
    assert status(LOAD, "mod = renamed(model)") == 125
    assert status("shapes = None", raising(kind)) == 125
    assert status("run.returncode", "run.renamed") == 125
    assert status("Pow (x, e)", "Neg (x)") == 0


def test_another_missing_operator_is_another_problem(script_of):
    _, status = script_of(UNSUPPORTED)
    assert status() == 1
    assert status(LOAD, f"import size_programs; {LOAD}") == 125  # only pytest's path has it
    assert status(LOAD, f"model.graph.node[0].op_type = 'Celu2'; {LOAD}") == 125


def test_wrong_outputs_count_by_their_kind(script_of):
    _, status = script_of(MISMATCH)
    assert status() == 1
    assert status(RUN, "actual = expected[0]") == 0
    assert status(RUN, "actual = expected[0] + 1") == 125
    assert status(RUN, raising("ValueError")) == 125
    assert status("got.shape !=", "gott.shape !=") == 125


@pytest.mark.slow
def test_a_crash_is_not_the_exception_that_was_reported(script_of):
    _, status = script_of(IMPORT_ERROR)
    assert status(LOAD, "__import__('os').abort()", alone=False) == 125


@pytest.mark.parametrize("text", ["raise SystemExit(0)", "raise SystemExit(125)"])
def test_a_script_that_does_not_show_the_fault_is_not_verified(project, monkeypatch, text):
    written = "pytest_tvm.reproducer.folder.render_script"
    monkeypatch.setattr(written, lambda *args, **options: (text, []))
    project.add("m.onnx", UNSUPPORTED)
    project.run("--tvm-reduce=0", "--tvm-findings=1")
    [case] = project.cases().values()
    assert case["reduction"]["verified"] == "not verified"
