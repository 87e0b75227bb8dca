"""Links, reload and Back."""

import pytest
import sample_reports as sample
from sample_reports import case, mismatch, report


def address(page):
    return page.evaluate("location.hash")


def state(page):
    """The filters, the rows that they leave, and the open case."""
    return (
        page.evaluate("[...new FormData(document.querySelector('#filters')).values()]"),
        page.locator("#grid tbody th:visible code").all_inner_texts(),
        page.locator("#case-title:visible").all_inner_texts(),
    )


def test_back_undoes_each_step_and_reload_changes_nothing(nightly):
    steps = [
        lambda: nightly.locator("#find").press_sequentially("n onnx"),
        lambda: nightly.select_option("#verdict", "passing after a rewrite"),
        lambda: nightly.check("[name=news]"),
        lambda: nightly.select_option("#status", "mismatch"),
        lambda: nightly.click("#grid [data-status=mismatch]"),
        lambda: nightly.click("text=Everything about this cause"),
    ]
    states = []
    for step in steps:
        states.append(state(nightly))
        step()
        now = state(nightly)
        assert now != states[-1]
        nightly.reload()
        assert state(nightly) == now
    for earlier in reversed(states):
        nightly.go_back()
        assert state(nightly) == earlier
    nightly.go_forward()
    assert state(nightly) == states[1]


def test_closing_a_case_takes_it_out_of_the_address_and_keeps_the_filters(nightly):
    nightly.select_option("#status", "mismatch")
    button = nightly.get_by_role("button", name="Close")
    for close in (lambda: nightly.keyboard.press("Escape"), button.click):
        nightly.click("#grid [data-status=mismatch]")
        assert "case=zoo%2Funet.onnx" in address(nightly)
        close()
        nightly.wait_for_url("**/*report.html#models?status=mismatch")
    nightly.click("nav >> text=Failures by cause")
    assert address(nightly) == "#causes?status=mismatch"


def test_opening_a_case_keeps_the_rows_that_were_added(show):
    page = show(report(*(case(f"m{number:03}") for number in range(201))))
    page.click("#more")
    page.keyboard.press("Enter")
    page.go_back()
    assert page.locator("#grid tbody tr:last-child :focus").is_visible()


@pytest.mark.parametrize("cause", ["resize-mismatch-3fa2", "odd ?#% cause", None])
def test_links_mean_the_same_on_another_night(show, cause):
    mine = mismatch("m", cause=cause, message="mine", baseline="known")
    page = show(report(mine))
    page.click("#grid button")
    to_case = address(page)
    page.click("text=Everything about this cause")
    to_cause = address(page)

    later = report(mismatch("a", cause="another", baseline="new"), mine)
    assert show(later, to_case).inner_text("#case-title") == mine.id
    assert show(later, to_cause).inner_text(".cause[open]:focus-within .message") == "mine"


def test_a_link_tells_tvm_versions_apart(show):
    page = show(report(case(tvm="0.26.0"), case(status="crash")))
    page.click("#grid [data-status=crash]")
    page.reload()
    assert "TVM 0.27.0" in page.inner_text("dialog")


def test_a_pasted_address_is_followed(nightly):
    nightly.goto(f"{nightly.url}#models?find=yolo&case=zoo/yolo.onnx::opset17-static")
    assert state(nightly)[1:] == (["zoo/yolo.onnx"], ["zoo/yolo.onnx::opset17-static"])


@pytest.mark.parametrize(
    ("link", "name"),
    [("#cause-0", "cause-0"), ("#?case=<img src=x>", "<img src=x>"), ("#%", "%")],
)
def test_a_link_to_what_is_not_there_says_so(show, link, name):
    page = show(report(mismatch()), link)
    assert page.inner_text("#missing:visible code") == name
    page.click("nav >> text=Models")
    assert not page.is_visible("#missing")


def test_a_status_that_no_case_has_is_shown_as_chosen(show):
    page = show(report(case()), "#models?status=crash")
    assert (page.input_value("#status"), page.inner_text("#matches")) == ("crash", "0 of 1 case")


def test_any_id_survives_the_address(show):
    page = show(report(case(), case(sample.HOSTILE + "&find=x#?%41+é")))
    page.click("#grid button >> nth=0")
    before = state(page)
    assert "<img" in before[2][0]
    page.reload()
    assert state(page) == before
    assert page.locator("img").count() == 0
