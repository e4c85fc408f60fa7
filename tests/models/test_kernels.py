import os
import subprocess
import sys

import pytest
import torch

from moralpath.models.view import model_view

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch lacks oneDNN")


@pytest.mark.parametrize("trained", [True, False])
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(1, 1), (1, 37), (3, 5), (0, 4), (2, 50)])
def test_products_and_gradients_are_those_of_torch(trained, bias, shape):
    torch.manual_seed(0)
    layer = torch.nn.Linear(256, 300, bias=bias).requires_grad_(trained)
    states = torch.randn(*shape, 512)[..., ::2].requires_grad_()
    expected, view = layer(states), model_view(layer)
    assert type(view) is not torch.nn.Linear
    with torch.inference_mode():
        for _ in range(20):  # The last of these use the reordered weight, if there are few rows.
            torch.testing.assert_close(view(states), expected)
    for upstream in (torch.randn_like(expected), torch.ones(()).expand_as(expected)):
        actual, wanted = (
            torch.autograd.grad(out, states, upstream, retain_graph=True) for out in (view(states), expected)
        )
        torch.testing.assert_close(actual, wanted)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (0, 4), (2, 50)])
def test_bfloat16_without_its_instructions_gives_the_rounded_float32_product(bias, shape, monkeypatch):
    monkeypatch.setattr("moralpath.models.kernels._has_bfloat16_instructions", lambda: False)
    monkeypatch.setattr("moralpath.models.kernels._WEIGHTS_PER_SLICE", 256 * 128)
    torch.manual_seed(0)
    layer = torch.nn.Linear(256, 300, bias=bias).bfloat16()
    states = torch.randn(*shape, 256).bfloat16().requires_grad_()
    view = model_view(layer)
    assert type(view) is not torch.nn.Linear
    actual = view(states)
    expected = layer.float()(states.float()).bfloat16()
    torch.testing.assert_close(actual, expected)
    upstream = torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(out, states, upstream) for out in (actual, expected)))


@pytest.mark.parametrize(
    ("capability", "onednn_claims", "has_avx512_bf16", "is_widened"),
    [
        ("AVX2", False, False, True),
        ("AVX512", True, False, True),
        ("AVX512", True, True, False),
        ("SVE256", True, False, False),
    ],
)
def test_bfloat16_is_widened_unless_the_processor_has_it(
    capability, onednn_claims, has_avx512_bf16, is_widened, monkeypatch
):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: onednn_claims)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_avx512_bf16)
    view = model_view(torch.nn.Linear(256, 300).bfloat16())
    assert (type(view) is not torch.nn.Linear) == is_widened


# Every CPU sends fewer than 64 rows to oneDNN, so the shapes differ in their width too. The first two widths
# fill the kernel caches, and what that takes is not growth.
MANY_SHAPES = """
import psutil, torch
from moralpath.models.view import model_view

layers = [model_view(torch.nn.Linear(256, 256 + 16 * index)) for index in range(16)]
states = torch.randn(64, 256)
with torch.inference_mode():
    for index, layer in enumerate(layers):
        if index == 2:
            before = psutil.Process().memory_info().rss
        for rows in range(63, 1, -1):
            layer(states[:rows])
print((psutil.Process().memory_info().rss - before) / 2**20)
"""


@pytest.mark.slow
def test_memory_does_not_grow_with_the_number_of_batch_shapes():
    """It is held to the same code with the libraries' own caps, since a kernel's size differs by CPU."""
    unset = {name: value for name, value in os.environ.items() if not name.endswith("CACHE_CAPACITY")}
    uncapped = unset | dict.fromkeys(["ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"], "1024")
    ours, theirs = (
        float(subprocess.check_output([sys.executable, "-c", MANY_SHAPES], env=env))
        for env in (unset, uncapped)
    )
    assert ours < theirs / 3
