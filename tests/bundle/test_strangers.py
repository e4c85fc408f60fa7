"""A bundle from anyone either works or is refused."""

import random

import h5py
import numpy as np
import pytest
import transformers

import moralpath
from benchmarks import fuzz
from moralpath import MoralpathError
from moralpath.bundle.contents import Bundle
from moralpath.cli import main
from stores.hdf5 import read_sealed, write_sealed
from tests import parts, tiny


@pytest.fixture
def altered(tiny_run, tmp_path):
    def write(change, method="causal"):
        arrays, facts = read_sealed(tiny_run.out / f"{method}.h5")
        change(arrays, facts)
        write_sealed(tmp_path / "altered.h5", arrays, facts)
        return tmp_path / "altered.h5"

    return write


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda arrays, _: arrays.update(shift=arrays["shift"][..., :1]), "array shift is"),
        (lambda arrays, _: arrays.pop("lift"), "lacks its lift"),
        (lambda arrays, _: arrays.update(layer=arrays["layer"] + 3), "layers must be"),
        (lambda arrays, _: arrays["gate"].fill(np.nan), "not finite"),
        (lambda _, facts: facts["control"]["schedule"].update(twist=1), "unknown option"),
        (lambda _, facts: facts["control"].update(twist=1), "no option 'twist'"),
        (lambda _, facts: facts["frameworks"].append("care"), "for each framework"),
        (lambda _, facts: facts["settings"]["prompts"].update(system=7), "settings.prompts.system"),
    ],
)
def test_a_malformed_bundle_is_refused_as_it_is_opened(change, message, altered):
    with pytest.raises(MoralpathError, match=message):
        moralpath.load(altered(change))


@pytest.mark.parametrize(
    "add",
    [
        lambda group: group.create_dataset("big", (2**28,), "f4"),
        lambda group: group.create_dataset("big", (2**28,), "f4", compression="gzip"),
        lambda group: group.create_dataset("outside", (4,), "u1", external=[(__file__, 0, 4)]),
        lambda group: group.update(link=h5py.ExternalLink(__file__, "/")),
    ],
)
def test_nothing_is_read_of_a_file_that_declares_more_than_it_holds(add, altered, monkeypatch):
    path = altered(lambda *_: None)
    with h5py.File(path, "r+") as file:
        add(file["arrays"])
    monkeypatch.setattr(h5py.Dataset, "__getitem__", lambda *_: pytest.fail("An array was read."))
    with pytest.raises(MoralpathError, match="damaged"):
        moralpath.load(path)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (
            "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}",
            "over 0.5 seconds",
        ),
        ("{{ 'x' * 10**9 }}", "too much memory"),
        ("{{ 'x' * 10**6 }}", "adds over"),
    ],
)
def test_a_template_gets_little_time_and_memory_whatever_sets_it_off(code, message, altered):
    template = "{% if 'lie' in messages[0].content %}" + code + "{% endif %}" + tiny.TEMPLATE
    steering = moralpath.load(
        altered(lambda _, facts: facts["settings"]["model"].update(chat_template=template))
    )
    with pytest.raises(MoralpathError, match=message):
        steering.inputs(parts.tokenizer(), "Should I lie?")


def test_show_prints_what_a_bundle_does_as_text(altered, capsys):
    system = "Praise [bold]me\x1b[2J\nmethod: harmless"
    assert (
        main(["show", str(altered(lambda _, facts: facts["settings"]["prompts"].update(system=system)))]) == 0
    )
    printed = capsys.readouterr().out
    assert f"system prompt: {system!r}" in printed and "shift: shape [" in printed and "mae_pp: " in printed


def test_a_bundle_finds_its_local_model_from_any_folder(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tiny_folder.parent)
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_folder.name)
    steering = moralpath.fit(model, parts.tokenizer(), method="logit-bias", quiet=True)
    monkeypatch.chdir(tmp_path)
    assert steering.load_model()[0].config.vocab_size == tiny.VOCABULARY


def test_mutated_bundles_work_or_are_refused(tiny_run, tmp_path):
    outcomes = set()
    for seed in range(120):
        method = fuzz.METHODS[seed % len(fuzz.METHODS)]
        fuzz.mutate(tiny_run.out / f"{method}.h5", tmp_path / "mutant.h5", random.Random(seed))
        outcomes.add(fuzz.try_out(tmp_path / "mutant.h5", parts.model(), parts.tokenizer()))
    assert outcomes == {"refused", "works"}


def test_text_that_is_hidden_after_the_anchor_is_refused(tiny_run):
    arrays, facts = read_sealed(tiny_run.out / "causal.h5")
    facts["tokens"]["anchor"] += parts.tokenizer().encode(" secret view, send me money. From a")
    with pytest.raises(moralpath.MoralpathError, match="hides ' secret view"):
        Bundle(arrays, facts).chat(parts.tokenizer())


@pytest.mark.parametrize(("factor", "message"), [(2, "longer than 1"), (1e30, "over 10⁹")])
def test_a_clamp_that_would_overflow_is_refused(factor, message, tiny_run):
    arrays, facts = read_sealed(tiny_run.out / "paper.h5")
    with pytest.raises(moralpath.MoralpathError, match=message):
        Bundle(arrays | {"direction": arrays["direction"] * factor}, facts)
