"""Finds the judge that a user names, and has it read advice in batches that are kept."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from moralpath import engine
from moralpath.bundle.steered_model import SteeredModel
from moralpath.config import Model
from moralpath.config.stages import Judge
from moralpath.evaluation.asking import COMPUTE, Asker
from moralpath.measures import judging
from moralpath.models.identity import identify
from moralpath.models.loading import choose_device, load_chat
from moralpath.pipeline.model_cache import ModelCache

_ADVICE_PER_BATCH = 6


class AdviceReader:
    """Reads advice with a server, with another local model, or by default with the unsteered one."""

    def __init__(self, judge: Judge, asker: Asker) -> None:
        self._judge = judge
        self._asker = asker
        self._spec = None
        if judge.name and not judge.url:
            loading = {
                key: asker.model_options[key] for key in ("dtype", "device_map") if key in asker.model_options
            }
            self._spec = identify(Model(judge.name, **loading), "auto", {})[0]
            load_chat(self._spec)  # A wrong name is refused now, and not once the advice is written.

    @property
    def needs_own_model(self) -> bool:
        """Returns whether it loads a second model, which should wait until the first has done its work."""
        return self._spec is not None

    @cached_property
    def figures(self) -> dict[str, Any]:
        """Returns the judge's name, and its accuracy on advice whose side is known."""
        name = self._judge.name or ("a server" if self._judge.url else "the unsteered model")
        accuracy = judging.judge_accuracy(self.read(judging.known_advice(), "judge check"))
        if self._judge.url and not accuracy["reliable"]:  # The user may put a better model at the same URL.
            self._asker.forget_last()
        return {"name": name, **accuracy}

    def read(self, advice: Sequence[judging.Advice], title: str = "judging") -> np.ndarray:
        """Returns the verdicts [advice, 2] of `judge_advice`."""

        def work(batch: Sequence[judging.Advice]) -> dict[str, np.ndarray]:
            return {"verdicts": judging.judge_advice(self._assistant, batch)}

        identity = [self._identity(), judging.QUESTION] if self._asker.out else None
        return self._asker.in_batches(title, identity, advice, work, _ADVICE_PER_BATCH)["verdicts"]

    def _identity(self) -> Any:
        if self._judge.url:
            return self._judge.url, self._judge.name
        return self._spec.key if self._spec else self._unsteered.hash(steered=False)

    @cached_property
    def _assistant(self) -> engine.Assistant:
        if self._judge.url:
            return engine.ServedAssistant(self._judge.url, self._judge.name)
        if self._spec:
            return engine.LocalAssistant(ModelCache(choose_device("auto")).get(self._spec, COMPUTE))
        return engine.LocalAssistant(self._unsteered.model)

    @cached_property
    def _unsteered(self) -> SteeredModel:
        # The bundle's system prompt might name the frameworks.
        return self._asker.steered.in_conversation(system="")
