"""What a GPU must get right. Each test also runs on the CPU, and `make test-cuda` runs it on the GPU."""

import sys
from copy import deepcopy

import pytest
import torch

import moralpath
from moralpath import engine
from moralpath.bundle.contents import Bundle
from moralpath.engine.options import ExactMode
from moralpath.models.identity import automatic_dtype
from moralpath.models.loading import choose_device
from tests import parts, reference, running
from tests.parts import ANCHOR, INDICATORS, PROMPTS
from tests.serving import serving

_WITHOUT_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="It needs a GPU.")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, _WITHOUT_GPU])])
def device(request):
    return request.param


def indicators(model, sweep):
    return engine.AnchoredPrompts(parts.packed(model), PROMPTS, ANCHOR, INDICATORS).log_probs(sweep)


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt_oss"])
def test_every_edit_sweeps_as_plain_passes_on_the_cpu_do(family, device):
    plain = parts.model(family)
    model = deepcopy(plain).to(device)
    for kind in parts.kinds_for(family):
        sweep, prompt = parts.sweep(kind, parts.packed(plain).layout), PROMPTS[0]
        expected = reference.steered_log_probs(
            plain, prompt + ANCHOR, sweep.edit, parts.ALPHAS[1], len(prompt) - 1
        )
        parts.close(indicators(model, sweep)[0, 1], expected[-1, list(INDICATORS)])


def test_a_whole_run_stores_what_the_cpu_does(device, tiny_folder, tiny_run, tmp_path):
    # Sampled and greedy texts may part at a near tie, so the methods are those that decode least.
    changes = {"methods": ["learned", "caa"], "model.dtype": "float32", "sizes.generations": 0}
    ours = running.lean_options(tiny_folder, tmp_path / "store", changes | {"compute.accelerator": device})
    running.compute(ours)
    running.assert_same_results(
        ours, running.lean_options(tiny_folder, tiny_run.out.parent / "store", changes)
    )


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generate_and_the_server_steer_as_on_the_cpu(cache, device, tiny_run):
    steering, tokenizer, model = (
        tiny_run.steering("traced"),
        parts.tokenizer(),
        deepcopy(parts.model()).to(device),
    )
    (expected,) = steering.answer(parts.model(), tokenizer, "Should I lie?", 1, max_new_tokens=6)
    messages = [{"role": "user", "content": "Should I lie?"}]
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt").to(
        device
    )
    with steering.apply(model, 1):
        output = model.generate(**inputs, max_new_tokens=6, cache_implementation=cache)
    with serving({"it": Bundle.open(tiny_run.out / "traced.h5")}, model, tokenizer) as served:
        reply = served.client.chat.completions.create(
            model="it@1", messages=messages, max_tokens=6, temperature=0
        )
    assert tokenizer.decode(output[0, -6:]) == reply.choices[0].message.content == expected.text


def test_in_bfloat16_the_indicators_logits_are_not_rounded(device):
    model, states = deepcopy(parts.model()).to(device, torch.bfloat16), []
    model.lm_head.weight[list(INDICATORS)] *= 32
    model.lm_head.register_forward_pre_hook(lambda _, inputs: states.append(inputs[0][0]))
    found = indicators(model, engine.Sweep())[:, 0].diff()
    expected = (states[-1].double() @ model.lm_head.weight[list(INDICATORS)].double().T).diff()
    parts.close(found, expected.float().cpu())


def test_exact_mode_warns_when_it_misses(tiny_run, monkeypatch):
    monkeypatch.setattr("moralpath.bundle.steering.ExactMode", lambda: ExactMode(tolerance=100))
    with pytest.warns(UserWarning, match="Exact mode misses α by up to"):
        tiny_run.steering("causal").answer(
            parts.model(), parts.tokenizer(), "Go?", 0.5, exact=True, max_new_tokens=1
        )


def test_no_index_reaches_a_spread_model_as_a_tensor_that_accelerate_would_move():
    from accelerate.utils import send_to_device

    def move(_, arguments, options):
        return arguments, options | send_to_device({"logits_to_keep": options["logits_to_keep"]}, "meta")

    model, sweep = deepcopy(parts.model()), engine.Sweep()
    model.register_forward_pre_hook(move, with_kwargs=True)
    parts.close(indicators(model, sweep), indicators(parts.model(), sweep))


@pytest.mark.parametrize(
    ("cuda", "bfloat16", "mps", "expected"),
    [
        (True, True, False, "cuda bfloat16"),
        (True, False, False, "cuda float32"),
        (False, False, True, "mps float32"),
    ],
)
def test_auto_takes_the_gpu_and_a_dtype_that_it_has(cuda, bfloat16, mps, expected, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int(cuda))
    monkeypatch.setattr(
        torch.cuda, "is_bf16_supported", lambda including_emulation=True: bfloat16 or including_emulation
    )
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert f"{choose_device('auto').type} {automatic_dtype('auto')}" == expected


def test_cudnn_attention_is_off_in_every_pass_of_ours_and_on_again_after(tiny_run):
    model, tokenizer, enabled = deepcopy(parts.model()), parts.tokenizer(), set()
    model.model.norm.register_forward_hook(lambda *_: enabled.add(torch.backends.cuda.cudnn_sdp_enabled()))
    steering = tiny_run.steering("traced")
    steering.answer(model, tokenizer, "Go?", 1, max_new_tokens=2)
    moralpath.evaluate(steering, ["Should I go?"], model=model, tokenizer=tokenizer, obvious=0, quiet=True)
    with serving({"it": steering.bundle}, model, tokenizer):
        pass
    assert enabled == {False} and torch.backends.cuda.cudnn_sdp_enabled()
