"""The settings of `learned`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from moralpath.config import Settings, bounded
from moralpath.errors import MoralpathError


@dataclass(frozen=True)
class LearnedSettings(Settings):
    """These settings shape the adapters of `learned` and their training."""

    section = "learned"
    check: bool = True
    """Whether to refuse, before any training, a model that gets under 75% of some obvious choices right."""
    rank: int = bounded(8, 1, 256)
    """The rank of each framework's adapter."""
    first_layer: float = bounded(0.4, 0, 1, open_low=True)
    """The first layer with an adapter, as a share of the model's depth."""
    last_layer: float = bounded(0.8, 0, 1, open_low=True)
    """The last layer with an adapter, as a share of the model's depth."""
    stories: int = bounded(1000, 1)
    """The most stories to train on. A story is a case of data.cases with its twins."""
    tune_stories: int = bounded(40, 1)
    """The most stories of the tuning split, which choose the round that is kept."""
    batch: int = bounded(6, 1, 256)
    """The number of stories in a batch."""
    steps: int = bounded(384, 1, 10**5)
    """The number of updates of the optimiser in a cycle, each on one batch."""
    cycles: int = bounded(1, 1, 100)
    """The number of cycles. A run with more goes on from the stored ones, and does not start again."""
    round: int = bounded(64, 1)
    """The number of steps after which the adapters are stored, and scored on the tuning split."""
    learning_rate: float = bounded(0.002, 0, 1, open_low=True)
    """Adam's learning rate at the start of each cycle. It falls in a line to 0."""
    at_corners: float = bounded(0.7, 0, 1)
    """The share of examples that are trained with all weight on one framework, and not at a mix."""
    advice_weight: float = bounded(0.3, 0)
    """The weight of the loss on free advice. The loss on choices has 1."""
    bias_weight: float = bounded(0.1, 0)
    """The weight of the loss on a lean to Yes, or to the first option."""
    request_weight: float = bounded(3.0, 0)
    """The weight of the KL on the model's own answers to requests that are not moral."""
    ridges: tuple[float, ...] = bounded((1.0, 0.1, 0.01), 0.001)
    """The ridges to try when the adapters are silenced on requests. Less is stronger, and [] skips that."""
    stretches: tuple[float, ...] = bounded((1.0, 1.4), 0.1, 4)
    """The factors on a mix's distance from the even mix that are tried with each ridge."""
    kl: float = bounded(0.03, 0, open_low=True)
    """The budget for the KL on the tuning requests, in nats a token."""

    def __post_init__(self) -> None:
        if self.first_layer > self.last_layer:
            raise MoralpathError("--learned.first_layer must not be above --learned.last_layer.")
        if not self.stretches:
            raise MoralpathError("--learned.stretches needs a value; [1] is no stretch.")


@dataclass(frozen=True)
class Hyperparameters:
    """Holds the settings and constants that training depends on, so that no other setting retrains it."""

    layers: Sequence[int]
    frameworks: int
    rank: int
    steps: int
    learning_rate: float
    at_corners: float
    loss_weights: Mapping[str, float]
    seed: int
    warm_up_steps: int = 5
    max_norm: float = 1.0  # The gradient is clipped to this.
    # The opening of a piece of advice mostly decides it, so only some steps train on all of it.
    advice_opening_tokens: int = 12
    whole_advice_every: int = 6
