import io
import sys
from pathlib import Path

import msgspec
import pytest
from sample_reports import ENVIRONMENT, REPRODUCER, case, mismatch, report, write_reproducer

from pytest_tvm.cli import main
from pytest_tvm.core.outdir import OutDir
from pytest_tvm.core.result import Difference, GeneratedGraphs, Run
from pytest_tvm.report.store import read_report


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Gives the exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (main(arguments), *capsys.readouterr())


def store(name, *cases, shard=None, tvm="0.27.0", matrix="", complete=True, **fields):
    folder, environment = Path(name), ENVIRONMENT | {"tvm": tvm}
    folder.mkdir()
    run = Run(environment=environment, shard=shard, matrix=matrix, complete=complete)
    cases = [msgspec.structs.replace(each, tvm=tvm) for each in cases]
    whole = report(*cases, environment=environment, runs=[run], **fields)
    (folder / "report.json").write_bytes(msgspec.json.encode(whole))
    if any(each.reproducer == REPRODUCER for each in cases):
        write_reproducer(folder, message=f"from {name}")


def test_merge_joins_shards_and_is_green_although_cases_fail(cli):
    store("one", mismatch("zoo/b.onnx"), shard=(1, 2), gone=["x"])
    store("two", case(), mismatch("zoo/c.onnx"), shard=(2, 2), gone=["x"])
    assert cli("merge", "all", "one", "two", "./two/report.json") == (
        0,
        "3 cases in all. 2 failures, 1 case no longer checked.\n",
        "",
    )
    merged = read_report(Path("all"))
    assert [(each.model, each.reproducer) for each in merged.cases] == [
        ("zoo/a.onnx", None),
        ("zoo/b.onnx", REPRODUCER),
        ("zoo/c.onnx", REPRODUCER),
    ]
    assert [run.shard for run in merged.runs] == [(1, 2), (2, 2)]
    assert Path("all", REPRODUCER, "ir/lowered.py").is_file()


@pytest.mark.parametrize("other", [{"tvm": "0.26.0"}, {"matrix": "other options"}])
def test_a_shard_of_another_leg_does_not_fill_a_gap(cli, other):
    store("one", case(), shard=(1, 2))
    store("two", case("zoo/b.onnx"), shard=(2, 2), **other)
    status, _, errors = cli("merge", "all", "one", "two")
    assert status == 1
    assert "pytest-tvm: Shard 2/2 is missing on TVM 0.27." in errors
    assert ("differ in their zoo or options" in errors) == ("matrix" in other)


def test_the_merged_pages_say_what_is_missing(cli):
    store("one", case(), shard=(1, 2))
    status, _, errors = cli("merge", "all", "one", "two")
    assert (status, errors.splitlines()[1]) == (1, "pytest-tvm: two holds no results.")
    summary, page = (Path("all", n).read_text("utf-8") for n in ("summary.md", "report.html"))
    assert summary.startswith("## ⚠️")
    assert "Shard 2/2 is missing" in summary
    assert "Shard 2/2 is missing on TVM 0.27. two holds no results." in page


def test_a_merge_of_merges_keeps_every_gap_until_it_is_filled(cli):
    store("one", case(), shard=(1, 2))
    first = cli("merge", "all", "one", "two")
    assert cli("merge", "again", "all")[::2] == first[::2]
    assert "two holds no results" in Path("again/summary.md").read_text("utf-8")
    assert "two holds no results" in cli("diff", "one", "again")[2]
    store("two", case("zoo/b.onnx"), shard=(2, 2))
    assert cli("merge", "whole", "again", "two")[::2] == (0, "")


def test_legs_keep_their_own_reproducers_also_when_merged_again(cli):
    store("old", mismatch(), tvm="0.26.0")
    store("new", mismatch())
    assert cli("merge", "both", "new", "old")[0] == cli("merge", "again", "both")[0] == 0
    merged = read_report(Path("again"))
    assert merged.environment["tvm"] == "0.26.0, 0.27.0"
    assert [c.reproducer for c in merged.cases] == [f"{REPRODUCER}-tvm0-{n}-0" for n in (26, 27)]
    for each, source in zip(merged.cases, ("old", "new"), strict=True):
        assert f"from {source}" in Path("again", each.reproducer, "reproducer.json").read_text()


@pytest.mark.parametrize("order", [("red", "green"), ("green", "red")])
def test_a_pass_does_not_hide_a_failure_of_the_same_case(cli, order):
    store("red", case(status="crash"))
    store("green", case())
    cli("merge", "all", *order)
    [kept] = read_report(Path("all")).cases
    assert (kept.status, kept.notes) == ("crash", ["another of the merged runs gave passed"])


@pytest.mark.parametrize("name", ["repro/missing", "../two/" + REPRODUCER])
def test_merge_links_only_reproducers_that_lie_in_their_folder(cli, name):
    store("one", mismatch(reproducer=name))
    store("two", mismatch())
    cli("merge", "all", "one")
    assert read_report(Path("all")).cases[0].reproducer is None


def test_a_journal_is_read_up_to_its_last_whole_line(cli):
    records = [report(complete=False), case(status="crash"), case(), case("zoo/cut.onnx")]
    Path("killed").mkdir()
    Path("killed/cases.jsonl").write_bytes(b"\n".join(map(msgspec.json.encode, records))[:-9])
    assert cli("merge", "all", "killed") == (
        1,
        "1 case in all. No failures.\n",
        "pytest-tvm: killed is from a run that stopped early.\n",
    )


@pytest.mark.parametrize("given", ["one", "one/report.json"])
def test_merge_does_not_write_over_an_input(cli, given):
    store("one", case())
    status, _, errors = cli("merge", "one", given)
    assert status == 2
    assert "one is also an input" in errors


def test_merge_replaces_only_what_a_merge_wrote(cli):
    shard = OutDir(Path("one"), "0123456789abcdef")
    shard.begin()
    shard.write("report.json", stored := msgspec.json.encode(report(case())))
    shard.end()
    store("two", mismatch("zoo/b.onnx"))
    status, _, errors = cli("merge", "one", "two")
    assert (status, Path("one/report.json").read_bytes()) == (2, stored)
    assert "pytest-tvm merge OUT" in errors

    assert cli("merge", "all", "two")[0] == 0
    Path("all", REPRODUCER, "ISSUE.md").write_text("mine")
    assert cli("merge", "all", "one", "two")[0] == 0
    assert Path("all", REPRODUCER, "ISSUE.md").read_text() == "mine"
    assert [each.reproducer for each in read_report(Path("all")).cases] == [None, f"{REPRODUCER}-2"]


@pytest.mark.parametrize("command", [("merge", "all"), ("diff", "good")])
@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (None, "bad has no report.json"),
        (b'{"format": 1, "cas', "is damaged"),
        (b'{"format": 1, "x": "\xff"}', "is damaged"),
        (b'{"format": 1}', "is damaged: Object missing required field"),
        (b"[]", "has no format number"),
    ],
)
def test_a_bad_folder_is_a_usage_error(cli, command, data, complaint):
    store("good", case())
    if data:
        Path("bad").mkdir()
        Path("bad/report.json").write_bytes(data)
    status, _, errors = cli(*command, "bad")
    assert status == 2
    assert complaint in errors
    assert not Path("all").exists()


@pytest.mark.parametrize(
    ("was", "now", "heading", "status"),
    [
        ("passed", "crash", "Regressions", 1),
        ("skipped", "crash", "Regressions", 1),
        (None, "crash", "New cases that fail", 1),
        ("mismatch", "crash", "Changed failures", 0),
        ("passed", "skipped", "Lost coverage", 1),
        ("compiled", "skipped", "Lost coverage", 1),
        ("crash", "skipped", "Lost coverage", 1),
        ("passed", None, "Lost coverage", 1),
        ("crash", "passed", "Fixes", 0),
    ],
)
def test_diff_sorts_each_change(cli, was, now, heading, status):
    for name, each in (("old", was), ("new", now)):
        store(name, case("zoo/same.onnx", "crash"), *[case(status=each)] if each else [])
    line = f"zoo/a.onnx::opset17-static: {was or 'absent'} → {now or 'gone'}"
    assert cli("diff", "old", "new") == (status, f"{heading} (1)\n  {line}\n", "")


def test_merge_counts_each_generated_graph_once(cli):
    def graphs(*folders):
        cli("merge", "-".join(folders), *folders)
        merged = read_report(Path("-".join(folders)))
        assert merged.generated.operators == {"Add": merged.generated.graphs}
        return merged.generated.graphs, len(merged.runs)

    for shard, (name, number) in enumerate({"a": 1, "b": 10, "c": 100}.items(), 1):
        counts = GeneratedGraphs(graphs=number, operators={"Add": number})
        store(name, shard=(shard, 3), generated=counts)
    assert graphs("a", "b") == graphs("a-b", "a") == graphs("b", "a-b") == (11, 2)
    assert graphs("b", "c") == (110, 2)
    assert graphs("a-b", "b-c") == (111, 3)
    counts = GeneratedGraphs(graphs=4, operators={"Add": 4})
    store("cut", shard=(2, 3), complete=False, generated=counts)
    store("seed", shard=(2, 3), matrix="another seed", generated=counts)
    assert (graphs("cut", "b"), graphs("seed", "b")) == ((10, 2), (14, 2))


def test_diff_sees_the_generated_graphs_of_a_killed_run(cli):
    store("old", generated=GeneratedGraphs(graphs=9, passed=9))
    graph = "generated::seed0-000001"
    records = [report(complete=False), mismatch(graph, cause="resize-mismatch-1")]
    Path("killed").mkdir()
    Path("killed/cases.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(records))
    status, text, _ = cli("diff", "old", "killed")
    assert status == 1
    assert text.startswith("Regressions (1)\n  resize-mismatch-1 in 1 generated graph")
    assert text.endswith("Lost coverage (1)\n  9 generated graphs → 0 known to have finished\n")


def test_diff_tells_a_mismatch_that_grew_far_worse(cli):
    for name, error in (("old", 0.00025), ("noisy", 0.0004), ("new", 73.0)):
        store(name, mismatch(differences=[Difference("y", "values", "", error=error)]))
    assert cli("diff", "old", "noisy")[1] == "No case changed.\n"
    assert "its error grew from 0.00025 to 73" in cli("diff", "old", "new")[1]


def test_diff_does_not_take_another_opset_of_the_same_file_for_an_export(cli):
    store("old", case(opset=13, model_sha256="aa"))
    store("new", case(status="crash", model_sha256="aa"))
    status, text, _ = cli("diff", "old", "new")
    assert (status, text.splitlines()[0]) == (1, "New cases that fail (1)")


def test_causes_are_compared_within_one_release_only(cli):
    store("0.26", mismatch(cause="a"), tvm="0.26.0")
    store("before", mismatch(cause="a"))
    store("after", mismatch(cause="b"))
    assert cli("diff", "0.26", "after")[1] == "tvm went from 0.26.0 to 0.27.0\nNo case changed.\n"
    assert cli("diff", "before", "after")[1].startswith("Changed failures (1)")


def test_diff_of_two_matrices_pairs_the_legs_and_names_a_changed_model(cli):
    store("0.26", case(status="crash"), tvm="0.26.0")
    store("before", case(model_sha256="aa"))
    store("after", case(status="crash", model_sha256="bb"), complete=False)
    cli("merge", "old", "0.26", "before")
    cli("merge", "new", "0.26", "after")
    status, text, errors = cli("diff", "old", "new")
    assert (status, *text.splitlines()) == (
        1,
        "Regressions (1)",
        "  zoo/a.onnx::opset17-static on TVM 0.27.0: passed → crash",
        "      this model file changed: its inputs are the same",
    )
    assert "new: 1 of 2 merged runs stopped early" in errors


def test_diff_prints_to_a_pipe_that_is_not_utf8(cli, monkeypatch):
    store("old", case(status="crash"))
    store("new", case())
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
        assert main(["diff", "old", "new"]) == 0
    pipe.flush()
    assert b"crash \\u2192 passed" in pipe.buffer.getvalue()
