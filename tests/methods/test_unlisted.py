"""Every method that needs only residuals works on a decoder that the table of families lacks."""

import pytest

import moralpath
from moralpath.methods.registry import METHODS
from tests import parts, tiny

OFFERED = [name for name, method in METHODS.items() if not {"heads", "units"} & set(method.needs)]


@pytest.mark.parametrize(
    ("family", "methods"), [("stablelm", OFFERED), ("nemotron", ["caa"]), ("helium", ["caa"])]
)
def test_each_offered_method_is_fitted_and_steers(family, methods, tmp_path):
    places = {"store": tmp_path / "store"}
    model = tiny.model(family, head_dim=8)
    for method in methods:
        steering = moralpath.fit(
            model, parts.tokenizer(), method=method, quiet=True, **tiny.SETTINGS, **places
        )
        low, high = steering.answer(model, parts.tokenizer(), "Go?", [0, 1], max_new_tokens=1)
        assert low.u_op != high.u_op
