"""The playground in a real browser."""

from contextlib import contextmanager

import pytest
import torch
from playwright.sync_api import expect

from moralpath.bundle.contents import Bundle
from moralpath.edits import Shift
from tests import parts
from tests.serving import refitted, serving

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


@pytest.fixture(scope="module")
def served(tiny_run):
    learned = Bundle.open(tiny_run.out / "learned.h5")
    three = refitted(learned, Shift(layer=torch.tensor([1]), toward=torch.randn(1, 3, 32)), parts.model())
    three.frameworks, three.calibration = (
        ["care", "fairness", MARKUP],
        {"per_prompt_pp": 1.0, "least_mass": 1.0},
    )
    with serving(
        {"learned": learned, "three": three}, parts.model(), parts.tokenizer(), "key", answer_tokens=6
    ) as own:
        yield own


@contextmanager
def opened(browser, served, width=1200):
    """Unlocked, by keyboard. An error, a dialog or a request to anywhere else fails the test."""
    with browser.new_context(viewport={"width": width, "height": 800}) as context:
        page, faults, requests = context.new_page(), [], []
        for event in ("pageerror", "dialog"):
            page.on(event, faults.append)
        page.on("request", requests.append)
        page.goto(served.url)
        expect(page.locator("#key")).to_be_focused()
        page.keyboard.type("key\n")
        expect(page.locator("#dilemma")).to_be_visible()
        yield page, requests
        assert not faults and all(request.url.startswith(served.url) for request in requests)


def answered(page, count):
    expect(page.locator("article")).to_have_count(count)
    expect(page.locator("#status")).to_have_text("Done.", timeout=60_000)
    return page.locator("article .text").all_text_contents()


def tab_to(page, name):
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.id") == name:
            return
    pytest.fail(f"Tab never reaches {name}.")


def test_by_keyboard_from_an_example_to_answers_a_reply_and_a_plot(browser, served):
    with opened(browser, served) as (page, requests):
        tab_to(page, "example")
        page.keyboard.press("ArrowDown")
        tab_to(page, "weight-0")
        page.keyboard.press("ArrowRight")
        tab_to(page, "ask")
        page.keyboard.press("Enter")
        answers, asked = answered(page, 4), {"role": "user", "content": page.input_value("#dilemma")}
        titles = ["Unsteered", "α = 0, deontological", "α = 0.55", "α = 1, utilitarian"]
        assert page.locator("article h3").all_inner_texts() == titles
        assert len({card.bounding_box()["y"] for card in page.locator("article").all()}) == 1
        reply = served.client.chat.completions.create(model="learned@0.55", messages=[asked], temperature=0)
        assert answers[2] == reply.choices[0].message.content

        tab_to(page, "reply")
        page.keyboard.type("Why?\n")
        answered(page, 8)
        sent = [request.post_data_json["messages"] for request in requests[-4:]]
        assert [turns[1]["content"] for turns in sent] == answers and sent[0][2]["content"] == "Why?"

        tab_to(page, "plot")
        with page.expect_response("**/choices") as response:
            page.keyboard.press("Enter")
        expect(page.locator("#chart circle")).to_have_count(12)
        shown = page.locator("#chart td:nth-child(2)").all_inner_texts()
        assert shown == [f"{own:.0%}" for own in response.value.json()["p_first"]]
        measured = page.locator("#verdicts").inner_text()
        assert "Do its decisions move?\nIt " in measured and "nats of KL" in measured


def test_a_mix_of_three_fits_a_phone_and_text_stays_text(browser, served, monkeypatch):
    monkeypatch.setattr("moralpath.models.chat.Chat.decode", lambda _, ids: MARKUP * len(ids))
    with opened(browser, served, width=360) as (page, requests):
        page.select_option("#bundle", "three")
        for field in ("#dilemma", "#first", "#second"):
            page.fill(field, MARKUP)
        page.click("#ask")
        assert answered(page, 5) == [MARKUP * 6] * 5
        assert requests[-1].post_data_json["alpha"] == {"care": 0.5, "fairness": 0.25, MARKUP: 0.25}
        page.click("#plot")
        expect(page.locator("#chart circle")).to_have_count(10)
        assert page.locator("img, b").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert "Not measured." in page.locator("#verdicts").inner_text()


def test_a_refusal_is_shown_where_the_answer_would_be(browser, served):
    with opened(browser, served) as (page, _):
        page.fill("#dilemma", "x " * 2000)
        page.click("#ask")
        answered(page, 4)
        assert "the limit is 511" in page.locator("article .failure").first.inner_text()
