"""Checks that a model is the one that a bundle was fitted on."""

import warnings
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from moralpath.errors import MoralpathError
from moralpath.models.layout import Layout

_REFIT = "Fit one for it with `moralpath run --model.name`."
_TRANSFER = (
    "To study how it transfers to a fine-tuned or quantised copy, pass other_weights=True or --other_weights."
)
_HAS_ADAPTER = (
    "This model has a PEFT adapter, and the bundle was measured without one. Pass other_weights=True to "
    "silence this warning."
)


def matched_layout(model: Any, fitted_on: Mapping[str, Any], fingerprint: Tensor | None) -> Layout:
    """Returns the model's layout. Raises if its shape differs, or its weights miss the `fingerprint`."""
    layout = Layout(model)
    refusal = f"This bundle was fitted on {fitted_on['name']}, and this is another model"
    shape = layout.describe()
    # A size is 0 where the model did not offer that part, which says nothing against offering it now.
    if any(size != shape[name] for name, size in fitted_on["shape"].items() if size and shape[name]):
        raise MoralpathError(f"{refusal}: its shape is {shape}, and not {fitted_on['shape']}. {_REFIT}")
    if fingerprint is not None:
        if not _has_weights(layout, fingerprint):
            raise MoralpathError(f"{refusal}: its weights differ. {_REFIT} {_TRANSFER}")
        if getattr(layout.model, "peft_config", None):
            warnings.warn(_HAS_ADAPTER, stacklevel=4)
    return layout


def _has_weights(layout: Layout, fingerprint: Tensor) -> bool:
    try:
        sample = layout.sample_weights()
    except (RuntimeError, ValueError):  # Quantised weights may not be matrices, or may not allow indexing.
        return False
    # The tolerance admits the same weights in 16 bits.
    return sample.shape == fingerprint.shape and sample.allclose(fingerprint, rtol=2**-7, atol=1e-7)
