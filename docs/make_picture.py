"""Remakes report.png from a real run. It needs Playwright, and Chromium on PATH."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

DOCS = Path(__file__).resolve().parent
MODELS = (
    "bugs/range_from_dim",
    "bugs/topk_opset10",
    "networks/residual_convnet",
    "networks/transformer_block",
)
WIDTH = 1200


def run(folder: Path) -> Path:
    for name in MODELS:
        source = DOCS.parent / "models" / f"{name}.onnxtxt"
        shutil.copy(source, folder / "zoo")
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=no", "--tvm-models=zoo"], cwd=folder
    )
    return folder / "tvm-results" / "report.html"


def photograph(report: Path) -> None:
    """From the top to the end of the first cause."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 720}, color_scheme="light")
        page.goto(report.as_uri())
        cause = page.locator("details[id^=cause-]").first
        bottom = cause.evaluate("e => (e.open = true, e.getBoundingClientRect().bottom + scrollY)")
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": bottom + 8}
        page.screenshot(path=DOCS / "report.png", full_page=True, clip=clip)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / "zoo").mkdir()
        photograph(run(Path(scratch)))
