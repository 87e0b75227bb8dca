from datetime import UTC, datetime, timedelta

import pytest
import sample_reports as sample

from pytest_tvm.core.result import Fault, Run, Status


def shown_models(page):
    return page.locator("#grid tbody th:visible code").all_inner_texts()


def focused(page):
    return " ".join(page.locator(":focus").text_content().split())


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_what_broke_and_why_is_on_the_first_screen(nightly):
    for text in ("1,031 of 8,192", "tvm went from 0.26.0", "this model file changed"):
        box = nightly.locator("#news").get_by_text(text).bounding_box()
        assert box["y"] + box["height"] < nightly.viewport_size["height"]


@pytest.mark.parametrize(
    ("text", "models"),
    [
        ("RESNET", ["zoo/resnet.onnx"]),
        ("roialign", ["zoo/yolo.onnx"]),
        ("loop opset10", ["zoo/ssd.onnx"]),
        ("all zero", ["zoo/mlp.onnx"]),
        ("new", ["zoo/unet.onnx"]),
        ("known", ["zoo/ssd.onnx", "zoo/yolo.onnx"]),
        ("removed", ["zoo/removed.onnx"]),
        ("batch dim", ["zoo/bert.onnx"]),
        ("onnxslim", ["zoo/unet.onnx"]),
        ("no such thing", []),
    ],
)
def test_find_searches_the_grid_and_the_details(nightly, text, models):
    nightly.get_by_role("searchbox").fill(text)
    assert shown_models(nightly) == models


def test_find_knows_every_operator_and_says_when_nothing_matches(show):
    page = show(sample.report(sample.case("a", operators=["Erf"]), sample.mismatch("b")))
    page.fill("#find", "erf")
    assert shown_models(page) == ["a"]
    assert not page.get_by_text("No case matches").is_visible()
    page.fill("#find", "erfc")
    assert page.get_by_text("No case matches").is_visible()
    page.click("text=Clear the filters")
    assert (shown_models(page), page.locator("#find:focus").input_value()) == (["b", "a"], "")
    assert page.inner_text("#matches") == "2 of 2 cases"


def test_the_status_filter_finds_a_later_fault(show):
    faults = [Fault(status=Status.MISMATCH, cause="a"), Fault(status=Status.CRASH, cause="b")]
    both, one = sample.mismatch("both", findings=faults), sample.mismatch("one")
    page = show(sample.report(both, one))
    assert "crash" in page.locator("#status option").all_inner_texts()
    page.select_option("#status", "crash")
    assert shown_models(page) == ["both"]


def test_every_word_in_a_row_finds_it(nightly):
    rows = [text.split() for text in nightly.locator("#grid tbody tr").all_inner_texts()]
    for word in {word for words in rows for word in words}:
        nightly.fill("#find", word)
        assert {words[0] for words in rows if word in words} <= set(shown_models(nightly)), word


def test_a_case_that_is_gone_opens_like_any_other(nightly):
    nightly.select_option("#status", "gone")
    assert nightly.inner_text("#matches") == "0 of 25 cases, and 1 gone"
    nightly.click("#grid [data-status=gone]")
    assert nightly.inner_text("#case-title") == "zoo/removed.onnx::opset13-static"


def test_models_are_counted_and_filtered_by_verdict(nightly):
    expected = {
        "passing": ["mlp", "resnet", "vit"],
        "passing after a rewrite": ["unet"],
        "partly failing": ["bert"],
        "failing": ["ssd", "yolo"],
        "unchecked": ["gpt", "dropout"],
        "gone": ["removed"],
    }
    counts = nightly.locator("#verdicts .chip").all_inner_texts()
    assert counts == [f"{len(names)} {verdict}" for verdict, names in expected.items()]
    for verdict, names in expected.items():
        nightly.select_option("#verdict", verdict)
        assert shown_models(nightly) == [f"zoo/{name}.onnx" for name in names]


@pytest.mark.parametrize("query", ["status=passed", "find=static", "news=only"])
def test_no_filter_hides_the_failure_of_a_model_that_it_shows(show, query):
    failure = sample.case(status="crash", shape_mode="dynamic", baseline="known")
    page = show(sample.report(sample.case(baseline="fixed"), failure), f"#models?{query}")
    assert page.inner_text("#matches") == "1 of 2 cases"
    assert page.inner_text("#grid tbody th .chip") == "partly failing"
    assert page.is_visible("#grid .faded[data-status=crash]")


def test_filters_combine(nightly):
    nightly.get_by_label("News only").check()
    assert shown_models(nightly) == [f"zoo/{n}.onnx" for n in ("bert", "unet", "gpt", "removed")]
    nightly.select_option("#status", label="any failure")
    assert nightly.inner_text("#matches") == "3 of 25 cases"
    nightly.select_option("#status", "compile-error")
    assert nightly.locator("#grid button:not(.faded):visible").count() == 1
    assert nightly.locator("#grid thead").inner_text().split() == [
        "Model",
        "opset",
        "17",
        "dynamic",
    ]


def test_the_keyboard_reaches_a_case_and_then_its_cause(nightly):
    press(nightly, "/", *["Tab"] * 4)
    assert focused(nightly) == "passed fixed"
    press(nightly, "ArrowRight")
    assert focused(nightly) == "compile-error changed"
    press(nightly, *["ArrowDown"] * 4, "Enter")
    assert "zoo/ssd.onnx" in nightly.inner_text("dialog")
    press(nightly, "Escape")
    nightly.wait_for_url(lambda url: "case=" not in url)
    assert focused(nightly) == "unsupported known"
    press(nightly, "Enter", "Tab", "Enter")
    assert not nightly.is_visible("dialog")
    assert focused(nightly).startswith("unsupported Loop")
    assert "run the rerun line" in nightly.inner_text(".cause:focus-within")


def test_the_grid_is_one_tab_stop(nightly):
    nightly.locator("#grid button").first.focus()
    press(nightly, "ArrowDown", "Tab")
    assert nightly.locator("#causes :focus").count() == 1


@pytest.mark.parametrize(
    ("chip", "text"),
    [("inconclusive", "draws random numbers"), ("note", "all zero"), ("cached", "not run again")],
)
def test_skips_and_passes_explain_themselves(nightly, chip, text):
    nightly.locator("#grid button", has_text=chip).first.click()
    assert text in nightly.inner_text("dialog")


def test_each_tvm_version_of_an_id_opens_its_own_details(show):
    page = show(sample.report(sample.case(tvm="0.26.0"), sample.case(status="crash")))
    page.click("#grid [data-status=passed]")
    assert "TVM 0.26.0" in page.inner_text("dialog")
    press(page, "Escape")
    page.click("#grid [data-status=crash]")
    assert "TVM 0.27.0" in page.inner_text("dialog")


def test_a_click_outside_closes_a_case_but_a_selection_that_ends_there_does_not(nightly):
    nightly.click("#grid [data-status=mismatch]")
    nightly.hover("dialog .message")
    nightly.mouse.down()
    nightly.mouse.move(5, 300, steps=3)
    nightly.mouse.up()
    assert nightly.is_visible("dialog")
    nightly.mouse.click(5, 300)
    assert not nightly.is_visible("dialog")


@pytest.mark.parametrize(("hours", "age"), [(23, ""), (25, "1 day old"), (24 * 40, "40 days old")])
def test_a_stale_page_says_how_old_it_is(show, hours, age):
    run = Run(environment={}, started=datetime.now(UTC) - timedelta(hours=hours))
    assert show(sample.report(sample.case(), runs=[run])).inner_text("time") == age


def test_the_culprit_of_a_tall_graph_is_in_sight(show, tmp_path):
    sample.write_reproducer(tmp_path, graph=sample.residual_graph(8))
    page = show(sample.report(sample.mismatch()))
    frame = page.locator(".graph .scroll").bounding_box()
    culprit = page.locator(".graph .culprit").bounding_box()
    assert frame["y"] < culprit["y"] < frame["y"] + frame["height"] - culprit["height"]


def test_statuses_differ_by_more_than_colour(show):
    statuses = ("passed", "crash", "invalid-model", "skipped", "unchanged")
    page = show(sample.report(*(sample.case(status, status) for status in statuses)))
    signs = page.eval_on_selector_all(
        "#grid button", "chips => chips.map(chip => getComputedStyle(chip, '::before').content)"
    )
    assert len(set(signs)) == len(statuses)


def test_colours_follow_the_system(nightly):
    def brightness(scheme, style):
        nightly.emulate_media(color_scheme=scheme)
        return nightly.evaluate(f"+getComputedStyle(document.body).{style}.match(/\\d+/)[0]")

    assert brightness("light", "color") < 64 < 192 < brightness("light", "backgroundColor")
    assert brightness("dark", "backgroundColor") < 64 < 192 < brightness("dark", "color")


def test_text_from_models_is_only_ever_text(show, tmp_path):
    page = show(sample.hostile(tmp_path))
    page.get_by_role("searchbox").fill("</script>")
    assert page.inner_text("#matches") == "3 of 4 cases, and 1 gone"
    page.locator("#grid button:visible").first.click()
    assert "<img src=x onerror=alert(1)>" in page.inner_text("#case-title")
    assert page.locator("img").count() == 0


@pytest.mark.slow
def test_every_one_of_ten_thousand_cases_can_be_reached(show):
    page = show(sample.large())
    assert page.inner_text("#matches") == "10,000 of 10,000 cases; showing 200 of 2,500 models"
    page.click("#more")
    assert page.locator("#grid tbody tr:not([hidden])").count() == 400
    assert page.locator("#grid tbody tr:nth-child(201) :focus").count() == 1
    page.fill("#find", "model2499 dynamic opset21")
    page.click("#grid tr:not([hidden]) button:not(.faded)")
    assert page.inner_text("#case-title") == "zoo/model2499.onnx::opset21-dynamic"
