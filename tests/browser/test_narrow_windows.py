import pytest
import sample_reports as sample

from pytest_tvm.core.result import Difference, Remedy, WrongValue

IS_UNCOVERED = """element => {
  const { left, right, top, bottom } = element.getBoundingClientRect();
  const corners = [[left + 3, top + 3], [right - 3, bottom - 3]];
  return corners.every(([x, y]) => element.contains(document.elementFromPoint(x, y)));
}"""
BROKEN_NUMBERS = r"""root => {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const broken = [];
  for (let node; (node = walker.nextNode()); ) {
    for (const match of node.data.matchAll(/(?<!\S)-?\d[\d.,e-]*/g)) {
      const range = new Range();
      range.setStart(node, match.index);
      range.setEnd(node, match.index + match[0].length);
      const lines = new Set([...range.getClientRects()].map((box) => box.top));
      if (lines.size > 1) broken.push(match[0]);
    }
  }
  return broken;
}"""


@pytest.fixture
def phone(nightly):
    nightly.set_viewport_size({"width": 390, "height": 600})
    return nightly


@pytest.mark.parametrize("width", [390, 640, 760, 900])
def test_the_focused_case_is_never_under_the_model_column_or_the_headings(show, width):
    cases = [
        sample.case(f"zoo/{'long_name_' * 5}{model}", "compile-error", opset=opset, baseline="new")
        for model in range(8)
        for opset in range(13, 19)
    ]
    page = show(sample.report(*cases))
    page.set_viewport_size({"width": width, "height": 400})
    page.locator("#grid button").first.focus()
    for key in ["End", *["ArrowDown"] * 7, *["ArrowLeft"] * 5, *["ArrowUp"] * 7]:
        page.keyboard.press(key)
        assert page.eval_on_selector(":focus", IS_UNCOVERED), key


def test_a_filter_brings_its_first_match_into_sight(show):
    page = show(sample.report(*(sample.case(status="crash", opset=n) for n in range(7, 22))))
    page.set_viewport_size({"width": 640, "height": 800})
    page.fill("#find", "opset21")
    page.click("nav >> text=Models")
    assert page.eval_on_selector("#grid button:not(.faded)", IS_UNCOVERED)


def test_a_phone_does_not_scroll_sideways(phone):
    assert phone.evaluate("document.documentElement.scrollWidth") <= 390


def test_numbers_stay_on_one_line(show):
    worst = [WrongValue([10, 200, 3000, 31], "-1.23456789e-05", "-123456.789012")]
    difference = Difference("y", "values", "", total=123_456_789, worst=worst, spread=[1])
    failure = sample.mismatch(message="error 1.2345e-05 " * 20, differences=[difference])
    page = show(sample.report(failure))
    page.click("#grid button")
    for width in (320, 360, 390):
        page.set_viewport_size({"width": width, "height": 600})
        assert page.eval_on_selector("body", BROKEN_NUMBERS) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_long_command_stays_in_its_box(show):
    command = f"pytest-tvm adapt zoo/{'long_name_' * 20}.onnx -o out.onnx"
    page = show(sample.report(sample.mismatch(remedies=[Remedy("f", True, command, "f", command)])))
    page.click("#grid button")
    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 600})
        overflows = page.get_by_text(command).evaluate_all(
            "boxes => boxes.map(box => box.scrollWidth > box.clientWidth)"
        )
        assert set(overflows) == {False}
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_folded_cause_shows_its_whole_message(phone):
    gist = phone.locator(".cause:not([open]) .gist")
    assert gist.is_visible()
    assert gist.bounding_box()["width"] > 300
    assert gist.evaluate("gist => gist.scrollWidth <= gist.clientWidth")


def test_close_stays_in_sight_at_the_end_of_a_long_case(phone):
    phone.click("#grid [data-status=mismatch]")
    phone.locator("dialog summary").scroll_into_view_if_needed()
    assert not phone.eval_on_selector("#case-title", IS_UNCOVERED)
    assert phone.eval_on_selector("dialog form button", IS_UNCOVERED)
