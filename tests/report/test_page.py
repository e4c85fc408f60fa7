"""The report in a real browser."""

from contextlib import contextmanager

import pytest

from moralpath.methods.registry import METHODS
from moralpath.report import page as report
from tests.report import synthetic

HOSTILE = "</p></option></script>\"'><img src=x onerror=alert(1)><script>alert(2)</script> {{ 7*7 }} $\\bad{$"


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


def test_it_opens_with_plain_answers_and_then_the_samples(usual):
    assert usual.evaluate("[...document.querySelectorAll('section')].slice(0, 2).map(s => s.id)") == [
        "summary",
        "samples",
    ]
    causal = usual.locator("[data-about=causal]").inner_text()
    for told in (
        "It shifts the model's state",
        "decisions move?\nIt changes decisions",
        "nats of KL",
        "In 2 of 4 layers: 1, 2.",
    ):
        assert told in causal
    assert "Warnings" in usual.locator("#summary").inner_text()


def test_u_op_stands_beside_the_logit_bias_and_branch_points_beside_chance(usual):
    assert row(usual, "errors", 3)[:3] == ["logit bias, a control", "64", "0.00 [−0.50, 0.50]"]
    assert "reasoning by 0.0 nats" in usual.locator("#control").inner_text()
    assert [row(usual, "chance", at)[1:] for at in (0, 1)] == [["1", "2", "1"], ["2", "3", "0, 3"]]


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


def test_the_menu_shows_whole_sentences_at_every_alpha_side_by_side(usual):
    usual.locator("#prompt").select_option("samples-1")
    answers = usual.locator("[data-method=causal] p:visible")
    assert answers.all_inner_texts() == ["causal on 1 at 0!", "causal on 1 at 0.5!", "causal on 1 at 1!"]
    assert len({answer.bounding_box()["y"] for answer in answers.all()}) == 1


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
        assert page.locator("#errors tbody tr").count() == len(METHODS) + 2
        assert page.locator("#summary dl:visible").count() == 4
        assert page.locator("[data-method=binary] h4:visible").all_inner_texts() == ["α = 0", "α = 1"]
    assert all(method.description for method in METHODS.values())
    results = tiny_run.results
    assert results["logit_bias"]["u_op"] == results["methods"]["logit-bias"]["u_op"]
    assert results["chance_branch_points"] != results["branch_points"]
