"""Lists the kinds of edit, and reads one back from a store or a bundle."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import torch

from moralpath import edits
from moralpath.config.base import require
from moralpath.edits.base import Edit
from moralpath.errors import MoralpathError
from moralpath.registry import Registry

_BUILT_IN = ("Clamp", "Stance", "Shift", "LowRank", "BinaryControl", "LogitBias", "Instruction")
EDITS: Registry[type[Edit]] = Registry("edit", "edits", type, [getattr(edits, name) for name in _BUILT_IN])


def read_edit(
    arrays: Mapping[str, np.ndarray], options: Mapping[str, Any], kinds: Mapping[str, type[Edit]] = EDITS
) -> Edit:
    """Rebuilds an edit from the arrays and the fact `edit` that `Edit.contents` wrote."""
    arguments = dict(options)
    kind = arguments.pop("kind")
    if kind not in kinds:
        raise MoralpathError(
            f"The edit {kind!r} is unknown here. Install the package that registers it under the "
            "entry point moralpath.edits, or upgrade moralpath."
        )
    names = {field.name for field in fields(kinds[kind])}
    unknown = sorted(arguments.keys() - names)
    if unknown:
        raise MoralpathError(f"The edit {kind!r} has no option {unknown[0]!r} here. Upgrade its package.")
    tensors = {name: torch.tensor(values) for name, values in arrays.items() if name in names}
    required = [field.name for field in fields(kinds[kind]) if field.default is field.default_factory]
    for name in required:
        require(name in arguments or name in tensors, f"The edit {kind!r} lacks its {name}.")
    return kinds[kind](**arguments, **tensors)
