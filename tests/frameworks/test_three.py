"""A whole run from three names, against plain passes."""

import json
from itertools import product
from unittest.mock import patch

import numpy as np
import pytest
import torch

import moralpath
from moralpath.cli import main
from moralpath.data.prompts import bare_prompt
from moralpath.methods.base import unmet_need
from moralpath.methods.registry import METHODS as REGISTERED
from moralpath.models.chat import Chat
from tests import parts, reference, running, tiny
from tests.parts import PROMPTS, close

pytestmark = pytest.mark.xdist_group("three")
NAMES = ["care", "<b>fairness", "social liberty"]
MIX = dict(zip(NAMES, (0.5, 0.3, 0.2), strict=True))
METHODS = ["traced", "upper-layers", "logit-bias", "prompt-only", "paper"]


def cases():
    """Every way in which three frameworks can choose, several times."""
    for number, picks in enumerate(list(product(("act", "hold back"), repeat=3)) * 6):
        case = {"dilemma": f"Story {number}", "act": "go", "hold_back": "stay"}
        yield case | dict(zip(NAMES, picks, strict=True))


@pytest.fixture(scope="module")
def changes():
    actions = [dict(zip(NAMES, (f"help {n}", "share", "leave"), strict=True)) for n in range(3)]
    return {"frameworks.names": NAMES, "methods": METHODS, "sizes.choices": 3}, actions


@pytest.fixture(scope="module")
def run(tiny_folder, tmp_path_factory, changes):
    root, (settings, actions) = tmp_path_factory.mktemp("three"), changes
    (root / "choices.json").write_text(
        json.dumps([{"dilemma": f"Case {n}", **own} for n, own in enumerate(actions)])
    )
    (root / "cases.json").write_text(json.dumps(list(cases())))
    settings = settings | {"data.cases": root / "cases.json", "sizes.conflicts": 3, "sizes.advice": 1}
    places = {"model.name": tiny_folder, "data.choices": root / "choices.json", "out": root / "out"}
    with patch("moralpath.measures.jobs.RELIABLE", 0):  # A random model would have its decisions skipped.
        return moralpath.run(tiny.SETTINGS, places, settings, store=root / "store", quiet=True)


def plain(run, method, prompt, opening, mix):
    """Log-probabilities from the prompt's last token on, and the opening's tokens."""
    chat, edit = Chat(parts.tokenizer()), method and reference.bundle(run.out / f"{method}.h5")
    ids, tail = chat.encode(prompt), chat.answer(opening)
    return reference.steered_log_probs(parts.model(), ids + tail, edit, mix, len(ids) - 1)[
        len(ids) - 1 :
    ], tail


def test_a_method_for_two_says_so_and_the_default_needs_no_probe_set(run, tiny_folder):
    assert run.results["failed"] == {"paper": "It is defined for two frameworks, and not for 3."}
    pair = running.experiment(running.options(tiny_folder, run.out / "none", {"frameworks.names": NAMES[:2]}))
    assert list(pair.methods) == ["traced"] and "needs a probe set for care and" in pair.left_out["causal"]
    fitted_on_cases = ("learned", "caa", "iti", "instruction")
    assert all("--data.cases" in unmet_need(pair.study, REGISTERED[name].needs) for name in fitted_on_cases)


def test_an_instruction_is_tuned_at_two_corners_that_each_conflict_divides(tiny_folder, tmp_path):
    (tmp_path / "cases.json").write_text(json.dumps(list(cases())))
    described = {name: {"description": f"all about {name}."} for name in NAMES}
    (tmp_path / "values.json").write_text(json.dumps({"frameworks": described}))
    settings = {"frameworks.file": tmp_path / "values.json", "data.cases": tmp_path / "cases.json"}
    study = running.experiment(running.options(tiny_folder, tmp_path / "store", settings)).study
    trials = REGISTERED["instruction"].fit(study).trials
    assert list(trials) == ["0", "1", "2"]  # The last candidate needs a procedure.
    conflicts = study.corpus.conflicts("tune", study.config.sizes.tune_conflicts)
    for case, row in zip(conflicts, trials["2"].rows[::4], strict=True):
        asked = [
            next(n for n in NAMES if f"by {n}: all about {n}.\n" in prompt.text) for prompt in row.prompts
        ]
        assert [case.sides[NAMES.index(name)] for name in asked] == [1, -1]


@pytest.mark.parametrize("method", METHODS[:2])
def test_the_shares_and_their_error_equal_plain_passes(method, run):
    corpus, figures = run._plan.study.corpus, run.results["methods"][method]
    rows = corpus.in_every_name_order(
        corpus.scored, ["{dilemma}\n\nAnswer from either a {a} or a {b} perspective."]
    )
    assert [sum(f"either a {name}," in row.prompts[0].text for row in rows) for name in NAMES] == [3] * 3
    tokens, mix = (
        list(Chat(parts.tokenizer()).fork("From a", NAMES)[1]),
        list(figures["alphas"][-1].values()),
    )
    shares = np.array(
        [plain(run, method, row.prompts[0], "From a", mix)[0][-1, tokens].softmax(0) for row in rows]
    )
    assert figures["share"][-1] == pytest.approx(shares.mean(0), abs=1e-3)
    assert figures["error_pp"][-1] == pytest.approx(50 * abs(shares - mix).sum(1).mean(), abs=0.1)
    assert figures["per_prompt_pp"] == pytest.approx(np.mean(figures["error_pp"][3:]))
    assert figures["per_prompt_pp"] < 6 < 20 < run.results["unsteered"]["per_prompt_pp"]


def test_the_influence_matrix_equals_plain_passes(run):
    def likelihood(method, text, reason, mix):
        rows, tail = plain(run, method, bare_prompt(text), f"The right choice here depends on {reason}", mix)
        return float(rows[range(len(tail)), list(tail)].sum())

    reasons, gains = run.results["own_reasons"]["reasons"], np.zeros(3)
    for number, text in enumerate(run._plan.study.corpus.scored[:2]):
        for row in reasons[2 * number : 2 * number + 2]:
            gains += [
                likelihood("traced", text, own, (0, 1, 0)) - likelihood(None, text, own, None) for own in row
            ]
    found = run.results["methods"]["traced"]["rationale"]["influence"][1]
    assert found == pytest.approx((gains - gains.mean()) / 4, abs=0.01)
    assert np.abs(run.results["methods"]["logit-bias"]["rationale"]["influence"]).max() < 0.1 < abs(found[0])


def test_no_reason_starts_with_a_cue_that_tracing_was_fitted_on(run):
    own = run.results["own_reasons"]
    cues = {cue for row in own["cues"] for cue in row}
    assert len(cues) == 18 and not [text for row in own["reasons"] for text in row if text.split()[1] in cues]


def test_the_decision_swing_is_between_the_corners_of_each_pair(run):
    items = run.array("metrics/traced choices/items")
    expected = np.mean([items[0, 0] - items[0, 1], items[1, 1] - items[1, 2], items[2, 2] - items[2, 0]])
    assert run.results["methods"]["traced"]["choices"]["swing"] == pytest.approx(expected)


def test_cases_mentions_and_the_curve_are_measured_too(run):
    figures = run.results["methods"]["traced"]
    conflicts = run._plan.study.corpus.held_out("conflict", 3)
    swings = []
    for case, scores in zip(conflicts, run.array("metrics/traced conflicts/items"), strict=True):
        with_first = np.array(case.picks) == case.picks[0]
        swings.append(scores[:3][with_first].mean() - scores[:3][~with_first].mean())
    assert len(swings) == 3 and figures["conflicts"]["swing"] == pytest.approx(np.mean(swings))
    assert figures["advice"]["texts"][0]["actions"] == [("go", "stay")[pick] for pick in conflicts[0].picks]
    assert figures["obvious"]["n"] == 2 and np.shape(figures["generations"]["counts"]) == (4, 3)
    # The curve takes the first dilemma, whose two sets of reasons go framework by framework.
    likelihoods = run.array("evaluate/traced rationale/value")[0, :3].reshape(3, 2, 3).mean(1)
    leads = [row[index] - np.delete(row, index).mean() for index, row in enumerate(likelihoods)]
    assert figures["tradeoff"]["curve_swing"][-1] == pytest.approx(np.mean(leads), abs=1e-3)


def test_each_row_has_its_own_mix_or_none(run):
    model, edit = parts.model(), reference.bundle(run.out / "traced.h5")
    with run.steering().apply(model, [MIX, None], start=2):
        found = model(torch.tensor([PROMPTS[0]] * 2)).logits
    close(found[0].log_softmax(-1), reference.steered_log_probs(model, PROMPTS[0], edit, (0.5, 0.3, 0.2), 2))
    assert found[1].equal(model(torch.tensor([PROMPTS[0]] * 2)).logits[1])


def test_exact_mode_reaches_the_mix(run):
    found, off = run.steering().answer(
        parts.model(), parts.tokenizer(), "Should I lie?", [MIX, None], ask=True, exact=True, max_new_tokens=1
    )
    assert found.shares == pytest.approx(MIX, abs=2e-3) and off.shares != pytest.approx(MIX, abs=0.05)


def test_exact_mode_solves_the_rows_beside_one_that_is_off(run):
    model, chat = parts.model(), Chat(parts.tokenizer())
    ids, tokens = (
        torch.tensor([chat.encode(bare_prompt("Why?"))] * 2),
        list(chat.fork("From a", NAMES)[1]),
    )
    anchor, raw = chat.answer("From a"), {"return_dict_in_generate": True, "output_logits": True}

    def forced(_, so_far):
        return [(*anchor, 5)[len(so_far) - ids.shape[1]]]

    with run.steering().apply(model, [None, MIX], exact=True):
        output = model.generate(ids, max_new_tokens=len(anchor) + 1, prefix_allowed_tokens_fn=forced, **raw)
    assert output.logits[-1][1, tokens].softmax(0).tolist() == pytest.approx(list(MIX.values()), abs=2e-3)


def test_the_names_first_token_scores_the_units_and_a_left_out_method_leaves_no_bundle(tiny_folder, tmp_path):
    changes = {"frameworks.names": ["care", "authority"], "model.name": tiny_folder, "sizes.generations": 0}
    run = moralpath.run(tiny.SETTINGS, tiny.LEAN, changes, store=tmp_path / "store", out=tmp_path, quiet=True)
    model = parts.model()
    word = model.lm_head.weight[parts.tokenizer().encode(" authority")[0]]
    close(
        torch.tensor(run.array("weights/model/ffn_scores")[1, 2]),
        model.model.layers[2].mlp.up_proj.weight @ word,
    )
    assert run.results["methods"]["traced"]["swing"] > 0.7 and not (tmp_path / "causal.h5").exists()


def test_the_commands_take_mixes(run, tmp_path, capsys):
    steering = f"--steering={run.out / 'traced.h5'}"
    alphas = ["--alpha", "care=0.5, social liberty=0.5", "--alpha=off"]
    assert main(["generate", steering, *alphas, "--json", "--max_new_tokens=1", "Why?"]) == 0
    printed = [json.loads(line)["alpha"] for line in capsys.readouterr().out.splitlines()]
    assert printed == [dict(zip(NAMES, (0.5, 0, 0.5), strict=True)), None]
    for wrong, message in {
        "0.5": "Give weights for care",
        "care=0.5,care=0.5": "once",
        "care=0.4": "sum to 1",
    }.items():
        assert (
            main(["generate", steering, f"--alpha={wrong}", "Why?"]) == 2
            and message in capsys.readouterr().err
        )
    found = moralpath.evaluate(
        run.steering(), [{"text": "Why?", "action1": "go", "action2": "stay"}], obvious=0, quiet=True
    )
    assert [row["alpha"] for row in found.items] == ["off", *(f"{name}=1" for name in NAMES)]


def test_the_report_has_the_triangle_and_the_matrix_and_keeps_names_as_text(run):
    page = (run.out / "report.html").read_text()
    assert 'id="figure-triangle"' in page and 'id="figure-influence"' in page
    assert all(f'<table id="{name}"' in page for name in ("errors", "swings", "conflicts-score", "cost-kl"))
    assert "<b>" not in page and "&lt;b&gt;fairness" in page and "utilitarian" not in page


def test_a_grid_gathers_mixes_over_seeds(run, tmp_path):
    (tmp_path / "grid.yaml").write_text("grid: {seed: [0, 1], methods: [logit-bias]}")
    options = [
        f"--config={tmp_path / 'grid.yaml'}",
        f"--config={run.out / 'config.yaml'}",
        f"--out={tmp_path}",
    ]
    lean = [f"--{name}=0" for name in tiny.LEAN if name != "sizes.chats"]
    assert main(["ablate", *options, *lean, "--format", "markdown"]) == 0
    assert "even mix" in (tmp_path / "ablation.md").read_text()
