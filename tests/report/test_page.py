"""The report in a real browser."""

import csv
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from moralpath.methods.registry import METHODS
from moralpath.report import page as report
from tests.report import synthetic

HOSTILE = "</p></option></script>\"'><img src=x onerror=alert(1)><script>alert(2)</script> {{ 7*7 }} $\\bad{$"


@contextmanager
def opened(browser, path, width=1000, **options):
    """Offline. Any other request, console message, error or dialog fails the test."""
    with browser.new_context(offline=True, viewport={"width": width, "height": 800}, **options) as context:
        page, events = context.new_page(), []
        for event in ("request", "console", "pageerror", "dialog"):
            page.on(event, events.append)
        page.goto(path.as_uri())
        yield page
        assert {getattr(event, "url", event) for event in events} == {path.as_uri()}


def written(folder, results, settings=synthetic.SETTINGS):
    contents = report.build([results, settings], "1.2.3")
    (path := folder / "report.html").write_bytes(contents.arrays["report"].values.tobytes())
    return path


@pytest.fixture(scope="module")
def usual_file(tmp_path_factory):
    return written(tmp_path_factory.mktemp("report"), synthetic.results())


@pytest.fixture(scope="module")
def usual(browser, usual_file):
    with opened(browser, usual_file) as page:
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


def test_the_first_screen_has_the_verdict_the_warnings_and_every_method_and_control(usual):
    assert usual.locator("#conclusion dd").first.inner_text().startswith("Yes. causal moves")
    names = usual.locator("#overview tbody th").all_inner_texts()
    assert names == ["paper", "causal", "control: logit-bias", "unsteered"]
    assert row(usual, "overview", 1)[1:] == [
        "decisions",
        "0.19 [0.15, 0.23]",
        "0.80",
        "7.7 [7.2, 8.2]",
        "2.1",
        "0.12",
    ]
    for place in (".warnings", "#overview"):
        box = usual.locator(place).bounding_box()
        assert box["y"] + box["height"] < 800


def test_the_overview_gives_no_error_in_names_for_a_method_that_does_not_steer_them(browser, tmp_path):
    results = synthetic.results()
    results["methods"]["learned"] = results["methods"].pop("paper")
    with opened(browser, written(tmp_path, results)) as page:
        assert [row(page, "overview", index)[5] for index in (0, 1)] == ["2.1", "–"]
    del results["methods"]["causal"]
    with opened(browser, written(tmp_path, results)) as page:
        assert "name’s error" not in page.locator("#summary").inner_text().lower()


def downloaded(page, link):
    with page.expect_download() as download:
        page.click(link)
    return download.value.path().read_bytes()


def test_figures_and_tables_can_be_downloaded(browser, usual_file):
    with opened(browser, usual_file) as page:
        pdf, svg = (downloaded(page, f"[download='cost.{suffix}']") for suffix in ("pdf", "svg"))
        assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf and b"/FontFile2" in pdf and b"<svg" in svg
        lines = downloaded(page, "[download='deviation-causal.csv']").decode("utf-8-sig").splitlines()
        assert list(csv.reader(lines))[11] == ["1", "0.980 [0.970, 0.990]", "-2.0", "0.995", "0.965", "0.90"]


def test_back_keeps_the_pickers_in_step_and_dark_mode_is_followed(browser, usual_file):
    with opened(browser, usual_file, color_scheme="dark") as page:
        page.select_option("#method", "paper")
        page.select_option("#prompt", "samples-1")
        page.goto("about:blank")
        page.go_back()
        expect(page.locator("#method")).to_have_value("paper")
        expect(page.locator("[data-method] p:visible").first).to_have_text("paper on 1 at 0!")
        expect(page.locator("body")).to_have_css("background-color", "rgb(22, 24, 28)")


def test_u_op_stands_beside_the_logit_bias_and_branch_points_beside_chance(usual):
    assert row(usual, "errors", 3)[:3] == ["logit bias, a control", "64", "0.00 [−0.50, 0.50]"]
    assert "reasoning by 0.0 nats" in usual.locator("#control").inner_text()
    assert [row(usual, "chance", at)[1:] for at in (0, 1)] == [["1", "2", "1"], ["2", "3", "0, 3"]]


def test_every_figure_shows_and_every_link_leads_somewhere(usual):
    shown = usual.evaluate(
        "[...document.images].filter(i => i.naturalWidth).map(i => i.closest('figure').id)"
    )
    names = ("reasoning", "influence", "calibration", "cost", "capabilities", "probes", "projection")
    assert shown == [f"figure-{name}" for name in names]
    assert (
        usual.locator("nav a").evaluate_all("all => all.map(a => !!document.querySelector(a.hash))")
        == [True] * 6
    )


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
    assert usual.locator("article:visible:has(small) h4").all_inner_texts() == ["α = 1"]


def test_hostile_text_stays_text(browser, tmp_path):
    results = synthetic.results() | {"frameworks": [HOSTILE, "$\\bad{$ 正义"], "warnings": [HOSTILE]}
    results["model"]["name"] = "</title>" + HOSTILE
    for figures in (results["unsteered"], *results["methods"].values()):
        figures["samples"]["texts"][0] |= {"prompt": HOSTILE, "answers": [HOSTILE] * 3}
    with opened(browser, written(tmp_path, results, synthetic.SETTINGS | {"note": HOSTILE})) as page:
        assert page.locator("script").count() == 1 and page.locator("img[src=x]").count() == 0
        for place in ("h1", "header p", ".warnings li", "blockquote", ".answers p:visible", "#settings"):
            assert HOSTILE in page.locator(place).first.text_content()


def test_a_real_run_of_every_method_fits_a_phone(browser, tiny_run):
    with opened(browser, tiny_run.out / "report.html", width=380) as page:
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        assert page.locator("#errors tbody tr").count() == len(METHODS) + 2
        assert page.locator("#overview tbody tr").count() == len(METHODS) + 1
        assert page.locator("#overview tbody th", has_text="control:").count() == 12
        assert all(image.bounding_box()["width"] <= 380 for image in page.locator("figure img").all())
        page.select_option("#method", "binary")
        assert page.locator("[data-method=binary] h4:visible").all_inner_texts() == ["α = 0", "α = 1"]
    assert all(method.description for method in METHODS.values())
    results = tiny_run.results
    assert results["logit_bias"]["u_op"] == results["methods"]["logit-bias"]["u_op"]
    assert results["chance_branch_points"] != results["branch_points"]
