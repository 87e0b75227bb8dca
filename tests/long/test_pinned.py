"""The corpus and the exports, held to what the release 70f5ec0 said of them on TVM 0.27."""

import json
import shutil

import pytest
from harness_kit import PINNED, ZOOS, pinned_results

from pytest_tvm.cli import main


@pytest.mark.parametrize("zoo", ["corpus", "exports"])
def test_statuses_causes_and_culprits_are_as_pinned(project, lab, zoo):
    if not lab.is_on("0.27"):
        pytest.skip("they were pinned on TVM 0.27")
    shutil.copytree(ZOOS / zoo, zoo)
    old = pinned_results(zoo, project.path)
    project.pytest(f"--tvm-models={zoo}", "-n2", "--tb=no")

    def facts(out):
        cases = project.cases(out).items()
        return {name: [case[key] for key in ("status", "cause", "culprit")] for name, case in cases}

    assert facts("tvm-results") == facts(old)
    assert main(["diff", str(old), "tvm-results"]) == 0
    assert (
        project.pytest(f"--tvm-models={zoo}", "-n2", f"--tvm-baseline={PINNED / zoo}.toml").ret == 0
    )


def test_the_corpus_has_its_known_statuses(project):
    shutil.copytree(ZOOS / "corpus", "corpus")
    project.pytest("--tvm-models=corpus", "-n2", "--tvm-reduce=0", "--tb=no")
    expected = json.loads((ZOOS / "corpus.json").read_text())
    for case in project.cases().values():
        known = expected[case["model"].removeprefix("corpus/")]
        right = [known[case["shape_mode"]][case["tvm"][:4]], *known.get("also_right", [])]
        assert case["status"] in right, case["id"]
