"""`trace --steering` finds the parts of a bundle that carry its effect."""

import csv
import json
from dataclasses import replace

import pytest
import torch

import moralpath
from moralpath import engine
from moralpath.cli import main
from moralpath.edits.base import Part
from moralpath.models.layout import Layout
from tests import parts, reference


def explain(path, out, *options):
    return main(["trace", f"--steering={path}", f"--out={out}", "--sizes.trace=2", *options])


def test_the_one_adapter_that_acts_is_found_and_kept(tiny_run, tmp_path):
    bundle = tiny_run.steering("learned").bundle
    torch.manual_seed(0)
    tensors = {
        name: torch.randn_like(values) / 100
        for name, values in bundle.edit.state_dict().items()
        if name != "layer"
    }
    tensors["attention_out_b"][0] *= 200
    tensors["attention_out_a"][0, ..., 24:36] *= 200
    planted = bundle.with_edit(replace(bundle.edit, **tensors))
    planted.save(tmp_path / "planted.h5")
    assert explain(tmp_path / "planted.h5", tmp_path, "--keep=1") == 0
    with (tmp_path / "trace.csv").open() as file:
        rows = sorted(csv.DictReader(file), key=lambda row: -abs(float(row["effect"])))
    layer = int(bundle.edit.layer[0])
    assert {(row["kind"], int(row["layer"]), row["index"]) for row in rows[:2]} == {
        ("adapter", layer, "1"),
        ("head", layer, "2"),
    }
    top = json.loads((tmp_path / "trace.json").read_text())["parts"][0]
    pruned = moralpath.load(tmp_path / "pruned.h5")
    assert pruned.bundle.edit.parts(4) == [Part("adapter", top["layer"], top["index"])]
    assert list(pruned.calibration) == ["tuning"]


@pytest.mark.parametrize(
    ("method", "kinds"), [("traced", {"head", "clamp"}), ("paper", {"layer"}), ("binary", {"head"})]
)
def test_all_parts_together_keep_the_whole_swing(method, kinds, tiny_run, tmp_path):
    assert explain(tiny_run.out / f"{method}.h5", tmp_path) == 0
    found = json.loads((tmp_path / "trace.json").read_text())
    assert {part["kind"] for part in found["parts"]} == kinds and found["swing"] > 0
    assert found["curve"][-1]["alone"] == pytest.approx(1)
    assert "clamp" in kinds or abs(found["curve"][-1]["without"]) < 0.01


def test_a_token_that_is_left_unsteered_is_as_in_a_plain_pass():
    model, prompt, tail = parts.model(), parts.PROMPTS[0], (70, 71, 72)
    sweep = replace(parts.sweep("shift", Layout(model), [0.9]), unsteered_tokens=range(2))
    ((_, found),) = engine.predictions(parts.packed(model), [prompt], [[tail]], sweep)
    parts.close(
        found, reference.steered_log_probs(model, prompt + tail, sweep.edit, 0.9, len(prompt) + 1)[-4:]
    )


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [("prompt-only", [], "no parts"), ("traced", ["--keep=99"], "from 1 to")],
)
def test_a_mistake_gets_one_message(method, options, message, tiny_run, tmp_path, capsys):
    assert (
        explain(tiny_run.out / f"{method}.h5", tmp_path, *options) == 2 and message in capsys.readouterr().err
    )


def test_a_pruned_bundle_keeps_its_anchor_clamp_and_a_runs_trace_stays(tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["trace", f"--steering={tiny_run.out / 'traced.h5'}", "--sizes.trace=2", "--keep=1"]) == 0
    pruned = moralpath.load("out/traced-trace/pruned.h5")
    assert [part.kind for part in pruned.bundle.edit.parts(4)] == ["head", "clamp", "clamp", "clamp"]
    assert pruned.check(0.5, exact=True) and not (tmp_path / "out/trace.csv").exists()
