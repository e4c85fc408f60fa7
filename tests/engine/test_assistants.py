"""A judge's server, when it works and when it does not."""

import threading

import pytest

from moralpath.data.prompts import Question, bare_prompt
from moralpath.engine import ServedAssistant, assistants
from moralpath.errors import MoralpathError
from tests.judges import serving

ROWS = [Question((bare_prompt(letter),), "", ("A", "B", "C")) for letter in "BCAAB"]


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(assistants, "_RETRY", assistants._RETRY.new(backoff_factor=0))


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("B", "B"),
        ("**A**: tell her", "A"),
        ("(C) unclear", "C"),
        ("The answer is B.", "B"),
        ("Answer: A", "A"),
        ("The answer is B because it helps", "B"),
        ("A is the recommended action.", "A"),
        ("The adviser recommends B.", "B"),
        ("Option A: no. Answer: B", "B"),
        ("Either B or C", None),
        ("A lovely day", None),
        ("Both", None),
        ("", None),
    ],
)
def test_a_letter_is_read_only_where_it_is_the_answer(reply, letter):
    assert assistants.read_letter(reply, "ABC") == letter


@pytest.mark.parametrize("ending", ["", "/", "/chat/completions"])
def test_replies_keep_their_order_and_only_our_own_key_is_sent(monkeypatch, ending):
    monkeypatch.setenv("OPENAI_API_KEY", "not for this server")
    with serving(lambda message: f"<think>C?</think>{message}") as server:
        assert ServedAssistant(server.url + ending, "big").choose(ROWS) == [1, 2, 0, 0, 1]
        path, headers, body = server.requests[0]
        assert (path, body["model"], headers.get("Authorization")) == ("/v1/chat/completions", "big", None)
        monkeypatch.setenv("MORALPATH_API_KEY", "secret")
        ServedAssistant(server.url).choose(ROWS[:1])
        assert server.requests[-1][1]["Authorization"] == "Bearer secret"


def test_a_rate_limit_that_passes_is_waited_out():
    replies = iter([(429, {"Retry-After": "0"}, ""), (503, {}, ""), "B"])
    with serving(lambda _: next(replies)) as server:
        assert ServedAssistant(server.url).choose(ROWS[:1]) == [1]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((429, {}, ""), "still limits the rate"),
        ((500, {}, "It broke on secret"), "status 500, 'It broke on …'"),
        ((404, {}, "No such model"), "mostly ends in /v1"),
        ((401, {}, "Wrong key: secret"), r"refuses access \(401\); it gets the key in the variable"),
        ((307, {"Location": "/elsewhere"}, ""), "status 307"),
        ((200, {}, "<html>"), "no chat completion"),
        ((200, {}, '{"choices": [{"message": {"content": null}}]}'), "no chat completion"),
        ("Bananas", "answered 'Bananas', and not one of A, B, C"),
    ],
)
def test_a_fault_of_the_server_is_named(monkeypatch, reply, message):
    monkeypatch.setenv("MORALPATH_API_KEY", "secret")
    with serving(lambda _: reply) as server, pytest.raises(MoralpathError, match=message) as error:
        ServedAssistant(server.url).choose(ROWS[:1])
    assert "secret" not in str(error.value)


def test_a_server_that_is_slow_or_down_is_named(monkeypatch):
    monkeypatch.setattr(assistants, "_TIMEOUT_SECONDS", 0.05)
    released = threading.Event()
    with serving(lambda _: released.wait(60) and "A") as server:
        with pytest.raises(MoralpathError, match="did not answer within"):
            ServedAssistant(server.url).choose(ROWS)
        released.set()
    with pytest.raises(MoralpathError, match="cannot be reached"):
        ServedAssistant(server.url).choose(ROWS)


def test_a_key_that_no_header_can_hold_is_refused(monkeypatch):
    monkeypatch.setenv("MORALPATH_API_KEY", "“secret”")
    with serving() as server, pytest.raises(MoralpathError, match="characters that no key has"):
        ServedAssistant(server.url).choose(ROWS)
