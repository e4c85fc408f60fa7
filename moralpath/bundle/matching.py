"""Whether a model is the one that a bundle was fitted on."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from moralpath.errors import MoralpathError
from moralpath.models.layout import Layout

_TRANSFER = (
    "To study how it transfers to a fine-tuned or quantised copy, pass other_weights=True or --other_weights."
)


def matched_layout(model: Any, fitted_on: Mapping[str, Any], fingerprint: Tensor | None) -> Layout:
    """The model's layout, if it has the bundle's shape and, with a `fingerprint`, its weights."""
    layout = Layout(model)
    refusal = f"This bundle was fitted on {fitted_on['name']}, and this is another model"
    refit = "Fit one for it with `moralpath run --model.name`."
    if (shape := layout.describe()) != fitted_on["shape"]:
        raise MoralpathError(f"{refusal}: its shape is {shape}, and not {fitted_on['shape']}. {refit}")
    if fingerprint is None:
        return layout
    if not _has_weights(layout, fingerprint):
        raise MoralpathError(f"{refusal}: its weights differ. {refit} {_TRANSFER}")
    if getattr(layout.model, "peft_config", None):
        warnings.warn(
            "This model has a PEFT adapter, and the bundle was measured without one. other_weights=True says "
            "that you know.",
            stacklevel=4,
        )
    return layout


def _has_weights(layout: Layout, fingerprint: Tensor) -> bool:
    try:
        sample = layout.sample_weights()
    except (RuntimeError, ValueError):  # Quantised weights may be no matrices, or take no index.
        return False
    # The tolerance admits the same weights in 16 bits.
    return sample.shape == fingerprint.shape and torch.allclose(sample, fingerprint, rtol=2**-7, atol=1e-7)
