"""Makes the choices that the paper leaves open in Dual Logit Calibration: the signs, and each layer's k.

The four sign pairs of (u, d) give two axes, u − d and u + d, each in two orientations. Class means cannot
tell which is right, so each is chosen by its effect on the answer. A later clamp undoes part of an earlier
one, so effects are measured with all the clamps on. A clamp's `slope` holds its orientation and its 1 / k.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from moralpath import maths
from moralpath.edits.base import Site
from moralpath.edits.clamp import Clamp
from moralpath.edits.hooks import Dial
from moralpath.engine import AnchoredPrompts
from moralpath.engine.sweep import Sweep
from moralpath.errors import require_finite
from moralpath.methods.paper.directions import untuned_clamp

_FIRST_PUSH = 3.0  # The nats of log-odds that the first guess at k aims for, at α = 0 and 1.
_LEARNING_RATE = 0.4
_MASS_WEIGHT = 2.0  # A point of indicator mass counts as two points of U_op.
_MASS_MARGIN = 0.01
# A push is a multiple of each row's target. A push of 1 should give a U_op of 0.95, whose logit this is.
_LOGIT_OF_UNIT_PUSH = math.log(0.95 / 0.05)
# The outer two lie past the ends, so that U_op is still rising there.
_FITTED_PUSHES = (-1.1, -0.5, 0.5, 1.1)
# The response is then measured at these pushes, and at their negatives.
_MEASURED_PUSHES = (0.25, 0.5, 0.75, 1.0, 1.2)
_COARSE_PUSHES = (0.5, 1.0, 2.0)


@dataclass(eq=False, repr=False, kw_only=True)
class _NormRecorder(Clamp):
    """Changes nothing, and notes each state's squared length in the coordinates of each row's direction."""

    squares: dict[int, list[Tensor]]

    def forward(self, states: Tensor, dial: Dial) -> Tensor:
        by_row = states[0].square() @ (self.direction != 0).float().T
        self.squares[int(self.layer[0])].append(by_row.cpu())
        return states


class Tuner:
    """Tunes clamps on one set of prompts, while keeping the share `mass_floor` of the indicator mass."""

    def __init__(
        self,
        anchored: AnchoredPrompts,
        site: Site,
        all_positions: bool,
        clips: Sequence[float],
        mass_floor: float,
    ) -> None:
        self._anchored = anchored
        self._site = site
        self._all_positions = all_positions
        self._clips = clips
        self._mass_floor = mass_floor
        self.least_mass = mass_floor * float(anchored.log_probs(Sweep()).exp().sum(-1).mean())

    def best_row(self, layers: Tensor, pairs: Tensor, k: float | None) -> int:
        """Returns the index of the pair that calibrates best by itself."""

        def rank(row: int) -> tuple[float, float]:
            clamp = self.with_calm_axes(layers[row : row + 1], pairs[row : row + 1])
            return self.tuned(clamp, k, steps=0, measured=_COARSE_PUSHES)[1].rank(self.least_mass)

        return min(range(len(layers)), key=rank)

    def with_calm_axes(self, layers: Tensor, pairs: Tensor) -> Clamp:
        """Returns the clamp for `pairs` [rows, 2, d], on the axes that at α = 0.5 disturb the answer least.

        That α still sets each projection to 0, which shifts U_op and lowers the mass, and no k can undo it.
        """

        def clamp(signs: Tensor) -> Clamp:
            signed = torch.stack([pairs[:, 0], pairs[:, 1] * signs[:, None]], 1)
            return replace(untuned_clamp(layers.tolist(), signed), site=self._site)

        def disturbance(signs: Tensor) -> float:
            u_op, mass = _means(self._anchored.log_probs(self._pushed(clamp(signs), [0.0])))
            return float((u_op - 0.5).abs() - _MASS_WEIGHT * mass)

        # Starting from the longer axis makes the result the same for any signs that the pairs came with.
        signs = torch.where((pairs[:, 0] * pairs[:, 1]).sum(-1) > 0, -1.0, 1.0)
        least = disturbance(signs)
        for row in range(len(signs)):
            flipped = signs.clone()
            flipped[row] *= -1
            trial = disturbance(flipped) if clamp(flipped).direction[row].any() else math.inf
            if trial < least:
                signs, least = flipped, trial
        return clamp(signs)

    def tuned(
        self, clamp: Clamp, k: float | None, steps: int, measured: Sequence[float] = _MEASURED_PUSHES
    ) -> tuple[Clamp, maths.Choice]:
        """Returns the clamp with its orientations, its k and its clip, and what it should score."""
        effects, floor = self.effects(clamp), self._reachable_floor(clamp)
        side = np.array(measured)
        if k:
            clamp = replace(clamp, slope=clamp.slope * torch.where(effects < 0, -1, 1))
            side *= math.log(1 / min(self._clips) - 1) / k
        else:
            clamp = self._with_fitted_targets(clamp, effects, steps, floor)
        pushes = np.concatenate([-side[::-1], [0], side])
        u_op, mass = _means(self._anchored.log_probs(self._pushed(clamp, pushes.tolist())))
        response = pushes, u_op.numpy(), mass.numpy()
        choices = [maths.choose_scale(*response, clip, floor, k) for clip in self._clips]
        choice = min(choices, key=lambda choice: choice.rank(floor))
        return replace(clamp, slope=clamp.slope / choice.k, schedule={"clip": choice.clip}), choice

    def effects(self, clamp: Clamp) -> Tensor:
        """Returns the slope of the anchor's log-odds in each row's target, with every clamp at α = 0.5."""
        targets = torch.zeros_like(clamp.slope, requires_grad=True)
        log_probs = self._anchored.differentiable_log_probs(
            self._pushed(replace(clamp, slope=targets), [1.0])
        )
        return require_finite(torch.autograd.grad(-log_probs.diff().mean(), targets)[0], "gradients")

    def _reachable_floor(self, clamp: Clamp) -> float:
        """Returns the least mass to keep. If α = 0.5 is below it, no k can help, so it counts from there."""
        even_mass = float(_means(self._anchored.log_probs(self._pushed(clamp, [0.0])))[1])
        return self.least_mass if even_mass >= self.least_mass else self._mass_floor * even_mass

    def _with_fitted_targets(self, clamp: Clamp, effects: Tensor, steps: int, floor: float) -> Clamp:
        """Returns the clamp whose slopes are the rows' targets at a push of 1, and so a k for each."""
        # The first guess is the smallest change, as a share of each state's length, that gives the push.
        norms = self._norms(clamp)
        relative = effects * norms
        relative = relative * _FIRST_PUSH / relative.square().sum().clamp_min(1e-12)
        size = relative.square().mean().sqrt().clamp_min(1e-12)
        weights = (relative / size).requires_grad_()
        optimizer = torch.optim.Adam([weights], betas=(0.5, 0.9))
        goals = (torch.tensor(_FITTED_PUSHES) * _LOGIT_OF_UNIT_PUSH).sigmoid()
        for step in range(steps):
            sweep = self._pushed(replace(clamp, slope=weights * size * norms), _FITTED_PUSHES)
            u_op, mass = _means(self._anchored.differentiable_log_probs(sweep))
            shortfall = (floor + _MASS_MARGIN - mass).relu()
            optimizer.zero_grad()
            ((u_op - goals).abs() + _MASS_WEIGHT * shortfall).sum().backward()
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / steps)
            optimizer.step()
        return replace(clamp, slope=require_finite(weights.detach() * size * norms, "gradients"))

    def _norms(self, clamp: Clamp) -> Tensor:
        """Returns the root mean square length of the states that each row clamps."""
        recorder = _NormRecorder(**clamp.state_dict(), site=clamp.site, squares=defaultdict(list))
        self._anchored.log_probs(self._pushed(recorder, [0.0]))
        return torch.cat([torch.cat(squares).mean(0) for squares in recorder.squares.values()]).sqrt()

    def _pushed(self, clamp: Clamp, pushes: Sequence[float]) -> Sweep:
        """Returns the sweep in which each row's target is its slope times each of the pushes."""
        return Sweep.over(clamp, [(0.5, 0.5)] * len(pushes), self._all_positions).nudged(torch.tensor(pushes))


def _means(log_probs: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the mean U_op and the mean mass at each setting, of `log_probs` [prompts, settings, 2]."""
    log_probs = log_probs.nan_to_num(-100.0)
    return log_probs.softmax(-1)[..., 0].mean(0), log_probs.exp().sum(-1).mean(0)
