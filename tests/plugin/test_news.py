"""News follows a model, whatever happens to its path and its opset."""

import re
import tomllib

import pytest
from harness_kit import BATCHED_RELU, RELU, UNSUPPORTED

from pytest_tvm.cli import main

BASELINE = ("--tvm-baseline=baseline.toml", "--tvm-reduce=0")
UPDATE = "--tvm-update-baseline"


def relu(size):
    """Models differ in size, or one would pass for another that has moved."""
    return RELU.replace("2,3", str(size))


def recorded(project):
    return tomllib.loads((project.path / "baseline.toml").read_text())


@pytest.mark.lengthy
def test_a_bad_night_is_told_alike_everywhere(project, capsys):
    for size, name in enumerate(("regressed", "deleted", "broken", "moved"), 1):
        project.add(f"{name}.onnx", relu(size), 17)
    for size, name in enumerate(("fixed", "moved-known", "deleted-known"), 5):
        project.add(f"{name}.onnx", UNSUPPORTED.replace("2,3", str(size)), 17)
    assert project.run(*BASELINE, UPDATE, "--tvm-out=before").ret == 0
    path, header = (
        project.path / "baseline.toml",
        '[cases."zoo/moved-known.onnx::opset17-static"]\n',
    )
    path.write_text(path.read_text().replace(header, f'# why\n{header}issue = "7"\n'))

    project.add("regressed.onnx", UNSUPPORTED.replace("2,3", "1"), 18)
    project.add("fixed.onnx", relu(5), 18)
    (project.zoo / "broken.onnx").write_bytes(b"<html>")
    (project.zoo / "sub").mkdir()
    for name in ("moved", "moved-known"):
        (project.zoo / f"{name}.onnx").rename(project.zoo / "sub" / f"{name}-2.onnx")
    for name in ("deleted", "deleted-known"):
        (project.zoo / f"{name}.onnx").unlink()
    night = project.run(*BASELINE)

    night.assert_outcomes(passed=2, failed=1, errors=1, xfailed=1)
    night.stdout.fnmatch_lines(
        [
            "baseline: 2 new failures, 1 fixed, 1 case no longer checked",
            "new: zoo/broken.onnx::model (invalid-model; it was recorded as passed; *be read)",
            "new: zoo/regressed.onnx::opset18-static (*as passed; *opset went from 17 to 18)",
            "fixed: zoo/fixed.onnx::opset18-static (*as unsupported*opset went from 17 to 18)",
            "gone: zoo/deleted.onnx::opset17-static *file is gone)",
        ],
        consecutive=True,
    )
    known = project.cases()["zoo/sub/moved-known-2.onnx::opset17-static"]
    assert known["notes"] == ["issue: 7"]
    assert f"--runxfail {known['id']} --tvm-out=tvm-results/rerun" in known["rerun"]
    told = ["New failures", "zoo/broken.onnx", "zoo/regressed.onnx", "Fixed", "zoo/fixed.onnx"]
    for name in ("summary.md", "report.html"):
        rest = (project.path / "tvm-results" / name).read_text(encoding="utf-8")
        rest = re.sub(r"<[^<>]*>", "", rest.partition('id="news"')[2] or rest)
        for words in [*told, "gone now", "zoo/deleted.onnx", "file is gone"]:
            rest = rest[rest.index(words) :]

    capsys.readouterr()
    assert main(["diff", "before", "tvm-results"]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert [line.strip() for line in lines if line and not line.startswith("   ")] == [
        "Regressions (2)",
        "zoo/broken.onnx::model: passed → invalid-model",
        "zoo/regressed.onnx::opset18-static: passed → unsupported",
        "Lost coverage (1)",
        "zoo/deleted.onnx::opset17-static: passed → gone",
        "Fixes (1)",
        "zoo/fixed.onnx::opset18-static: unsupported → passed",
    ]

    project.add("broken.onnx", relu(3), 17)
    assert project.run(*BASELINE, UPDATE, "-k", "fixed").ret == 0
    assert list(recorded(project)["cases"]) == [
        "zoo/broken.onnx::opset17-static",
        "zoo/fixed.onnx::opset18-static",
        "zoo/regressed.onnx::opset18-static",
        "zoo/sub/moved-2.onnx::opset17-static",
        known["id"],
    ]
    assert len(recorded(project)["models"]) == 5
    assert f'# why\n[cases."{known["id"]}"]\n' in path.read_text()
    assert recorded(project)["cases"][known["id"]]["issue"] == "7"


def test_one_export_is_one_story_and_a_renamed_zoo_stays_green(project):
    project.add("a.onnx", RELU)
    project.run(*BASELINE, UPDATE)
    project.add("a.onnx", BATCHED_RELU.replace("Relu", "Celu"), 17)
    project.run(*BASELINE, UPDATE).assert_outcomes(xfailed=2)
    summary = (project.path / "tvm-results/summary.md").read_text(encoding="utf-8")
    assert summary.count("\n- **unsupported**") == 1
    assert "its opset went from 18 to 17; the batch dim" in summary
    assert "Lost coverage" not in summary

    project.zoo.rename("models")
    project.pytest("--tvm-models=models", *BASELINE).assert_outcomes(xfailed=2)
