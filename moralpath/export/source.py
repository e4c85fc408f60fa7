"""Provides what every export format needs from a bundle."""

import json
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from moralpath.bundle.arguments import read_one_alpha
from moralpath.bundle.contents import Bundle
from moralpath.data.mixes import alpha_label
from moralpath.edits.portable import Shifts
from moralpath.errors import MoralpathError
from moralpath.models.chat import TEMPLATE_OPTIONS, Chat
from moralpath.models.loading import load_chat


class Summary(NamedTuple):
    """Tells the user what an export kept, what it lost, and how to load it."""

    kept: str
    lost: list[str]
    usage: str


class Source:
    """Holds a bundle's edit at one mix, by default the first framework alone. It loads no weights."""

    def __init__(self, bundle: Bundle, alpha: Any, model_options: Mapping[str, Any]) -> None:
        if alpha is None:
            alpha = 1 if len(bundle.frameworks) == 2 else {bundle.frameworks[0]: 1}
        requested = read_one_alpha(bundle, alpha, "--alpha")
        if requested.alpha is None:
            raise MoralpathError("An export takes one --alpha, which is not off.")
        self.bundle = bundle
        self.model_options = model_options
        self.shape = bundle.model["shape"]
        self.title = f"{bundle.method} at α = {alpha_label(requested.alpha)}"
        self.portable = bundle.edit.portable(torch.tensor(requested.mix))
        parts = [self.portable] if isinstance(self.portable, Shifts) else self.portable or []
        if not all(part.isfinite().all() for group in parts for part in group if isinstance(part, Tensor)):
            raise MoralpathError(f"The values of {self.title} overflow, so it cannot be exported.")

    def last_prompt_token(self) -> int:
        """Returns the token that ends every prompt. Steering starts there, so it activates an adapter."""
        ending = self._chat.prompt_ending()
        if not ending:
            raise MoralpathError("This chat template ends in no fixed token that could activate an adapter.")
        return ending[-1]

    def lost_activation(self) -> list[str]:
        """Returns a warning if the template's defaults end a prompt otherwise than our options do."""
        tokenizer = self._chat.tokenizer
        if not tokenizer.chat_template:
            return []
        messages = [{"role": "user", "content": "Why?"}]
        by_default = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        if by_default.rpartition("Why?")[2] == self._chat.render("Why?").rpartition("Why?")[2]:
            return []
        options = json.dumps({**TEMPLATE_OPTIONS, **self._chat.conversation.options})
        return [
            "The chat template's defaults, under which the adapter may never start. "
            f"Give apply_chat_template, or llama-server's --chat-template-kwargs, the options {options}."
        ]

    def lost_conversation(self) -> list[str]:
        """Returns the parts of the bundle's conversation that the user must give to the other program."""
        settings = self.bundle.settings
        lost = []
        if settings["prompts"]["system"]:
            lost.append(f"The system prompt that it was fitted under: {settings['prompts']['system']!r}.")
        if settings["model"]["chat_template"] or settings["model"]["template_options"]:
            lost.append("The chat template, or its options, that it was fitted under.")
        return lost

    @cached_property
    def _chat(self) -> Chat:
        spec = self.bundle.model_spec(**self.model_options)
        return self.bundle.chat(load_chat(spec, allow_quantised=True).tokenizer)
