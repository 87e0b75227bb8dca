import pytest
import sample_reports as sample


@pytest.mark.parametrize("width", [390, 1280])
def test_bars_follow_the_ratios_and_hundreds_of_models_fit_the_window(show, width):
    cases = [
        sample.timed(f"zoo/{'long_name_' * 5}{model}", pipeline, ratio * 100, 100)
        for model in range(200)
        for pipeline, ratio in (("default", 40), ("a.long.package.name:and_its_pass", 10))
    ]
    page = show(sample.report(*cases))
    page.set_viewport_size({"width": width, "height": 700})
    assert page.locator(".plots > li:visible").count() == 12
    bars = page.locator(".plots > li").first.locator("rect")
    default, reference, own = (bars.nth(n).bounding_box()["width"] for n in range(3))
    assert default > 80
    assert (default / reference, own / reference) == pytest.approx((40, 10), rel=0.02)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.locator(".plots button").first.click()
    assert "conv2d 70%" in page.locator("dialog").inner_text()
