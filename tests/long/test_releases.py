"""`pytest-tvm versions` for real. It installs three TVM releases."""

from harness_kit import MODELS

from pytest_tvm.cli import main


def test_range_from_dim_is_a_regression(project):
    project.pytest(f"--tvm-models={MODELS / 'bugs' / 'range_from_dim.onnxtxt'}")
    [folder] = project.path.glob("tvm-results/repro/*")
    assert main(["versions", str(folder)]) == 0
    line = "passes on 0.25, passes on 0.26, fails on 0.27: a regression from 0.26 to 0.27"
    assert line in (folder / "ISSUE.md").read_text(encoding="utf-8")
