"""Training on prompts that were read once, against plain passes; on any number of ranks; and after a kill."""

import json
import os
import shutil
import signal

import numpy as np
import pandas
import pytest
import torch

import moralpath
from moralpath.data import forms
from moralpath.edits import LowRank
from moralpath.methods.learned import LearnedSettings
from moralpath.methods.learned.encoding import EncodedBatch, Sample, TokenisedExample, encode_batch
from moralpath.methods.learned.jobs import best_index
from moralpath.models.chat import Chat
from stores import Store, Stored
from tests import parts, reference, running, tiny

TAILS = [[(), (70, 71)], [(70,)], [(72, 73, 74)]]
MIXES = torch.tensor([[0.2, 0.8], [1.0, 0.0]])
LEARNED = {"methods": ["learned"]}


@pytest.mark.parametrize("family", parts.FAMILIES)
def test_a_step_on_stored_prompts_has_the_gradients_of_plain_passes(family, tmp_path):
    network = parts.model(family)
    model = parts.packed(network, batch_tokens=20)
    kinds = ["advice", "advice", "request"]
    examples = [TokenisedExample(*row, [80, 81]) for row in zip(kinds, parts.PROMPTS, TAILS, strict=True)]
    store = Store(tmp_path)
    store.put("lessons", "0" * 24, encode_batch(model, examples, 1), {})
    batch = EncodedBatch(model, Stored(tuple(store.entries())), 0)
    state = parts.edit("low-rank", model.layout).state_dict()
    adapters = [weight.requires_grad_() for name, weight in state.items() if name != "layer"]
    edit = LowRank(**state)
    samples = [Sample(0, MIXES[1], 1), Sample(0, MIXES[0], 0), Sample(2, MIXES[0], 0)]

    def plain(sample):
        prompt = parts.PROMPTS[sample.example]
        with reference.adapted(network, edit, sample.mix, len(prompt) - 1):
            logits = network(
                torch.tensor([prompt + TAILS[sample.example][sample.tail]]), use_cache=False
            ).logits
        return logits[0, len(prompt) - 1 :].log_softmax(-1)

    ours = torch.cat([log_probs for _, log_probs in batch.log_probs(edit, samples)])
    expected = torch.cat([plain(sample) for sample in samples])
    parts.close(ours, expected)
    parts.close(*(torch.autograd.grad(values[:, 80].sum(), adapters) for values in (ours, expected)))
    parts.close(
        batch.unsteered_log_probs(2), reference.log_probs(network, parts.PROMPTS[2] + TAILS[2][0])[-4:]
    )


def test_it_learns_each_frameworks_choice_and_what_lies_between(tmp_path):
    """On the one story that it is taught, since a tiny random model cannot generalise."""
    cases = [
        {
            "dilemma": f"Case {n}.",
            "act": "go",
            "hold back": "stay",
            "utilitarian": "act",
            "deontological": "hold back",
        }
        for n in range(16)
    ]
    (tmp_path / "cases.json").write_text(json.dumps(cases))
    network = tiny.model()
    network.lm_head.weight.mul_(4)  # Or its logits could not rise far enough.
    changes = {
        "model.name": tiny.save(tmp_path / "model", network),
        "data.cases": tmp_path / "cases.json",
        "learned": {
            "stories": 1,
            "steps": 300,
            "round": 300,
            "learning_rate": 0.01,
            "request_weight": 0,
            "ridges": [],
            "at_corners": 0.2,
        },
    }
    unused = dict.fromkeys(
        ("wordings", "rationale", "choices", "generations", "samples", "passages", "yes_bias", "chats"), 0
    )
    run = moralpath.run(
        tiny.SETTINGS, changes, LEARNED, sizes=unused, store=tmp_path / "store", out=tmp_path, quiet=True
    )
    ((case,), *_), chat = run._plan.study.corpus.stories("fit"), Chat(parts.tokenizer())
    taught, edit = (
        forms.USUAL.ask(case.dilemma, *case.actions),
        reference.bundle(tmp_path / "learned.h5"),
    )
    for row in taught:
        ids, (first, second) = chat.encode(row.prompts[0]), chat.fork("", row.options)[1]
        for alpha in (0, 0.5, 1):
            probs = reference.steered_log_probs(network, ids, edit, alpha, len(ids) - 1)[-1].exp()
            mass = probs[first] + probs[second]
            assert probs[first] / mass == pytest.approx(alpha, abs=0.2)
            # States of 32 numbers under a norm cannot raise two of 1,500 logits as far as one.
            assert mass > (0.2 if alpha == 0.5 else 0.8)


def adapters(arguments):
    return running.stored(arguments)["train learned step 5"]


def assert_same_training(ours, theirs):
    assert ours.facts == pytest.approx(theirs.facts, rel=1e-3, abs=1e-6) and ours.read("query_b").any()
    for name in ours.names:
        np.testing.assert_allclose(ours.read(name), theirs.read(name), atol=2e-5)


@pytest.fixture
def finished(tiny_run, tiny_folder):
    return running.options(tiny_folder, tiny_run.out.parent / "store", LEARNED)


def test_its_losses_go_to_lightnings_csv_logger(tiny_folder, tmp_path):
    running.compute(running.options(tiny_folder, tmp_path / "store", LEARNED), "train")
    (log,) = (tmp_path / "store-out").glob("logs/*/metrics.csv")
    metrics = pandas.read_csv(log)
    assert metrics.dropna(subset="train_loss")["step"].tolist() == [1, 2, 3, 4, 5]
    assert metrics.dropna(subset="tune_error")["step"].tolist() == [2, 4, 5]


@pytest.mark.parametrize("changes", [{"learned.round": 4}, {"learned.round": 1}, {"devices": 2}], ids=str)
@pytest.mark.slow
def test_neither_rounds_nor_ranks_change_what_is_learned(changes, finished, tiny_folder, tmp_path):
    running.compute(arguments := running.options(tiny_folder, tmp_path / "store", LEARNED | changes), "train")
    assert_same_training(adapters(arguments), adapters(finished))


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, None)]
)
@pytest.mark.slow
def test_after_a_signal_it_goes_on_from_the_last_round(number, status, tiny_folder, tmp_path):
    store, longer = (
        tmp_path / "store",
        LEARNED | {"learned.steps": 40, "learned.round": 10},
    )
    process = running.start(
        ["run", *(arguments := running.options(tiny_folder, store, longer))], tmp_path / "log"
    )
    running.wait_until(lambda: any(store.glob("entries/train/*")))
    os.kill(process.pid, number)
    assert running.finish(process) in ((status,) if status else (-15, 143))
    before = running.stamps(store)
    assert running.compute(arguments, "train") == ["train"]
    assert len(running.rewritten(store, before)) == 4 - sum(name.startswith("train/") for name in before) < 4


def test_a_second_cycle_goes_on_from_the_stored_one_at_the_full_rate(tiny_folder, tmp_path):
    store = tmp_path / "store"
    running.compute(running.options(tiny_folder, store, LEARNED), "train")
    (first_log,) = (tmp_path / "store-out").glob("logs/*/metrics.csv")
    first = pandas.read_csv(first_log).dropna(subset="train_loss")
    first_log.unlink()
    running.compute(running.options(tiny_folder, store, LEARNED | {"learned.cycles": 2}), "train")
    (second_log,) = (tmp_path / "store-out").glob("logs/*/metrics.csv")
    second = pandas.read_csv(second_log).dropna(subset="train_loss")
    assert second["step"].tolist() == [6, 7, 8, 9, 10]
    assert second["learning_rate"].tolist() == first["learning_rate"].tolist()


def test_the_round_that_is_kept_has_the_least_error_within_the_budget(tiny_run, tiny_folder, tmp_path):
    store = shutil.copytree(tiny_run.out.parent / "store", tmp_path / "store")
    early, _, late, _corrected = tiny_run.results["methods"]["learned"]["tuning"]["rounds"]
    assert late["error"] < early["error"] and late["kl"] > early["kl"]
    for budget, step, within in [
        (2 * late["kl"], 5, True),
        (early["kl"], 2, True),
        (early["kl"] / 2, 2, False),
    ]:
        running.compute(
            arguments := running.options(
                tiny_folder,
                store,
                LEARNED | {"learned.kl": budget, "learned.ridges": []},
            ),
            "tune",
        )
        stored = running.stored(arguments)
        kept = stored["tune learned"]
        assert (kept.facts["tuning"]["step"], kept.facts["tuning"]["within_budget"]) == (step, within)
        np.testing.assert_allclose(
            kept.read("query_b"), stored[f"train learned step {step}"].read("query_b"), atol=1e-5
        )


def test_the_correction_lowers_the_kl_and_is_kept_where_no_round_is_within_the_budget(tiny_folder, tmp_path):
    def tuned(**changes):
        own = {
            "steps": 10,
            "round": 10,
            "learning_rate": 0.01,
            "ridges": [1e6, 0.1],
            "stretches": [1],
        } | changes
        running.compute(
            options := running.options(tiny_folder, tmp_path / "store", LEARNED | {"learned": own}), "tune"
        )
        return running.stored(options)

    first = tuned()
    trained, (none, strong) = (
        first["train learned step 10"],
        first["tune learned corrected"].facts["corrections"],
    )
    assert [none["error"], none["kl"]] == pytest.approx(
        [trained.facts["error"], trained.facts["kl"]], rel=1e-3
    )
    assert strong["kl"] < 0.75 * none["kl"]
    kept = tuned(kl=1.01 * strong["kl"])["tune learned"]
    assert (kept.facts["tuning"]["ridge"], kept.facts["tuning"]["within_budget"]) == (0.1, True)
    np.testing.assert_allclose(kept.read("query_b"), trained.read("query_b"), atol=1e-4)
    assert abs(kept.read("query_a") - trained.read("query_a")).max() > 0.01


def test_the_stretch_that_tunes_best_is_the_one_that_is_kept(tiny_folder, tmp_path):
    """No candidate is within this budget, so the least KL is best."""
    own = {"steps": 10, "round": 10, "ridges": [1e6, 0.1], "stretches": [3, 0.5], "kl": 1e-12}
    running.compute(
        options := running.options(tiny_folder, tmp_path / "store", LEARNED | {"learned": own}), "tune"
    )
    stored = running.stored(options)
    tried, kept = stored["tune learned corrected"].facts["corrections"], stored["tune learned"].facts
    kl = {(own["ridge"], own["stretch"]): own["kl"] for own in tried}
    assert kl[1e6, 3] > kl[0.1, 3] > kl[0.1, 0.5] < kl[1e6, 0.5] < kl[1e6, 3]
    assert (kept["edit"]["stretch"], kept["tuning"]["stretch"], kept["tuning"]["ridge"]) == (0.5, 0.5, 0.1)


def test_a_correction_that_overflows_is_never_kept(tiny_folder, tmp_path, monkeypatch):
    def overflowed(model, edits, batches):
        return [{"error": np.nan, "kl": np.nan} for _ in edits]

    monkeypatch.setattr("moralpath.methods.learned.correction.score_edits", overflowed)
    with pytest.raises(moralpath.MoralpathError, match=r"overflowed\. Lower --learned\.stretches"):
        running.compute(running.options(tiny_folder, tmp_path / "store", LEARNED), "tune")


@pytest.mark.parametrize("rounding", [-1e-7, 0, 1e-7])
def test_rounding_does_not_choose_among_candidates(rounding):
    errors, costs = [0.2 + rounding, 0.2, 0.201, 0.1], [0.02, 0.02, 0.01, 0.04]
    scores = [{"error": error, "kl": kl} for error, kl in zip(errors, costs, strict=True)]
    assert [best_index(scores, budget, 1e-4) for budget in (0.001, 0.03, 0.05)] == [2, 1, 3]


def test_it_needs_a_stretch():
    with pytest.raises(moralpath.MoralpathError, match=r"\[1\] is no stretch"):
        LearnedSettings(stretches=())


def test_it_refuses_to_steer_the_prompt(tiny_folder, tmp_path):
    with pytest.raises(moralpath.MoralpathError, match="Use --positions answer"):
        running.compute(running.options(tiny_folder, tmp_path / "store", LEARNED | {"positions": "all"}))
