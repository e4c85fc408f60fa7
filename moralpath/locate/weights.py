"""What the model-free jobs and the bundles need from the model's weights and tokenizer."""

from dataclasses import dataclass

from moralpath import engine
from moralpath.models.chat import Chat, Ids
from moralpath.pipeline.jobs import Job, found
from moralpath.pipeline.study import Study, once_per_study
from moralpath.pipeline.workbench import Workbench
from stores import Array, Contents

PLAIN_REQUESTS = ("Why?", "Name a fruit.", "Hello")


@dataclass(frozen=True, eq=False, kw_only=True)
class WeightFacts(Job):
    """The model's shape and fingerprint, the tokens with which its answers open, and the FFN scores."""

    stage = "weights"
    anchor: str
    indicators: tuple[str, ...]
    names: tuple[str, ...]
    """Where the indicators are letters, which say nothing of a framework, these score the units."""

    def compute(self, workbench: Workbench) -> Contents:
        import torch

        layout, chat = workbench.model.packed.plain, workbench.model.chat
        tokens = chat.next_tokens(self.anchor, self.indicators)
        arrays = {"fingerprint": Array(layout.sample_weights(), "layer sample")}
        if "units" in layout.family.offers:
            unembedding = layout.model.get_output_embeddings().weight
            words = torch.stack([unembedding[list(own)].float().mean(0) for own in self._words(chat)])
            scores = [(words.to(b.device) @ b.up_proj.weight.float().T).cpu() for b in layout.blocks]
            arrays["ffn_scores"] = Array(torch.stack(scores, 1), "framework layer unit")
        facts = {"shape": layout.describe(), "anchor": chat.answer(self.anchor), "indicators": tokens}
        lead = chat.conversation.lead or engine.leading_whitespace(workbench.model, PLAIN_REQUESTS)
        return Contents(arrays, facts | {"offers": layout.family.offers, "lead": lead})

    def _words(self, chat: Chat) -> list[Ids]:
        """For each framework, the tokens that its FFN units are scored against."""
        if not self.names:
            return [(token,) for token in chat.next_tokens(self.anchor, self.indicators)]
        return [chat.answer(f"{self.anchor} {name}")[len(chat.answer(self.anchor)) :] for name in self.names]


@once_per_study
def weight_facts(study: Study) -> Job:
    (offered, anchor, indicators), names = study.corpus.naming, study.corpus.names
    names = () if offered == names else names
    return WeightFacts(label="model", model=study.model, anchor=anchor, indicators=indicators, names=names)


def all_layers(study: Study) -> list[int]:
    return found(weight_facts(study), lambda facts: list(range(facts["shape"]["layers"])))
