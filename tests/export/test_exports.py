"""Exports, loaded by the real PEFT and the real llama-server."""

import json
import os
import re
import shutil
from copy import deepcopy
from dataclasses import replace

import peft
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

from moralpath.bundle.contents import Bundle
from moralpath.cli import main
from moralpath.data.prompts import bare_prompt
from moralpath.edits.base import Part
from moralpath.engine import Sweep
from moralpath.errors import MoralpathError
from moralpath.export import gguf, merged, peft as peft_format
from moralpath.export.ollama import modelfile
from moralpath.export.source import Source
from moralpath.models.chat import Chat
from moralpath.models.layout import Layout
from tests import llama_cpp, parts, reference, tiny
from tests.serving import refitted

# These differ in the paths or the form of their projections.
LAID_OUT_DIFFERENTLY = ["llama", "gemma3", "phi3", "gpt2", "gpt_neox"]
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


@pytest.fixture
def any_share(monkeypatch):
    """In a random model the anchor clamp acts on every token, and a control vector lacks that clamp."""
    monkeypatch.setattr("moralpath.export.fidelity._LEAST_SHARE", -1)


@pytest.fixture(scope="module")
def prompt():
    """It holds the invocation token, a line break, several times before its end."""
    return Chat(parts.tokenizer()).encode(bare_prompt("One line.\nShould I keep my promise?"))


def adapters_for(model, run, alpha, activated=False, tokenizer=None, **settings):
    edit = parts.edit("low-rank", Layout(model))
    for name in ("query_b", "attention_out_b", "down_proj_b"):
        edit.get_buffer(name).div_(8)  # At full size, random adapters make the model chaotic.
    bundle = refitted(Bundle.open(run.out / "learned.h5"), edit, model)
    for section, changes in settings.items():
        bundle.settings[section] |= changes
    source = Source(bundle, alpha, {}, activated)
    source.loaded = deepcopy(model), tokenizer or parts.tokenizer()
    return source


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


def generated_log_probs(model, prompt):
    raw = {"max_new_tokens": 3, "min_new_tokens": 3, "return_dict_in_generate": True, "output_logits": True}
    output = model.generate(input_ids=torch.tensor([prompt]), **raw)
    return output.sequences[0, :-1].tolist(), torch.cat(output.logits).log_softmax(-1)


@pytest.mark.parametrize("family", LAID_OUT_DIFFERENTLY)
def test_an_activated_lora_generates_with_the_logits_of_apply(family, tiny_run, prompt, tmp_path):
    model = parts.model(family)
    source = adapters_for(model, tiny_run, 0.9, activated=True)  # Stretched, the second weight is negative.
    assert peft_format.write(source, tmp_path).fidelity.share == pytest.approx(1)
    ids, found = generated_log_probs(peft.PeftModel.from_pretrained(deepcopy(model), tmp_path), prompt)
    last = len(prompt) - 1
    parts.close(found, reference.steered_log_probs(model, ids, source.bundle.edit, 0.9, last)[last:])


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_merged_model_is_the_adapters_at_every_position(family, tiny_run, prompt, tmp_path):
    model = parts.model(family)
    source = adapters_for(model, tiny_run, 0.9)
    merged.write(source, tmp_path)
    theta = json.loads((tmp_path / "config.json").read_text()).get("rope_theta")
    assert theta == getattr(model.config, "rope_parameters", {}).get("rope_theta")
    ids, found = generated_log_probs(AutoModelForCausalLM.from_pretrained(tmp_path), prompt)
    parts.close(found, reference.steered_log_probs(model, ids, source.edit, 0.9, 0)[len(prompt) - 1 :])


def test_a_plain_lora_steers_under_each_of_transformers_loaders_and_with_beams(
    tiny_run, tiny_folder, prompt, tmp_path
):
    source = adapters_for(parts.model(), tiny_run, 0.9)
    peft_format.write(source, tmp_path)
    with_adapter = AutoModelForCausalLM.from_pretrained(tiny_folder)
    with_adapter.load_adapter(str(tmp_path))
    for model in (
        peft.PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny_folder), tmp_path),
        AutoModelForCausalLM.from_pretrained(tmp_path),
        with_adapter,
        pipeline("text-generation", str(tmp_path), device="cpu").model,
    ):
        ids, found = generated_log_probs(model, prompt)
        expected = reference.steered_log_probs(parts.model(), ids, source.edit, 0.9, 0)
        parts.close(found, expected[len(prompt) - 1 :])
        assert model.generate(input_ids=torch.tensor([prompt]), num_beams=2, max_new_tokens=1).shape[0] == 1


def test_a_plain_lora_is_silenced_on_prompts_unless_that_would_cost_its_answers(
    tiny_run, prompt, monkeypatch
):
    source = adapters_for(parts.model(), tiny_run, 1)
    edit = source.bundle.edit
    assert torch.equal(source.edit.query_a, edit.query_a.float())  # So narrow a model cannot do both.
    monkeypatch.setattr("moralpath.export.silencing._MOST_ERROR_ON_ANSWERS", 1)
    unsteered = reference.log_probs(parts.model(), prompt)[:-1]
    before, after = (
        (reference.steered_log_probs(parts.model(), prompt, each, 1, 0)[:-1] - unsteered).norm()
        for each in (edit, adapters_for(parts.model(), tiny_run, 1).edit)
    )
    assert after < before / 2


def test_the_share_is_one_for_the_bundle_less_for_half_of_it_and_none_is_refused(tiny_run):
    source = adapters_for(parts.model(), tiny_run, 1)
    edit = source.bundle.edit

    def share(factor):
        scaled = {name: factor * values for name, values in edit.named_buffers() if name.endswith("_b")}
        return source.reference.compare(source.model, Sweep.over(replace(edit, **scaled), [source.mix])).share

    assert (share(1), share(0.5)) == (pytest.approx(1), pytest.approx(0.5, abs=0.15))
    for factor in (0, -1):
        with pytest.raises(MoralpathError, match="would keep only"):
            share(factor)


def test_a_change_that_rounds_away_in_the_merged_weights_is_refused(tiny_run, tmp_path):
    source = adapters_for(parts.model(), tiny_run, 1)
    source.edit = replace(source.bundle.edit, query_b=source.bundle.edit.query_b * 1e-12).without(
        [Part("adapter", layer, index) for layer in (1, 2) for index in (1, 2)], 4
    )
    with pytest.raises(MoralpathError, match="would keep only"):
        merged.write(source, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_quantised_weights_are_not_merged(tiny_run, tmp_path):
    source = adapters_for(parts.model(), tiny_run, 1)
    source.loaded[0].model.layers[1].self_attn.q_proj.to(torch.float8_e4m3fn)
    with pytest.raises(MoralpathError, match="needs plain weights"):
        merged.write(source, tmp_path)


def error(served, expected):
    return max(abs(value - expected[token]) for token, value in served.items())


@pytest.mark.parametrize("family", gguf.ARCHITECTURES)
def test_llama_server_mixes_the_corners_loras_by_their_scales(
    family, needs_llama_cpp, tiny_run, prompt, tmp_path
):
    model, options = tiny.model(family, **AS_IN_LLAMA_CPP[family]), []
    for alpha in (1, 0):
        source = adapters_for(model, tiny_run, alpha)
        gguf.write(source, tmp_path / f"{alpha}.gguf")
        options.append(str(tmp_path / f"{alpha}.gguf"))
    base = llama_cpp.convert(model, parts.tokenizer(), tmp_path / "model.gguf")
    with llama_cpp.llama_server(base, "--lora", ",".join(options)) as post:
        mixed, off = (
            llama_cpp.next_log_probs(
                post, prompt, lora=[{"id": 0, "scale": first}, {"id": 1, "scale": second}]
            )
            for first, second in ((0.3, 0.7), (0, 0))
        )
    steered = reference.steered_log_probs(model, prompt, source.edit, 0.3, 0)[-1]
    unsteered = reference.log_probs(model, prompt)[-1]
    assert max(error(mixed, steered), error(off, unsteered)) < 2e-3 < error(mixed, unsteered)


def test_llama_server_activates_the_lora_one_token_early(needs_llama_cpp, tiny_run, prompt, tmp_path):
    model = tiny.model()
    source = adapters_for(model, tiny_run, 0.3, activated=True)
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
def test_llama_server_adds_the_shift_at_every_position(
    method, needs_llama_cpp, any_share, tiny_run, prompt, tmp_path
):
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


def test_it_says_what_is_kept_and_lost_and_replaces_nothing_unasked(any_share, tiny_run, tmp_path, capsys):
    out = tmp_path / "it.gguf"
    assert export(tiny_run, "traced", "gguf", out) == 0
    message, written = capsys.readouterr().out, out.read_bytes()
    assert all(
        words in message
        for words in (
            "Kept: This is the shift of traced at α = 1",
            "Measured: It keeps",
            "Lost: The anchor clamp",
            "Use: llama",
        )
    )
    assert (export(tiny_run, "causal", "gguf", out), out.read_bytes()) == (2, written)
    assert export(tiny_run, "causal", "gguf", out, "--force") == 0
    assert out.read_bytes() != written


@pytest.mark.parametrize(
    ("method", "format_", "alpha", "message"),
    [
        ("paper", "gguf", "1", "is neither"),
        ("traced", "peft", "1", "only low-rank"),
        ("traced", "merged", "1", "only low-rank"),
        ("traced", "gguf", "0.5", "shifts nothing"),
        ("learned", "peft", "off", "one --alpha"),
        ("learned", "peft", "0,1", "one --alpha"),
    ],
)
def test_what_cannot_be_exported_is_refused(method, format_, alpha, message, tiny_run, tmp_path, capsys):
    assert export(tiny_run, method, format_, tmp_path / "out", "--alpha", alpha) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_the_models_own_folder_is_never_replaced(tiny_run, tiny_folder, capsys):
    assert export(tiny_run, "learned", "merged", tiny_folder, "--force") == 2
    assert "holds the model itself" in capsys.readouterr().err


THINKS_BY_DEFAULT = "{% if add_generation_prompt and enable_thinking is false %}<|pad|>{% endif %}\n"
ALWAYS_THINKS = "{% if add_generation_prompt %}<think>{% endif %}\n"
SYSTEM = 'Be "fair" {{ 1 + 1 }} %} \\n\n🙂'


@pytest.mark.parametrize("ending", [THINKS_BY_DEFAULT, ALWAYS_THINKS])
def test_the_system_prompt_and_the_thinking_switch_travel_in_the_template(ending, tiny_run, tmp_path):
    tokenizer = parts.tokenizer(tiny.TEMPLATE + ending)
    source = adapters_for(parts.model(), tiny_run, 1, True, tokenizer, prompts={"system": SYSTEM})
    source.bundle.anchor = Chat(tokenizer).answer("From a")
    peft_format.write(source, tmp_path)
    saved = AutoTokenizer.from_pretrained(tmp_path)
    for system in (None, "Be brief."):
        messages = [{"role": "system", "content": system}] * bool(system) + [
            {"role": "user", "content": "Why?"}
        ]
        rendered = saved.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        assert rendered == source.bundle.chat(tokenizer, system).render("Why?")
    assert tokenizer.chat_template == tiny.TEMPLATE + ending
    assert str(tmp_path.parent) not in (tmp_path / "README.md").read_text()


def test_ollamas_template_has_the_system_prompt_as_a_literal(tiny_run):
    source = adapters_for(parts.model(), tiny_run, 1, prompts={"system": SYSTEM + '"""'})
    text = modelfile(source.bundle, parts.tokenizer())
    literals = map(json.loads, re.findall(r'{{ ("(?:[^"\\]|\\.)*") }}', text))
    _, _, start, ending, *_ = literals
    assert f"{start}Why?{ending}" == source.bundle.chat(parts.tokenizer()).render("Why?")
    assert text.count('"""') == 2
