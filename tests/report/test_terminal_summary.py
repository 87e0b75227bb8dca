from sample_reports import case, mismatch, report, unsupported

from pytest_tvm.report.terminal import closing_lines


def test_only_news_is_red():
    known = unsupported("zoo/b.onnx", "Loop", baseline="known")
    new = mismatch(baseline="new", moved=["it was passed on TVM 0.27"])
    assert closing_lines(report(case(cached=True), known, new, gone=["zoo/c.onnx::x"])) == [
        ("passed              1  1 cached", {"green": True}),
        ("unsupported         1  1 cause, 1 known", {"yellow": True}),
        ("mismatch            1  1 cause", {"red": True}),
        ("", {}),
        ("baseline: 1 new failure, 1 case no longer checked", {}),
        ("new: zoo/unet.onnx::opset17-static (mismatch; it was passed on TVM 0.27)", {}),
        ("gone: zoo/c.onnx::x (it passed in the baseline; the zoo no longer has this case)", {}),
    ]


def test_a_flood_of_news_is_cut():
    flood = report(*(mismatch(f"zoo/{n}.onnx", baseline="new") for n in range(40)))
    assert closing_lines(flood)[-1] == ("and 25 more", {})
