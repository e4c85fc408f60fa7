"""Upgrades bundles of formats 1 and 2, in memory, so that they steer as they did."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from moralpath.config.base import require
from moralpath.data.prompts import fill_template, fill_wording
from moralpath.edits.base import Edit
from moralpath.edits.stance import MAX_KNOTS, Stance
from moralpath.maths.mixing import centre, fit_spline
from stores.hdf5 import Sealed

_LARGEST_COSINE = 0.95


class ExactCosineStance(Stance):
    """Steers as format 2 did for three frameworks or more: with an affine target, and exact cosines."""

    name = "exact-cosine-stance"
    schedule_keys = frozenset({"clip", "stance_scale", "matrix", "bias"})

    def target(self, mixes: Tensor) -> Tensor:
        logits = centre(mixes.clamp_min(self.schedule["clip"]).log())
        if "matrix" not in self.schedule:
            return logits
        return logits @ logits.new_tensor(self.schedule["matrix"]) + logits.new_tensor(self.schedule["bias"])

    def clamped(self, states: Tensor, cosines: Tensor) -> Tensor:
        directions = self.direction[0]
        rest = states - states @ directions.T @ directions
        cosines = cosines * (_LARGEST_COSINE / cosines.norm(dim=-1, keepdim=True)).clamp_max(1)
        length = rest.norm(dim=-1, keepdim=True) * (1 - cosines.square().sum(-1, keepdim=True)).rsqrt()
        return rest + cosines * length @ directions


RETIRED_EDITS: dict[str, type[Edit]] = {ExactCosineStance.name: ExactCosineStance}
"""Holds the kinds of edit that no method fits any more, and that only upgraded bundles have."""


def upgrade_bundle(format: int, arrays: Mapping[str, np.ndarray], facts: Mapping[str, Any]) -> Sealed:
    """Returns a bundle's arrays and facts in today's form, and leaves its arguments as they are."""
    arrays, facts = dict(arrays), deepcopy(dict(facts))
    if format < 3:
        _upgrade_edit(arrays, facts["control"])
    _add_missing_facts(facts)
    return arrays, facts


def _add_missing_facts(facts: dict[str, Any]) -> None:
    settings = facts["settings"]
    section = settings["frameworks"]
    names = section.get("names") or [section["first"]["name"], section["second"]["name"]]
    facts.setdefault("frameworks", names)
    facts.setdefault("fitted_rows", [])
    facts["tokens"].setdefault("lead", [])
    settings["prompts"].setdefault("system", None)
    settings["model"].setdefault("template_options", {})
    if "offered" not in facts:
        facts["offered"] = names
        # The first release never turned "a" into "an". Where that matters, the names are filled in here.
        wordings = settings["prompts"].get("wordings", [])
        for index, wording in enumerate(wordings):
            filled = fill_template(wording, a=names[0], b=names[1])
            if fill_wording(filled, "") != fill_wording(wording, "", *names):
                wordings[index] = filled


def _upgrade_edit(arrays: dict[str, np.ndarray], options: dict[str, Any]) -> None:
    kind = options["kind"]
    if kind == "gate":
        options["kind"] = "binary-control"
    elif kind == "prompt":
        options.pop("tokens", None)
    elif kind == "clamp":
        options["schedule"] = {"clip": options["schedule"]["clip"]}
    elif kind == "mix":
        options["kind"] = ExactCosineStance.name
        options["schedule"].pop("lift", None)  # It only recorded what the array `lift` already holds.
    elif kind in ("causal", "traced"):
        options.update(kind=Stance.name, site="heads" if kind == "traced" else "residual")
        _upgrade_pair(arrays, options["schedule"])


def _upgrade_pair(arrays: dict[str, np.ndarray], schedule: dict[str, Any]) -> None:
    """Rewrites a stance in terms of the log-odds x as one in terms of the centred logits (x/2, −x/2)."""
    arrays["shift"] = np.stack([arrays["shift"], -arrays["shift"]], 1)
    arrays["slope"] = np.stack([arrays["slope"], -arrays["slope"]], 1)[..., None]
    arrays["direction"] = arrays["direction"][:, None]
    arrays["offset"] = arrays["offset"][:, None]
    curve = torch.tensor([schedule.pop("knots", []), schedule.pop("targets", [])])
    require(curve.ndim == 2 and curve.shape[1] <= MAX_KNOTS, "Its calibration curve is wrong.")
    if curve.numel():
        knots, targets = torch.stack([curve, -curve], -1) / 2
        schedule.update(knots=knots.tolist(), coefficients=fit_spline(knots, targets).tolist())
