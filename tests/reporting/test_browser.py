import shutil

import pytest
from playwright.sync_api import sync_playwright

from segshift.reporting.report import write_report
from segshift.reporting.sweep import SweepResult, SweepRow, write_sweep
from tests.reporting.runs import AWKWARD, make_run

QUIET_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
LONG_NAME = "a_name_with_no_place_to_break" * 4


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET_FLAGS)


@pytest.fixture
def visit(browser):
    """Opens a file; afterwards, nothing may have been logged, fetched or popped up."""
    page, events = browser.new_page(), []
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, lambda event: events.append(event))
    page.on("request", lambda sent: sent.is_navigation_request() or events.append(sent.url))

    def visit(path):
        page.goto(path.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
        return page

    yield visit
    page.close()
    assert events == []


def assert_fits(page):
    for width in (390, 1440):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_runs_page_works_offline_and_fits(visit, tmp_path):
    names = ["<img src=x onerror=alert(1)>", LONG_NAME, "c", "d"]
    run = make_run(tmp_path, classes=(*AWKWARD[::2], LONG_NAME), names=names)
    page = visit(write_report(run, "cpu"))
    assert_fits(page)
    assert page.locator("#class-scores tbody th").first.inner_text() == AWKWARD[0]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")

    slider, divider = page.locator(".compare input").first, page.locator(".divider").first
    before, after = page.locator(".before").first, page.locator(".after").first
    slider.scroll_into_view_if_needed()
    box = slider.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 4, box["y"] + box["height"] / 2)
    page.mouse.up()
    split = int(slider.input_value())
    assert split == pytest.approx(25, abs=3)
    assert divider.bounding_box()["x"] == pytest.approx(box["x"] + box["width"] / 4, abs=10)
    clip = "element => getComputedStyle(element).clipPath"
    assert f" {100 - split}% " in before.evaluate(clip)
    assert after.evaluate(clip).endswith(f" {split}%)")

    page.locator("#teachers img[alt=collapsed]").first.hover()
    assert page.locator("#tip").text_content() == LONG_NAME
    page.locator(".compare input").first.hover(position={"x": 9, "y": 9})
    assert page.locator("#tip").text_content() == AWKWARD[0]

    page.locator("#strength").press("Home")
    assert after.evaluate("element => getComputedStyle(element).opacity") == "0"


def test_a_sweeps_page_works_offline_and_fits(visit, tmp_path):
    rows = [SweepRow(settings={"x": v}, scores=[50, 60], runs=[v]) for v in (*AWKWARD, LONG_NAME)]
    write_sweep(tmp_path, SweepResult(measure="miou", rows=rows))
    page = visit(tmp_path / "report.html")
    assert_fits(page)
    assert page.locator("h1").inner_text() == f"Highest: x = {AWKWARD[0]}"
