"""Reads from the model's weights and tokenizer all that the bundles and the jobs without a model need."""

from dataclasses import dataclass

from moralpath import engine
from moralpath.lazy import torch
from moralpath.pipeline import Array, Contents, Job, Study, Workbench, found, once_per_study

PLAIN_REQUESTS = ("Why?", "Name a fruit.", "Hello")


@dataclass(frozen=True, eq=False, kw_only=True)
class WeightFacts(Job):
    """Stores the model's shape and fingerprint, the tokens that open its answers, and the FFN scores."""

    stage = "weights"
    anchor: str
    indicators: tuple[str, ...]

    def compute(self, workbench: Workbench) -> Contents:
        layout, chat = workbench.model.packed.plain, workbench.model.chat
        anchor, indicators = chat.fork(self.anchor, self.indicators)
        arrays = {"fingerprint": Array(layout.sample_weights(), "layer sample")}
        if "units" in layout.family.offers:
            words = layout.model.get_output_embeddings().weight[list(indicators)].float()
            scores = [
                (words.to(block.device) @ block.up_proj.weight.float().T).cpu() for block in layout.blocks
            ]
            arrays["ffn_scores"] = Array(torch.stack(scores, 1), "framework layer unit")
        facts = {
            "shape": layout.describe(),
            "anchor": anchor,
            "indicators": indicators,
            "offers": layout.family.offers,
            "ffn_widths": [
                [layer, layout.blocks[layer].shape_of("down_proj")[1]] for layer in layout.head_layers
            ],
            "lead": chat.conversation.lead or engine.leading_whitespace(workbench.model, PLAIN_REQUESTS),
        }
        return Contents(arrays, facts)


@once_per_study
def weight_facts(study: Study) -> Job:
    """Returns the job that reads the model's weights, which every run begins with."""
    _, anchor, indicators = study.corpus.naming
    return WeightFacts(label="model", model=study.model, anchor=anchor, indicators=indicators)


def all_layers(study: Study) -> list[int]:
    """Returns a placeholder for the indices of the model's layers."""
    return found(weight_facts(study), lambda facts: list(range(facts["shape"]["layers"])))
