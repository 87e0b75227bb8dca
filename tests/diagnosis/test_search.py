"""One case, several faults."""

import itertools
import re
import shutil
import tomllib

import pytest
import sample_reports
from harness_kit import RELU, ZOOS

from pytest_tvm.cli import main
from pytest_tvm.core.known import Known
from pytest_tvm.core.result import Culprit, Fault, Status
from pytest_tvm.report.diff import diff_reports

POOL = 'MaxPool <auto_pad = "SAME_LOWER", kernel_shape = [3], strides = [2]>'
HEAD = "(float[%s,1,5] x) => (%s) <int64 e = {2}>"
IN_A_ROW = HEAD % ("%s", "float[?,?,?] y") + (
    f"{{ a = Tanh (x)  b = Celu (a)  c = Neg (b)  d = Pow (c, e)  f = {POOL} (d)  y = Abs (f) }}"
)
SIDE_BY_SIDE = HEAD % ("%s", "float[?,?,?] u, float[?,?,?] v, float[?,?,?] w") + (
    f"{{ a = Tanh (x)  u = Celu (a)  v = Pow (a, e)  w = {POOL} (a) }}"
)
THREE = [("unsupported", "Celu"), ("import-error", "Pow"), ("mismatch", "MaxPool")]


def summary(result):
    return [(fault.status, fault.culprit and fault.culprit.op) for fault in result.findings]


@pytest.mark.parametrize("graph", [IN_A_ROW, SIDE_BY_SIDE], ids=["in a row", "side by side"])
@pytest.mark.parametrize(("batch", "mode"), [("2", "static"), ("N", "dynamic")])
def test_three_faults_are_three_findings(lab, graph, batch, mode):
    # TVM cannot import that MaxPool with a symbolic dim.
    graph = re.sub(rf"{re.escape(POOL)} \((.)\)", r'Resize <mode = "nearest"> (\1, , s)', graph)
    graph = graph.replace("<int64 e", "<float[3] s = {1, 1, 1.7}, int64 e")
    result = lab.survey(graph % batch, shape_mode=mode)
    assert summary(result) == [*THREE[:2], ("mismatch", "Resize")]
    assert result.searched == "all"
    assert 0 < result.checked < 1
    assert not [note for note in result.notes if "more faults" in note]


def test_the_search_stops_at_the_limit_and_says_so(lab):
    result = lab.survey(IN_A_ROW % 2, most=2)
    assert (summary(result), result.searched, result.checked) == (THREE[:2], "some", 0)
    assert result.notes == ["there may be more faults: --tvm-findings stops the search at 2"]


@pytest.mark.parametrize("use", ["Celu (%s)", "Pow (%s, e)"])
def test_fifty_nodes_with_one_cause_are_one_finding(lab, use):
    names = ["x", *(f"v{number}" for number in range(49)), "y"]
    body = "  ".join(
        f"t{b} = Cos ({a})  {b} = {use % f't{b}'}" for a, b in itertools.pairwise(names)
    )
    result = lab.survey(f"(float[3] x) => (float[3] y) <int64 e = {{2}}> {{ {body} }}")
    assert [fault.count for fault in result.findings] == [50]
    assert (result.searched, result.checked) == ("all", 0.5)


def test_a_fault_that_needs_its_neighbours_in_every_layer_hides_none_behind_it(lab):
    """There are more layers than the search has rounds, and `fine` is of the culprit's kind."""
    lab.skip_before("0.26", "it fails at the Gather")
    layer = """s{1} = Shape (v{0})  n{1} = Gather (s{1}, first)  z{1} = ConstantOfShape (n{1})
        c{1} = Concat <axis = 0> (v{0}, z{1})  r{1} = Reshape (c{1}, pairs)
        v{1} = ReduceSum <keepdims = 0> (r{1}, last)"""
    body = " ".join(layer.format(*pair) for pair in itertools.pairwise(range(26)))
    graph = f"""(float[4] v0) => (float[4] y)
        <int64[1] first = {{0}}, int64[1] last = {{1}}, int64[2] pairs = {{-1, 2}},
        int64[1] four = {{4}}, int64 e = {{2}}> {{ {body}  fine = ConstantOfShape (four)
        c = Concat <axis = 0> (v25, fine)  r = Reshape (c, pairs)
        w = ReduceSum <keepdims = 0> (r, last)  y = Pow (w, e) }}"""
    result = lab.survey(graph)
    found = [(fault.culprit.op, fault.count) for fault in result.findings]
    assert (found, result.searched) == ([("ConstantOfShape", 25), ("Pow", 1)], "all")


def test_the_branch_of_a_faulty_if_is_searched_and_the_rest_is_not_called_right(lab):
    graph = f"""(float[1,1,5] x) => (float[?,?,?] y) <int64 e = {{2}}, bool c = {{1}}> {{
      y = If <then_branch = t () => (float[?,?,?] a) {{ p = Pow (x, e)  a = {POOL} (p) }},
              else_branch = o () => (float[?,?,?] b) {{ b = Neg (x) }}> (c) }}"""
    result = lab.survey(graph)
    assert (summary(result), result.searched) == (THREE[1:], "some")
    assert [fault.count for fault in result.findings] == [1, 1]


def test_each_opset_has_its_own_faults_behind_a_shared_one(project):
    graph = """(float[2,1,3] x) => (float[2,1,1,1] y, float[1,1,3] z)
        <float[1,1,3] w = {1, 2, 3}, float[1,1,1] r = {1}> {
        y = RNN <hidden_size = 1> (x, w, r)  z = Slice <starts = [0], ends = [1]> (x) }"""
    project.add("a.onnx", graph, 9)
    project.run("--tvm-opsets=native,13", "--tvm-reduce=0")
    found = [[f["culprit"]["op"] for f in case["findings"]] for case in project.cases().values()]
    assert sorted(found) == [["RNN"], ["RNN", "Slice"]]


def test_another_operator_that_fails_alike_is_news_unless_the_line_may_name_an_innocent_one():
    ending = "compile-error-79404e"
    fault = Fault(
        status=Status.COMPILE_ERROR,
        cause=f"expand-{ending}",
        former_causes=[f"*{ending}"],
        culprit=Culprit("Expand"),
    )
    lines = [Known(Status.COMPILE_ERROR, f"range-{ending}", also) for also in (None, [])]
    assert [line.has(fault, [fault]) for line in lines] == [True, False]


def test_no_input_stands_in_for_a_sequence(lab):
    """TVM never finishes importing ConcatFromSequence on an input."""
    graph = """(float[2] a, float[2] b) => (float[6] y) <int64 place = {-1}> {
        two = SequenceConstruct (a, a)  three = SequenceInsert (two, b, place)
        all = ConcatFromSequence <axis = 0> (three)  y = Celu (all) }"""
    result = lab.survey(graph, timeout=20)
    assert summary(result) == [("unsupported", "Celu"), ("mismatch", "SequenceInsert")]


@pytest.mark.lengthy
def test_each_fault_of_a_classifier_with_a_list_of_dicts_gets_its_reproducer(project):
    shutil.copy(ZOOS / "exports" / "tabular" / "sklearn_forest.onnx", project.zoo)
    project.run("--tvm-shape-modes=static")
    [case] = project.cases().values()
    assert {f["culprit"]["op"]: f["reduction"]["verified"] for f in case["findings"]} == {
        "Scaler": "verified",
        "TreeEnsembleClassifier": "verified",
        "ZipMap": "verified",
    }


def test_a_crash_is_stepped_past(lab):
    graph = f"(float[1,1,5] x) => (float[?,?,?] y) {{ a = Sigmoid (x)  y = {POOL} (a) }}"
    result = lab.survey(graph, pipeline="faulty_passes:segfaults")
    assert summary(result) == [("crash", "Sigmoid"), ("mismatch", "MaxPool")]


@pytest.mark.parametrize("mode", ["static", "dynamic"])
def test_a_size_in_the_faulty_nodes_place_makes_up_no_fault(lab, mode):
    """As an input, `g` would make Reshape and Expand take another way through TVM."""
    graph = """(float[N,6] x) => (float[?,?,?] y) <int64[1] two = {2}, int64[1] three = {3}> {
        n = Shape <end = 1> (x)  c = Concat <axis = 0> (n, two, three)
        f = Cast <to = 1> (c)  g = Celu (f)  k = Cast <to = 7> (g)
        r = Reshape (x, k)  y = Expand (r, k) }"""
    assert summary(lab.survey(graph, shape_mode=mode)) == [("unsupported", "Celu")]


def test_a_fault_behind_local_functions_is_found(lab):
    text = """<ir_version: 8, opset_import: ["" : 18, "my" : 1]>
        g (float[4] x) => (float[4] y) { y = my.Block (x) }
        <domain: "my", opset_import: ["" : 18]> Block (a) => (b) { c = Neg (a)  b = Celu (c) }"""
    assert summary(lab.survey(text)) == [("unsupported", None), ("unsupported", "Celu")]


@pytest.mark.lengthy
def test_every_report_knows_every_fault(project, capsys):
    """A night on which a new fault comes behind a known one, and then one of three is mended."""
    two = (IN_A_ROW % 2).replace("Pow (c, e)", "Relu (c)")
    project.add("relu.onnx", RELU)
    project.add("m.onnx", two)
    baseline, name = project.path / "b.toml", "zoo/m.onnx::opset18-static"
    # An earlier release wrote this line, so what lies behind its fault is no news.
    baseline.write_text(f'format = 1\n[cases."{name}"]\n"0.1" = {{ status = "unsupported" }}')
    options = ["--tvm-baseline=b.toml", "--tvm-reduce=1"]
    project.run(*options).assert_outcomes(passed=1, xfailed=1)
    project.run(*options, "--tvm-update-baseline", "--tvm-out=two")
    *_, line = tomllib.loads(baseline.read_text())["cases"][name].values()
    assert [cause[:16] for cause in line["also"]] == ["maxpool-mismatch"]

    project.add("m.onnx", IN_A_ROW % 2)
    result = project.run(*options, "--tvm-out=three")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(
        [
            "3 faults; the rest is right (*% of the nodes were compared)",
            '1. unsupported    Celu "b"   known',
            '2. import-error   Pow "d"   new',
            "   three/repro/pow-import-error-*/   6 nodes → 1, verified",
            '3. mismatch       MaxPool "f"   known',
        ]
    )
    case = project.cases("three")[name]
    assert (case["status"], case["baseline"]) == ("unsupported", "changed")
    assert project.cases("three")["zoo/relu.onnx::opset18-static"]["checked"] == 1
    assert main(["merge", "merged", "three"]) == 0
    assert (project.path / "merged" / case["findings"][1]["reproducer"] / "repro.py").exists()
    assert "**import-error** in `Pow`" in (project.path / "merged" / "summary.md").read_text()
    page = (project.path / "merged" / "report.html").read_text()
    assert all(f'id="cause-{fault["cause"]}"' in page for fault in case["findings"])
    assert "blocked by" in page
    capsys.readouterr()
    main(["diff", "two", "three"])
    assert "behind it: pow-import-error-" in capsys.readouterr().out
    main(["diff", "three", "two"])
    assert "mended: pow-import-error-" in capsys.readouterr().out

    project.add("m.onnx", two.replace("Celu", "Relu"))
    result = project.run(*options)
    result.assert_outcomes(passed=1, xfailed=1)
    result.stdout.fnmatch_lines(["baseline: 1 with fewer faults", "mended: *celu-unsupported-*"])


def test_the_nodes_of_local_functions_count_in_what_was_compared(lab):
    text = """<ir_version: 8, opset_import: ["" : 18, "own" : 1]>
      g (float[3] x) => (float[3] y) { a = own.Three (x)  y = Celu (a) }
      <domain: "own", opset_import: ["" : 18]>
      Three (x) => (y) { a = Neg (x)  b = Tanh (a)  y = Abs (b) }"""
    assert lab.survey(text).checked == 0.75


@pytest.mark.lengthy
def test_a_search_that_ends_early_or_only_compiles_drops_no_cause_that_it_cannot_see(project):
    project.add("m.onnx", IN_A_ROW % 2)
    options = ["--tvm-baseline=b.toml", "--tvm-update-baseline", "--tvm-reduce=0"]
    project.run(*options)
    recorded = (project.path / "b.toml").read_text()
    assert "maxpool-mismatch" in recorded
    result = project.run(*options, "--tvm-findings=2")
    result.stdout.fnmatch_lines(["*No news*; 1 known failure not searched to the end"])
    assert (project.path / "b.toml").read_text() == recorded

    # Compiling alone shows that an import error is mended, and not a wrong result.
    project.add("m.onnx", (IN_A_ROW % 2).replace("Pow (c, e)", "Relu (c)"))
    project.run(*options, "--tvm-device=none")
    [case] = project.cases().values()
    assert [cause[:16] for cause in case["mended"]] == ["pow-import-error"]
    recorded = (project.path / "b.toml").read_text()
    assert ("pow-import-error" in recorded, "maxpool-mismatch" in recorded) == (False, True)


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        (THREE, THREE, "No case changed."),
        (THREE[:1], THREE[:2], "behind it: Pow-0.27"),
        (THREE[:1], [THREE[0], ("unsupported", "Det")], "behind it: Det-0.27"),
        (THREE, THREE[:2], "mended: MaxPool-0.26"),
        (THREE, THREE[1:], "mended: Celu-0.26"),
    ],
)
def test_diff_knows_every_fault_although_a_release_rewords_them(before, after, said):
    def run_on(tvm, faults):
        findings = [
            Fault(status=Status(status), cause=f"{op}-{tvm}", culprit=Culprit(op=op))
            for status, op in faults
        ]
        first = {name: getattr(findings[0], name) for name in ("status", "cause", "culprit")}
        return sample_reports.report(
            sample_reports.case(tvm=tvm, findings=findings, searched="all", **first)
        )

    assert said in diff_reports(run_on("0.26", before), run_on("0.27", after))[0]


def test_a_dim_that_lost_its_definition_with_the_faulty_node_hides_no_fault(lab):
    graph = f"""(float[1,past] p, float[1,"past + 1"] mask, float[1,1,5] x)
        => (float[?,?] c, float[?,?] m, float[?,?,?] y) {{
        c = Celu (p)  m = Neg (mask)  y = {POOL} (x) }}"""
    result = lab.survey(graph, shape_mode="dynamic")
    assert summary(result) == [("unsupported", "Celu"), ("mismatch", "MaxPool")]
    assert "may be more faults: the rest of the model was searched with frozen" in result.notes[-1]
