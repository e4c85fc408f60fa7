"""The kinds of edit, and how one is read back from a store or a bundle."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import torch

from moralpath.edits.base import Edit
from moralpath.edits.binary_control import BinaryControl
from moralpath.edits.clamp import Clamp
from moralpath.edits.heads_and_clamp import HeadsAndClamp
from moralpath.edits.instruction import Instruction
from moralpath.edits.logit_bias import LogitBias
from moralpath.edits.low_rank import LowRank
from moralpath.edits.mix_and_clamp import MixAndClamp
from moralpath.edits.shift import Shift
from moralpath.edits.stance_and_clamp import StanceAndClamp
from moralpath.errors import MoralpathError
from moralpath.registry import Registry

EDITS: Registry[type[Edit]] = Registry(
    "edit",
    "edits",
    type,
    [
        Clamp,
        StanceAndClamp,
        HeadsAndClamp,
        MixAndClamp,
        Shift,
        LowRank,
        BinaryControl,
        LogitBias,
        Instruction,
    ],
)


def read_edit(arrays: Mapping[str, np.ndarray], options: Mapping[str, Any]) -> Edit:
    """From what `Edit.contents` wrote: the arrays, and the fact `edit`."""
    if options["kind"] not in EDITS:
        raise MoralpathError(
            f"The edit {options['kind']!r} is unknown here. Install the package that registers it under the "
            "entry point moralpath.edits, or upgrade moralpath."
        )
    kind = EDITS[options["kind"]]
    parts = {**options, **{name: torch.tensor(values) for name, values in arrays.items()}}
    return kind(**{part.name: parts[part.name] for part in fields(kind) if part.name in parts})
