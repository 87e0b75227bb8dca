"""The bundled zoo on a TVM that has only renamed its functions and reworded its errors."""

import json
import os
import subprocess
import sys

from harness_kit import MODELS
from tvm_copies import RENAMED, copy_of_tvm


def test_the_bundled_baseline_is_green_with_nothing_mended(tmp_path):
    path = [str(copy_of_tvm(tmp_path / "copy", RENAMED)), os.environ.get("PYTHONPATH", "")]
    options = ["--tvm-models=models", "--tvm-baseline=models/baseline.toml"]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", *options, f"--tvm-out={tmp_path / 'out'}"],
        cwd=MODELS.parent,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, path))},
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 0, run.stdout
    assert "does not fully understand" not in run.stdout
    cases = json.loads((tmp_path / "out" / "report.json").read_bytes())["cases"]
    assert {case["baseline"] for case in cases} == {None, "known"}
    assert not any(case["mended"] for case in cases)
    recorded = (MODELS / "baseline.toml").read_text(encoding="utf-8")
    assert any(case["cause"] not in recorded for case in cases if case["cause"])
