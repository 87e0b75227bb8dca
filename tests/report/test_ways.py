"""When a fault with a new cause id is one that the baseline knows."""

import pytest
from sample_reports import ENVIRONMENT, case, report

from pytest_tvm.core.result import Culprit, Fault, Status, Way
from pytest_tvm.report.baseline import read_baseline
from pytest_tvm.report.diff import diff_reports
from pytest_tvm.report.history import Listing

OLD, NEW = "topk-import-error-aaaaaa", "topk-import-error-bbbbbb"
GRAPH = "generated::seed0-1"


def fault(cause, error="ValueError", digest="111111", **fields):
    way = Way(error, digest) if digest else None
    return Fault(status=Status.IMPORT_ERROR, cause=cause, way=way, message=f"{error}: no", **fields)


def failing(*faults, model="zoo/a.onnx", **fields):
    first = {"cause": faults[0].cause, "message": faults[0].message}
    return case(model, "import-error", findings=list(faults), searched="all", **first, **fields)


@pytest.fixture
def baseline(tmp_path):
    return lambda: read_baseline(tmp_path / "baseline.toml", may_be_missing=True)


@pytest.mark.parametrize("model", ["zoo/a.onnx", GRAPH])
@pytest.mark.parametrize(
    ("now", "is_known"),
    [
        ([fault(NEW)], True),
        ([fault(NEW, "AttributeError")], False),
        ([fault(NEW, digest="222222")], False),
        ([fault("pad-import-error-bbbbbb")], False),
        ([fault(OLD), fault(NEW)], False),
        ([fault("pad-import-error-bbbbbb", former_causes=[OLD], culprit=Culprit("Pad"))], True),
    ],
)
def test_baselines_and_diff_know_the_same_way_in_the_same_operator(baseline, model, now, is_known):
    before, after = failing(fault(OLD), model=model), failing(*now, model=model)
    baseline().update([before], ENVIRONMENT)
    judged = baseline().judge(after, ENVIRONMENT)
    assert (judged.baseline == "known") == is_known
    assert not (is_known and judged.mended)
    assert (diff_reports(report(before), report(after))[0] == "No case changed.") == is_known


@pytest.mark.parametrize(("model", "is_known"), [("zoo/a.onnx", True), (GRAPH, False)])
def test_a_line_without_a_way_goes_by_its_class_and_stays_as_it_is(baseline, model, is_known):
    baseline().update([failing(fault(OLD, digest=None), model=model)], ENVIRONMENT)
    assert not baseline().update([failing(fault(OLD), model=model)], ENVIRONMENT)
    verdicts = [
        baseline().judge(failing(fault(NEW, error), model=model), ENVIRONMENT).baseline == "known"
        for error in ("ValueError", "AttributeError")
    ]
    assert verdicts == [is_known, False]


def test_a_fault_that_a_search_did_not_reach_keeps_its_way(baseline):
    pad, other = fault("pad-import-error-cccccc"), fault("tile-import-error-dddddd")
    baseline().update([failing(pad, fault(OLD))], ENVIRONMENT)
    short = case("zoo/a.onnx", "import-error", cause=other.cause, findings=[other])
    assert baseline().update([short], ENVIRONMENT)
    assert baseline().judge(failing(other, fault(NEW)), ENVIRONMENT).baseline == "known"


@pytest.mark.parametrize(("stage", "stays"), [("compile", False), ("run", True)])
def test_compiling_alone_mends_a_crash_by_its_stage_whatever_its_message(baseline, stage, stays):
    baseline().update([case(status="crash", cause="c", message="gone", stage=stage)], ENVIRONMENT)
    assert baseline().update([case(status="compiled", device="none")], ENVIRONMENT) != stays


@pytest.mark.parametrize(
    ("ways", "tvm", "sha256", "verdict"),
    [
        ("", ENVIRONMENT["tvm"], "same", "known"),
        ("", ENVIRONMENT["tvm"], "other", "changed"),
        ("", "0.27.dev1", "same", "changed"),
        (f'ways = {{ {OLD} = {{ error = "ValueError", digest = "1" }} }}', None, "same", "changed"),
    ],
)
def test_a_fault_that_the_first_version_did_not_reach_is_no_news_while_nothing_moves(
    baseline, tmp_path, ways, tvm, sha256, verdict
):
    now = failing(fault(OLD), fault("pad-import-error-bbbbbb"))
    (tmp_path / "baseline.toml").write_text(f"""format = 1
        [libraries]
        "0.27" = {{ tvm = "{tvm or now.tvm}" }}
        [models."zoo/a.onnx"]
        "0.27" = {{ sha256 = "same" }}
        [cases."{now.id}"."0.27"]
        status = "import-error"
        cause = "{OLD}"
        message = "ValueError: no"
        also = []
        {ways}""")
    held, zoo = baseline(), {now.model: Listing([now.id.partition("::")[2]], sha256)}
    assert held.needs_digests(zoo) or ways
    held.follow(["zoo"], zoo)
    assert held.judge(now, ENVIRONMENT).baseline == verdict
