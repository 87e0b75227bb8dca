"""The dialog, the focus and links to files, in Chromium and in Firefox."""

import shutil

import pytest
import sample_reports as sample

from pytest_tvm.report.html import render_html

from .readers import InChromium, firefox

CHIP, IS_OPEN = "#grid [data-status=mismatch]", "document.querySelector('dialog').open"
CASE = "zoo/unet.onnx::opset17-N=1-static"


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def reader(request, tmp_path_factory):
    if request.param == "chromium":
        page = request.getfixturevalue("browser").new_page()
        yield InChromium(page)
        page.close()
        return
    marionette = pytest.importorskip("marionette_driver.marionette")
    if not (path := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("Firefox is not on PATH")
    with firefox(marionette, path, tmp_path_factory.mktemp("firefox")) as reader:
        yield reader


@pytest.fixture
def show(reader, tmp_path):
    def show(address="", report=None):
        path = tmp_path / "report.html"
        path.write_text(render_html(report or sample.nightly(tmp_path), tmp_path), "utf-8")
        reader.open(path.as_uri() + address)
        reader.sees("[location.href, document.readyState]", [path.as_uri() + address, "complete"])

    return show


def test_a_section_link_takes_the_focus_there_and_back_returns_it(reader, show):
    show()
    reader.click("nav [href='#causes']")
    reader.has_focus_on("#causes")
    reader.press("Tab")
    reader.has_focus_on("#causes summary")
    reader.back()
    reader.has_focus_on("nav [href='#causes']")


def test_back_from_a_cause_leads_through_its_case_to_the_grid(reader, show):
    show()
    reader.click(CHIP)
    reader.press("Tab")
    reader.press("Enter")
    reader.has_focus_on(".cause > summary")
    reader.back()
    reader.has_focus_on("dialog *")
    reader.back()
    reader.sees(IS_OPEN, False)
    reader.has_focus_on(CHIP)


@pytest.mark.parametrize("place", ["", "causes"])
def test_escape_from_a_case_that_a_link_opened_leads_to_that_case(reader, show, place):
    show(f"#{place}?case={CASE}")
    reader.has_focus_on("dialog *")
    steps = reader.value("history.length")
    reader.press("Escape")
    reader.has_focus_on(CHIP)
    assert reader.value("[location.hash.slice(1), history.length]") == [place, steps]


@pytest.mark.parametrize("how", ["Escape", "Close"])
def test_closing_a_case_leaves_no_step_for_back(reader, show, how):
    show("#news")
    reader.click("nav [href='#models']")
    reader.click(CHIP)
    place = reader.value("scrollY")
    if how == "Close":
        reader.click("dialog form button")
    else:
        reader.press(how)
    reader.sees(f"[location.hash, Math.abs(scrollY - {place}) < 2]", ["#models", True])
    reader.has_focus_on(CHIP)
    reader.back()
    reader.sees(f"[location.hash, {IS_OPEN}]", ["#news", False])


def test_keys_scroll_a_tall_case_and_never_the_page_behind_it(reader, show):
    tall = sample.mismatch(notes=["a note"] * 50)
    show(report=sample.report(tall, *(sample.case(f"m{n}") for n in range(30))))
    reader.click(CHIP)
    place = reader.value("scrollY")
    for _ in range(6):
        reader.press("PageDown")
    end = "document.querySelector('dialog summary').getBoundingClientRect().bottom"
    reader.sees(f"{end} < innerHeight", True)
    reader.press("PageDown")
    assert reader.value("scrollY") == place


def test_a_link_to_a_reproducer_opens_it_from_disk_and_back_finds_the_case(reader, show):
    show()
    reader.click(CHIP)
    reader.click("dialog a.find")
    reader.sees("document.documentElement.textContent.includes('reproducer.json')", True)
    reader.back()
    reader.sees("document.querySelector('dialog[open] h2')?.textContent", CASE)
    reader.press("Escape")
    reader.has_focus_on(CHIP)
