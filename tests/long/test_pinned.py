"""The corpus and the exports, held to their known statuses and to each release."""

import json
import shutil
from pathlib import Path

import pytest
from harness_kit import RELEASES, STORED, TVM, ZOOS, pinned_results

#: What 70f5ec0 had wrong. model: (status, cause without its digest, culprit)
CORRECTED = {
    "cast_nan_to_int": ("inconclusive", None, None),
    "reshape_of_dim_product": ("import-error", "reshape-import-error", "Reshape"),
    "llama_kv_dynamo": ("import-error", "reshape-import-error", "Reshape"),
    "resnet_fp16": ("passed", None, None),
    "vit_fp16": ("passed", None, None),
    "wav2vec2_ts-dynamic": ("import-error", "add-import-error", "Add"),
    "bert_dynamo": ("import-error", "range-import-error", "Range"),
    "swin_ts": ("import-error", "constantofshape-import-error", "ConstantOfShape"),
}


@pytest.fixture
def run(project, lab):
    def run(zoo, *args):
        shutil.copytree(ZOOS / zoo, zoo, dirs_exist_ok=True)
        return project.pytest(f"--tvm-models={zoo}", "-n2", "--tb=no", "-rN", *args)

    return run


@pytest.fixture
def on_pinned_release(lab):
    if not lab.is_on("0.27"):
        pytest.skip("they were pinned on TVM 0.27")


def _assert_as_pinned(case, pinned, release):
    stem, op = Path(case["model"]).stem, (case["culprit"] or {}).get("op")
    corrected = CORRECTED if release == "70f5ec0" else {}
    if right := corrected.get(stem) or corrected.get(f"{stem}-{case['shape_mode']}"):
        assert (case["status"], case["cause"] and case["cause"][:-7], op) == right, case["id"]
    else:
        keys = ("status", "cause", "culprit")
        assert [case[key] for key in keys] == [pinned[key] for key in keys], (release, case["id"])


def _assert_has_ir_and_source(results, fault):
    ir = (results / fault["reproducer"] / "ir" / "imported.py").read_text(encoding="utf-8")
    assert "def main(" in ir, fault["cause"]
    assert bool(fault["source"]) == (fault["status"] != "unsupported"), fault["cause"]
    for place in fault["source"]:
        assert (TVM / place["file"]).read_text(encoding="utf-8").splitlines()[place["line"] - 1]


@pytest.mark.parametrize("zoo", ["corpus", "exports"])
def test_results_are_as_pinned_and_tell_one_story(project, run, on_pinned_release, zoo):
    run(zoo)
    cases = project.cases()
    for release in RELEASES:  # one run serves them all
        pinned = project.cases(pinned_results(zoo, project.path, release))
        assert cases.keys() == pinned.keys()
        for name, case in cases.items():
            _assert_as_pinned(case, pinned[name], release)
    for name, case in cases.items():
        op = (case["culprit"] or {}).get("op")
        if case["cause"]:
            folder = project.path / "tvm-results" / case["reproducer"]
            for fault in case["findings"]:
                assert fault["reduction"]["verified"] == "verified", name
                assert fault["reduction"]["nodes_after"] <= 8, name
                _assert_has_ir_and_source(project.path / "tvm-results", fault)
            assert not op or op in (folder / "model.onnx").read_bytes().decode("latin-1"), name
            assert not op or op in (folder / "ISSUE.md").read_text().partition("\n")[0], name


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("zoo", ["corpus", "exports", "traps"])
def test_pinned_baselines_are_green(run, on_pinned_release, zoo, release):
    # 70f5ec0 took this one for rounding, and missed a real fault behind it.
    others = ["-k", "not rounding_hides_branch"] if release == "70f5ec0" else []
    assert run(zoo, f"--tvm-baseline={STORED / release / zoo}.toml", *others).ret == 0


def test_the_pinned_baseline_of_generated_graphs_is_green(project, on_pinned_release):
    baseline = f"--tvm-baseline={STORED / '5c7d92b' / 'gen.toml'}"
    options = ("--tvm-generate=300", "--tvm-seed=7", "-n2", "--tb=no", "-rN")
    assert project.pytest(*options, baseline).ret == 0


def test_the_corpus_has_its_known_statuses(project, run):
    run("corpus")
    expected = json.loads((ZOOS / "corpus.json").read_text())
    for case in project.cases().values():
        known = expected[case["model"].removeprefix("corpus/")]
        right = [known[case["shape_mode"]][case["tvm"][:4]], *known.get("also_right", [])]
        assert case["status"] in right, case["id"]


@pytest.mark.parametrize(
    ("model", "fault", "ops"),
    [
        ("vit_fp16", "relu_for_gelu", ("Gelu", "Erf")),
        ("wav2vec2_ts", "other_softmax_axis", ("Softmax",)),
    ],
)
def test_faults_planted_in_the_exports_are_caught(lab, on_pinned_release, model, fault, ops):
    [path] = (ZOOS / "exports").rglob(f"{model}.onnx")
    verdict = lab.check(path, pipeline=f"faulty_passes:{fault}")
    assert verdict.status == "mismatch"
    assert verdict.finding.seen_in.op in ops


def test_params_passes_what_the_default_pipeline_passes(project, run, on_pinned_release):
    pinned = project.cases(pinned_results("exports", project.path))
    passing = [name for name, case in pinned.items() if case["status"] == "passed"]
    result = run("exports", "--tvm-pipeline=params", *(f"{name}-params" for name in passing))
    result.assert_outcomes(passed=len(passing))
