"""A baseline through real runs. Its rules one by one are in tests/report."""

import tomllib

import pytest
from harness_kit import BATCHED_RELU, RELU, UNSUPPORTED

BASELINE = "--tvm-baseline=baseline.toml"
UPDATE = "--tvm-update-baseline"
STRICT = ("-o", "xfail_strict=true")
SKIP = '[models."skip*"]\nskip = "too large"\n'


def verdicts(project):
    return {case["model"][4:-5]: case["baseline"] for case in project.cases().values()}


def record(project, **statuses):
    """A baseline as a user might write it, for any release."""
    tables = (
        f'[models."zoo/{name}.onnx"]\n"0.1" = {{ sha256 = "" }}\n'
        f'[cases."zoo/{name}.onnx::opset18-static"]\n"0.1" = {{ status = "{status}" }}\n'
        for name, status in statuses.items()
    )
    (project.path / "baseline.toml").write_text("format = 1\n" + "".join(tables))


def test_only_news_is_red(project):
    for name in ("known", "changed", "fixed"):
        project.add(f"{name}.onnx", UNSUPPORTED)
    project.add("new.onnx", RELU)
    first = project.run(BASELINE, UPDATE, "--tvm-reduce=0")
    first.assert_outcomes(passed=1, xfailed=3)
    first.stdout.fnmatch_lines(["updated baseline.toml"])
    assert first.ret == 0

    path = project.path / "baseline.toml"
    path.write_text(path.read_text().replace('cause = "', 'cause = "another-', 1))
    project.add("fixed.onnx", RELU)
    project.add("new.onnx", BATCHED_RELU.replace("Relu", "Celu"))
    second = project.run(BASELINE, "--tvm-reduce=0", "--tvm-shape-modes=static", *STRICT)

    second.assert_outcomes(xfailed=1, failed=3)
    assert verdicts(project) == {name: name for name in ("known", "changed", "fixed", "new")}
    known = project.cases()["zoo/known.onnx::opset18-static"]
    assert (known["reproducer"], known["reduction"], known["remedies"]) == (None, None, [])
    second.stdout.fnmatch_lines(
        [
            "*XPASS(strict)* fixed: it was recorded as unsupported*",
            "baseline: 1 new failure, 1 changed failure, 1 fixed",
            'new: zoo/new.onnx*this model file changed: * of input "x" went from 2 to N)',
            "changed: zoo/changed.onnx*it was recorded as unsupported*",
            "fixed: zoo/fixed.onnx*",
        ]
    )


def test_a_fix_is_green_and_lost_coverage_is_red_until_it_is_recorded(project):
    project.add("a.onnx", RELU)
    project.add("skip.onnx", RELU)
    (project.zoo / "tvm-zoo.toml").write_text(SKIP)
    record(project, a="crash", skip="passed", removed="passed")

    lost = project.run(BASELINE)
    lost.assert_outcomes(passed=1, skipped=1)
    lost.stdout.fnmatch_lines(
        ["fixed: zoo/a.onnx*", "lost: zoo/skip.onnx*", "gone: zoo/removed*", "Coverage was lost*"]
    )
    assert lost.ret == 1
    assert project.report()["gone"] == ["zoo/removed.onnx::opset18-static"]

    assert project.run(BASELINE, UPDATE).ret == 0
    cases = tomllib.loads((project.path / "baseline.toml").read_text())["cases"]
    assert list(cases["zoo/skip.onnx::opset18-static"].values())[-1]["status"] == "skipped"


def test_a_case_that_was_not_asked_for_is_not_gone(project):
    project.add("a.onnx", UNSUPPORTED)
    project.add("b.onnx", RELU)
    record(project, a="unsupported", b="passed")
    path = project.path / "baseline.toml"
    other = '[cases."zoo/a.onnx::opset17-static"]\n"0.1" = { status = "passed" }\n'
    path.write_text(path.read_text() + other)
    last_failed = project.path / ".pytest_cache/v/cache/lastfailed"
    last_failed.parent.mkdir(parents=True)
    last_failed.write_text('{"zoo/a.onnx::opset18-static": true}')

    narrower = ["-k", "a.onnx", "--lf", "--tvm-shard=1/2", "zoo/a.onnx::opset18-static"]
    result = project.run(BASELINE, *narrower)

    assert (result.ret, project.report()["gone"], list(verdicts(project))) == (0, [], ["a"])


def test_a_damaged_baseline_stops_the_run_before_it_starts(project):
    project.add("a.onnx", RELU)
    (project.path / "baseline.toml").write_text("format = 1\n<<<<<<< HEAD\n")
    result = project.run(BASELINE, UPDATE)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["ERROR: The baseline *baseline.toml is damaged*line 2*"])


def test_a_run_that_skips_everything_is_red(project):
    project.add("skip.onnx", RELU)
    (project.zoo / "tvm-zoo.toml").write_text(SKIP)
    result = project.run()
    assert result.ret == 1
    result.stdout.fnmatch_lines(["Every selected case was skipped*zoo/skip.onnx*too large"])
