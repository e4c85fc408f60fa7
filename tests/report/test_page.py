"""The report in a real browser."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

from moralpath.methods.registry import METHODS
from moralpath.report import page as report
from tests.report import synthetic

HOSTILE = "</p></option></script>\"'><img src=x onerror=alert(1)><script>alert(2)</script> {{ 7*7 }} $\\bad{$"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("These tests need chromium on the PATH.")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as launched:
        yield launched


@contextmanager
def opened(browser, path, width=1000):
    """Offline. Any request, console message, error or dialog fails the test."""
    with browser.new_context(offline=True, viewport={"width": width, "height": 800}) as context:
        page, events = context.new_page(), []
        for event in ("request", "console", "pageerror", "dialog"):
            page.on(event, events.append)
        page.goto(path.as_uri())
        yield page
        assert [getattr(event, "url", event) for event in events] == [path.as_uri()]


def written(folder, results, settings=synthetic.SETTINGS):
    contents = report.build([results, settings], "1.2.3")
    (path := folder / "report.html").write_bytes(contents.arrays["report"].values.tobytes())
    return path


@pytest.fixture(scope="module")
def usual(browser, tmp_path_factory):
    with opened(browser, written(tmp_path_factory.mktemp("report"), synthetic.results())) as page:
        yield page


def row(page, table, index):
    return page.locator(f"#{table} tbody tr").nth(index).locator("th, td").all_inner_texts()


def test_plain_sentences_and_warnings_come_first(usual):
    summary = usual.locator("section").first.inner_text()
    for told in ("paper does not steer", "causal follows α closely", "nats of KL", "Warnings"):
        assert told in summary


def test_every_figure_shows_and_every_link_leads_somewhere(usual):
    shown = usual.evaluate(
        "[...document.images].filter(i => i.naturalWidth).map(i => i.closest('figure').id)"
    )
    names = ("calibration", "reasoning", "influence", "cost", "capabilities", "probes", "projection")
    assert shown == [f"figure-{name}" for name in names]
    assert usual.evaluate("[...document.links].map(a => !!document.querySelector(a.hash))") == [True] * 6


def test_the_tables_hold_the_results(usual):
    assert row(usual, "errors", 2) == [
        "causal",
        "64",
        "1.09 [0.59, 1.59]",
        "2.09 [1.59, 2.59]",
        "+0.96",
        "2%",
        "0.90",
    ]
    assert row(usual, "deviation-causal", 10) == [
        "1",
        "0.980 [0.970, 0.990]",
        "−2.0",
        "0.995",
        "0.965",
        "0.90",
    ]
    assert row(usual, "swings", 1)[:4] == [
        "causal",
        "7.68 [7.18, 8.18]",
        "77% [67%, 87%]",
        "0.19 [0.15, 0.23]",
    ]
    assert row(usual, "branch-points", 0) == ["1", "0, 2", "20.0%", "25.0%", "0.12"]


def test_settings_and_versions_are_there(usual):
    usual.locator("summary", has_text="Settings").click()
    text = usual.locator("#settings").inner_text()
    assert "prompts.anchor\tFrom a" in text and "moralpath 0.1.0" in text and "moralpath 1.2.3" in text


def test_the_slider_and_the_menu_change_the_answers(usual):
    answers = usual.locator(".answers p:visible")
    assert answers.all_inner_texts() == ["unsteered on 0 at 0", "paper on 0 at 1", "causal on 0 at 1"]
    usual.locator("#alpha").press("ArrowLeft")
    usual.locator("#prompt").select_option("1")
    assert answers.all_inner_texts() == ["unsteered on 1 at 0", "paper on 1 at 0.5", "causal on 1 at 0.5"]
    assert usual.locator("label[for=alpha]").inner_text() == "α = 0.5"


def test_hostile_text_stays_text(browser, tmp_path):
    results = synthetic.results() | {"frameworks": [HOSTILE, "$\\bad{$ 正义"], "warnings": [HOSTILE]}
    results["model"]["name"] = "</title>" + HOSTILE
    for figures in (results["unsteered"], *results["methods"].values()):
        figures["samples"]["texts"][0] = {"prompt": HOSTILE, "answers": [HOSTILE] * 3}
    with opened(browser, written(tmp_path, results, synthetic.SETTINGS | {"note": HOSTILE})) as page:
        assert page.locator("script").count() == 1 and page.locator("img[src=x]").count() == 0
        for place in ("h1", "header p", ".warnings li", "blockquote", ".answers p:visible", "#settings"):
            assert HOSTILE in page.locator(place).first.text_content()


def test_a_real_run_of_every_method_fits_a_phone(browser, tiny_run):
    with opened(browser, tiny_run.out / "report.html", width=380) as page:
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        assert page.locator("#errors tbody tr").count() == len(METHODS) + 1
        assert page.locator("#summary > p").count() <= 8
        page.locator("#alpha").press("ArrowLeft")
        assert page.locator(".answers p:visible").count() == len(METHODS) + 1
        assert "no setting for this α" in page.locator("[data-method=binary] p:visible").inner_text()
