"""Nothing that a key does not cover may reach a stored result."""

import json
import shutil
from contextlib import contextmanager

import pytest
import torch

import moralpath
from moralpath.config import Model
from moralpath.locate.probes import HeadOutputs
from moralpath.migration.stores import released_note
from moralpath.models.identity import identify, note_topic
from stores import Store
from tests import running, tiny


@contextmanager
def odd_settings(dtype):
    torch.set_default_dtype(dtype)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"):
            yield
            assert torch.get_default_dtype() == dtype and torch.is_autocast_enabled("cpu")
            assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_the_callers_torch_settings_change_nothing_and_are_kept(dtype, tiny_folder, tiny_run, tmp_path):
    methods = {"methods": ["causal", "traced", "learned"]}
    ours, usual = (
        running.lean_options(tiny_folder, own / "store", methods) for own in (tmp_path, tiny_run.out.parent)
    )
    with odd_settings(dtype):
        running.compute(ours)
    running.assert_same_results(ours, usual)


def test_a_checkpoint_that_is_overwritten_during_a_run_stores_nothing_of_the_new(
    tiny_folder, tmp_path, monkeypatch
):
    folder, usual = shutil.copytree(tiny_folder, tmp_path / "model"), HeadOutputs.compute
    other = tiny.save(tmp_path / "other", tiny.model(seed=1))

    def overwrite_first(self, batch):
        with (folder / "model.safetensors").open("r+b") as file:
            file.write((other / "model.safetensors").read_bytes())
        return usual(self, batch)

    monkeypatch.setattr(HeadOutputs, "compute", overwrite_first)
    with pytest.raises(moralpath.MoralpathError, match="changed during the run"):
        running.compute(running.lean_options(folder, tmp_path / "store"), "heads")
    assert {entry.path.parent.name for entry in Store(tmp_path / "store").entries()} == {"weights"}


def test_a_checkpoint_that_is_overwritten_before_it_is_loaded_is_noticed(tiny_folder, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    planned = running.experiment(options := running.lean_options(folder, tmp_path / "store"))
    monkeypatch.setattr(running, "experiment", lambda _: planned)
    tiny.save(folder, tiny.model(seed=1))
    with pytest.raises(moralpath.MoralpathError, match="changed during the run"):
        running.compute(options, "weights")


def test_a_further_chat_template_makes_another_model_and_a_trainers_folder_does_not(tiny_folder, tmp_path):
    folder, keys = shutil.copytree(tiny_folder, tmp_path / "model"), []
    for name in ("README.md", "checkpoint-5/config.json", "additional_chat_templates/default.jinja"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("{}")
        keys.append(identify(Model(str(folder)), "cpu", {})[0].key)
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize("sealed", [True, False])
def test_no_changed_character_of_a_note_changes_the_model(sealed, tiny_folder, tmp_path):
    store, settings = Store(tmp_path / "store"), Model(str(tiny_folder))
    expected, note = identify(settings, "cpu", {})
    store.remember(note_topic(settings), note)
    (path,) = (tmp_path / "store/notes").iterdir()
    text = path.read_text() if sealed else json.dumps(note)
    for at in range(len(text)):
        path.write_text(text[:at] + "17"[text[at] == "1"] + text[at + 1 :])
        recalled = store.recall(note_topic(settings)) or released_note(store, note_topic(settings))
        assert identify(settings, "cpu", recalled)[0] == expected
