import html
import itertools
import re
import subprocess
import sys

import pytest
import sample_reports as sample
from sample_reports import case, mismatch, report, unsupported, write_reproducer

from pytest_tvm.report import reproducer_files
from pytest_tvm.report.diagram import draw
from pytest_tvm.report.grid import build_grid
from pytest_tvm.report.html import render_html
from pytest_tvm.reproducer.record import GraphNode, GraphOutline


def text_of(markup):
    markup = markup.replace("<wbr>", "")
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def section(page, name):
    return re.search(rf'<section id="{name}">(.*?)</section>', page, re.DOTALL)[1]


def file_links(page):
    return {link for link in re.findall(r'<a [^>]*href="([^"]*)"', page) if link[0] != "#"}


def in_order(text, *parts):
    return re.search(".*".join(map(re.escape, parts)), text, re.DOTALL) is not None


class TestNews:
    def test_comes_first(self, tmp_path):
        page = render_html(sample.nightly(tmp_path), tmp_path)
        sections = re.findall(r'<section id="(\w+)"', page)
        assert sections == ["news", "models", "workarounds", "causes", "operators"]

    def test_says_what_moved_and_leaves_out_known_failures(self, tmp_path):
        news = text_of(section(render_html(sample.nightly(tmp_path), tmp_path), "news"))
        assert in_order(
            news,
            *("New failures", "tvm went from 0.26.0 to 0.27.0", "unet.onnx"),
            *("Failing in a different way", "its batch dim went from 1 to N", "bert.onnx"),
            *("Fixed", "was crash"),
            *("skipped now", "gpt.onnx"),
            *("gone now", "removed.onnx"),
        )
        assert "yolo" not in news

    def test_one_model_changing_is_not_blamed_on_another(self, tmp_path):
        cases = [
            mismatch("a", baseline="new", moved=["the model file changed"]),
            mismatch("b", baseline="new", moved=["tvm changed"]),
        ]
        news = text_of(section(render_html(report(*cases), tmp_path), "news"))
        assert in_order(news, "the model file changed", "a::", "tvm changed", "b::")

    def test_is_the_failures_when_there_is_no_baseline(self, tmp_path):
        news = text_of(section(render_html(report(mismatch(), case()), tmp_path), "news"))
        assert in_order(news, "Failures", "unet.onnx")
        assert "a.onnx" not in news

    def test_a_comparison_leads_with_what_broke_and_what_was_mended(self, tmp_path):
        page = render_html(sample.comparison(), tmp_path)
        assert re.search(r'<section id="(\w+)"', page)[1] == "news"
        news = text_of(section(page, "news"))
        assert in_order(
            news,
            *("Broke", "Resize", "the other build gives passed", "generated::seed0-000001"),
            *("Fixed", "import-error in Range is mended", "mended.onnx"),
        )
        assert "both.onnx" not in news
        assert "The other build tvm 0.26.0" in text_of(page)
        assert "run this case without --tvm-against" in text_of(section(page, "causes"))

    def test_a_pipeline_that_never_fired_is_flagged(self, tmp_path):
        page = render_html(report(case(pipeline="my:pass", pipeline_changed=False)), tmp_path)
        assert '<p class="warning">pipeline my:pass changed the module in 0 of 1 case' in page

    def test_an_unchanged_model_is_neither_passing_nor_unchecked(self, tmp_path):
        page = render_html(sample.comparison(), tmp_path)
        [row] = [each for each in section(page, "models").split("<tr") if "same.onnx" in each]
        assert re.findall(r'class="chip (\w+)"[^>]*>(\w+)', row) == [("same", "unchanged")] * 2

    def test_an_interrupted_run_is_flagged(self, tmp_path):
        assert "The run stopped early" in render_html(report(case(), complete=False), tmp_path)
        assert "stopped early" not in render_html(report(case()), tmp_path)

    def test_an_empty_report_says_so(self, tmp_path):
        assert "<h1>No case ran</h1>" in render_html(report(), tmp_path)


class TestGrid:
    def test_native_opsets_share_a_column(self):
        grid = build_grid([case(f"m{n}", opset=opset) for n in range(7, 20) for opset in (n, 21)])
        assert grid.headings == [["opset 21"], ["other opset"]]
        assert {row.standing.model: row.cells[1].opset for row in grid.rows}["m9"] == 9

    def test_without_conversions_opsets_make_no_columns(self):
        grid = build_grid([case(f"m{n}", opset=n) for n in range(7, 20)])
        assert grid.headings == [["result"]]
        assert grid.common == ["llvm", "default pipeline", "static"]

    def test_each_tvm_version_of_an_id_has_its_own_cell(self):
        old, new = case(tvm="0.9.0"), case(status="crash", tvm="0.27.0")
        grid = build_grid([new, old])
        assert grid.headings == [["TVM 0.9.0"], ["TVM 0.27.0"]]
        assert [cell.cases for cell in grid.rows[0].cells] == [[(old, "")], [(new, "")]]

    def test_a_case_that_never_reached_tvm_adds_no_column(self):
        assert len(build_grid([case(), case("b", "skipped", tvm="")]).headings) == 1

    @pytest.mark.parametrize(
        ("ids", "labels"),
        [
            (["a::opset17-N=1-static", "a::opset17-N=4-static"], ["N=1", "N=4"]),
            (["t.py::test_top[a-static]", "t.py::test_sum[a-static]"], ["test_top", "test_sum"]),
        ],
    )
    def test_cases_in_one_cell_are_told_apart(self, ids, labels):
        [cell] = build_grid([case(id=id_) for id_ in ids]).rows[0].cells
        assert [label for _, label in cell.cases] == labels

    def test_rows_go_by_urgency(self):
        cases = [case("a"), mismatch("b", baseline="known"), mismatch("c", baseline="new")]
        assert [row.standing.model for row in build_grid(cases).rows] == ["c", "b", "a"]

    @pytest.mark.parametrize(
        ("statuses", "verdict"),
        [
            (["passed", "unconvertible"], "passing"),
            (["passed", "crash"], "partly failing"),
            (["invalid-model", "skipped"], "failing"),
            (["inconclusive"], "unchecked"),
            ([], "gone"),
        ],
    )
    def test_a_model_has_one_verdict_and_one_row(self, statuses, verdict):
        cases = [case("a", status, dims=status) for status in statuses]
        [row] = build_grid(cases, ["a::opset9-static"]).rows
        assert (row.standing.verdict, row.gone) == (verdict, ["a::opset9-static"])

    def test_cached_passes_are_marked(self, tmp_path):
        page = render_html(report(case("a", cached=True), case("b")), tmp_path)
        chips = re.findall(r'<button class="chip.*?</button>', section(page, "models"))
        assert list(map(text_of, chips)) == ["passed cached", "passed"]


class TestCauses:
    def test_a_failure_shows_all_that_is_known(self, tmp_path):
        write_reproducer(tmp_path)
        page = render_html(report(mismatch()), tmp_path)
        assert in_order(
            text_of(section(page, "causes")),
            *(
                "1,031 of 8,192",
                "(allowed 3e-05 )",
                "onnx.reference agrees",
                "Resize node /up1/Resize",
            ),
            *("312 nodes → 3, verified", "works with onnxslim model = onnxslim.slim(model)"),
            *("still fails with opset 18", "pytest --tvm-models=zoo"),
            *("[1, 2, 0, 31] 0.8127 0.6011", "antialias is ignored"),
            *("# imported", "# before-LegalizeOps", "# after-LegalizeOps", "# lowered"),
            *("✕ Resize", "It fails with: 96 values differ"),
        )
        assert "Wrong values lie in 32 of 64 equal parts" in page
        assert f"./{sample.REPRODUCER}/" in file_links(page)
        assert all((tmp_path / link).exists() for link in file_links(page))

    def test_values_and_ir_say_which_model_they_are_of(self, tmp_path):
        write_reproducer(tmp_path)
        own, other = (
            text_of(section(render_html(report(mismatch(model)), tmp_path), "causes"))
            for model in ("zoo/unet.onnx", "zoo/other.onnx")
        )
        assert in_order(own, "mask of the original model", "IR of the reduced model: imported.py")
        assert "reduced from" not in own
        assert "reduced from zoo/unet.onnx" in other

    def test_a_known_failure_leads_to_its_reproducer(self, tmp_path):
        known = unsupported("a", "Loop", baseline="known", rerun="pytest a")
        text = text_of(section(render_html(report(known), tmp_path), "causes"))
        assert "the workarounds, run the rerun line below, which needs --runxfail" in text

    def test_a_shared_cause_is_shown_once_through_a_case_with_a_reproducer(self, tmp_path):
        write_reproducer(tmp_path)
        cases = [mismatch("a", baseline="known", reproducer=None), mismatch("b"), mismatch("c")]
        page = render_html(report(*cases), tmp_path)
        assert page.count('<g class="culprit"') == page.count("# lowered") == 1
        assert "3 cases of 3 models" in section(page, "causes")

    def test_failures_without_a_cause_are_not_lumped_together(self, tmp_path):
        cases = [case(name, "invalid-model", message=f"{name} is cut short") for name in "ab"]
        assert "2 causes" in section(render_html(report(*cases), tmp_path), "causes")

    def test_operators_are_ranked_by_models_not_cases(self, tmp_path):
        cases = [unsupported("a", "Det", dims=f"N={n}") for n in range(5)]
        cases += [unsupported("b", "Loop"), unsupported("c", "Loop", "Scan")]
        table = text_of(section(render_html(report(*cases), tmp_path), "operators"))
        assert table.endswith("Loop 2 1 b c Det 1 1 a Scan 1 0 c")


class TestReproducerFolders:
    @pytest.mark.parametrize(
        "content",
        [b"", b"[]", b'{"format": 1}', b'{"format": 99}', b'{"a": "\xff"}', b"[" * 100_000],
        ids=["empty", "list", "no-fields", "newer", "not-utf8", "deep"],
    )
    def test_a_damaged_record_costs_only_the_picture(self, tmp_path, content):
        (write_reproducer(tmp_path) / "reproducer.json").write_bytes(content)
        page = render_html(report(mismatch()), tmp_path)
        assert "missing or unreadable" in page
        assert "# lowered" in page

    def test_a_missing_folder_is_not_linked(self, tmp_path):
        page = render_html(report(mismatch()), tmp_path)
        assert "is not in the results folder" in page
        assert not file_links(page)

    def test_odd_ir_files_do_no_harm(self, tmp_path):
        ir = write_reproducer(tmp_path) / "ir"
        (ir / "imported.py").write_bytes(b"bad \xff byte")
        (ir / "folder.py").mkdir()
        page = render_html(report(mismatch()), tmp_path)
        assert "bad \ufffd byte" in page
        assert "folder.py" not in page

    @pytest.mark.parametrize("path", ["../outside", "{outside}", "link", "loop", "nul\0", "."])
    def test_nothing_outside_is_read_or_linked(self, tmp_path, path):
        outside = write_reproducer(tmp_path, "outside")
        results = tmp_path / "results"
        results.mkdir()
        (results / "link").symlink_to(outside)
        (results / "loop").symlink_to("loop")
        page = render_html(report(mismatch(reproducer=path.format(outside=outside))), results)
        assert not file_links(page)
        assert "ir_module" not in page
        assert "96 values differ" not in page

    def test_files_that_link_outside_are_not_followed(self, tmp_path):
        outside = write_reproducer(tmp_path, "outside")
        inside = tmp_path / "results" / sample.REPRODUCER
        (inside / "ir").mkdir(parents=True)
        for name in ("reproducer.json", "repro.py", "ir/lowered.py"):
            (inside / name).symlink_to(outside / name)
        page = render_html(report(mismatch()), tmp_path / "results")
        assert file_links(page) == {f"./{sample.REPRODUCER}/"}
        assert "ir_module" not in page
        assert "96 values differ" not in page

    def test_a_folder_name_cannot_become_another_kind_of_address(self, tmp_path):
        write_reproducer(tmp_path, "javascript:a #b")
        page = render_html(report(mismatch(reproducer="javascript:a #b")), tmp_path)
        assert "./javascript%3Aa%20%23b/" in file_links(page)

    def test_long_ir_keeps_its_start_and_a_long_log_its_end(self, tmp_path):
        long = "FIRST {0}\n" + "filler\n" * 500_000 + "LAST {0}"
        (write_reproducer(tmp_path) / "ir" / "lowered.py").write_text(long.format("ir"))
        page = render_html(report(mismatch(log=long.format("log"))), tmp_path)
        assert set(re.findall(r"(?:FIRST|LAST) \w+", page)) == {"FIRST ir", "LAST log"}
        assert section(page, "causes").count("Cut to keep this page small") == 2

    def test_news_gets_the_room_for_logs_first(self, tmp_path, monkeypatch):
        monkeypatch.setattr(reproducer_files, "PAGE_ALLOWANCE", len("new log"))
        known = mismatch("a", cause="old", baseline="known", log="old log")
        page = render_html(report(known, mismatch("b", baseline="new", log="new log")), tmp_path)
        assert "new log" in page
        assert "old log" not in page


class TestDrawing:
    def test_boxes_fit_and_do_not_overlap(self):
        graph = sample.residual_graph(4)
        drawing = draw(graph)
        assert len(drawing.arrows) == sum(len(node.inputs) for node in graph.nodes) + 2
        assert all(0 <= box.left <= drawing.width - box.width for box in drawing.boxes)
        for a, b in itertools.combinations(drawing.boxes, 2):
            assert a.row != b.row or abs(a.centre - b.centre) > (a.width + b.width) / 2

    def test_a_cycle_and_unknown_names_are_tolerated(self):
        nodes = [GraphNode("A", "", ["b", "?"], ["a"]), GraphNode("B", "", ["a"], ["b"])]
        drawing = draw(GraphOutline({"unused": "bool[]"}, {}, {"nowhere": "bool[]"}, nodes))
        assert [box.title for box in drawing.boxes] == ["unused", "A", "B", "nowhere"]
        assert len(drawing.arrows) == 1

    @pytest.mark.parametrize("graph", [None, sample.residual_graph(200)], ids=["absent", "large"])
    def test_a_graph_too_large_to_draw_says_so(self, tmp_path, graph):
        write_reproducer(tmp_path, graph=graph)
        assert "too large to draw" in render_html(report(mismatch()), tmp_path)


def test_text_from_models_is_escaped(tmp_path):
    page = render_html(sample.hostile(tmp_path), tmp_path)
    assert "<img" not in page
    assert page.count("</script>") == 1
    assert page.replace("\n", "").isprintable()
    assert "{{7*7}}" in page


def test_rendering_imports_no_heavy_library():
    code = "import sys, pytest_tvm.report.html, pytest_tvm.report.markdown; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"onnx", "numpy", "tvm"} & set(modules)
