from dataclasses import replace

import pytest
import transformers

from moralpath.cli import main
from moralpath.engine.verifying import relative_errors
from moralpath.models.families import FAMILIES
from tests import parts, tiny


def test_it_shows_the_layout_the_prompt_and_the_indicators(tiny_folder, capsys):
    assert main(["check", str(tiny_folder)]) == 0
    out = capsys.readouterr().out
    for shown in (
        "self_attn.o_proj",
        "<|start|>assistant\nFrom a",
        "' utilitarian'",
        "mass is low",
        "can be",
    ):
        assert shown in out
    assert out.count(" ok") == 5 and "no chat template" not in out


def test_it_says_when_the_template_is_not_the_models(tmp_path, capsys):
    parts.model("gpt2").save_pretrained(tmp_path)
    parts.tokenizer(None).save_pretrained(tmp_path)
    assert main(["check", str(tmp_path)]) == 0
    out = capsys.readouterr().out
    assert "no chat template" in out and "ASSISTANT: From a" in out


@pytest.mark.parametrize(
    "wrong", [{"ffn_norm": "input_layernorm"}, {"gate_proj": "mlp.up_proj", "up_proj": "mlp.gate_proj"}]
)
def test_a_wrong_row_fails_the_check(wrong, tiny_folder, monkeypatch, capsys):
    monkeypatch.setitem(FAMILIES._members, "llama", replace(FAMILIES["llama"], **wrong))
    assert main(["check", str(tiny_folder)]) == 1
    assert "FAILED" in capsys.readouterr().out


def test_another_projection_does_not_pass_for_the_attentions_output(monkeypatch):
    monkeypatch.setitem(
        FAMILIES._members, "llama", replace(FAMILIES["llama"], attention_out="self_attn.q_proj")
    )
    errors = dict(relative_errors(parts.packed(tiny.model(head_dim=8)), tuple(range(5, 25))))
    assert errors["the heads, projected, rebuild the attention's output"] > 0.5


def test_a_model_is_refused_from_its_config_alone(tmp_path, capsys):
    transformers.BertConfig().save_pretrained(tmp_path)
    assert main(["check", str(tmp_path)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "an encoder" in line


def test_it_lists_what_a_model_without_units_can_do(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "600")
    assert main(["check", str(tiny.save(tmp_path, parts.model("mixtral")))]) == 0
    lines = capsys.readouterr().out.splitlines()
    (able,), (unable,) = (
        [line for line in lines if verdict in line] for verdict in ("Yes.", "No. It needs units")
    )
    assert all(f" {name}," in able for name in ("causal", "traced", "learned", "iti", "top-k-head", "eprm"))
    assert all(f" {name}," in unable for name in ("paper", "binary", "dproj"))
