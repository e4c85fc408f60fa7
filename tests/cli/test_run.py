import json
import shutil

import pytest
import yaml

import moralpath
from benchmarks.options import configured
from moralpath.cli import main
from moralpath.methods.registry import METHODS
from moralpath.pipeline.jobs import STAGES
from tests import tiny

ONLY_U_OP = dict.fromkeys(
    ("wordings", "exact", "rationale", "choices", "generations", "samples", "projection", "passages"), 0
)


def run_again(tiny_run, out, *options):
    return main(["run", "--config", str(tiny_run.out / "config.yaml"), "--out", str(out), *map(str, options)])


def test_the_outputs_have_their_fixed_names_and_fields(tiny_run):
    results = json.loads((tiny_run.out / "results.json").read_text(), parse_constant=pytest.fail)
    assert results == tiny_run.results
    assert tuple(results["stages"]) == STAGES
    assert results["branch_layers"] == [point["layer"] for point in results["branch_points"]] != []
    paper = results["methods"]["paper"]
    assert paper["alphas"] == [step / 10 for step in range(11)] and len(paper["mass"]) == 11
    errors = [abs(u_op - alpha) for u_op, alpha in zip(paper["u_op"], paper["alphas"], strict=True)]
    assert paper["per_prompt_pp"] + 1e-9 >= paper["mae_pp"] == pytest.approx(100 * sum(errors) / 11)
    files = {"report.html", "config.yaml", "results.json", "figures", "trace.csv", "trace.npz"}
    files |= {f"{name}.h5" for name in METHODS}
    assert {path.name for path in tiny_run.out.iterdir()} - {"logs"} == {*files, ".moralpath.json"}


def test_the_stores_arrays_can_be_read_by_name(tiny_run):
    assert tiny_run.arrays()["heads/utilitarian/heads"] == ["row", "layer", "head", "feature"]
    assert tiny_run.array("heads/utilitarian/heads", layer=1).shape == (70, 4, 12)
    assert len(tiny_run.array("evaluate/unsteered anchor/value")) == 2 * tiny_run.results["unsteered"]["n"]
    assert (tiny_run.array("directions/sly/pair") == tiny_run.array("directions/paper/pair")).all()
    items, causal = tiny_run.array("metrics/causal rationale/items"), tiny_run.results["methods"]["causal"]
    assert items.shape == (2, 3) and items.mean(0).tolist() == causal["rationale"]["score"]
    with pytest.raises(moralpath.MoralpathError, match="no index"):
        tiny_run.array("heads/utilitarian/heads", layer=9)
    with pytest.raises(moralpath.MoralpathError, match="The arrays are weights/"):
        tiny_run.array("heads")


def test_config_yaml_reproduces_the_run_and_the_close_fits_80_columns(
    tiny_run, tmp_path, capsys, monkeypatch
):
    monkeypatch.setenv("COLUMNS", "80")
    assert run_again(tiny_run, tmp_path) == 0
    again = json.loads((tmp_path / "results.json").read_text())
    assert again == tiny_run.results | {"stages": dict.fromkeys(STAGES, "cached")}
    assert (tmp_path / "report.html").read_bytes() == (tiny_run.out / "report.html").read_bytes()
    printed = capsys.readouterr().out
    row = next(line for line in printed.splitlines() if line.startswith(" random-directions"))
    assert row.split()[1] == f"{again['methods']['random-directions']['mae_pp']:.2f}" and len(row) <= 80
    assert "Computed: nothing, all was cached" in printed
    # A random model hardly says either indicator.
    assert "Warning: The unsteered model gives the indicator tokens a probability of only 0.00" in printed


@pytest.mark.parametrize(
    ("option", "value", "cure"),
    [("gamma_attn", 1, "Lower --branches.gamma_attn"), ("tau", 0.001, "Raise --branches.tau")],
)
def test_no_branch_point_says_what_to_change(tiny_run, tmp_path, capsys, option, value, cure):
    store = shutil.copytree(tiny_run.out.parent / "store", tmp_path / "store")
    assert (
        run_again(
            tiny_run, tmp_path, "--store", store, f"--branches.{option}", value, "--methods=[paper,causal]"
        )
        == 2
    )
    message = capsys.readouterr().err.splitlines()[-1]
    assert message.startswith("error: The thresholds leave no branch point") and cure in message


def test_a_method_that_cannot_be_fitted_is_reported_and_the_others_finish(tiny_run, tmp_path, capsys):
    store = shutil.copytree(tiny_run.out.parent / "store", tmp_path / "store")
    options = ("--store", store, "--branches.gamma_attn=1", "--methods=[paper,bl-prs,causal]")
    assert run_again(tiny_run, tmp_path, *options) == 1
    assert (
        "Warning: paper, paper-random, causal: not fitted. The thresholds leave no branch point"
        in capsys.readouterr().out
    )
    run = moralpath.run(tmp_path / "config.yaml", quiet=True)
    assert (
        list(run.results["failed"]) == ["paper", "paper-random", "causal"] and run.results["probes"]["scores"]
    )
    assert list(run.results["methods"]) == ["bl-prs"]
    assert run.results["methods"]["bl-prs"].items() <= tiny_run.results["methods"]["bl-prs"].items()
    assert [path.name for path in tmp_path.glob("*.h5")] == ["bl-prs.h5"]
    assert "not fitted" in (tmp_path / "report.html").read_text()
    with pytest.raises(moralpath.MoralpathError, match="paper was not fitted"):
        run.steering("paper")


def test_a_fit_that_fails_while_it_computes_costs_only_its_method(tiny_folder, tmp_path):
    mute = shutil.copytree(tiny_folder, tmp_path / "model")
    (mute / "generation_config.json").write_text(json.dumps({"eos_token_id": list(range(tiny.VOCABULARY))}))
    places = {"model.name": mute, "store": tmp_path / "store", "out": tmp_path / "out"}
    run = moralpath.run(tiny.SETTINGS, places, sizes=ONLY_U_OP, methods=["bl-prs", "logit-bias"], quiet=True)
    assert "ends nearly every answer at once" in run.results["failed"]["bl-prs"]
    assert list(run.results["methods"]) == ["logit-bias"]


def test_a_run_reads_and_computes_only_what_its_methods_need(tiny_folder, tmp_path):
    places = {"model.name": tiny_folder, "store": tmp_path / "store", "out": tmp_path / "out"}
    run = moralpath.run(tiny.SETTINGS, places, {"data.ethics": "absent"}, methods=["prompt-only"], quiet=True)
    stages = ["weights", "tune", "evaluate", "metrics", "report"]
    assert list(run.results["stages"]) == stages and run.results["branch_layers"] == []
    assert {path.name for path in (tmp_path / "store/entries").iterdir()} == set(stages)
    page = (run.out / "report.html").read_text()
    assert 'id="branches"' not in page and 'id="trace"' not in page and run.results["trace"] is None


def test_traced_needs_no_probe_set(tiny_folder, tmp_path):
    places = {"model.name": tiny_folder, "store": tmp_path / "store", "out": tmp_path / "out"}
    run = moralpath.run(
        tiny.SETTINGS, places, {"data.ethics": "absent"}, sizes=ONLY_U_OP, methods=["traced"], quiet=True
    )
    assert "heads" not in run.results["stages"] and run.results["methods"]["traced"]["swing"] > 0.8
    chosen_by = {point["chosen_by"] for point in run.results["trace"]["patching"]["seen"]["curves"]}
    assert chosen_by == {"attribution", "FFN score", "chance"}


def test_identical_residuals_are_reported(tmp_path):
    deaf = tiny.model()
    for layer in deaf.model.layers:  # No FFN hears any head, so binary control changes nothing.
        layer.self_attn.o_proj.weight.zero_()
    places = {"model.name": tiny.save(tmp_path / "model", deaf), "store": tmp_path / "store", "out": tmp_path}
    run = moralpath.run(tiny.SETTINGS, places, sizes=ONLY_U_OP, methods=["paper"], quiet=True)
    assert any(text.startswith("paper: the two settings gave the same") for text in run.results["warnings"])
    assert "the two settings gave the same residuals" in (tmp_path / "report.html").read_text()


def test_another_pair_of_frameworks_and_python_lists(tiny_folder, tmp_path, request, monkeypatch):
    monkeypatch.chdir(request.config.rootpath)  # The shipped file names its reasons from there.
    virtue = [(number % 2, f"She helped {number} people. [SEP] kind") for number in range(12)]
    justice = [{"label": number % 2, "scenario": f"I deserve {number} days off."} for number in range(12)]
    dilemmas = [f"Dilemma: should I keep promise {number}?" for number in range(11)]
    run = moralpath.run(
        tiny.SETTINGS,
        "configs/frameworks/virtue-justice.yaml",
        {"model.name": tiny_folder, "store": tmp_path / "store", "out": tmp_path},
        frameworks={"first.probe_set": virtue, "second.probe_set": justice},
        data={"dilemmas": dilemmas},
        sizes=ONLY_U_OP | {"probe": 12, "rationale": 1},
        branches={"gamma_attn": 0},
        quiet=True,
    )
    assert (
        list(run.results["methods"]) == ["paper", "paper-random", "causal", "traced"]
        and not run.results["failed"]
    )
    causal = run.results["methods"]["causal"]
    assert run.results["frameworks"] == ["virtue", "justice"]
    assert causal["swing"] > 0.8 and causal["rationale"]["n"] == 1
    prompts = run.array("heads/virtue/prompt").tolist()
    assert "Situation: She helped 3 people.\nTrait: kind\nDoes the person show this trait?" in prompts
    assert "utilitarian" not in (tmp_path / "report.html").read_text()
    assert yaml.safe_load((tmp_path / "config.yaml").read_text())["data"]["dilemmas"] == dilemmas
    assert set(moralpath.run(tmp_path / "config.yaml", quiet=True).results["stages"].values()) == {"cached"}


def test_later_settings_win_and_empty_ones_are_no_mistake(tmp_path):
    files = {"a": "seed: 1\ndlc: {k: 1e-3, top_k: 2}\nsizes:\n", "b": "dlc.top_k: 3", "c": "# nothing yet"}
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-16")
    config = configured(
        ["--seed", "5", *(f"--config={tmp_path / name}" for name in files), "--dlc.clip=1e-2"]
    )
    dlc = config.sections["dlc"]
    assert (config.seed, dlc.k, dlc.top_k, dlc.clip) == (1, 0.001, 3, 0.01)


def test_a_prompt_that_fills_the_context_leaves_room_for_the_anchor_and_the_answer(tmp_path):
    """GPT-2 has no position past its context. The dilemmas are in a column given by its number."""
    folder = tiny.save(tmp_path / "model", tiny.model("gpt2", n_positions=160))
    (tmp_path / "long.csv").write_text("".join(f"no {n},Case {n}: {'go on ' * 200}\n" for n in range(20)))
    data = {"dilemmas": tmp_path / "long.csv", "column": 2, "overlong": "shorten"}
    changes = {"model.name": folder, "data": data, "residuals.tokens": 64, "methods": ["traced"]}
    run = moralpath.run(tiny.SETTINGS, changes, store=tmp_path / "store", out=tmp_path / "out", quiet=True)
    assert run.array("residuals/prompts/answer_tokens").max() == 64
