"""What methods and measurements describe their jobs from."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from moralpath.config import Config
from moralpath.data import mixes
from moralpath.data.corpus import Corpus
from moralpath.data.naming import by_letter
from moralpath.errors import SharedTokenError
from moralpath.models.families import PARTS
from moralpath.models.identity import ModelSpec, identify
from stores import Store, digest

P = ParamSpec("P")
T = TypeVar("T")

# The longest forced reason fits in this many tokens.
_LEAST_ROOM = 64


class Study:
    """One run's settings, data and model. The model is identified, and not loaded."""

    def __init__(self, config: Config, store: Store) -> None:
        self.config, self.corpus = config, Corpus(config)
        model, self.model_note = identify(config.model, config.compute.accelerator, store)
        if self._names_collide(model):
            self.corpus.naming = by_letter(self.corpus.frameworks, config.prompts.anchor)
        anchor = len(self.corpus.naming.anchor.encode()) + 1  # No tokenizer needs more tokens for it.
        answer = max(config.residuals.tokens, config.evaluate.answer_tokens)
        self.model = replace(
            model,
            max_prompt_tokens=config.data.max_prompt_tokens,
            answer_room=max(anchor + answer, _LEAST_ROOM),
            shorten=config.data.overlong == "shorten",
            system=config.prompts.system or "",
        )
        self.offers: tuple[str, ...] = PARTS
        """The parts that the model has. Until the stage `weights` has run, all are assumed."""
        self.all_positions = config.positions == "all"
        self.described: dict[Any, Any] = {}

    def knowing(self, offers: Sequence[str], lead: Sequence[int]) -> "Study":
        """With what only the loaded model can tell."""
        if (self.offers, self.model.lead) == (tuple(offers), tuple(lead)):
            return self
        known = copy(self)
        known.offers, known.model, known.described = tuple(offers), replace(self.model, lead=tuple(lead)), {}
        return known

    @property
    def calibration_alphas(self) -> Sequence[mixes.Alpha]:
        """Where the indicators are read. Of three frameworks or more: the corners, then drawn mixes."""
        names, config = self.corpus.names, self.config
        if len(names) == 2:
            return [float(alpha) for alpha in config.evaluate.alphas]
        drawn = mixes.random_mixes(len(names), config.sizes.mixes, f"{config.evaluate.split} {config.seed}")
        return [mixes.weights_by_name(mix, names) for mix in (*mixes.corners(len(names)), *drawn)]

    @property
    def costly_alphas(self) -> Sequence[mixes.Alpha]:
        """Where all else is measured. Of three frameworks or more: the corners, then the even mix."""
        names = self.corpus.names
        if len(names) == 2:
            return [float(alpha) for alpha in self.config.evaluate.costly_alphas]
        even = (1 / len(names),) * len(names)
        return [mixes.weights_by_name(mix, names) for mix in (*mixes.corners(len(names)), even)]

    def _names_collide(self, model: ModelSpec) -> bool:
        """Whether two start with the same token. The store remembers, since a tokenizer is slow to load."""
        _, anchor, indicators = self.corpus.naming
        if self.corpus.fits_starter or indicators != self.corpus.names:  # A user's own indicators stay.
            return False
        known = self.model_note.setdefault("collisions", {})
        if (asked := digest(model.checkpoint, model.settings.chat_template, anchor, indicators)) not in known:
            known[asked] = _collide(model, anchor, indicators)
        return known[asked]


def _collide(model: ModelSpec, anchor: str, words: Sequence[str]) -> bool:
    from moralpath.models.loading import load_chat

    chat = load_chat(model)
    with suppress(SharedTokenError):
        chat.next_tokens(anchor, words)
        return False
    return True


def once_per_study(describe: Callable[Concatenate[Study, P], T]) -> Callable[Concatenate[Study, P], T]:
    """For a job that many ask for: its data is read, and its rows are hashed, once for each study."""

    @wraps(describe)
    def once(study: Study, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        call = describe, arguments, *keywords.items()
        if call not in study.described:
            study.described[call] = describe(study, *arguments, **keywords)
        return study.described[call]

    return once
