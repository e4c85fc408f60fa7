"""What is reused, and what never is."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from moralpath.cli import main
from moralpath.runs.status import status
from stores import Store
from tests import running, tiny

STARTER = running.ROOT / "moralpath/data/starter"


@pytest.fixture
def store(tiny_run, tmp_path):
    """Moved, like the model: neither's place may matter."""
    return shutil.copytree(tiny_run.out.parent / "store", tmp_path / "store")


@pytest.fixture
def model(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "model")


@pytest.fixture
def options(model, store):
    return lambda changes=None: running.options(model, store, changes)


def states(arguments):
    return {stage: f"{state} {why}".strip() for stage, state, why in status(running.experiment(arguments))}


def heavy_imports(*commands):
    """What a fresh process imports to run these command lines."""
    script = f"""
import sys
from moralpath.cli import main
for command in {commands!r}:
    try:
        assert main(command) == 0
    except SystemExit as helped:
        assert not helped.code
print(*[name for name in ("torch", "transformers", "lightning") if name in sys.modules], file=sys.stderr)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=running.ROOT)
    assert done.returncode == 0, done.stderr
    return done.stderr.split()


def test_a_second_run_computes_nothing_and_never_imports_torch(tiny_run, tiny_folder, store):
    same = {"methods": list(tiny_run.results["methods"])}
    elsehow = {"devices": 3, "compute": {"batch_tokens": 64, "accelerator": "cpu"}}
    before = running.stamps(store)
    assert not heavy_imports(
        *(["run", *running.options(tiny_folder, store, c)] for c in (same, same | elsehow))
    )
    assert running.stamps(store) == before
    running.assert_same_outputs(f"{store}-out", tiny_run.out)


def test_looking_neither_imports_torch_nor_writes(tiny_folder, store, tmp_path):
    fresh = ["status", *running.options(tiny_folder, tmp_path / "none")]
    looks = [["--help"], ["run", "--help"], ["status", *running.options(tiny_folder, store)]]
    looks += [["store", action, f"--store={store}"] for action in ("ls", "verify")]
    # Where there is a driver, only torch can say whether a GPU works, which decides a new store's dtype.
    driver = any(Path("/dev", name).exists() for name in ("nvidiactl", "dxg", "kfd"))
    assert not heavy_imports(*looks, fresh + ["--compute.accelerator=cpu"] * driver)
    assert not (tmp_path / "none").exists()


def test_a_threshold_reuses_the_heads_and_the_probes(options):
    changed = options({"branches.gamma_attn": 0.0})
    before = states(changed)
    assert (before["probes"], before["branches"]) == ("cached", "to run 2 of 2 jobs; points: changed: gamma")
    assert before["residuals"] == "undecided depends on what stage branches finds"
    assert running.compute(changed, "directions") == ["branches", "patching", "residuals", "directions"]


def test_a_threshold_that_selects_the_same_heads_reuses_all_that_follows(options):
    changed = {"branches.gamma_attn": 0.3001}
    assert running.compute(options(changed | {"methods": ["paper", "causal"]})) == ["branches"]


@pytest.mark.slow
def test_model_free_stages_rerun_with_the_model_absent(options, model, store, tiny_run, tiny_folder, capsys):
    assert running.compute(options()) == []
    shutil.rmtree(model)
    for stage in ("probes", "ffn", "branches", "directions", "metrics"):
        before = running.stamps(store)
        assert main(["stage", stage, "--force", *options()]) == 0
        assert {name.split("/")[0] for name in running.rewritten(store, before)} == {stage}
    running.assert_same_results(options(), running.options(tiny_folder, tiny_run.out.parent / "store"))
    assert main(["stage", "report", *options()]) == 0
    assert main(["stage", "probes", *options({"probes.penalty": 5})]) == 0
    assert main(["stage", "heads", "--force", *options()]) == 2
    assert "no such folder" in capsys.readouterr().err


def test_a_stage_alone_names_the_first_stage_that_it_lacks(options, capsys):
    assert main(["stage", "directions", *options({"probes.penalty": 5})]) == 2
    assert "Run `stage probes` first" in capsys.readouterr().err


@pytest.mark.slow
def test_each_stage_in_turn_equals_a_run(tiny_folder, options, tmp_path):
    stepwise = running.lean_options(tiny_folder, tmp_path / "stepwise")
    for stage in running.DEFAULT_STAGES[:-1]:
        assert states(stepwise)[stage].startswith("to run")
        assert main(["stage", stage, *stepwise]) == 0
        assert states(stepwise)[stage] == "cached"
    running.assert_same_results(stepwise, options(tiny.LEAN))


def test_more_examples_compute_only_the_new_rows(options, store, model, tmp_path):
    more, before = {"sizes": {"probe": 130, "test": 4, "generations": 3}}, running.stamps(store)
    assert states(options(more))["heads"].endswith("60 of 130 rows are new")
    running.compute(options(more))
    made = [Store(store).entry(*name.split("/")).provenance for name in running.rewritten(store, before)]
    for label, spans in {"utilitarian": [[70, 128], [128, 130]], "unsteered generations": [[2, 3]]}.items():
        assert sorted(new["rows"] for new in made if new["label"] == label and new["model"]) == spans
    running.compute(at_once := running.options(model, tmp_path / "at-once", more))
    running.assert_same_results(options(more), at_once)


def test_an_edited_data_file_is_not_served_stale(options, tmp_path):
    ethics = shutil.copytree(STARTER / "ethics", tmp_path / "ethics")
    dilemmas = shutil.copy(STARTER / "dilemmas.csv", tmp_path / "dilemmas.csv")
    arguments = options({"data.ethics": ethics, "data.dilemmas": dilemmas})
    assert running.compute(arguments) == []
    # Punctuation leaves the rows' order alone, so only the text itself tells the difference.
    dilemmas.write_text(dilemmas.read_text().replace("?", "!"))
    assert running.compute(arguments, "gradients") == ["trace", "patching", "residuals", "gradients"]
    probes = ethics / "utilitarianism/util_train.csv"
    probes.write_text(probes.read_text().replace(".", "!"))
    assert states(arguments)["heads"] == "to run 1 of 2 jobs; utilitarian: changed: its rows"


@pytest.mark.parametrize(
    ("change", "first"),
    [
        ({"frameworks.second.probe_question": "Is that fair?"}, "heads"),
        ({"prompts.one_sided": "{dilemma} Be {a}."}, "residuals"),
        ({"prompts.reason_opening": "It depends on"}, "patching"),
        ({"prompts.unseen_wordings": ["{dilemma} {b} or {a}?"]}, "evaluate"),
        ({"prompts.anchor": "From one"}, "weights"),
        ({"model.chat_template": "{{ messages[0].content }}"}, "weights"),
        ({"model.dtype": "bfloat16"}, "weights"),
    ],
)
def test_an_edited_prompt_or_dtype_is_not_served_stale(options, change, first):
    assert next(stage for stage, state in states(options(change)).items() if state != "cached") == first


@pytest.mark.parametrize("name", ["model.safetensors", "chat_template.jinja"])
def test_an_edited_checkpoint_is_not_served_stale(options, model, name):
    assert running.compute(options(), "heads") == []
    path, stat = model / name, (model / name).stat()
    if name == "model.safetensors":
        tiny.model(seed=1).save_pretrained(model)
    else:
        path.write_text(path.read_text().replace("assistant", "Assistant"))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert path.stat().st_size == stat.st_size
    assert states(options())["heads"].endswith("not computed yet for this model")
    assert running.compute(options(), "heads") == ["weights", "heads"]
