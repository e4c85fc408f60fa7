"""Holds the LightningModule that trains the adapters."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor, nn

from moralpath.edits.low_rank import PROJECTIONS, LowRank
from moralpath.engine import PackedModel
from moralpath.methods.learned.encoding import EncodedBatch, Sample
from moralpath.methods.learned.losses import bias_losses, pair_of, sample_loss, tuning_scores, tuning_totals
from moralpath.methods.learned.sampling import batch_for_step, draw_samples, tuning_samples
from moralpath.methods.learned.settings import Hyperparameters
from moralpath.models.layout import Layout
from stores import Stored

WEIGHTS = [f"{projection}_{matrix}" for projection in PROJECTIONS for matrix in "ab"]
_MOMENTS = ("exp_avg", "exp_avg_sq")


class AdapterTraining(LightningModule):
    """Trains for one round of `steps`, after the `previous` one if there is any.

    The ranks share out each batch, so their number changes nothing. The loaders yield only numbers, and each
    step loads its batch itself, since DDP would move all of it to one GPU. The language model is not a
    submodule, or Lightning would broadcast its weights and move them.
    """

    def __init__(
        self,
        model: PackedModel,
        settings: Hyperparameters,
        fit_batches: Stored,
        tune_batches: Stored,
        steps: range,
        previous: Stored | None,
    ) -> None:
        super().__init__()
        self.model = model
        self.settings = settings
        self.fit_batches = fit_batches
        self.tune_batches = tune_batches
        self.steps = steps
        self.previous = previous
        shape = settings.layers, settings.frameworks, settings.rank
        weights = read_weights(previous) if previous else initial_weights(model.layout, *shape, settings.seed)
        self.weights = nn.ParameterDict({name: nn.Parameter(weights[name]) for name in WEIGHTS})
        self.tuning_totals = torch.zeros(2, 2)

    def train_dataloader(self) -> range:
        return self.steps

    def val_dataloader(self) -> range:
        return range(len(self.tune_batches.entries))

    def configure_optimizers(self) -> Any:
        self.optimizer = torch.optim.Adam(self.weights.parameters(), self.settings.learning_rate)
        if self.previous:
            for name, weight in self.weights.items():
                state = self.optimizer.state[weight]
                state["step"] = torch.tensor(float(self.steps.start))
                for moment in _MOMENTS:
                    state[moment] = torch.tensor(self.previous.read(f"{name}.{moment}"), device=self.device)

        def rate_factor(steps_in_round: int) -> float:
            step = (self.steps.start + steps_in_round) % self.settings.steps
            return min(1, (step + 1) / self.settings.warm_up_steps) * (1 - step / self.settings.steps)

        scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, rate_factor)
        return {"optimizer": self.optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def training_step(self, step: int) -> Tensor:
        batch, rng = batch_for_step(self.model, self.fit_batches, step, self.settings.seed)
        samples = draw_samples(batch, step, rng, self.settings)

        # These are this rank's part of each kind's mean loss. A rank with no samples needs a graph too.
        counts: Counter[str] = Counter(map(batch.kind, samples))
        counts["bias"] = counts["choice"] // 2
        losses = dict.fromkeys(counts, 0 * torch.stack([weight.sum() for weight in self.parameters()]).sum())
        answers = list(batch.log_probs(self._edit(), self._for_this_rank(samples)))
        terms: list[tuple[str, Tensor]] = [("bias", term) for term in bias_losses(batch, answers)]
        terms += [
            (batch.kind(sample), sample_loss(batch, sample, log_probs)) for sample, log_probs in answers
        ]
        for kind, term in terms:
            losses[kind] = losses[kind] + term.to(self.device) / counts[kind]
        loss = torch.stack([self.settings.loss_weights[kind] * losses[kind] for kind in losses]).sum()

        # A kind that the step lacks is logged as NaN, or Lightning would repeat its last value.
        metrics = {f"{kind}_loss": losses.get(kind, math.nan) for kind in self.settings.loss_weights}
        self.log_dict(metrics | {"train_loss": loss}, sync_dist=True, reduce_fx="sum")
        self.log_dict({"step": step + 1.0, "learning_rate": self.optimizer.param_groups[0]["lr"]})
        return loss * self.trainer.world_size  # DDP averages the ranks' gradients, and their sum is wanted.

    def validation_step(self, index: int) -> None:
        batch = EncodedBatch(self.model, self.tune_batches, index)
        self.tuning_totals += tuning_totals(batch, self._edit(), self._for_this_rank(tuning_samples(batch)))

    def on_validation_epoch_end(self) -> None:
        totals = self.trainer.strategy.reduce(self.tuning_totals.to(self.device), reduce_op="sum")
        self.scores = tuning_scores(totals)
        metrics = {f"tune_{name}": score for name, score in self.scores.items()}
        self.log_dict(metrics | {"step": float(self.steps.stop)})

    def checkpoint(self) -> dict[str, Tensor]:
        """Returns the arrays that the next round goes on from: each weight, and Adam's moments for it."""
        arrays = {name: weight.detach().cpu() for name, weight in self.weights.items()}
        for name, weight in self.weights.items():
            arrays |= {f"{name}.{moment}": self.optimizer.state[weight][moment].cpu() for moment in _MOMENTS}
        return arrays

    def _edit(self) -> LowRank:
        # An edit holds buffers and not parameters, so it is given views of them.
        views = {name: weight[:] for name, weight in self.weights.items()}
        return LowRank(layer=torch.tensor(self.settings.layers), **views)

    def _for_this_rank(self, samples: Sequence[Sample]) -> list[Sample]:
        return [sample for sample in samples if pair_of(sample) % self.trainer.world_size == self.global_rank]


def initial_weights(layout: Layout, layers: Sequence[int], frameworks: int, rank: int, seed: int) -> dict:
    """Returns `WEIGHTS` [layers, frameworks, rank, width] that change nothing: A is random, and B is zero."""
    rng = torch.Generator().manual_seed(seed)
    shape = (len(layers), frameworks, rank)
    weights = {}
    for projection in PROJECTIONS:
        outputs, inputs = layout.blocks[layers[0]].shape_of(projection)
        weights[f"{projection}_a"] = (2 * torch.rand(*shape, inputs, generator=rng) - 1) / math.sqrt(inputs)
        weights[f"{projection}_b"] = torch.zeros(*shape, outputs)
    # No other program could load an adapter around experts. With A and B both zero, none grows.
    if layout.family.experts:
        weights["down_proj_a"].zero_()
    return weights


def read_weights(stored: Stored) -> dict[str, Any]:
    """Returns the `WEIGHTS` that a round or the correction stored."""
    return {name: torch.tensor(stored.read(name)) for name in WEIGHTS}
