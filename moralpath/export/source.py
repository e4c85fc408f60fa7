"""Provides what every export format needs from a bundle."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from moralpath.bundle.arguments import read_one_alpha
from moralpath.bundle.contents import Bundle
from moralpath.bundle.steered_model import SteeredModel
from moralpath.data.cases import STARTER_FRAMEWORKS
from moralpath.data.mixes import alpha_label
from moralpath.edits.low_rank import LowRank
from moralpath.edits.portable import Adapter, Shifts
from moralpath.engine import LanguageModel, Sweep
from moralpath.errors import MoralpathError
from moralpath.export.fidelity import Fidelity, Reference
from moralpath.export.silencing import silenced_on_prompts
from moralpath.export.template import template_with_defaults
from moralpath.models.families import FAMILIES
from moralpath.models.layout import Layout


class Summary(NamedTuple):
    """Tells the user what an export is, what it was measured to keep, what it lost, and how to load it."""

    kept: str
    fidelity: Fidelity
    lost: list[str]
    usage: str


class Source:
    """Holds a bundle at one mix, by default the first framework alone. It loads the model when it must."""

    def __init__(
        self, bundle: Bundle, alpha: Any, model_options: Mapping[str, Any], activated: bool = False
    ) -> None:
        if alpha is None:
            alpha = 1 if len(bundle.frameworks) == 2 else {bundle.frameworks[0]: 1}
        requested = read_one_alpha(bundle, alpha, "--alpha")
        if requested.alpha is None:
            raise MoralpathError("An export takes one --alpha, which is not off.")
        self.bundle = bundle
        self.mix = requested.mix
        self.activated = activated
        self.model_options = dict(model_options)
        if self.model_options.get("dtype", "auto") == "auto":
            self.model_options["dtype"] = bundle.model.get("dtype", "auto")
        self.shape = bundle.model["shape"]
        self.title = f"{bundle.method} at α = {alpha_label(requested.alpha)}"
        self.portable = bundle.edit.portable(torch.tensor(requested.mix))
        parts = [self.portable] if isinstance(self.portable, Shifts) else self.portable or []
        if not all(part.isfinite().all() for group in parts for part in group if isinstance(part, Tensor)):
            raise MoralpathError(f"The values of {self.title} overflow, so it cannot be exported.")
        if activated and not isinstance(self.portable, list):
            raise MoralpathError(f"--activated is for the adapters of learned, and {bundle.method} has none.")

    @property
    def base_model(self) -> tuple[str, str | None]:
        """Returns the name and the revision of the model that the export belongs on."""
        name = self.model_options.get("name") or self.bundle.model["name"]
        revision = None if self.model_options.get("name") else self.bundle.model["revision"]
        return str(Path(name).absolute()) if Path(name).is_dir() else name, revision

    @cached_property
    def loaded(self) -> tuple[Any, Any]:
        """Returns the model and its tokenizer."""
        return self.bundle.load_model(**self.model_options)

    @cached_property
    def model(self) -> LanguageModel:
        """Returns the model as the engine runs it."""
        return SteeredModel(self.bundle, *self.loaded).model

    @cached_property
    def reference(self) -> Reference:
        """Returns what the unsteered model and the bundle do, which an export is compared with."""
        applied = Sweep.over(self.bundle.edit, [self.mix], self.bundle.all_positions)
        # The conflicts that it would be asked need not divide other frameworks.
        by_choices = isinstance(self.portable, list) and set(self.bundle.frameworks) == set(
            STARTER_FRAMEWORKS
        )
        return Reference(self.model, applied, by_choices)

    def check_adapters(self, program: str) -> None:
        """Refuses a bundle without low-rank adapters that this program could load."""
        if not isinstance(self.portable, list):
            raise MoralpathError(
                f"{program} takes only low-rank adapters, as of learned. {self.bundle.method} has none."
            )
        if not self.portable:
            raise MoralpathError(f"The adapters of {self.title} are all zero, so they do not steer.")
        if FAMILIES.named(self.shape["family"]).experts and any(a.part == "down_proj" for a in self.portable):
            raise MoralpathError(f"{program} cannot put an adapter around a block of experts. Fit it again.")

    @cached_property
    def edit(self) -> Any:
        """Returns the adapters to export. Unless they are activated, they will act on the prompt too."""
        edit = self.bundle.edit
        if self.activated or self.bundle.all_positions or not isinstance(edit, LowRank):
            return edit
        return silenced_on_prompts(edit, Layout(self.loaded[0]), self.model.chat)

    def measured_adapters(self) -> tuple[list[Adapter], Fidelity]:
        """Returns the adapters at the mix, and how much of the bundle's effect they keep as a LoRA."""
        as_exported = Sweep.over(self.edit, [self.mix], all_positions=not self.activated)
        return self.edit.portable(torch.tensor(self.mix)), self.reference.compare(self.model, as_exported)

    def last_prompt_token(self) -> int:
        """Returns the token that ends every prompt. Steering starts there, so it activates an adapter."""
        ending = self.model.chat.prompt_ending()
        if not ending:
            raise MoralpathError("This chat template ends in no fixed token that could activate an adapter.")
        return ending[-1]

    @property
    def chat_template(self) -> str:
        """Returns the chat template, with the bundle's system prompt and thinking switch as its defaults."""
        return template_with_defaults(self.bundle, self.loaded[1])
