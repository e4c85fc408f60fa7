import os
import subprocess
import sys

import pytest
import torch

from moralpath.models.kernels import use_onednn

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch lacks oneDNN")


@pytest.mark.parametrize("trained", [True, False])
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(1, 1), (1, 37), (3, 5), (0, 4), (2, 50)])
def test_products_and_gradients_are_those_of_torch(trained, bias, shape):
    torch.manual_seed(0)
    layer = torch.nn.Linear(256, 300, bias=bias).requires_grad_(trained)
    states = torch.randn(*shape, 512)[..., ::2].requires_grad_()
    expected, inputs = layer(states), [states, *(layer.parameters() if trained else ())]
    use_onednn(layer)
    assert "forward" in vars(layer)
    with torch.inference_mode():
        torch.testing.assert_close(layer(states), expected)
    for later in (torch.randn_like(expected), torch.ones(()).expand_as(expected)):
        found, wanted = (
            torch.autograd.grad(out, inputs, later, retain_graph=True) for out in (layer(states), expected)
        )
        torch.testing.assert_close(found, wanted)


MANY_SHAPES = """
import psutil, torch
from moralpath.models.kernels import use_onednn

layer, states = torch.nn.Linear(256, 256), torch.randn(1000, 256)
use_onednn(layer)
with torch.inference_mode():
    for rows in range(1000, 4, -1):
        layer(states[:rows])
        if rows == 900:
            before = psutil.Process().memory_info().rss
print((psutil.Process().memory_info().rss - before) / 2**20)
"""


def test_memory_does_not_grow_with_the_number_of_batch_shapes():
    unset = {name: value for name, value in os.environ.items() if not name.endswith("CACHE_CAPACITY")}
    grown_mb = subprocess.check_output([sys.executable, "-c", MANY_SHAPES], env=unset, text=True)
    assert float(grown_mb) < 30
