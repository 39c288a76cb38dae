"""The saved report, as a browser shows it."""

import dataclasses
import shutil

import pytest
from playwright.sync_api import sync_playwright
from release_support import NASTY, regression, study

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH; .ci/run installs it")]

PHONE, PAPER = 360, 658  # pixels: a small phone, and A4 less the report's margins
# The smallest text as it is drawn, a plot's included, and all that sticks out of the page or of a table's box.
MEASURE = """() => {
    const hasText = e => [...e.childNodes].some(n => n.nodeType === Node.TEXT_NODE && n.data.trim());
    const shown = [...document.body.querySelectorAll("*")].filter(e => hasText(e) && e.checkVisibility());
    const size = e => parseFloat(getComputedStyle(e).fontSize) * (e.getScreenCTM ? e.getScreenCTM().a : 1);
    const boxes = [document.documentElement, ...document.querySelectorAll(".scroll")];
    return {
        smallest: Math.min(...shown.map(size)),
        overflowing: boxes.filter(e => e.scrollWidth > e.clientWidth).map(e => e.innerText.slice(0, 40)),
    };
}"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    small = regression("visits ~ age", "gaussian", means={"age": -0.005})  # the widest numbers, in the most columns
    whole = dataclasses.replace(shown := study(), parts={**shown.parts, "linear": small})
    whole.save(folder := tmp_path_factory.mktemp("report") / "study", 0.95, exponentiate=True)
    return folder / "report.html"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])
        yield launched
        launched.close()


def opened(browser, file, width=1200, media="screen"):
    """The page, and all that it did besides showing itself."""
    page, events = browser.new_page(viewport={"width": width, "height": 800}, offline=True), []
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, lambda event: events.append(str(event)))
    page.on("request", lambda request: request.url == file.as_uri() or events.append(request.url))
    page.emulate_media(media=media)
    page.goto(file.as_uri())
    return page, events


def test_the_report_logs_nothing_requests_nothing_and_keeps_names_as_text(browser, report):
    page, events = opened(browser, report)
    assert events == []
    assert page.locator("script, img, b").count() == 0
    assert page.locator("h1").inner_text() == f"On {NASTY[0]}"
    cells = page.locator("tbody th").all_inner_texts()
    assert {*NASTY[:4], "\\x1b[2J\\u202e"} <= {cell.strip() for cell in cells}
    assert any("$a_$" in text for text in page.locator("svg text").all_text_contents())
    assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")


@pytest.mark.parametrize(("width", "media"), [(PHONE, "screen"), (PAPER, "print")])
def test_the_report_is_readable_on_a_phone_and_on_paper(browser, report, width, media):
    found = opened(browser, report, width, media)[0].evaluate(MEASURE)
    assert found["overflowing"] == []
    assert found["smallest"] >= 9


def test_the_report_prints_on_a_few_pages(browser, report):
    assert 3 <= opened(browser, report)[0].pdf(format="A4").count(b"/Type /Page\n") <= 14


def test_the_browser_checks_catch_a_bad_page(browser, tmp_path):
    bad = '<img src="absent.png"><script>oops</script><p style="width: 900px; font-size: 7px">wide and small</p>'
    (tmp_path / "bad.html").write_text(f"<!doctype html>{bad}")
    page, events = opened(browser, tmp_path / "bad.html", PHONE)
    found = page.evaluate(MEASURE)
    assert (tmp_path / "absent.png").as_uri() in events
    assert any("oops" in event for event in events)
    assert (len(found["overflowing"]), found["smallest"]) == (1, 7)
