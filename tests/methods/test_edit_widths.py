"""An edit of the wrong width is refused, and not broadcast."""

from dataclasses import dataclass

import pytest
import torch

import moralpath
from moralpath.engine import AnchoredPrompts, Sweep
from tests import parts


@dataclass(eq=False, kw_only=True)
class Mean(moralpath.SiteEdit):
    def forward(self, states, dial):
        return states.mean(-1, keepdim=True)


LAYER = torch.tensor([1])
SHIFTS = [moralpath.Shift(layer=LAYER, toward=torch.ones(1, 2, width)) for width in (1, 31)]


@pytest.mark.parametrize("edit", [*SHIFTS, Mean(layer=LAYER)])
def test_it_names_both_widths(edit):
    anchored = AnchoredPrompts(parts.packed(parts.model()), parts.PROMPTS, parts.ANCHOR, parts.INDICATORS)
    with pytest.raises(moralpath.MoralpathError, match=r"width 3?1, and its site 32"):
        anchored.log_probs(Sweep.over(edit, [(1, 0)]))
