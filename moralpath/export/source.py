"""What every format starts from."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch

from moralpath.bundle.contents import Bundle
from moralpath.data.mixes import RequestedMix, alpha_label, corners, weights_by_name
from moralpath.data.prompts import bare_prompt
from moralpath.edits.portable import Portable
from moralpath.errors import MoralpathError
from moralpath.models.chat import Chat
from moralpath.models.families import FAMILIES, Family
from moralpath.models.layout import Layout
from moralpath.models.loading import load_chat


class Account(NamedTuple):
    """What an export tells its user."""

    kept: str
    lost: list[str]
    use: str


@dataclass(frozen=True)
class Source:
    """A bundle at one mix. Its model is loaded only if a format needs the weights."""

    bundle: Bundle
    asked: RequestedMix
    model_options: Mapping[str, Any]

    @staticmethod
    def of(bundle: Bundle, alpha: Any, model_options: Mapping[str, Any]) -> "Source":
        """With no alpha, at the first framework's corner."""
        names = bundle.frameworks
        asked, *others = bundle.asked(
            alpha or (1 if len(names) == 2 else weights_by_name(corners(len(names))[0], names))
        )
        if others or asked.alpha is None:
            raise MoralpathError("An export takes one --alpha, which is not off.")
        return Source(bundle, asked, model_options)

    @property
    def title(self) -> str:
        return f"{self.bundle.method} at α = {alpha_label(self.asked.alpha)}"

    @property
    def portable(self) -> Portable:
        return self.bundle.edit.portable(torch.tensor(self.asked.mix))

    @property
    def family(self) -> Family:
        return FAMILIES.named(self.bundle.model["shape"]["family"])

    def layout(self) -> Layout:
        return self.bundle.layout_of(self.bundle.load_model(**self.model_options)[0])

    def last_prompt_token(self) -> int:
        """Steering starts there, so it is what activates an adapter."""
        token, *others = {self._chat.encode(bare_prompt(text))[-1] for text in ("Why?", "Tell me more")}
        if others:
            raise MoralpathError(
                "This chat template ends in no token of its own that could activate an adapter."
            )
        return token

    def lost_activation(self) -> list[str]:
        """We turn thinking off, and a template's own default may end its prompts otherwise."""
        chat, asked = self._chat, [{"role": "user", "content": "Why?"}]
        if not chat.tokenizer.chat_template:
            return []
        usual = chat.tokenizer.apply_chat_template(asked, add_generation_prompt=True, tokenize=False)
        if usual.rpartition("Why?")[2] == chat.render("Why?").rpartition("Why?")[2]:
            return []
        options = json.dumps({"enable_thinking": False, **chat.conversation.options})
        return [
            "The chat template's defaults, under which the adapter may never start. "
            f"Give apply_chat_template, or llama-server's --chat-template-kwargs, the options {options}."
        ]

    @cached_property
    def _chat(self) -> Chat:
        spec = self.bundle.model_spec(**self.model_options)
        return self.bundle.chat(load_chat(spec, allow_quantised=True).tokenizer)

    def lost_conversation(self) -> list[str]:
        """What the other program must be told itself."""
        settings, lost = self.bundle.settings, []
        if system := settings["prompts"].get("system"):
            lost.append(f"The system prompt that it was fitted under: {system!r}.")
        if settings["model"]["chat_template"] or settings["model"].get("template_options"):
            lost.append("The chat template, or its options, that it was fitted under.")
        return lost
