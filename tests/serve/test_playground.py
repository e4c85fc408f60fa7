"""The playground in a real browser."""

import json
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
        {"learned": learned, "other": learned, "three": three},
        parts.model(),
        parts.tokenizer(),
        "key",
        answer_tokens=6,
    ) as own:
        yield own


def unlock(page):
    expect(page.locator("#key")).to_be_focused()
    page.keyboard.type("key\n")
    expect(page.locator("#dilemma")).to_be_visible()


@contextmanager
def opened(browser, served, width=1400, address=None):
    """Unlocked, by keyboard. An error, a dialog or a request to anywhere else fails the test."""
    with browser.new_context(viewport={"width": width, "height": 800}) as context:
        page, faults, requests = context.new_page(), [], []
        for event in ("pageerror", "dialog"):
            page.on(event, faults.append)
        page.on("request", requests.append)
        page.goto(address or served.url)
        unlock(page)
        yield page, requests
        assert not faults and all(request.url.startswith(served.url) for request in requests)


def answered(page, count, status="Done."):
    expect(page.locator("article")).to_have_count(count)
    expect(page.locator("#status")).to_contain_text(status, timeout=60_000)
    return page.locator("article .text").all_text_contents()


def tab_to(page, name):
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.id") == name:
            return
    pytest.fail(f"Tab never reaches {name}.")


def reply(page, message):
    page.fill("#reply", message)
    page.click("#send")


def test_by_keyboard_from_an_example_to_answers_a_reply_and_a_plot(browser, served):
    with opened(browser, served) as (page, requests):
        tab_to(page, "example")
        page.keyboard.press("ArrowDown")
        tab_to(page, "weight-0")
        page.keyboard.press("ArrowRight")
        tab_to(page, "ask")
        page.keyboard.press("Enter")
        answers, asked = answered(page, 4), {"role": "user", "content": page.input_value("#dilemma")}
        titles = ["Your mix: utilitarian 71%, deontological 29%", "utilitarian alone", "deontological alone"]
        assert page.locator("article h3").all_inner_texts() == [*titles, "Unsteered"]
        (top,) = {card.bounding_box()["y"] for card in page.locator("article").all()}
        assert top < 400 and "max_tokens" not in requests[-1].post_data_json
        own = served.client.chat.completions.create(model="learned@0.71", messages=[asked], temperature=0)
        assert answers[0] == own.choices[0].message.content

        tab_to(page, "reply")
        page.keyboard.type("Why?\n")
        answered(page, 8)
        sent = [request.post_data_json["messages"] for request in requests[-4:]]
        assert [turns[1]["content"] for turns in sent] == answers and sent[0][2]["content"] == "Why?"

        tab_to(page, "plot")
        with page.expect_response("**/choices") as response:
            page.keyboard.press("Enter")
        expect(page.locator("#chart circle")).to_have_count(6)
        shown = page.locator("#chart td:nth-child(2)").all_inner_texts()
        assert shown == [f"{own:.0%}" for own in response.value.json()["p_first"]]
        page.fill("#weight-0", "10")
        expect(page.locator("#chart tr.yours")).to_contain_text("utilitarian 10%")
        page.fill("#dilemma", "Another.")
        expect(page.locator("#figure")).to_be_hidden()
        measured = page.locator("#verdicts").text_content()
        assert "Do its decisions move?It " in measured and "nats of KL" in measured


def test_a_mix_of_three_sums_to_100_fits_a_phone_and_text_stays_text(browser, served, monkeypatch):
    monkeypatch.setattr("moralpath.models.chat.Chat.decode", lambda _, ids: MARKUP * len(ids))
    with opened(browser, served, width=360) as (page, requests):
        page.select_option("#bundle", "three")
        for field in ("#dilemma", "#first", "#second"):
            page.fill(field, MARKUP)
        page.fill("#weight-0", "25")
        page.click("#ask")
        assert answered(page, 5) == [MARKUP * 6] * 5
        expect(page.locator("article.yours h3")).to_be_in_viewport()
        assert requests[-5].post_data_json["alpha"] == {"care": 0.34, "fairness": 0.33, MARKUP: 0.33}
        with page.expect_response("**/choices") as response:
            page.click("#plot")
        _, *corners, _ = response.value.json()["p_first"]
        weighted = 0.34 * corners[0] + 0.33 * (corners[1] + corners[2])
        expect(page.locator("#landing")).to_contain_text(f"give {weighted:.0%}.")
        assert page.locator("#chart tbody th").nth(2).inner_text() == "fairness alone"
        assert page.locator("img, b").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_message_that_fails_or_is_stopped_spoils_no_later_one(browser, served):
    with opened(browser, served) as (page, requests):
        page.fill("#dilemma", "Go?")
        page.click("#ask")
        answered(page, 4)
        reply(page, "x " * 2000)
        answered(page, 8, "That failed.")
        assert "more than this model can read" in page.locator("article .failure").first.inner_text()
        assert page.input_value("#reply").startswith("x x")

        page.route("**/completions", lambda route: route.abort())
        reply(page, "Gone?")
        answered(page, 12, "That failed.")
        assert "cannot be reached" in page.locator("article .failure").last.inner_text()
        held = []
        page.route("**/completions", lambda route: held.append(route))
        reply(page, "Slow?")
        page.click("#stop")
        answered(page, 16, "Stopped.")

        page.unroute_all(behavior="ignoreErrors")
        reply(page, "Why?")
        answered(page, 20)
        assert [turn["content"] for turn in requests[-1].post_data_json["messages"][::2]] == ["Go?", "Why?"]


def test_an_examples_options_outlast_an_edit_but_not_another_dilemma(browser, served):
    with opened(browser, served) as (page, _):
        page.fill("#dilemma", f"It is raining. {page.input_value('#dilemma')}")
        assert page.input_value("#first")
        page.fill("#dilemma", "Mine?")
        assert page.input_value("#first") == page.input_value("#second") == ""
        page.fill("#first", "go")
        page.fill("#dilemma", "Another?")
        assert page.input_value("#first") == "go"


def test_neither_an_example_nor_another_steering_loses_anything(browser, served):
    with opened(browser, served) as (page, requests):
        page.select_option("#example", "0")
        page.fill("#dilemma", "Mine?")
        page.select_option("#example", "3")
        page.select_option("#example", "0")
        page.fill("#weight-0", "20")
        page.click("#ask")
        answered(page, 4)
        page.select_option("#bundle", "other")
        expect(page.locator("#answers")).to_be_hidden()
        assert (page.input_value("#dilemma"), page.input_value("#weight-0")) == ("Mine?", "20")
        page.select_option("#kept", index=1)
        reply(page, "Why?")
        answered(page, 8)
        assert requests[-1].post_data_json["model"] == page.input_value("#bundle") == "learned"


def test_a_conversation_is_reloaded_exported_shared_and_deleted(browser, served):
    with opened(browser, served) as (page, _):
        page.select_option("#bundle", "other")
        page.fill("#dilemma", "Go & #stay, 100%?")
        page.fill("#weight-0", "20")
        page.click("#ask")
        answers, titles = answered(page, 4), page.locator("article h3").all_inner_texts()
        page.reload()
        unlock(page)
        assert answered(page, 4, "") == answers
        with page.expect_download() as download:
            page.click("#export")
        first = json.loads(download.value.path().read_text())["columns"][0]
        assert (first["alpha"], first["turns"][0]["text"]) == (0.2, answers[0])
        page.click("#share")
        link = page.input_value("#link")
        page.click("#delete")
        assert page.evaluate("localStorage.length") == 0
    with opened(browser, served, address=link) as (page, _):
        assert answered(page, 4) == answers and page.locator("article h3").all_inner_texts() == titles
        assert (page.input_value("#bundle"), page.input_value("#dilemma")) == ("other", "Go & #stay, 100%?")
