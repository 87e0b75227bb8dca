"""--tvm-generate, with graphs whose verdicts are known in place of drawn ones."""

import numpy as np
import pytest
from harness_kit import IMPORT_ERROR, RELU, proto

from pytest_tvm import generating
from pytest_tvm.cli import main

BEHIND = "(float[3] x) => (float[3] y) <int64 e = {2}> { p = Pow (x, e)  y = Celu (p) }"


@pytest.fixture
def project(project, monkeypatch):
    """Even graphs pass. Odd ones have one fault, and with seed 2 another one too."""

    def generate(seed, number, operators, wanted=()):
        assert "Relu" in operators
        graph = (BEHIND if seed == 2 else IMPORT_ERROR) if number % 2 else RELU
        feed = {"x": np.ones(3 if number % 2 else (2, 3), "float32")}
        return generating.Generated(proto(graph), (feed,))

    monkeypatch.setattr(generating, "generate", generate)
    return project


@pytest.mark.lengthy
def test_failures_are_known_by_cause_and_passes_are_counted(project, capsys):
    def run(seed, *args):
        options = f"--tvm-seed={seed}", f"--tvm-out=out{seed}", "--tvm-baseline=known.toml"
        return project.pytest("--tvm-generate=4", "--tvm-reduce=0", *options, *args)

    known = project.path / "known.toml"
    known.write_text("")
    first = run(0)
    first.assert_outcomes(passed=2, failed=2)
    first.stdout.fnmatch_lines(["4 generated graphs: 1 cause", "*pow-import-error-* 2 graphs *"])
    assert sum(line.startswith(("rerun:", "FAILED")) for line in first.outlines) == 2
    report = project.report("out0")
    assert [case["id"] for case in report["cases"]] == [
        "generated::seed0-000001::native",
        "generated::seed0-000003::native",
    ]
    assert report["generated"]["operators"] == {"Pow": 2, "Relu": 2}
    assert len(list(project.path.glob("out0/repro/*"))) == 1

    cause = report["cases"][0]["cause"]
    known.write_text(f'format = 1\n[cases."generated::{cause}"]\n"0.27".status = "import-error"\n')
    run(1).assert_outcomes(passed=2, xfailed=2)
    assert not (project.path / "out1" / "repro").exists()

    run(2, "-k", "000001", "--tvm-update-baseline")
    [case] = project.report("out2")["cases"]
    verdicts = {each["status"]: each["baseline"] for each in case["findings"]}
    assert (case["baseline"], verdicts) == ("new", {"import-error": "known", "unsupported": "new"})
    run(3, "-k", "000000", "--tvm-update-baseline").assert_outcomes(passed=1, deselected=3)
    assert known.read_text().count("generated::") == 2

    assert [main(["diff", "out0", new]) for new in ("out1", "out2", "out3")] == [0, 1, 0]
    assert main(["merge", "all", "out0", "out1"]) == 0
    assert "8 cases in all" in capsys.readouterr().out
    assert project.report("all")["generated"]["operators"] == {"Pow": 4, "Relu": 4}
    for page in ("summary.md", "report.html"):
        assert "8 generated graphs" in (project.path / "all" / page).read_text("utf-8")


def test_a_run_that_is_out_of_time_is_complete(project):
    result = project.pytest("--tvm-generate=50", "--tvm-generate-seconds=0")
    result.assert_outcomes(passed=1)
    report = project.report()
    assert (result.ret, report["runs"][0]["complete"], report["cases"]) == (0, True, [])
    assert (report["generated"]["passed"], report["generated"]["left_out"]) == (1, 49)


def test_ids_select_and_shard_beside_a_zoo(project):
    project.add("a.onnx", RELU)
    graphs = [f"generated::seed7-00000{number}::native" for number in range(3)]
    options = "--tvm-generate=3", "--tvm-seed=7"
    everything = project.ids(*options)
    assert everything == ["zoo/a.onnx::opset18-static", *graphs]
    assert project.ids(*options, graphs[1]) == project.ids(*options, "-k", "000001") == graphs[1:2]
    assert project.ids(*options, "zoo/a.onnx") == everything[:1]
    one, two = (project.ids(*options, f"--tvm-shard={i}/2") for i in (1, 2))
    assert (sorted(one + two), len(one)) == (sorted(everything), 2)
    fused = project.ids(*options, "--tvm-pipeline=fused", "generated::seed7-000002")
    assert fused == [f"{graphs[2]}-fused"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--tvm-generate=-1", "must be 0 or more"),
        ("--tvm-generate=100001 --tvm-opsets=13,21", "200,002 cases, and the limit is 200,000"),
        ("--tvm-generate=1 --tvm-generate-ops=pad,rezise", "Did you mean 'Resize'?"),
        ("--tvm-generate=1 --tvm-generate-ops=RELU,celu", "does not convert Celu"),
        ("--tvm-generate=2 generated::seed0-000002", "to generated::seed0-000001::native"),
        ("--tvm-generate-seconds=5", "needs --tvm-generate=N"),
    ],
)
def test_bad_options_name_the_fix(project, options, message):
    result = project.pytest(*options.split())
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert message in result.stderr.str()
