import pytest
import sample_reports as sample


@pytest.fixture
def nightly(show, tmp_path):
    return show(sample.nightly(tmp_path))


def shown_models(page):
    return page.locator("#grid tbody th:visible").all_inner_texts()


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
        ("no such thing", []),
    ],
)
def test_find_searches_names_operators_and_notes(nightly, text, models):
    nightly.get_by_role("searchbox").fill(text)
    assert shown_models(nightly) == models


def test_filters_combine(nightly):
    nightly.get_by_label("News only").check()
    assert shown_models(nightly) == ["zoo/bert.onnx", "zoo/unet.onnx", "zoo/gpt.onnx"]
    nightly.select_option("#status", label="any failure")
    assert nightly.inner_text("#matches") == "3 of 25 cases"
    nightly.select_option("#status", "compile-error")
    assert nightly.locator("#grid button:visible").count() == 1
    assert nightly.locator("#grid thead").inner_text().split() == [
        "Model",
        "opset",
        "17",
        "dynamic",
    ]


def test_the_keyboard_reaches_a_case_and_then_its_cause(nightly):
    press(nightly, "/", "Tab", "Tab", "Tab")
    assert focused(nightly) == "passed fixed"
    press(nightly, "ArrowRight")
    assert focused(nightly) == "compile-error changed"
    press(nightly, *["ArrowDown"] * 3, "Enter")
    assert "zoo/ssd.onnx" in nightly.inner_text("dialog")
    press(nightly, "Escape")
    assert focused(nightly) == "unsupported known"
    press(nightly, "Enter", "Tab", "Enter")
    assert not nightly.is_visible("dialog")
    assert focused(nightly).startswith("unsupported Loop")
    assert "known failures are not reduced again" in nightly.inner_text("#cause-2")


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


def test_the_address_of_a_cause_opens_it(nightly):
    address = nightly.url
    nightly.goto("about:blank")
    nightly.goto(f"{address}#cause-2")
    assert nightly.is_visible("#cause-2 .body")


def test_the_culprit_of_a_tall_graph_is_in_sight(show, tmp_path):
    sample.write_reproducer(tmp_path, graph=sample.residual_graph(8))
    page = show(sample.report(sample.mismatch()))
    frame = page.locator(".graph .scroll").bounding_box()
    culprit = page.locator(".graph .culprit").bounding_box()
    assert frame["y"] < culprit["y"] < frame["y"] + frame["height"] - culprit["height"]


def test_statuses_differ_by_more_than_colour(show):
    statuses = ("passed", "crash", "invalid-model", "skipped")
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


def test_a_phone_does_not_scroll_sideways(nightly):
    nightly.set_viewport_size({"width": 390, "height": 800})
    assert nightly.evaluate("document.documentElement.scrollWidth") <= 390


def test_text_from_models_is_only_ever_text(show, tmp_path):
    page = show(sample.hostile(tmp_path))
    page.get_by_role("searchbox").fill("</script>")
    assert page.inner_text("#matches") == "3 of 4 cases"
    page.locator("#grid button:visible").first.click()
    assert "<img src=x onerror=alert(1)>" in page.inner_text("#case-title")
    assert page.locator("img").count() == 0


def test_every_one_of_ten_thousand_cases_can_be_reached(show):
    page = show(sample.large())
    assert page.inner_text("#matches") == "10,000 of 10,000 cases; showing 200 of 2,500 models"
    page.click("#more")
    assert page.locator("#grid tbody tr:not([hidden])").count() == 400
    assert page.locator("#grid tbody tr:nth-child(201) :focus").count() == 1
    page.fill("#find", "model2499 dynamic opset21")
    page.click("#grid button:not([hidden])")
    assert page.inner_text("#case-title") == "zoo/model2499.onnx::opset21-dynamic"
