"""Runs the tests of the checkout in the current folder, and prints how much of src/ they reach.

python tests/long/measure_coverage.py [PYTEST'S ARGUMENTS]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import coverage

PACKAGE = Path("src/pytest_tvm").resolve()


def main(folder):
    paths = [Path(__file__).resolve().with_name("covering"), PACKAGE.parent]
    paths += filter(None, [os.environ.get("PYTHONPATH")])
    variables = {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "COVERAGE_FILE": str(folder / "data"),
        "COVERED": str(PACKAGE),
    }
    command = [sys.executable, "-m", "pytest", *sys.argv[1:]]
    status = subprocess.call(command, env=os.environ | variables)

    measured = coverage.Coverage(folder / "data", config_file=False)
    measured.combine()
    files = sorted(map(str, PACKAGE.rglob("*.py")))
    measured.report(files, show_missing=True, skip_covered=True)
    measured.json_report(files, outfile=str(folder / "totals.json"))
    totals = json.loads((folder / "totals.json").read_text(encoding="utf-8"))["totals"]
    for kind, whole in (("lines", "num_statements"), ("branches", "num_branches")):
        covered = totals[f"covered_{kind}"]
        print(f"{kind}: {covered} of {totals[whole]} ({covered / totals[whole]:.1%})")
    return status


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
