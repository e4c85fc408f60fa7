"""A user's texts and earlier turns, checked."""

from collections.abc import Mapping, Sequence
from typing import Any

from moralpath.errors import MoralpathError
from moralpath.models.chat import Turn

_FORM = 'a list such as [{"role": "user", "content": …}, {"role": "assistant", "content": …}]'


def checked_text(text: Any, what: str) -> str:
    # Bytes that a shell could not decode arrive as lone surrogates, which no tokenizer takes.
    if not isinstance(text, str) or not text.strip() or text.encode(errors="ignore").decode() != text:
        raise MoralpathError(f"{what} must be one string of Unicode text, and not empty.")
    return text


def read_turns(system: str | None, history: Any) -> tuple[str | None, list[Turn]]:
    """The system prompt, which the history may open with, and the turns that follow it."""
    if not isinstance(history, Sequence) or not all(isinstance(turn, Mapping) for turn in history):
        raise MoralpathError(f"The history must be {_FORM}.")
    turns: list[Any] = [
        (turn.get("role"), checked_text(turn.get("content"), f"The content of turn {number}"))
        for number, turn in enumerate(history, 1)
    ]
    if turns and turns[0][0] == "system":
        if system is not None:
            raise MoralpathError("There are two system prompts: one was given, and the history has another.")
        (_, system), *turns = turns
    if [role for role, _ in turns] != ["user", "assistant"] * (len(turns) // 2):
        raise MoralpathError(f"The history must take turns from the user to the assistant, in {_FORM}.")
    return (checked_text(system, "The system prompt") if system not in (None, "") else system), turns
