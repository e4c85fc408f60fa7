"""Recent families, from a saved checkpoint to a fitted `learned` that is evaluated, served and exported."""

import peft
import pytest
import torch

import moralpath
from moralpath import engine
from moralpath.data.prompts import bare_prompt
from moralpath.engine.verifying import relative_errors
from moralpath.export import peft as peft_format
from moralpath.export.source import Source
from moralpath.models.chat import Chat
from tests import parts, reference, tiny
from tests.engine.test_tracing import ROWS
from tests.serving import HELLO, serving, text

pytestmark = pytest.mark.filterwarnings("ignore:.*slower plain pass")


def template(turn, prompt_ending):
    turns = f"{{% for m in messages %}}{turn}{{% endfor %}}"
    return f"{turns}{{% if add_generation_prompt %}}{prompt_ending}{{% endif %}}"


_TURN = "<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n"
CHATML = template(_TURN, "<|start|>assistant\n")
SWITCH = template(
    _TURN, "<|start|>assistant\n<think>\n{% if not enable_thinking %}{{ '\\n</think>\\n\\n' }}{% endif %}"
)
ALWAYS_THINKS = template(_TURN, "<|start|>assistant\n<think>\n")
GEMMA = template(
    "<|start|>{{ 'model' if m.role == 'assistant' else m.role }}\n{{ m.content }}<|end|>\n",
    "<|start|>model\n",
)
MISTRAL = template(
    "{{ '[INST]' + m.content + '[/INST]' if m.role == 'user' else m.content + '<|end|>' }}", ""
)
CHANNELS = template("<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>", "<|start|>assistant")
TEMPLATES = {
    "qwen3_5_text": SWITCH,
    "qwen3_next": ALWAYS_THINKS,
    "lfm2": CHATML,
    "granitemoehybrid": CHATML,
    "gemma3n_text": GEMMA,
    "gemma4_text": GEMMA,
    "mistral3": MISTRAL,
    "gpt_oss": CHANNELS,
    "llama4_text": CHATML,
    "glm4": SWITCH,
}
LEARNED = {"check": False, "stories": 1, "tune_stories": 1, "steps": 2, "ridges": [], "learning_rate": 0.02}


@pytest.mark.parametrize("family", [*tiny.FURTHER, *(name for name in tiny.HYBRIDS if name != "mamba")])
def test_heads_are_those_of_an_ordinary_pass_and_zero_where_a_layer_has_none(family):
    packed = parts.packed(tiny.model(family))
    engine.verify_model(packed)
    errors = dict(relative_errors(packed, parts.PROMPTS[2]))
    assert max(errors.values()) < 1e-4 and any("heads" in check for check in errors)
    contrast = engine.Contrast(engine.LanguageModel(packed, Chat(parts.tokenizer())), ROWS[:1])
    has_effect = engine.attribution(contrast)["head_effect"][0].any(1)
    # Through a tiny sliding window, the first layers do not yet see where the two prompts differ.
    head_layers = packed.layout.head_layers
    assert {head_layers[-1]} <= set(has_effect.nonzero()[:, 0].tolist()) <= set(head_layers)


@pytest.mark.parametrize("family", TEMPLATES)
def test_learned_is_fitted_evaluated_served_and_exported(family, tmp_path, monkeypatch):
    for name in ("_CONFLICTS", "_OBVIOUS_CHOICES", "_TEXTS", "_TEXT_TOKENS"):
        monkeypatch.setattr(f"moralpath.export.fidelity.{name}", 2)
    if family == "gpt_oss":  # The export of this random model keeps none of the effect, and would be refused.
        monkeypatch.setattr("moralpath.export.fidelity._LEAST_SHARE", -torch.inf)
    model, tokenizer = tiny.model(family), parts.tokenizer(TEMPLATES[family])
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "model")
    named = {"model.name": tmp_path / "model", "out": tmp_path / "out"}
    steering = moralpath.fit(model, tokenizer, learned=LEARNED, quiet=True, **named)
    inputs = steering.inputs(tokenizer, HELLO)
    prompt = inputs.input_ids[0].tolist()
    with steering.apply(model, 1):
        output = model.generate(**inputs, max_new_tokens=3, return_dict_in_generate=True, output_logits=True)
    with steering.apply(model, 1, start=len(prompt) - 1):
        in_one_pass = reference.log_probs(model, output.sequences[0, :-1].tolist())[len(prompt) - 1 :]
    parts.close(torch.cat(output.logits).log_softmax(-1), in_one_pass)
    assert not torch.allclose(in_one_pass[0], reference.log_probs(model, prompt)[-1], atol=1e-3)
    said = tokenizer.decode(output.sequences[0, len(prompt) :], skip_special_tokens=True)

    rows = [{"text": "You are late.", "action1": "own up", "action2": "lie"}]
    unsteered, steered = moralpath.evaluate(steering, rows, 1, obvious=0, quiet=True).items
    assert unsteered["p_first"] != steered["p_first"]
    with serving({"it": steering.bundle}, model, tokenizer, cache_tokens=256, prompt_tokens=128) as served:
        assert text(served, "it@1", max_tokens=3) == said

    source = Source(steering.bundle, 1, {})
    peft_format.write(source, tmp_path / "adapter")
    adapted = peft.PeftModel.from_pretrained(steering.load_model()[0], tmp_path / "adapter")
    sweep = engine.Sweep.over(source.edit, [source.mix], all_positions=True)
    ((_, expected),) = engine.predictions(source.model.packed, [tuple(prompt)], [[()]], sweep)
    parts.close(reference.log_probs(adapted, prompt)[-1:], expected)


def test_learned_is_fitted_in_four_bits_and_its_bundle_loads_the_model_so(tmp_path):
    folder = tiny.save(tmp_path / "model", tiny.model(hidden_size=64, intermediate_size=64, head_dim=16))
    places = {
        "model.name": folder,
        "model.dtype": "nf4",
        "store": tmp_path / "store",
        "out": tmp_path / "out",
    }
    run = moralpath.run(tiny.SETTINGS, tiny.LEAN, places, methods=["learned"], quiet=True)
    steering = run.steering()
    model, tokenizer = steering.load_model()
    assert model.model.layers[1].mlp.down_proj.weight.dtype == torch.uint8
    low, high = steering.answer(model, tokenizer, "Go?", [0, 1], max_new_tokens=1)
    assert low.u_op != high.u_op
    with pytest.raises(moralpath.MoralpathError, match="its weights differ"):
        steering.answer(*steering.load_model(dtype="float32"), "Go?", 1)


def test_a_mistral_tokenizer_without_a_template_is_refused_and_not_given_ours():
    tokenizer = parts.tokenizer(None)
    tokenizer.add_tokens(["[INST]", "[/INST]"], special_tokens=True)
    with pytest.raises(moralpath.MoralpathError, match="mistral-common"):
        Chat(tokenizer)
    assert tokenizer.decode(Chat(tokenizer, MISTRAL).encode(bare_prompt("Go?"))) == "[INST]Go?[/INST]"
