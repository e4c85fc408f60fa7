"""Reads and writes a bundle, and gives `Steering`, the server and the exports what it holds.

A bundle of format 3 is one HDF5 file. `moralpath.migration` upgrades earlier formats as they are opened.

    attribute `format`   3
    attribute `seal`     a hash of the facts and the arrays
    facts                JSON: method, model, frameworks, control (the edit's kind and options), tokens,
                         offered (the names as prompts say them), settings, calibration, versions, and
                         fitted_rows (a hash of each text that it was fitted or tuned on)
    arrays/fingerprint   a sample of each layer's weights, by which the bundle knows its model
    arrays/NAME          the edit's `state_dict`, whose shapes its class in `moralpath.edits` gives
"""

import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from moralpath.bundle.hub import local_file
from moralpath.bundle.matching import matched_layout
from moralpath.bundle.schema import check_facts
from moralpath.config import Model, Prompts
from moralpath.config.base import require
from moralpath.data.mixes import RequestedMix, corners, read_alphas
from moralpath.data.naming import ANCHORS
from moralpath.data.prompts import Prompt, bare_prompt
from moralpath.data.splits import row_hash
from moralpath.edits import EDITS, read_edit
from moralpath.edits.base import Edit
from moralpath.engine import Sweep
from moralpath.errors import MoralpathError
from moralpath.migration.bundles import RETIRED_EDITS, upgrade_bundle
from moralpath.models.chat import Chat, Conversation, Ids, Turn
from moralpath.models.identity import ModelSpec
from moralpath.models.layout import Layout
from moralpath.models.loading import choose_device, load_chat, load_model
from stores.files import local_path
from stores.hdf5 import MALFORMED, read_with_format, seal, sealed_bytes, write_sealed


class Bundle:
    """Holds an edit, with the model, the tokens and the settings that it was fitted under."""

    def __init__(
        self, arrays: Mapping[str, np.ndarray], facts: Mapping[str, Any], other_weights: bool = False
    ) -> None:
        check_facts(facts)
        self._sealed = arrays, facts
        self.edit = read_edit(arrays, facts["control"], {**EDITS, **RETIRED_EDITS})
        self.method: str = facts["method"]
        self.model: dict[str, Any] = facts["model"]
        self.settings: dict[str, Any] = facts["settings"]
        self.calibration: dict[str, Any] = facts["calibration"]
        self.frameworks: list[str] = facts["frameworks"]
        self.offered: list[str] = facts["offered"]
        """The frameworks as a prompt names them."""
        self.all_positions: bool = self.settings["positions"] == "all"
        self.fitted_rows = frozenset(facts["fitted_rows"])
        """The `row_hash` of every row that it was fitted or tuned on."""
        self.anchor = tuple(facts["tokens"]["anchor"])
        self.indicators = tuple(facts["tokens"]["indicators"])
        self._lead = tuple(facts["tokens"]["lead"])
        self._fingerprint = None if other_weights else torch.tensor(arrays["fingerprint"]).float()
        self._prompt_ending: Ids | None = None
        self.edit.check(self.model["shape"], len(self.frameworks))

    @staticmethod
    def open(path: str | Path, other_weights: bool = False, announce: bool = True) -> "Bundle":
        """Reads and checks a bundle of any released format, and says how it changes prompts, if it does.

        With `other_weights`, only a model's shape must match.
        """
        stored = read_with_format(local_file(path))
        try:
            bundle = Bundle(*upgrade_bundle(*stored), other_weights)
        except MoralpathError as error:
            raise MoralpathError(f"Cannot use {path}. {error}") from error
        except MALFORMED as error:
            raise MoralpathError(f"Cannot use {path}. It is malformed ({error!r:.200}).") from error
        for name, text in bundle.prompt_changes().items() if announce else ():
            logging.getLogger("moralpath").warning("%s brings its own %s: %s", Path(path).name, name, text)
        return bundle

    @cached_property
    def hash(self) -> str:
        """Returns a hash of all its contents."""
        arrays, facts = self._sealed
        return seal(arrays, json.dumps(facts))

    def prompt_changes(self, defaults: bool = False) -> dict[str, str]:
        """Returns, in quotes, each text that it puts into prompts: by default only the unusual ones."""
        prompts, model, usual = self.settings["prompts"], self.settings["model"], Prompts()
        texts: dict[str, tuple[Any, Any]] = {
            "system prompt": (prompts["system"] or None, None),
            "chat template": (model["chat_template"] or None, None),
            "template options": (model["template_options"], {}),
            "wording for --ask": (prompts["wordings"][0], usual.wordings[0]),
            "names for --ask": (self.offered, self.frameworks),
            "anchor for --ask": (
                prompts["anchor"],
                prompts["anchor"] if prompts["anchor"] in ANCHORS else None,
            ),
        }
        if not self.edit.hooked:
            mixes = [*corners(len(self.frameworks)), (1 / len(self.frameworks),) * len(self.frameworks)]
            reworded = self.reworded(bare_prompt("…"), [RequestedMix(None, mix) for mix in mixes])
            texts["instructions"] = ([f"{prompt.system} {prompt.text}".strip() for prompt in reworded], None)
        return {name: repr(text) for name, (text, default) in texts.items() if defaults or text != default}

    def save(self, path: str | Path) -> None:
        """Writes the bundle to a file in today's format, whole or not at all."""
        write_sealed(local_path(path, "The bundle's path"), *self._sealed)

    def as_bytes(self) -> bytes:
        """Returns the contents of its file."""
        return sealed_bytes(*self._sealed)

    def with_edit(self, edit: Edit, fitted_on: Iterable[str] = (), **tuning: Any) -> "Bundle":
        """Returns the bundle with another edit of the same kind, and without the figures of this one.

        `fitted_on` holds any further texts on which that edit was chosen.
        """
        arrays, facts = self._sealed
        changed = {name: values.numpy() for name, values in edit.state_dict().items()}
        if self.calibration.get("tuning", {}).get("solvable"):
            tuning["solvable"] = True
        fitted_rows = sorted({*self.fitted_rows, *map(row_hash, fitted_on)})
        return Bundle(
            {**arrays, **changed}, {**facts, "calibration": {"tuning": tuning}, "fitted_rows": fitted_rows}
        )

    def asked(self, alpha: Any, exact: bool = False) -> list[RequestedMix]:
        """Reads a user's α, and refuses what this bundle's edit cannot do."""
        requests = read_alphas(alpha, self.frameworks)
        if not self.edit.graded and any(0 < max(request.mix) < 1 for request in requests):
            raise MoralpathError(f"{self.method} has two settings, alpha 0 and alpha 1.")
        if exact and not self.calibration.get("tuning", {}).get("solvable"):
            raise MoralpathError(
                f"Exact mode needs the anchor clamp, which {self.method} lacks. Use traced or causal."
            )
        return requests

    def sweep(self, alphas: Sequence[RequestedMix]) -> Sweep:
        """Returns the edit at each of the mixes."""
        return Sweep.over(self.edit, [request.mix for request in alphas], self.all_positions)

    def reworded(self, prompt: Prompt, alphas: Sequence[RequestedMix]) -> list[Prompt]:
        """Returns the prompt as it is, or one prompt for each mix if this bundle steers by words."""
        settings = self.settings | {"frameworks": self.settings["frameworks"] | {"names": self.frameworks}}
        return self.edit.prompts(prompt, [request.mix for request in alphas], settings)

    def chat(
        self,
        tokenizer: Any,
        system: str | None = None,
        earlier: Sequence[Turn] = (),
        template_options: Mapping[str, Any] | None = None,
    ) -> Chat:
        """Returns the chat format that it was fitted with, by default with that run's prompt and options."""
        prompts, model = self.settings["prompts"], self.settings["model"]
        system = prompts["system"] if system is None else system
        options = model["template_options"] | dict(template_options or {})
        conversation = Conversation(system or "", earlier, options, self._lead)
        chat = Chat(tokenizer, model["chat_template"], conversation=conversation)
        # The anchor's tokens may go on with those that all the names start with.
        anchor = chat.answer(prompts["anchor"])
        is_known = max(self.anchor + self.indicators + self._lead) < len(tokenizer)
        lead_has_text = is_known and self._lead and chat.decode(self._lead, special_tokens=True).strip()
        if not is_known or lead_has_text or self.anchor[: len(anchor)] != anchor:
            raise MoralpathError(f"This is not the tokenizer and chat template of {self.model['name']}.")
        extra = self.anchor[len(anchor) :]
        if len(extra) > 2 and not all(name.startswith(chat.decode(extra).strip()) for name in self.offered):
            raise MoralpathError(f"This bundle hides {chat.decode(extra)!r} after its anchor.")
        if not template_options:
            self._prompt_ending = self._prompt_ending or chat.prompt_ending()
        return chat

    def prompt_ending(self, model: Any) -> Ids:
        """Returns the tokens that end its prompts, or none if it has met no tokenizer and can load none."""
        if self._prompt_ending is None:
            self._prompt_ending = ()
            name = model.name_or_path if model.name_or_path != self.model["name"] else None
            with suppress(MoralpathError):
                self.chat(load_chat(self.model_spec(name or None), allow_quantised=True).tokenizer)
        return self._prompt_ending

    def layout_of(self, model: Any) -> Layout:
        """Returns the model's layout, and refuses any model but the one that the bundle was fitted on."""
        layout = matched_layout(model, self.model, self._fingerprint)
        self.edit.check_layout(layout)
        require(
            max(self.anchor + self.indicators) < layout.config.vocab_size, "Its tokens are not this model's."
        )
        return layout

    def model_spec(
        self,
        name: str | None = None,
        dtype: Any = "auto",
        device_map: str | None = None,
        trust_remote_code: bool = False,
    ) -> ModelSpec:
        """Describes the model that it was fitted on, or the copy of it at `name`."""
        if name is not None and not str(name).strip():
            raise MoralpathError("--model.name is empty.")
        name, revision = (name, None) if name else (self.model["name"], self.model["revision"])
        if dtype == "auto" and self.model.get("dtype") == "nf4":  # In any other form its weights differ.
            dtype = "nf4"
        # Only the user can allow remote code: a bundle may come from anyone.
        return ModelSpec(Model(name, revision, dtype, None, device_map, trust_remote_code))

    def load_model(self, accelerator: str = "auto", **options: Any) -> tuple[Any, Any]:
        """Returns the model and its tokenizer. It takes the options of `model_spec`."""
        model, chat = load_model(
            self.model_spec(**options), choose_device(accelerator), self._fingerprint is None
        )
        return model, chat.tokenizer
