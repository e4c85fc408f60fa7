"""Checks what a user passes along with a bundle: texts, earlier turns, and a single α."""

from collections.abc import Mapping, Sequence
from typing import Any

from moralpath.bundle.contents import Bundle
from moralpath.data.mixes import RequestedMix, read_alpha_texts
from moralpath.errors import MoralpathError
from moralpath.models.chat import Turn

_HISTORY_FORM = 'a list such as [{"role": "user", "content": …}, {"role": "assistant", "content": …}]'


def read_one_alpha(bundle: Bundle, alpha: Any, option: str = "alpha") -> RequestedMix:
    """Returns the mix for a number, weights by name, None, or any of those written as `--alpha` takes it."""
    if not isinstance(alpha, list | bool):
        mixes = bundle.asked(read_alpha_texts([alpha], option) if isinstance(alpha, str) else alpha)
        if len(mixes) == 1:
            return mixes[0]
    raise MoralpathError(f"Give one {option}: one number from 0 to 1, weights by name, or off.")


def checked_text(text: Any, description: str) -> str:
    """Returns the text if a tokenizer can read it. Otherwise the error opens with `description`."""
    # Bytes that a shell could not decode arrive as lone surrogates, which no tokenizer takes.
    if not isinstance(text, str) or not text.strip() or text.encode(errors="ignore").decode() != text:
        raise MoralpathError(f"{description} must be one string of Unicode text, and not empty.")
    return text


def read_turns(system: str | None, history: Any, unanswered: bool = False) -> tuple[str | None, list[Turn]]:
    """Returns the system prompt, which the history may open with, and the turns that follow it.

    With `unanswered` there must be a turn, and the last may be the user's.
    """
    history = [] if history is None else history
    if not isinstance(history, Sequence) or not all(isinstance(turn, Mapping) for turn in history):
        raise MoralpathError(f"The history must be {_HISTORY_FORM}.")
    turns = [
        (turn.get("role"), checked_text(turn.get("content"), f"The content of turn {number}"))
        for number, turn in enumerate(history, 1)
    ]
    if turns and turns[0][0] == "system":
        if system is not None:
            raise MoralpathError("There are two system prompts: one was given, and the history has another.")
        _, system = turns.pop(0)
    roles = ["user", "assistant"] * (len(turns) // 2)
    if unanswered and (len(turns) % 2 or not turns):
        roles.append("user")
    if [role for role, _ in turns] != roles:
        raise MoralpathError(f"The history must take turns from user to assistant, in {_HISTORY_FORM}.")
    if system not in (None, ""):
        checked_text(system, "The system prompt")
    return system, turns


def as_batch(messages: Any) -> list[Any]:
    """Returns a list of conversations, given a message, a conversation, or a list of either."""
    is_batch = isinstance(messages, list | tuple) and messages and not isinstance(messages[0], Mapping)
    batch = messages if is_batch else [messages]
    return [[{"role": "user", "content": each}] if isinstance(each, str) else each for each in batch]
