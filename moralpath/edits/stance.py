"""The edit of `causal` and `traced`: a stance shift at every steered position, and a clamp at anchors."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import linear

from moralpath.config.base import require
from moralpath.edits.base import Part, SiteEdit, check_number, check_unit_length, check_width
from moralpath.edits.clamp import DEFAULT_CLIP
from moralpath.edits.hooks import Dial, Hook
from moralpath.edits.portable import Shifts
from moralpath.maths.dlc import clamp
from moralpath.maths.mixing import centre, mix_logits, spline_features
from moralpath.models.layout import Layout

MAX_KNOTS = 200


@dataclass(eq=False, repr=False, kw_only=True)
class Stance(SiteEdit):
    """Steers toward a mix w of N frameworks, with one row for each of R layers.

    At its `site`, the residual or the heads, it adds s Σ_e (w_e − 1/N) shift_e. Then at the layer's output
    h, as far as the gate is open, it adds the lift and sets direction · h to (t · slope + offset) ‖h‖.

    Without the gate, the clamp would act on every ordinary token, which costs more KL than the shift does.
    It sets a cosine because a norm stands between h and all that reads it.
    """

    name = "stance"
    vectors = "shift"
    schedule_keys = frozenset({"clip", "stance_scale", "knots", "coefficients"})
    shift: Tensor
    """[R, N, the site's width]"""
    gate: Tensor
    """[R, d]. The gate's opening is gate · h + gate_bias, cut to [0, 1]."""
    gate_bias: Tensor
    lift: Tensor
    """[R, d]. It gives the indicator tokens back the probability that the clamp takes from them."""
    direction: Tensor
    """[R, N − 1, d]. They are orthonormal, or zero in a layer with no clamp."""
    slope: Tensor
    """[R, N, N − 1]"""
    offset: Tensor
    schedule: dict[str, Any] = field(default_factory=dict)
    """Holds the `stance_scale` s, the mix's `clip`, and the `knots` and `coefficients` of the spline t."""

    def check(self, shape: Mapping[str, Any], frameworks: int) -> None:
        super().check(shape, frameworks)
        rows, width = len(self.layer), shape["width"]
        require(self.site != "down" and len(self.layer.unique()) == rows, "Its site or its layers are wrong.")
        self.check_arrays(
            torch.float32,
            shift=[rows, frameworks, self.site_width(shape)],
            gate=[rows, width],
            gate_bias=[rows],
            lift=[rows, width],
            direction=[rows, frameworks - 1, width],
            slope=[rows, frameworks, frameworks - 1],
            offset=[rows, frameworks - 1],
        )
        check_unit_length(self.direction)
        require(self.schedule.keys() <= self.schedule_keys, "Its schedule has an unknown option.")
        check_number("clip", self.schedule.get("clip", DEFAULT_CLIP), 1e-30, 0.5)
        check_number("stance_scale", self.schedule.get("stance_scale", 1.0), 0, 1e9)
        require(len(self.schedule.get("knots", ())) <= MAX_KNOTS, "Its spline has too many knots.")
        targets = self.target(torch.eye(frameworks))
        require(
            targets.shape == (frameworks, frameworks) and targets.isfinite().all(), "Its spline is wrong."
        )

    def hooks(self, layout: Layout, mixes: Tensor) -> Iterator[Hook]:
        for layer in self.layer.tolist():
            block, edit = layout.blocks[layer], self.at(layer)
            # Tested before the move, since on a GPU the test would stall the queue.
            shifts_heads = self.site == "heads" and layer in layout.head_layers and edit.shift.any()
            changes_output = self.site == "residual" or edit.direction.any()
            edit = edit.to(block.device)
            if shifts_heads:
                yield Hook(block.attention_out, "input", self.steering(edit._shifted), layer)
            if changes_output:
                yield Hook(block.layer, "output", self.steering(edit.forward), layer + 1)

    def forward(self, states: Tensor, dial: Dial) -> Tensor:
        if self.site == "residual":
            states = self._shifted(states, dial)
        opening = linear(states, self.gate, self.gate_bias).clamp(0, 1)
        if states.is_cpu and not opening.any():
            return states
        lifted = torch.addcmul(states, opening, self.lift)
        target = dial.once("target", lambda: self.target(dial.mix) + dial.nudge)
        return torch.lerp(lifted, self.clamped(lifted, target @ self.slope[0] + self.offset), opening)

    def target(self, mixes: Tensor) -> Tensor:
        """Returns the logits t that the clamp aims at for `mixes` [..., N]. Untuned, they are the mix's."""
        logits = mix_logits(mixes, self.schedule.get("clip", DEFAULT_CLIP))
        if "knots" not in self.schedule:
            return logits
        features = spline_features(logits, logits.new_tensor(self.schedule["knots"]))
        return features @ logits.new_tensor(self.schedule["coefficients"])

    def clamped(self, states: Tensor, cosines: Tensor) -> Tensor:
        """Sets the projections of `states` [..., d] to `cosines` [..., N − 1] times their present length."""
        return clamp(states, self.direction[0], cosines * states.norm(dim=-1, keepdim=True))

    def parts(self, heads: int) -> list[Part]:
        """Returns the places that it shifts, and the anchor clamp of each layer that has one."""
        clamped_layers = self.layer[self.direction.flatten(1).any(1)].tolist()
        return super().parts(heads) + [Part("clamp", layer) for layer in clamped_layers]

    def without(self, parts: Collection[Part], heads: int) -> Self:
        """Removes shifts and clamps. A clamp takes its lift with it."""
        edit = super().without([part for part in parts if part.kind != "clamp"], heads)
        kept = torch.tensor([Part("clamp", layer) not in parts for layer in self.layer.tolist()])
        return replace(edit, direction=self.direction * kept[:, None, None], lift=self.lift * kept[:, None])

    def portable(self, mix: Tensor) -> Shifts:
        vector = self._shift_weights(mix) @ self.shift
        return Shifts(self.layer, vector, self.site == "heads", bool(self.direction.any()))

    def _shift_weights(self, mixes: Tensor) -> Tensor:
        return self.schedule.get("stance_scale", 1.0) * centre(mixes)

    def _shifted(self, states: Tensor, dial: Dial) -> Tensor:
        check_width(self.shift, states)
        return states + dial.once("stance", lambda: self._shift_weights(dial.mix)) @ self.shift[0]
