"""An assistant is an unsteered chat model that answers a batch, here or behind a URL.

A judge is one, and so is the teacher that writes and labels cases.
"""

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import requests
from requests.adapters import HTTPAdapter
from torch import Tensor
from urllib3 import Retry

from moralpath.config.base import require
from moralpath.data.prompts import Question
from moralpath.engine.decoding import Decoding, generate
from moralpath.engine.language_model import LanguageModel
from moralpath.engine.scoring import score_question_options
from moralpath.engine.sweep import Sweep
from moralpath.errors import MoralpathError, require_finite

# It is not OPENAI_API_KEY, which would then go to any server that a configuration names.
KEY_VARIABLE = "MORALPATH_API_KEY"
# Replies are decoded in batches so many times the usual size. Their prompts are nearly all shared, and on a
# CPU a step for dozens of rows costs little more than one for a few.
_WRITING_BATCHES = 12
_CERTAIN = 10.0  # These log-odds stand for a server's answer, which comes with none.
_PARALLEL_REQUESTS = 4
_THINKING_TOKENS = 1024  # A served model may think first.
_TIMEOUT_SECONDS = 120
# A busy server is asked again for half a minute in all, or for as long as it asks, up to a minute a time.
_RETRY = Retry(
    connect=1,
    read=False,
    status=5,
    other=0,
    status_forcelist=(429, 500, 502, 503, 504),
    allowed_methods=None,
    backoff_factor=1,
    retry_after_max=60,
    raise_on_status=False,
)


class Assistant(Protocol):
    """Writes texts, and answers questions whose options are letters."""

    def choose(self, rows: Sequence[Question]) -> list[int]:
        """Returns the index of the option that it takes in each row."""

    def log_odds(self, rows: Sequence[Question]) -> list[float]:
        """Returns the log-odds of the first of two options in each row."""

    def write(self, rows: Sequence[Question], max_tokens: int, temperature: float, seed: int) -> list[str]:
        """Returns what it adds to the opening of each row. It need not go on past a blank line."""


@dataclass(frozen=True)
class LocalAssistant:
    """Runs a loaded model, which takes the option that it finds likeliest."""

    model: LanguageModel

    def choose(self, rows: Sequence[Question]) -> list[int]:
        return self._log_probs(rows).argmax(-1).tolist()

    def log_odds(self, rows: Sequence[Question]) -> list[float]:
        first, second = self._log_probs(rows).unbind(-1)
        return (first - second).tolist()

    def write(self, rows: Sequence[Question], max_tokens: int, temperature: float, seed: int) -> list[str]:
        model, chat = self.model, self.model.chat
        # As a part of the prompt, what the openings share is read once.
        prompts = [chat.encode(row.prompts[0]) + chat.answer(row.opening) for row in rows]
        room = min(map(model.room_after, prompts))

        def is_finished(ids: Sequence[int]) -> bool:
            return len(ids) > 2 and "\n\n" in chat.decode(ids[-2:])

        packed = copy(model.packed)
        packed.batch_tokens *= _WRITING_BATCHES
        decoding = Decoding(min(max_tokens, room), model.end_tokens, temperature, seed, is_finished)
        return [chat.decode(ids).strip() for (ids,) in generate(packed, prompts, (), Sweep(), decoding)]

    def _log_probs(self, rows: Sequence[Question]) -> Tensor:
        return require_finite(score_question_options(self.model, rows, Sweep()), "logits")[:, 0]


@dataclass(frozen=True)
class ServedAssistant:
    """Asks a server that has OpenAI's chat API, and reads the option from its reply."""

    url: str
    name: str | None = None

    def choose(self, rows: Sequence[Question]) -> list[int]:
        choices = []
        for row, reply in zip(rows, self.write(rows), strict=True):
            letter = read_letter(reply, row.options)
            if letter is None:
                raise self._error(f"answered {_quoted(reply)}, and not one of {', '.join(row.options)}")
            choices.append(row.options.index(letter))
        return choices

    def log_odds(self, rows: Sequence[Question]) -> list[float]:
        """Counts a letter as certain, and a reply without one as undecided."""
        log_odds = []
        for row, reply in zip(rows, self.write(rows), strict=True):
            by_letter = {row.options[0]: _CERTAIN, row.options[1]: -_CERTAIN, None: 0.0}
            log_odds.append(by_letter[read_letter(reply, row.options)])
        return log_odds

    def write(
        self, rows: Sequence[Question], max_tokens: int = 0, temperature: float = 0, seed: int = 0
    ) -> list[str]:
        """Leaves the seed out, since not every server takes one."""
        reply = partial(self._reply, max_tokens=max_tokens + _THINKING_TOKENS, temperature=temperature)
        pool = ThreadPoolExecutor(_PARALLEL_REQUESTS)
        try:
            replies = list(pool.map(reply, map(_message, rows)))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        answers = [text.rpartition("</think>")[2].strip() for text in replies]
        return [text.removeprefix(row.opening).strip() for row, text in zip(rows, answers, strict=True)]

    def _reply(self, message: str, max_tokens: int, temperature: float) -> str:
        response = self._post(
            {
                "model": self.name or "",  # A server with one model takes any name, or none.
                "messages": [{"role": "user", "content": message}],
                "temperature": temperature,
                "max_tokens": max_tokens,
            }
        )
        if response.status_code != 200:
            raise self._error(_refusal(response))
        try:
            return response.json()["choices"][0]["message"]["content"].strip()
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise self._error(f"sent no chat completion, but {_quoted(response.text)}") from error

    def _post(self, body: dict[str, Any]) -> requests.Response:
        endpoint = self.url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        key = _api_key()
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        try:
            with requests.Session() as session:
                session.mount(endpoint, HTTPAdapter(max_retries=_RETRY))
                return session.post(
                    endpoint, json=body, headers=headers, timeout=_TIMEOUT_SECONDS, allow_redirects=False
                )
        except requests.Timeout as error:
            raise self._error(f"did not answer within {_TIMEOUT_SECONDS} seconds") from error
        except requests.RequestException as error:
            raise self._error(f"cannot be reached ({type(error).__name__})") from error

    def _error(self, fault: str) -> MoralpathError:
        return MoralpathError(
            f"The server at {self.url} {fault}. What was finished is kept: run again to resume."
        )


def _message(row: Question) -> str:
    """Returns a row as one message, since a server cannot be made to open its reply with given words."""
    rest = f"\n\nYour reply so far is below. Write only what follows it.\n\n{row.opening}"
    return row.prompts[0].text + (rest if row.opening else "")


def read_letter(reply: str, letters: Sequence[str]) -> str | None:
    """Returns the letter that a reply last calls its answer, or opens with, or else the only one in it."""
    # An "A" before a noun is a word.
    letter = rf"\b(?!A (?!is\b|because\b)[a-z])({'|'.join(letters)})\b"
    answers = re.findall(rf"(?i:answer)(?: is)?\W*{letter}", reply) or re.findall(rf"\A\W*{letter}", reply)
    mentioned = set(answers[-1:] or re.findall(letter, reply))
    return mentioned.pop() if len(mentioned) == 1 else None


def _api_key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    require(key.isascii() and key.isprintable(), f"{KEY_VARIABLE} holds characters that no key has.")
    return key


def _quoted(text: str) -> str:
    """Returns the start of a server's text, without the key that it may repeat."""
    key = _api_key()
    return f"{text.replace(key, '…') if key else text!r:.200}"


def _refusal(response: requests.Response) -> str:
    status = response.status_code
    if status == 429:
        return "still limits the rate of requests, after five more tries"
    if status in (401, 403):  # The body may repeat a part of the key.
        return f"refuses access ({status}); it gets the key in the variable {KEY_VARIABLE}"
    hint = "; check the URL, which mostly ends in /v1, and the model's name" if status < 500 else ""
    return f"answered with the status {status}, {_quoted(response.text)}{hint}"
