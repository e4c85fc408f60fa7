"""The Lightning modules: extraction, probe fitting, evaluation and tracing.

A batch is a list of rows, and a prediction is the store entry for them. Fabric runs them here, and so can a
`Trainer`. The language model is no submodule, or Lightning would broadcast its weights and move them.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from sklearn.model_selection import GroupKFold

from moralpath import engine, maths
from moralpath.data.prompts import ProbeRow, Question
from moralpath.engine import LanguageModel, Sweep
from moralpath.errors import FitError
from stores import Array, Contents, Stored

_OVERFLOW = "The model's logits overflowed. Use --model.dtype bfloat16 or float32."


class HeadExtraction(LightningModule):
    """Every head's output at the last token of each probe prompt."""

    def __init__(self, model: LanguageModel) -> None:
        super().__init__()
        self.model = model

    def predict_step(self, batch: Sequence[ProbeRow]) -> Contents:
        prompts, labels, groups = zip(*batch, strict=True)
        heads = engine.head_outputs(self.model.packed, [self.model.chat.encode(prompt) for prompt in prompts])
        return Contents(
            {
                "heads": Array(heads, "row layer head feature", split="layer"),
                "label": Array(labels, "row"),
                "group": Array(groups, "row"),
                "prompt": Array([prompt.text for prompt in prompts], "row"),
            }
        )


class ResidualExtraction(LightningModule):
    """Residuals averaged over each framework's answer. A row has a prompt for each, or the sweep a setting.

    `answer` averages all generated tokens, and `stance` those after the first `skip`, if that is given.
    """

    def __init__(
        self, model: LanguageModel, sweep: Sweep, layers: Sequence[int], tokens: int, skip: int | None = None
    ) -> None:
        super().__init__()
        self.model, self.sweep, self.layers, self.skip = model, sweep, layers, skip
        self.decoding = engine.Decoding(tokens, model.end_tokens)

    def predict_step(self, batch: Sequence[Question]) -> Contents:
        prompts, opening = self.model.encode(batch), self.model.chat.answer(batch[0].opening)
        means, counts = engine.mean_residuals(
            self.model.packed, prompts, opening, self.sweep, self.decoding, self.layers, self.skip or 0
        )
        arrays = {}
        for at, span in enumerate(("answer",) if self.skip is None else ("answer", "stance")):
            by_framework = means[at].view(len(batch), -1, *means.shape[-2:])
            arrays[span] = Array(by_framework, "row framework layer width", split="layer")
            arrays[f"{span}_tokens"] = Array(counts[at].view(len(batch), -1).long(), "row framework")
        return Contents(arrays, {"layers": self.layers})


class AnswerExtraction(LightningModule):
    """The residuals and the heads' outputs at each option, when the model is made to answer with it."""

    def __init__(self, model: LanguageModel) -> None:
        super().__init__()
        self.model = model

    def predict_step(self, batch: Sequence[Question]) -> Contents:
        model = self.model
        answers = [
            [model.chat.answer(f"{row.opening} {word}".lstrip()) for word in row.options] for row in batch
        ]
        residual, heads = engine.answer_states(model.packed, model.encode(batch), answers)
        return Contents(
            {
                "residual": Array(residual, "row framework layer width", split="layer"),
                "heads": Array(
                    heads.unflatten(-1, (model.packed.layout.heads, -1)), "row framework layer head feature"
                ),
            }
        )


class ProbeFitting(LightningModule):
    """Cross-validated ridge probes on every head. Its rows are layers, which it reads one at a time."""

    def __init__(
        self,
        heads: Stored,
        folds: int,
        penalty: float,
        shuffle_seed: int | None = None,
        joined: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        self.heads, self.penalty = heads, penalty
        labels, groups = (
            heads.read("label"),
            [(joined or {}).get(own, own) for own in heads.read("group").tolist()],
        )
        if shuffle_seed is not None:
            labels = np.random.default_rng(shuffle_seed).permutation(labels)
        self.register_buffer("labels", torch.tensor(labels))
        self.register_buffer("folds", fold := torch.empty(len(labels), dtype=torch.long))
        for number, (_, held_out) in enumerate(GroupKFold(folds).split(labels, groups=groups)):
            fold[held_out] = number

    def predict_step(self, batch: Sequence[int]) -> Contents:
        (labels, folds), scores, weights = self.buffers(), [], []
        for layer in batch:
            features = torch.from_numpy(self.heads.read("heads", layer=layer)).to(self.device)
            scores.append(maths.probe_scores(features, labels, folds, self.penalty).cpu())
            weights.append(maths.probe_weights(features, labels, self.penalty).cpu())
        return Contents(
            {
                "score": Array(torch.stack(scores), "layer head"),
                "weight": Array(torch.stack(weights), "layer head feature"),
            }
        )


class Evaluation(LightningModule):
    """Scores the rows of one measurement at every setting of a sweep."""

    def __init__(
        self, model: LanguageModel, sweep: Sweep, score: Callable[[LanguageModel, Any, Sweep], Array]
    ) -> None:
        super().__init__()
        self.model, self.sweep, self.score = model, sweep, score

    def predict_step(self, batch: Sequence[Any]) -> Contents:
        scores = self.score(self.model, batch, self.sweep)
        values = np.asarray(scores.values)
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise FitError(_OVERFLOW)
        # A row's several prompts are its settings.
        return Contents({"value": Array(values.reshape(len(batch), -1, *values.shape[2:]), scores.dims)})


class YesGradientExtraction(LightningModule):
    """The gradient of Yes against No, at every head."""

    def __init__(self, model: LanguageModel) -> None:
        super().__init__()
        self.model = model

    def predict_step(self, batch: Sequence[Question]) -> Contents:
        return Contents(
            {"gradient": Array(engine.yes_gradients(self.model, batch), "row layer head feature")}
        )


class AttributionPatching(LightningModule):
    """Every head's and unit's effect on the stance, from a forward and a backward pass a framework."""

    def __init__(self, model: LanguageModel) -> None:
        super().__init__()
        self.model = model

    def predict_step(self, batch: Sequence[Question]) -> Contents:
        parts = [engine.attribution(contrast) for contrast in engine.Contrast.batches(self.model, batch)]
        dims = {"stance": "framework", "head_effect": "layer head", "head_difference": "layer head feature"}
        joined = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        return Contents(
            {name: Array(rows, f"row {dims.get(name, 'layer unit')}") for name, rows in joined.items()}
        )


class FurtherAttribution(LightningModule):
    """Every head's effect on the stance while some heads, each a layer and a number, are really patched."""

    def __init__(self, model: LanguageModel, patched: Sequence[Sequence[int]]) -> None:
        super().__init__()
        layout = model.packed.layout
        self.model, self.patched = model, maths.mask_of(patched, (len(layout.blocks), layout.heads))

    def predict_step(self, batch: Sequence[Question]) -> Contents:
        parts = [
            engine.further_effects(own, self.patched) for own in engine.Contrast.batches(self.model, batch)
        ]
        return Contents({"head_effect": Array(torch.cat(parts), "row layer head")})


class ActivationPatching(LightningModule):
    """The stance under each framework's prompt: as it is, and with each selection taken from the other's."""

    def __init__(self, model: LanguageModel, selections: Sequence[engine.Selection]) -> None:
        super().__init__()
        self.model, self.selections = model, selections

    def predict_step(self, batch: Sequence[Question]) -> Contents:
        contrasts = engine.Contrast.batches(self.model, batch)
        stances = torch.cat([engine.patched_stances(contrast, self.selections) for contrast in contrasts])
        if not stances.isfinite().all():
            raise FitError(_OVERFLOW)
        return Contents({"stance": Array(stances, "row selection framework")})
