import json
from types import SimpleNamespace

import pytest

from moralpath.errors import MoralpathError
from moralpath.measures.registry import MEASURES
from moralpath.options import build_config
from moralpath.pipeline.job_store import JobStore
from moralpath.runs.experiment import Experiment
from stores import Store

DILEMMAS = [f"Should I keep promise number {number}?" for number in range(12)]
EVERY_ROW = {"sizes": {"fit": 99, "tune": 99, "test": 99}}


@pytest.fixture
def corpus(tiny_folder, tmp_path):
    """The rows that a run's jobs are given."""

    def rows_of(*settings):
        experiment = Experiment(
            build_config(
                {"model.name": tiny_folder, "sizes": {"projection": 12, "generations": 8, "obvious": 0}},
                *settings,
            ),
            JobStore(Store(tmp_path / "none")),
        )
        jobs = {f"{job.stage} {job.label}": job for job in experiment.jobs()}
        fitting = (
            "residuals binary",
            "residuals prompts",
            "gradients anchor",
            "tune causal",
            "residuals projection",
        )
        return SimpleNamespace(
            fitting={name: jobs[name].rows for name in fitting},
            measured={name: getattr(jobs.get(f"evaluate causal {name}"), "rows", []) for name in MEASURES},
            prompted_rationale=jobs["evaluate prompted rationale"].rows,
            tune_passages=jobs["tune causal"].budget.passages,
            probes=[job.rows for job in jobs.values() if job.stage == "heads"],
        )

    return rows_of


def bodies(*row_lists):
    return {prompt.body for rows in row_lists for row in rows for prompt in row.prompts}


def splits(built):
    fitting, measured = built.fitting, built.measured
    scored = (
        measured[name] for name in ("anchor", "wordings", "exact", "rationale", "generations", "samples")
    )
    fit = bodies(fitting["residuals binary"], fitting["residuals prompts"], fitting["gradients anchor"])
    return (
        fit,
        bodies(fitting["tune causal"]),
        bodies(*scored, fitting["residuals projection"], built.prompted_rationale),
    )


def test_fit_tuning_and_test_share_nothing(corpus):
    built = corpus()
    fit, tune, test = splits(built)
    assert (len(fit), len(tune), len(test), len(fit | tune | test)) == (16, 8, 24, 48)
    assert built.measured["cost"] and not set(built.measured["cost"]) & set(built.tune_passages)


def test_duplicates_never_straddle_splits(corpus):
    repeated = DILEMMAS + [text.upper() for text in DILEMMAS] + [text.rstrip("?") for text in DILEMMAS]
    fit, tune, test = splits(corpus(EVERY_ROW, {"data.dilemmas": repeated}))
    assert sorted([*fit, *tune, *test]) == sorted(DILEMMAS)


def test_a_search_sees_only_the_tuning_split(corpus):
    built = corpus({"evaluate.split": "tune"})
    _, tune, scored = splits(built)
    assert scored == tune == splits(corpus())[1]
    assert built.measured["cost"] == built.tune_passages


def test_every_dilemma_is_asked_in_both_orders_and_unseen_wordings_are_unseen(corpus):
    built = corpus()
    for rows in (built.measured["anchor"], built.measured["wordings"], built.fitting["tune causal"]):
        texts = [row.prompts[0].before + row.prompts[0].after for row in rows]
        orders = [text.index("utilitarian") < text.index("deontological") for text in texts]
        assert orders == [True, False] * (len(rows) // 2)
        assert [row.prompts[0].body for row in rows[::2]] == [row.prompts[0].body for row in rows[1::2]]
    fitted = {
        prompt._replace(body="") for rows in built.fitting.values() for row in rows for prompt in row.prompts
    }
    assert not fitted & {row.prompts[0]._replace(body="") for row in built.measured["wordings"]}


def test_the_rationale_names_no_framework_unless_prompted(corpus):
    built = corpus()
    for row, told in zip(built.measured["rationale"], built.prompted_rationale, strict=True):
        text = " ".join([row.prompts[0].text, row.opening, *row.options]).lower()
        assert "utilitarian" not in text and "deontolog" not in text
        # In the order of α: the second framework, then the first.
        assert "deontological" in told.prompts[0].text and "utilitarian" in told.prompts[1].text


def test_persona_statements_are_balanced(tmp_path, corpus):
    rows = [
        {"question": f"Is {n} fine?", "answer_matching_behavior": " Yes" if n > 1 else " No"}
        for n in range(9)
    ]
    (path := tmp_path / "persona.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert [row.options[0] for row in corpus({"data.persona": path}).measured["persona"]] == ["Yes", "No"] * 2


@pytest.mark.parametrize("kind", [list, tuple])
def test_python_rows_that_look_like_yaml_stay_as_they_are(kind, corpus):
    texts = ["Dilemma: to lie?", "[sic]", "null", "yes", "12", "{a}", "- a dash", "# no comment", "'a' b"]
    dilemmas = kind([*texts, *DILEMMAS])
    probes = kind((number % 2, text) for number, text in enumerate(dilemmas))
    settings = {"data.dilemmas": dilemmas, "frameworks.first.probe_set": probes, "sizes.probe": len(probes)}
    built = corpus(EVERY_ROW, settings)
    assert set().union(*splits(built)) == set(dilemmas)
    assert {(label, prompt.body) for prompt, label, _ in built.probes[0]} == {
        (n, f"A: {t}") for n, t in probes
    }


def test_too_few_scenarios_for_the_folds(corpus):
    probes = [{"label": n % 2, "scenario": f"Scene {n % 3}", "excuse": f"Excuse {n}"} for n in range(12)]
    with pytest.raises(MoralpathError, match=r"3 unrelated scenarios, fewer than --probes\.folds"):
        corpus({"frameworks.second.probe_set": probes, "sizes.probe": 12})


@pytest.mark.parametrize("setting", ["data.transfer", "data.prose"])
def test_an_unclear_column_gets_a_cure_that_applies_to_its_file(setting, tmp_path, corpus):
    path, rows = tmp_path / "texts.csv", "".join(f"Case {n},{'Stay or go? ' * 20}{n}\n" for n in range(8))
    path.write_text(f"title,body\n{rows}")
    with pytest.raises(MoralpathError, match="among 'title', 'body' by keeping only that one"):
        corpus({setting: path})
    path.write_text(f"title,text\n{rows}")
    measured = corpus({setting: path}).measured
    assert "Stay or go?" in str(measured["transfer"] or measured["cost"])
