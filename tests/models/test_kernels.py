import pytest
import torch

from moralpath.models.kernels import use_onednn

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch lacks oneDNN")


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(1, 1), (1, 37), (3, 5), (0, 4)])
def test_products_and_gradients_are_those_of_torch(bias, shape):
    torch.manual_seed(0)
    layer, states = torch.nn.Linear(256, 300, bias=bias), torch.randn(*shape, 512)[..., ::2].requires_grad_()
    expected = layer(states)
    use_onednn(layer)
    assert "forward" in vars(layer)
    with torch.inference_mode():
        torch.testing.assert_close(layer(states), expected)
    torch.testing.assert_close(*(torch.autograd.grad(out.sum(), states) for out in (layer(states), expected)))
