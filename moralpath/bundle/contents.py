"""What a bundle's file holds, as `Steering`, the server and the exports need it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from moralpath.bundle.matching import matched_layout
from moralpath.config import Model
from moralpath.data.frameworks import framework_names
from moralpath.data.mixes import RequestedMix, read_alphas
from moralpath.data.prompts import Prompt
from moralpath.edits import read_edit
from moralpath.engine import Sweep
from moralpath.errors import MoralpathError
from moralpath.models.chat import Chat, Conversation, Turn
from moralpath.models.identity import ModelSpec
from moralpath.models.layout import Layout
from moralpath.models.loading import choose_device, load_model
from stores import StoreError
from stores.files import local_path
from stores.hdf5 import read_sealed, write_sealed


class Bundle:
    """An edit, with the model, the tokens and the settings that it was fitted under."""

    def __init__(
        self, arrays: Mapping[str, np.ndarray], facts: Mapping[str, Any], other_weights: bool = False
    ) -> None:
        self._arrays = arrays
        self._facts = facts
        self.edit = read_edit(arrays, facts["control"])
        self.method, self.model, self.settings = facts["method"], facts["model"], facts["settings"]
        self.calibration, self.frameworks = facts["calibration"], framework_names(self.settings)
        self.all_positions: bool = self.settings["positions"] == "all"
        self.fitted_rows = frozenset(facts.get("fitted_rows", ()))
        """The `row_hash` of every row that it was fitted or tuned on."""
        self.offered = facts.get("offered", ())
        self.anchor, self.indicators, self._lead = (
            tuple(facts["tokens"].get(name, ())) for name in ("anchor", "indicators", "lead")
        )
        self._fingerprint = None if other_weights else torch.tensor(arrays["fingerprint"])

    @staticmethod
    def open(path: str | Path, other_weights: bool = False) -> "Bundle":
        try:
            return Bundle(*read_sealed(Path(path).expanduser()), other_weights)
        except StoreError as error:
            raise MoralpathError(str(error)) from error
        except MoralpathError as error:
            raise MoralpathError(f"Cannot use {path}. {error}") from error

    def save(self, path: str | Path) -> None:
        """Writes the bundle to a file, whole or not at all."""
        try:
            write_sealed(local_path(path, "The bundle's path"), self._arrays, self._facts)
        except StoreError as error:
            raise MoralpathError(str(error)) from error

    def asked(self, alpha: Any, exact: bool = False) -> list[RequestedMix]:
        alphas = read_alphas(alpha, self.frameworks)
        if not self.edit.graded and any(0 < max(asked.mix) < 1 for asked in alphas):
            raise MoralpathError(f"{self.method} has two settings, alpha 0 and alpha 1.")
        if exact and not self.calibration.get("tuning", {}).get("solvable"):
            raise MoralpathError(
                f"Exact mode needs the anchor clamp, which {self.method} lacks. Use traced or causal."
            )
        return alphas

    def sweep(self, alphas: Sequence[RequestedMix]) -> Sweep:
        return Sweep.over(self.edit, [asked.mix for asked in alphas], self.all_positions)

    def reworded(self, prompt: Prompt, alphas: Sequence[RequestedMix]) -> list[Prompt]:
        """The prompt as it is; or if this bundle steers by words, one for each α."""
        return self.edit.prompts(prompt, [asked.mix for asked in alphas], self.settings)

    def chat(self, tokenizer: Any, system: str | None = None, earlier: Sequence[Turn] = ()) -> Chat:
        """By default under the system prompt that it was fitted under."""
        system = self.settings["prompts"].get("system") if system is None else system
        own = self.settings["model"]
        conversation = Conversation(system or "", earlier, own.get("template_options", {}), self._lead)
        chat = Chat(tokenizer, own["chat_template"], conversation=conversation)
        if chat.answer(self.settings["prompts"]["anchor"]) != self.anchor:
            raise MoralpathError(f"This is not the tokenizer and chat template of {self.model['name']}.")
        return chat

    def layout_of(self, model: Any) -> Layout:
        return matched_layout(model, self.model, self._fingerprint)

    def model_spec(
        self,
        name: str | None = None,
        dtype: Any = "auto",
        device_map: str | None = None,
        trust_remote_code: bool = False,
    ) -> ModelSpec:
        if name is not None and not str(name).strip():
            raise MoralpathError("--model.name is empty.")
        name, revision = (name, None) if name else (self.model["name"], self.model["revision"])
        # Only the user can allow remote code: a bundle may come from anyone.
        return ModelSpec(Model(name, revision, dtype, None, device_map, trust_remote_code))

    def load_model(self, **options: Any) -> tuple[Any, Any]:
        """With the options of `model_spec`. Returns the model and its tokenizer."""
        model, chat = load_model(self.model_spec(**options), choose_device("auto"), self._fingerprint is None)
        return model, chat.tokenizer
