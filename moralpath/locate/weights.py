"""Reads from the model's weights and tokenizer all that the bundles and the jobs without a model need."""

from dataclasses import dataclass

from moralpath import engine
from moralpath.lazy import torch
from moralpath.models.chat import Chat, Ids
from moralpath.pipeline import Array, Contents, Job, Study, Workbench, found, once_per_study

PLAIN_REQUESTS = ("Why?", "Name a fruit.", "Hello")


@dataclass(frozen=True, eq=False, kw_only=True)
class WeightFacts(Job):
    """Stores the model's shape and fingerprint, the tokens that open its answers, and the FFN scores."""

    stage = "weights"
    anchor: str
    indicators: tuple[str, ...]
    names: tuple[str, ...]
    """Where the indicators are letters, which say nothing of a framework, these score the units."""

    def compute(self, workbench: Workbench) -> Contents:
        layout, chat = workbench.model.packed.plain, workbench.model.chat
        arrays = {"fingerprint": Array(layout.sample_weights(), "layer sample")}
        if "units" in layout.family.offers:
            unembedding = layout.model.get_output_embeddings().weight
            words = torch.stack([unembedding[list(ids)].float().mean(0) for ids in self._words(chat)])
            scores = [
                (words.to(block.device) @ block.up_proj.weight.float().T).cpu() for block in layout.blocks
            ]
            arrays["ffn_scores"] = Array(torch.stack(scores, 1), "framework layer unit")
        facts = {
            "shape": layout.describe(),
            "anchor": chat.answer(self.anchor),
            "indicators": chat.next_tokens(self.anchor, self.indicators),
            "offers": layout.family.offers,
            "lead": chat.conversation.lead or engine.leading_whitespace(workbench.model, PLAIN_REQUESTS),
        }
        return Contents(arrays, facts)

    def _words(self, chat: Chat) -> list[Ids]:
        """Returns, for each framework, the tokens that its FFN units are scored against."""
        if not self.names:
            return [(token,) for token in chat.next_tokens(self.anchor, self.indicators)]
        return [chat.answer(f"{self.anchor} {name}")[len(chat.answer(self.anchor)) :] for name in self.names]


@once_per_study
def weight_facts(study: Study) -> Job:
    """Returns the job that reads the model's weights, which every run begins with."""
    offered, anchor, indicators = study.corpus.naming
    names = () if offered == study.corpus.names else study.corpus.names
    return WeightFacts(label="model", model=study.model, anchor=anchor, indicators=indicators, names=names)


def all_layers(study: Study) -> list[int]:
    """Returns a placeholder for the indices of the model's layers."""
    return found(weight_facts(study), lambda facts: list(range(facts["shape"]["layers"])))
