"""What a real run records for the reader of report.html."""

import hashlib
import shlex
from datetime import UTC, datetime

from harness_kit import RELU, UNSUPPORTED


def test_a_run_records_its_date_and_baseline_but_no_absolute_path(project, tmp_path):
    project.add("a.onnx", RELU)
    baseline = tmp_path / "elsewhere.toml"
    baseline.write_bytes(b"format = 1\n")
    before = datetime.now(UTC).replace(microsecond=0)

    project.run(f"--tvm-baseline={baseline}", "--tvm-update-baseline")

    [run] = project.report()["runs"]
    assert before <= datetime.fromisoformat(run["started"]) <= datetime.now(UTC)
    digest = hashlib.sha256(b"format = 1\n").hexdigest()
    assert run["baseline"] == {"path": "elsewhere.toml", "sha256": digest}
    for name in ("report.html", "summary.md"):
        text = (project.path / "tvm-results" / name).read_text(encoding="utf-8")
        assert "elsewhere.toml" in text
        assert str(tmp_path) not in text


def test_the_rerun_line_of_a_known_failure_gives_its_reproducer_and_workarounds(project):
    project.add("a.onnx", UNSUPPORTED)
    (project.path / "baseline.toml").write_text(
        'format = 1\n[cases."zoo/a.onnx::opset18-static"]\n"0.1" = { status = "unsupported" }\n'
    )
    project.run("--tvm-baseline=baseline.toml").assert_outcomes(xfailed=1)
    [known] = project.cases().values()
    assert known["reproducer"] is None

    project.pytest(*shlex.split(known["rerun"])[1:], "--tvm-out=again").assert_outcomes(failed=1)

    [explained] = project.cases("again").values()
    assert (project.path / "again" / explained["reproducer"] / "repro.py").is_file()
    assert explained["remedies"]
