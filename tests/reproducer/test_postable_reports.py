"""What a stranger finds in a reproducer, and what a green run is worth."""

import errno
import os
import shutil
import zipfile

import numpy as np
import onnx
import pytest
from harness_kit import BATCHED_RELU, MISMATCH, PINNED, RELU, ZOOS, proto

from pytest_tvm.core.errors import UsageError


def folder_of(project, name):
    [case] = [case for case in project.cases().values() if name in case["model"]]
    return case, project.path / "tvm-results" / case["reproducer"]


def test_a_reproducer_can_be_posted_as_it_is(project):
    shutil.copy(ZOOS / "traps" / "weights_in_attributes.onnxtxt", project.zoo)
    model = proto(MISMATCH)
    model.doc_string = model.graph.node[0].doc_string = "made in /home/someone/secret"
    model.graph.node[0].metadata_props.add(key="stack_trace", value="/home/someone/x.py" * 2000)
    onnx.save(model, project.zoo / "pool.onnx")
    project.run().assert_outcomes(failed=2)

    for name in ("weights_in", "pool"):
        case, folder = folder_of(project, name)
        files = [file.read_bytes() for file in folder.rglob("*") if file.is_file()]
        for secret in (b"someone", b"41234", np.float32(41234.5).tobytes(), bytes(project.path)):
            assert not any(secret in data for data in files)
        assert not case["reduction"]["holds_weights"]
        assert "Save this as `repro.py` and run it." in (folder / "ISSUE.md").read_text()
    assert "\ny = MaxPool <auto_pad" in (folder / "ISSUE.md").read_text()


def test_what_cannot_be_pasted_comes_as_one_zip(project):
    numbers = ", ".join(["0.25"] * 20_000)
    project.add(
        "big.onnx",
        f"""(float[20000] x) => (float[20000] y) {{
        w = Constant <value_floats = [{numbers}]> ()  a = Add (x, w)  y = Celu (a) }}""",
    )
    project.run("--tvm-reduce=0")
    case, folder = folder_of(project, "big")
    issue = (folder / "ISSUE.md").read_text()
    assert len(issue) <= 65_536
    assert "Unpack the attached `attachment.zip`" in issue
    assert not case["reduction"]["holds_weights"]
    names = set(zipfile.ZipFile(folder / "attachment.zip").namelist())
    assert names >= {"repro.py", "model.onnx", "test_data_set_0/input_0.pb"}


@pytest.mark.slow
def test_a_dispute_is_said_in_the_message_and_the_issue(project):
    """onnxruntime puts NaN last; TVM and numpy take it for the largest. ONNX does not say."""
    graph = (
        "(float[4] x) => (int64[1] y) <float[4] h = {0, nan, 0, 0}> {a = Add (x, h) y = ArgMax (a)}"
    )
    project.add("m.onnx", graph)
    project.pytester.makepyfile(
        mine="""
        from tvm import relax
        from faulty_passes import rewriting

        def nan_wins(op, call, _):
            if op == "relax.argmax":
                is_nan = relax.op.astype(relax.op.isnan(call.args[0]), "float32")
                return relax.op.argmax(is_nan, 0, True)

        like_numpy = rewriting("NanWins", nan_wins)
        """
    )
    result = project.run("--tvm-pipeline=mine:like_numpy", "--tvm-reduce=0")
    case, folder = folder_of(project, "m.onnx")
    assert "the witnesses disagree" in case["message"]
    assert "**Check first:** the witnesses disagree" in (folder / "ISSUE.md").read_text()
    assert str(project.path) not in (folder / "repro.py").read_text()
    result.stdout.no_fnmatch_line("*would pass this output*")


@pytest.mark.slow
def test_a_corrected_cause_id_is_still_known_and_an_update_rewrites_it(project, lab):
    lab.skip_before("0.27", "the baseline was recorded on TVM 0.27")
    for name in ("minus_one_dim", "local_function", "cut_changes_the_fault"):
        lab.skip_if_mended(ZOOS / "traps" / f"{name}.onnxtxt", shape_mode="dynamic")
    shutil.copytree(ZOOS / "traps", "traps")
    shutil.copy(PINNED / "traps.toml", "old.toml")
    names = "minus_one_dim or local_function or cut_changes"
    options = ["--tvm-models=traps", "--tvm-baseline=old.toml", "-k", names]
    result = project.pytest(*options, "--tvm-update-baseline")
    assert result.ret == 0
    failures = [case for case in project.cases().values() if case["cause"]]
    assert [case["baseline"] for case in failures] == ["known"] * 3
    before, after = (
        file.read_text() for file in (PINNED / "traps.toml", project.path / "old.toml")
    )
    assert [(case["cause"] in after, f'"{case["cause"]}"' in before) for case in failures] == [
        (True, False)
    ] * 3


def test_a_pass_that_never_fires_is_warned_of(project):
    project.add("relu.onnx", RELU)
    project.add("erf.onnx", RELU.replace("Relu", "Erf"))
    (project.zoo / "tvm-zoo.toml").write_text('[models."erf.onnx"]\ntolerance = 0.01')
    pipelines = [f"--tvm-pipeline=faulty_passes:{name}" for name in ("unchanged", "tanh_gelu")]
    project.run(*pipelines).stdout.fnmatch_lines_random(
        [
            "pipeline faulty_passes:tanh_gelu changed the module in 1 of 2 cases",
            "warning: pipeline faulty_passes:unchanged changed the module in 0 of 2 cases, so *",
        ]
    )
    assert "**Warning:**" in (project.path / "tvm-results" / "summary.md").read_text()


def test_a_result_has_the_ir_before_and_after_the_pipeline(project):
    project.add("erf.onnx", RELU.replace("Relu", "Erf"))
    project.pytester.makepyfile("""
        import pytest

        @pytest.mark.tvm(models="zoo", pipelines=["faulty_passes:tanh_gelu"], tolerance=0.01)
        def test_it_fires(tvm_case):
            ir = tvm_case.run().ir
            assert ["R.erf" in ir[key] for key in ("imported", "after_pipeline")] == [True, False]
    """)
    project.pytest().assert_outcomes(passed=1)


def test_a_case_runs_at_the_size_in_its_id_whatever_a_hook_gives(project):
    project.add("m.onnx", BATCHED_RELU)
    project.pytester.makeconftest("def pytest_tvm_inputs(case):\n    return {'x': [[1, 2, 3]] * 5}")
    project.run("--tvm-dim=N=5,128", "--tvm-shape-modes=static").assert_outcomes(passed=2)
    large, small = project.cases().values()
    assert (small["shapes"], small["notes"]) == ({"x": [5, 3]}, [])
    assert large["shapes"] == {"x": [128, 3]}
    assert "those were left out" in large["notes"][0]


def test_a_hook_that_accepts_one_sample_excuses_no_other(project):
    project.add("m.onnx", MISMATCH.replace("[1,1,5]", "[1,1,W]").replace("[1,1,3]", "[1,1,?]"))
    project.pytester.makeconftest("""
        def pytest_tvm_inputs(case):
            return [{"x": [[list(range(width))]]} for width in (5, 7)]

        def pytest_tvm_compare(case, expected, actual):
            return True if expected["y"].size == 3 else None
    """)
    (project.path / "known.toml").write_text(
        'format = 1\n[cases."zoo/m.onnx::opset18-static"]\n"0.1" = { status = "mismatch" }'
    )
    project.run("--tvm-shape-modes=static", "--tvm-baseline=known.toml").assert_outcomes(xfailed=1)
    [case] = project.cases().values()
    assert case["shapes"] == {"x": [1, 1, 7]}


@pytest.mark.slow
def test_a_broken_compiler_is_blamed_on_the_toolchain(project, monkeypatch):
    project.add("a.onnx", RELU)
    project.add("b.onnx", RELU.replace("Relu", "Neg"))
    compiler = project.pytester.mkdir("bin") / "g++"
    compiler.write_text("#!/bin/sh\necho 'cc1plus: internal compiler error'\nexit 1\n")
    compiler.chmod(0o755)
    monkeypatch.setenv("PATH", str(compiler.parent), prepend=os.pathsep)
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.delenv("CC", raising=False)
    result = project.run("--tvm-target=c", own_process=True)
    result.assert_outcomes(skipped=2)
    assert result.ret == 1
    [message] = {case["message"][:60] for case in project.cases().values()}
    assert message.startswith("the toolchain (target c, pipeline default) fails")


def test_a_full_disk_stops_the_run_and_blames_no_operator(lab):
    error = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    (lab.folder / "full.py").write_text(f"def disk(module):\n    raise {error!r}")
    lab.engine = lab.new_engine(cwd=lab.folder)
    with pytest.raises(UsageError, match=r"is full.*TMPDIR"):
        lab.check(RELU, pipeline="full:disk")


def test_a_reproducer_of_the_params_pipeline_passes_the_weights(project):
    graph = """(float[1,1,5] x) => (float[1,1,3] y) <float[5] w = {1, 2, 3, 4, 5}> { a = Mul (x, w)
        y = MaxPool <auto_pad = "SAME_LOWER", kernel_shape = [3], strides = [2]> (a) }"""
    project.add("m.onnx", graph)
    project.run("--tvm-pipeline=params", "--tvm-reduce=0").assert_outcomes(failed=1)
    case, folder = folder_of(project, "m.onnx")
    assert (case["status"], case["reduction"]["verified"]) == ("mismatch", "verified")
    assert "detach_params" in (folder / "repro.py").read_text()
