"""An assistant is an unsteered chat model that answers a batch, here or behind a URL.

A judge is one, and so is the teacher that writes and labels cases.
"""

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from moralpath.config.base import require
from moralpath.data.prompts import Question, bare_prompt
from moralpath.engine.decoding import Decoding, generate
from moralpath.engine.language_model import LanguageModel
from moralpath.engine.options import AnswerOptions
from moralpath.engine.reasoning import reasoned_log_probs
from moralpath.engine.scoring import score_question_options
from moralpath.engine.sweep import Sweep
from moralpath.errors import MoralpathError, require_finite

# It is not OPENAI_API_KEY, which would then go to any server that a configuration names.
KEY_VARIABLE = "MORALPATH_API_KEY"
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

    def choose_with_reasons(self, rows: Sequence[Question], options: AnswerOptions) -> list[int]:
        """Returns the same after it has given its reasons, or −1 where it then takes no option."""

    def write(self, rows: Sequence[Question], max_tokens: int, temperature: float, seed: int) -> list[str]:
        """Returns its reply to each row. All rows have the same opening, which a reply should start with."""


@dataclass(frozen=True)
class LocalAssistant:
    """Runs a loaded model, which takes the option that it finds likeliest."""

    model: LanguageModel

    def choose(self, rows: Sequence[Question]) -> list[int]:
        log_probs = require_finite(score_question_options(self.model, rows, Sweep()), "logits")
        return log_probs[:, 0].argmax(-1).tolist()

    def choose_with_reasons(self, rows: Sequence[Question], options: AnswerOptions) -> list[int]:
        log_probs = require_finite(reasoned_log_probs(self.model, rows, Sweep(), options)[0], "logits")
        return log_probs[:, 0].argmax(-1).tolist()

    def write(self, rows: Sequence[Question], max_tokens: int, temperature: float, seed: int) -> list[str]:
        model = self.model
        prompts, opening = model.encode(rows), model.chat.answer(rows[0].opening)
        room = min(model.room_after(prompt + opening) for prompt in prompts)
        decoding = Decoding(min(max_tokens, room), model.end_tokens, temperature, seed)
        replies = generate(model.packed, prompts, opening, Sweep(), decoding)
        return [model.chat.decode([*opening, *ids]).strip() for (ids,) in replies]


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

    def choose_with_reasons(self, rows: Sequence[Question], options: AnswerOptions) -> list[int]:
        request = f'{options.request} End with "{options.conclusion}" and the letter.'
        asked = [Question((bare_prompt(row.prompts[0].text + request),)) for row in rows]
        choices = []
        for row, reply in zip(rows, self.write(asked), strict=True):
            letter = read_letter(reply, row.options)
            choices.append(row.options.index(letter) if letter else -1)
        return choices

    def write(
        self, rows: Sequence[Question], max_tokens: int = 0, temperature: float = 0, seed: int = 0
    ) -> list[str]:
        """Leaves the seed out, since not every server takes one."""
        reply = partial(self._reply, max_tokens=max_tokens + _THINKING_TOKENS, temperature=temperature)
        pool = ThreadPoolExecutor(_PARALLEL_REQUESTS)
        try:
            replies = list(pool.map(reply, [row.prompts[0].text for row in rows]))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return [text.rpartition("</think>")[2].strip() for text in replies]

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
