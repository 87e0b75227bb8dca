"""What the pipeline `passes` finds, at the size of a night's run."""

from pathlib import Path

from pytest_tvm.core.stock.table import STOCK_PASSES

#: The wrong results that planted_passes/ brings. TVM itself has none of these causes.
PLANTED = {
    "convertlayout-conv-mismatch",
    "eliminatecommonsubexpr-mismatch",
    "fastmathtransform-softmax-mismatch",
    "foldbatchnormtoconv2d-mismatch",
    "fusetransposematmul-mismatch",
    "removeredundantreshape-mismatch",
    "reorderpermutedimsafterconcat-mismatch",
    "reordertakeaftermatmul-mismatch",
}
OPTIONS = "--tvm-pipeline=passes", "--tvm-reduce=0", "-n2", "-q"


def faults_in_passes(project):
    """By their causes, each of which begins with its pass."""
    names = {name.lower() for name in STOCK_PASSES}
    faults = (fault for case in project.report()["cases"] for fault in case["findings"])
    return {each["cause"]: each for each in faults if each["cause"].partition("-")[0] in names}


def test_a_night_sets_the_passes_off_and_finds_faults_in_them(project):
    project.pytest("--tvm-generate=1000", "--tvm-seed=5", *OPTIONS)
    assert not {"plugin-error", "invalid-model"} & set(project.statuses().values())
    assert sum(each["changed"] >= 20 for each in project.report()["passes"].values()) >= 20
    faults = faults_in_passes(project)
    assert len(faults) >= 12
    assert any(each["status"] == "mismatch" for each in faults.values())
    assert PLANTED.isdisjoint(faults)


def test_planted_faults_are_found(project, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent / "planted_passes"), prepend=":")
    project.pytest("--tvm-generate=2000", *OPTIONS, own_process=True)
    found = PLANTED & faults_in_passes(project).keys()
    print("missed:", PLANTED - found)
    assert len(found) >= 7
