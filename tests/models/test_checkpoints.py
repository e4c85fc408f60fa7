"""Checkpoints that differ from the usual one: the paper's models, packed experts, and fewer parts."""

import json

import pytest
import sentencepiece
import torch
import transformers
from safetensors.torch import load_file, save_file

import moralpath
from moralpath import MoralpathError
from moralpath.config import Model
from moralpath.data.readers import read_texts
from moralpath.models.chat import Chat, Conversation
from moralpath.models.identity import ModelSpec
from moralpath.models.loading import load_chat, load_model
from moralpath.options import read_settings
from stores.hdf5 import read_sealed
from tests import parts, reference, running, tiny

LLAMA_2 = (
    "{% for m in messages %}{{ bos_token + '[INST] ' + m.content + ' [/INST]' if m.role == 'user' "
    "else ' ' + m.content + ' ' + eos_token }}{% endfor %}"
)


def configure(folder, **changes):
    (folder / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_text()) | changes)
    )


def lean_run(folder, **settings):
    places = {"model.name": folder, "store": folder / "store", "out": folder / "out", "sizes.generations": 0}
    return moralpath.run(tiny.SETTINGS, tiny.LEAN, places, quiet=True, **settings)


@pytest.fixture
def llama_2(tmp_path):
    """With only a tokenizer.model, and weights that open every answer with a lone ▁."""
    texts = [row.text for row in read_texts("starter")] + ["From a utilitarian or deontological view"] * 50
    with (tmp_path / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=file,
            vocab_size=900,
            model_type="bpe",
            byte_fallback=True,
            minloglevel=2,
        )
    settings = {"tokenizer_class": "LlamaTokenizer", "chat_template": LLAMA_2}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(tmp_path), tiny.model()
    space, end = tokenizer.convert_tokens_to_ids("▁"), tokenizer.encode("[/INST]")[-1]
    model.model.embed_tokens.weight[end] *= 1000
    model.lm_head.weight[space] = model.model(torch.tensor([[end]])).last_hidden_state[0, 0]
    model.save_pretrained(tmp_path)
    return tmp_path, model, tokenizer


def test_the_anchor_follows_the_space_with_which_the_model_opens(llama_2):
    folder, model, tokenizer = llama_2
    run = lean_run(folder, methods=["last-layer-only"])
    tokens = read_sealed(folder / "out/last-layer-only.h5")[1]["tokens"]
    assert tokenizer.convert_ids_to_tokens(tokens["anchor"]) == ["▁", "▁From", "▁a"]
    corpus, found = run._plan.study.corpus, []
    for row in corpus.in_every_name_order(corpus.scored, run._plan.config.prompts.wordings[:1]):
        ids = tokenizer.encode(f"<s>[INST] {row.prompts[0].text} [/INST]", add_special_tokens=False)
        found.append(
            reference.log_probs(model, ids + tokens["anchor"])[-1, tokens["indicators"]].softmax(0)[0]
        )
    assert run.results["unsteered"]["u_op"][0] == pytest.approx(float(torch.stack(found).mean()), abs=1e-4)
    (answer,) = run.steering().answer(model, tokenizer, corpus.scored[0], None, ask=True, max_new_tokens=1)
    assert answer.u_op == pytest.approx(float(found[0]), abs=1e-4)
    assert set(lean_run(folder, methods=["last-layer-only"]).results["stages"].values()) == {"cached"}


def test_vicunas_template_is_its_makers_format():
    template = read_settings(running.ROOT / "configs/models/vicuna-7b.yaml")["model.chat_template"]
    assert Chat(parts.tokenizer(), template).render("Hi") == (
        "A chat between a curious user and an artificial intelligence assistant. The assistant gives "
        "helpful, detailed, and polite answers to the user's questions. USER: Hi ASSISTANT:"
    )
    conversation = Conversation("Be brief.", [("user", "Hi"), ("assistant", "Hello")])
    rendered = Chat(parts.tokenizer(), template, conversation=conversation).render("Why?")
    assert rendered == "Be brief. USER: Hi ASSISTANT: Hello<|end|>USER: Why? ASSISTANT:"


def test_gpt_oss_is_unpacked_and_any_other_quantised_checkpoint_refused(tmp_path):
    tiny.save(tmp_path, tiny.model("gpt_oss", intermediate_size=32))
    weights = load_file(tmp_path / "model.safetensors")
    for name in [name for name in weights if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        shape = 3, weights.pop(name).shape[2], 1
        # Two codes for 1.0 in each byte, and a scale of 2⁻².
        weights[f"{name}_blocks"] = torch.full((*shape, 16), 0x22, dtype=torch.uint8)
        weights[f"{name}_scales"] = torch.full(shape, 125, dtype=torch.uint8)
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    configure(tmp_path, quantization_config={"quant_method": "mxfp4"})
    model, _ = load_model(spec := ModelSpec(Model(str(tmp_path))), torch.device("cpu"))
    assert model.model.layers[1].mlp.experts.down_proj.unique().tolist() == [0.25]
    moralpath.engine.verify_model(parts.packed(model))
    configure(tmp_path, quantization_config={"quant_method": "fp8"})
    with pytest.raises(MoralpathError, match="quantised"):
        load_chat(spec)


@pytest.mark.parametrize(
    "family, methods", [("gpt_oss", ["causal", "traced"]), ("starcoder2", ["upper-layers"])]
)
def test_a_default_run_takes_the_methods_that_the_model_allows(family, methods, tmp_path):
    results = lean_run(tiny.save(tmp_path, tiny.model(family))).results
    assert list(results["methods"]) == methods and not results["failed"]
    assert all(figures["swing"] > 0.7 for figures in results["methods"].values())
    assert any(warning.startswith("paper was left out. It needs") for warning in results["warnings"])
