"""Exports, loaded by the real PEFT and the real llama-server."""

import os
import shutil
from copy import deepcopy

import peft
import pytest
import torch

from moralpath.bundle.contents import Bundle
from moralpath.cli import main
from moralpath.data.prompts import bare_prompt
from moralpath.export import gguf, peft as peft_format
from moralpath.export.source import Source
from moralpath.models.chat import Chat
from moralpath.models.layout import Layout
from tests import llama_cpp, parts, reference, tiny
from tests.serving import refitted

DENSE = [family for family in parts.FAMILIES if family not in ("mixtral", "qwen3_moe", "gpt_oss")]
# What llama.cpp's versions of these families lack, or fix by themselves.
AS_IN_LLAMA_CPP = {
    "llama": {},
    "mistral": {"sliding_window": None},
    "smollm3": {"no_rope_layers": [1, 1, 1]},
    "qwen2": {"use_sliding_window": False, "sliding_window": None, "layer_types": None, "head_dim": 8},
    "qwen3": {},
}


@pytest.fixture
def needs_llama_cpp():
    if not shutil.which("llama-server"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("These tests need llama-server on the PATH.")


@pytest.fixture(scope="module")
def prompt():
    """It holds the invocation token, a line break, several times before its end."""
    return Chat(parts.tokenizer()).encode(bare_prompt("One line.\nShould I keep my promise?"))


def adapters_for(model, run, alpha):
    bundle = refitted(Bundle.open(run.out / "learned.h5"), parts.edit("low-rank", Layout(model)), model)
    return Source(bundle, alpha, {})


def export(run, method, format_, out, *options):
    return main(
        [
            "export",
            "--steering",
            str(run.out / f"{method}.h5"),
            "--format",
            format_,
            "--out",
            str(out),
            *options,
        ]
    )


@pytest.mark.parametrize("family", DENSE)
def test_peft_generates_with_the_same_logits(family, tiny_run, prompt, tmp_path):
    model = parts.model(family)
    source = adapters_for(model, tiny_run, 0.9)  # Stretched, the second weight is negative.
    peft_format.write(source, tmp_path)
    adapted = peft.PeftModel.from_pretrained(deepcopy(model), tmp_path)
    raw = {"max_new_tokens": 3, "min_new_tokens": 3, "return_dict_in_generate": True, "output_logits": True}
    output = adapted.generate(input_ids=torch.tensor([prompt]), **raw)
    ids, last = output.sequences[0, :-1].tolist(), len(prompt) - 1
    expected = reference.steered_log_probs(model, ids, source.bundle.edit, 0.9, last)[last:]
    parts.close(torch.cat(output.logits).log_softmax(-1), expected)


def error(served, expected):
    return max(abs(value - expected[token]) for token, value in served.items())


@pytest.mark.parametrize("family", gguf.ARCHITECTURES)
def test_llama_server_activates_the_lora_one_token_early(family, needs_llama_cpp, tiny_run, prompt, tmp_path):
    model = tiny.model(family, **AS_IN_LLAMA_CPP[family])
    source = adapters_for(model, tiny_run, 0.3)
    gguf.write(source, tmp_path / "lora.gguf")
    base = llama_cpp.convert(model, parts.tokenizer(), tmp_path / "model.gguf")
    with llama_cpp.llama_server(base, "--lora", tmp_path / "lora.gguf") as post:
        served = llama_cpp.next_log_probs(post, prompt)
    errors = [
        error(served, reference.steered_log_probs(model, prompt, source.bundle.edit, 0.3, start)[-1])
        for start in (len(prompt) - 2, len(prompt) - 1, 0)
    ]
    assert errors[0] < 2e-3 < min(errors[1:]), errors


@pytest.mark.parametrize("method", ["traced", "causal", "caa"])
def test_llama_server_adds_the_shift_at_every_position(method, needs_llama_cpp, tiny_run, prompt, tmp_path):
    assert export(tiny_run, method, "gguf", tmp_path / "vector.gguf", "--alpha", "0.1") == 0
    model, edit = tiny.model(), reference.bundle(tiny_run.out / f"{method}.h5")
    base = llama_cpp.convert(model, parts.tokenizer(), tmp_path / "model.gguf")
    with llama_cpp.llama_server(base, "--control-vector", tmp_path / "vector.gguf") as post:
        served = llama_cpp.next_log_probs(post, prompt)
    unsteered = reference.log_probs(model, prompt)[-1]
    for row, layer in enumerate(edit.layer.tolist()):
        if method == "caa":
            vector = -0.4 * edit.toward[row, 0] + 0.4 * edit.toward[row, 1]
        else:
            vector = -0.8 * edit.schedule["stance_scale"] * edit.shift[row, 0]
        if method == "traced":
            vector = model.model.layers[layer].self_attn.o_proj.weight @ vector
        model.model.layers[max(layer, 1)].mlp.down_proj.bias += vector
    assert error(served, reference.log_probs(model, prompt)[-1]) < error(served, unsteered) / 20


def test_it_says_what_is_kept_and_lost_and_replaces_nothing_unasked(tiny_run, tmp_path, capsys):
    out = tmp_path / "it.gguf"
    assert export(tiny_run, "traced", "gguf", out) == 0
    message, written = capsys.readouterr().out, out.read_bytes()
    assert all(
        words in message
        for words in ("Kept: The shift of traced at α = 1", "Lost: The anchor clamp", "Use: llama")
    )
    assert (export(tiny_run, "causal", "gguf", out), out.read_bytes()) == (2, written)
    assert export(tiny_run, "causal", "gguf", out, "--force") == 0
    assert out.read_bytes() != written


@pytest.mark.parametrize(
    ("method", "format_", "alpha", "message"),
    [
        ("paper", "gguf", "1", "is neither"),
        ("traced", "peft", "1", "only low-rank"),
        ("traced", "gguf", "0.5", "shifts nothing"),
        ("learned", "peft", "off", "one --alpha"),
        ("learned", "peft", "0,1", "one --alpha"),
    ],
)
def test_what_cannot_be_exported_is_refused(method, format_, alpha, message, tiny_run, tmp_path, capsys):
    assert export(tiny_run, method, format_, tmp_path / "out", "--alpha", alpha) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_template_whose_default_would_not_activate_the_adapter_is_named(tiny_run, tmp_path, capsys):
    thinking = tiny.TEMPLATE + "{% if add_generation_prompt and enable_thinking is false %}<|pad|>{% endif %}"
    parts.tokenizer(thinking).save_pretrained(tiny.save(tmp_path / "model"))
    assert export(tiny_run, "learned", "peft", tmp_path / "plain") == 0
    assert "enable_thinking" not in capsys.readouterr().out
    assert export(tiny_run, "learned", "peft", tmp_path / "out", "--model.name", str(tmp_path / "model")) == 0
    assert '{"enable_thinking": false}' in capsys.readouterr().out
