"""What another package can add: an edit with its method, a measurement with settings, and a family."""

from dataclasses import dataclass

import torch

import moralpath


@dataclass(eq=False, kw_only=True)
class Stretch(moralpath.SiteEdit):
    name = "stretch"
    gain: torch.Tensor

    def forward(self, states, dial):
        return states * (1 + self.gain * dial.mix[..., :1])


@dataclass(frozen=True, eq=False, kw_only=True)
class FixedStretch(moralpath.Job):
    stage = "tune"

    def compute(self, bench):
        return Stretch(layer=torch.tensor([0]), gain=torch.tensor([2.0])).contents()


class Stretching(moralpath.Method):
    def fit(self, study):
        return FixedStretch(label=self.name)


@dataclass(frozen=True)
class AgreementSettings(moralpath.Settings):
    section = "agreement"
    dilemmas: int = moralpath.bounded(0, 0)


class Agreement(moralpath.Measure):
    settings = AgreementSettings
    columns = (moralpath.Column("score", "Yes against No", plot=moralpath.Plot("Agreement", "nats")),)

    def rows(self, study):
        texts = study.corpus.scored[: study.config.of(AgreementSettings).dilemmas]
        return [
            moralpath.Question((moralpath.Prompt("", text, ""),), "I say", ("Yes", "No")) for text in texts
        ]

    def score(self, model, rows, sweep):
        return moralpath.score_options(model, rows, sweep)

    def summarise(self, scores):
        return moralpath.Trend.of(scores.values[..., 0] - scores.values[..., 1])


STRETCH, AGREEMENT = Stretching("stretch"), Agreement("agreement", chunk=1)
STARCODER = moralpath.Family("starcoder2", up_proj=None, down_proj="mlp.c_proj")
