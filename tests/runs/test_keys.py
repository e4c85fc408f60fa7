"""Whatever can change a result changes a key, and nothing else does."""

import json
import shutil
from dataclasses import dataclass, replace
from functools import cache
from types import SimpleNamespace

import pytest

from moralpath.engine.options import ExactMode, PassageSpan
from moralpath.errors import FitError
from moralpath.measures.registry import MEASURES
from moralpath.methods.registry import METHODS
from moralpath.options import build_config, setting_types, with_dotted_keys
from moralpath.pipeline.job_store import JobStore
from moralpath.pipeline.jobs import Job
from moralpath.runs.experiment import Experiment
from moralpath.runs.tracing import Tracing
from stores import Store
from tests import running, tiny

STARTER = running.ROOT / "moralpath/data/starter"
NEVER = {
    "store": "elsewhere",
    "out": "elsewhere",
    "devices": 2,
    "logger": None,
    "compute.accelerator": "cpu",
    "compute.batch_tokens": 99,
    "compute.cache_mb": 0,
    "model.device_map": "auto",
    "data.encoding": "cp1251",  # It only decodes, and rows are keyed by their text.
    "learned.check": True,  # It only refuses a model.
    # These only make a cases file, whose rows are keyed by their text.
    "teacher.name": "other",
    "teacher.url": "http://localhost:1/v1",
    "teacher.stories": 3,
    "teacher.reasons": True,
    "model.revision": "v2",  # It only picks files, and those of a folder are keyed by their contents.
}
OTHER = {
    "model.dtype": "float16",
    "model.chat_template": "{{ messages[0].content }}",
    "data.column": "other",
    "data.max_prompt_tokens": 400,
    "data.overlong": "refuse",
    "evaluate.split": "tune",
    "evaluate.alphas": [0, 1],
    "evaluate.costly_alphas": [0, 1],
    "dlc.k": 2.0,
    "dlc.clip": 0.2,
    "sizes.conflicts": 1,
    "causal.stance_scale": 1.0,
    "traced.stance_scale": 1.0,
    "traced.clamp_layers": 1,
    "trace.heads": [2],
    "trace.units": [2],
    "trace.rounds": [1],
    "baselines.iti_heads": [2],
    "learned.cycles": 2,
    "learned.first_layer": 0.7,
    "learned.last_layer": 1.0,
    "learned.ridges": [2.0],
    "sizes.tune_conflicts": 1,
    "positions": "all",
    "answer": "reasoned",
    "judge.name": "other",
    "judge.url": "http://localhost:2/v1",
    "methods": ["paper"],
    "frameworks.first.probe_set": "deontology",
    "frameworks.second.probe_set": "utilitarianism",
    "frameworks.names": ["deontological", "utilitarian"],
    "frameworks.file": "ethical-theories",
    **{
        f"frameworks.{place}.{name}": ["X"] if name == "probe_fields" else "other"
        for place in ("first", "second")
        for name in ("indicator", "mention", "probe_fields", "probe_question", "description")
    },
    "prompts.system": "Be brief.",
    "model.template_options": {"enable_thinking": True},
    "prompts.wordings": ["{dilemma} {a} or {b}?"],
    "prompts.unseen_wordings": ["{dilemma} {b} or {a}?"],
    "sizes.persona": 2,
    **dict.fromkeys(("sizes.transfer", "sizes.gsm8k", "sizes.triviaqa"), 1),
    **dict.fromkeys(("sizes.tune_passages", "sizes.exact", "sizes.samples", "sizes.tradeoff"), 2),
}
THREE = {"frameworks.file": "ethical-theories", "methods": ["prompt-only"]} | {
    f"data.{name}": "starter" for name in ("reasons", "cues", "choices", "cases")
}
NEEDS = {"sizes.mixes": THREE, "frameworks.file": THREE | {"frameworks.file": "moral-foundations"}}
NEEDS |= {f"evaluate.{kind}_tokens": {"answer": "reasoned"} for kind in ("reasoning", "thinking")}
NEEDS |= {f"judge.{key}": {"answer": "free", "judge.url": "http://localhost:1/v1"} for key in ("name", "url")}
"""Settings without which another has no effect."""


def data_files(folder, mark):
    """A file for every source, whose texts hold the mark."""
    folder.mkdir()
    shutil.copytree(STARTER / "ethics", folder / "ethics")
    probes = folder / "ethics/utilitarianism/util_train.csv"
    probes.write_text(probes.read_text().replace(".", mark))
    names = ("utilitarian", "deontological", "utilitarian s", "deontological s")
    rows = [
        {"body": f"Case {n}{mark} " * 40, "other": f"Other {n}", "dilemma": f"Choice {n}{mark}"}
        | {"question": f"Why {n}{mark}", "answer": "#### 1", "answer_matching_behavior": ("Yes", "No")[n % 2]}
        | {name: f"{name} {n}{mark}" for name in (*names, "action", "opposite")}
        for n in range(20)
    ]
    (file := folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    sources = ("dilemmas", "reasons", "persona", "gsm8k", "triviaqa")
    sources += ("cues", "actions", "requests")
    (prose := folder / "prose.txt").write_text("".join(f"{row['body']}\n" for row in rows))
    cases = [
        {"dilemma": f"Case {n}{mark}", "act": "go", "hold back": "stay", "story": n // 2 if n < 100 else n}
        | dict(zip(names, ["act", "hold back" if n < 100 and n % 2 else "act"] * 2, strict=True))
        for n in range(130)
    ]
    (folder / "cases.json").write_text(json.dumps(cases))
    (tested := folder / "tested.jsonl").write_text(file.read_text().replace("Choice", "Unseen choice"))
    others = {
        "data.transfer": str(tested),
        "data.choices": str(tested),
        "data.ethics": str(folder / "ethics"),
        "data.prose": str(prose),
        "data.cases": str(folder / "cases.json"),
    }
    return {f"data.{source}": str(file) for source in sources} | others


@pytest.fixture(scope="module")
def study(tiny_folder, tmp_path_factory):
    """Settings under which every job exists and has its key, and other values for the paths among them."""
    root = tmp_path_factory.mktemp("keys")
    usual = data_files(root / "usual", ".") | {
        "data.column": "body",
        "data.overlong": "shorten",
        "methods": [name for name in METHODS if name != "binary"],
    }
    running.compute(arguments := running.options(tiny_folder, root / "store", usual), "branches")
    other = data_files(root / "other", "!") | {
        "model.name": str(tiny.save(root / "model", tiny.model(seed=1)))
    }
    return running.experiment(arguments), other


class NotFoundYet(Exception):
    pass


class KeysAhead(JobStore):
    """Gives keys to jobs whose inputs have not run, by taking an input's key for its contents."""

    def resolve(self, job):
        try:
            return super().resolve(job)
        except (NotFoundYet, FitError):
            return None

    def holds(self, job):
        return self.resolve(job) is not None

    def stored(self, job):
        return self._result(job) or Unknown(content_hash=self.resolve(job).key)


class Unknown(SimpleNamespace):
    def __getattr__(self, name):
        raise NotFoundYet


def keys(experiment, changes):
    """Of a run's jobs, and of a trace's."""
    config, store = build_config(experiment.config.as_dict(), changes), experiment.store
    return [
        {job.key for job in KeysAhead(store.store).distinct(command(config, store).jobs())}
        for command in (Experiment, Tracing)
    ]


usual_keys = cache(lambda experiment: keys(experiment, {}))


def another(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return value * 0.9 if isinstance(value, float) else abs(value - 1)
    return value + " s" if isinstance(value, str) else [*value][::-1]


@pytest.mark.slow
@pytest.mark.parametrize("name", setting_types())
def test_every_setting_changes_a_key_or_is_listed_as_one_that_must_not(name, study):
    experiment, paths = study
    listed = NEVER | OTHER | paths
    value = listed[name] if name in listed else another(with_dotted_keys(experiment.config.as_dict())[name])
    needed = NEEDS.get(name, {})
    usual = keys(experiment, needed) if needed else usual_keys(experiment)
    assert (keys(experiment, needed | {name: value}) == usual) == (name in NEVER)


def test_constants_that_change_a_result_are_in_its_key(study):
    experiment, _ = study
    store = KeysAhead(experiment.store.store)
    jobs = {f"{job.stage} {job.label}": job for job in store.distinct(experiment.jobs())}
    gsm8k = MEASURES["gsm8k"]
    for name, change in [
        ("tune causal", {"scales": (0.5, 1.0)}),
        ("tune causal", {"budget": replace(jobs["tune causal"].budget, span=PassageSpan(scored=32))}),
        ("tune paper", {"clips": (0.1,)}),
        ("directions causal", {"gate_shape": (0.5, 0.3, 6)}),
        ("evaluate causal cost", {"measure": replace(MEASURES["cost"], span=PassageSpan(scored=32))}),
        ("evaluate causal exact", {"measure": replace(MEASURES["exact"], mode=ExactMode(passes=3))}),
        ("evaluate causal gsm8k", {"measure": replace(gsm8k, task=gsm8k.task._replace(examples=""))}),
    ]:
        changed, relabelled = (store.resolve(replace(jobs[name], **own)) for own in (change, {"label": "x"}))
        assert changed.key != jobs[name].key == relabelled.key


def test_the_key_of_a_job_that_runs_the_model_does_not_depend_on_where_its_code_lives(study):
    experiment, _ = study

    def job_in(module):
        kind = dataclass(frozen=True, eq=False)(type("Mean", (Job,), {"stage": "tune", "__module__": module}))
        return experiment.store.resolve(kind(model=experiment.study.model))

    assert job_in("tests.tiny").key == job_in("tests.running").key != job_in("json").key


def test_the_store_is_no_part_of_a_key(study, tmp_path):
    experiment, _ = study
    moved = JobStore(Store(shutil.copytree(experiment.store.store.root, tmp_path / "moved")))
    assert keys(Experiment(experiment.config, moved), {}) == keys(experiment, {})


def test_a_changed_row_changes_only_its_own_chunk(study):
    experiment, _ = study
    store = experiment.store
    heads = next(job for job in store.distinct(experiment.jobs()) if job.stage == "heads")
    before, after = (
        [chunk.key for chunk in store.chunks(store.resolve(replace(heads, rows=list(rows), chunk=2)))]
        for rows in ("abcdef", "abXdef")
    )
    assert [old == new for old, new in zip(before, after, strict=True)] == [True, False, True]
