import csv
import json
import shutil
from contextlib import redirect_stdout
from io import StringIO
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from moralpath.cli import main
from moralpath.pipeline import model_cache
from moralpath.runs.scheduling import Scheduler
from tests import tiny

UNUSED = ("wordings", "exact", "rationale", "choices", "generations", "samples", "projection", "passages")
ALWAYS_WRITTEN = (".json", ".csv", "-seeds.csv")


def ablate(root, grid, *options):
    """The exit status, what was printed, the models that were loaded, and the cells."""
    base = tiny.SETTINGS | {"store": str(root / "store"), "out": str(root / "out")}
    base |= {"methods": ["binary"], "sizes": base["sizes"] | dict.fromkeys(UNUSED, 0)}
    (root / "grid.yaml").write_text(yaml.safe_dump(grid | {"base": base}, sort_keys=False))
    loaded, load, printed = [], model_cache.load_model, StringIO()
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(printed):
        patch.setenv("COLUMNS", "80")
        patch.setattr(model_cache, "load_model", lambda spec, *rest: loaded.append(spec) or load(spec, *rest))
        status = main(["ablate", "--config", str(root / "grid.yaml"), *map(str, options)])
    path = root / "out" / "ablation.json"
    cells = json.loads(path.read_text()) if path.exists() else None
    return SimpleNamespace(status=status, printed=printed.getvalue(), loaded=loaded, cells=cells)


def computed(cell):
    return [stage for stage, state in cell["results"]["stages"].items() if state == "computed"]


@pytest.fixture(scope="module")
def search(tiny_folder, tmp_path_factory):
    """Two models, a threshold that fails between two that work, and a follow-up."""
    root = tmp_path_factory.mktemp("search")
    models = [str(tiny_folder), str(tiny.save(root / "other", tiny.model(seed=1)))]
    grid = {
        "grid": {"branches.gamma_attn": [0, 1, 0.3], "model.name": models},
        "best": {"mass": 0, "then": {"methods": ["sly"]}},
    }
    options = ("--evaluate.split", "tune", "--format", "markdown", "latex")
    done = ablate(root, grid, *options)
    return SimpleNamespace(root=root, models=models, grid=grid, options=options, **vars(done))


def test_each_model_is_loaded_once_and_its_stages_are_shared(search):
    assert [spec.settings.name for spec in search.loaded] == search.models
    assert ["heads" in computed(cell) for cell in search.cells if cell["results"]] == [True, False, False] * 2
    assert computed(search.cells[2]) == ["branches", "evaluate", "metrics"]


def test_a_failed_cell_is_named_and_the_others_go_on(search):
    assert search.status == 1
    assert [cell["cell"] for cell in search.cells if cell["error"]] == [2, 6]
    name = f"branches.gamma_attn=1, model.name={search.models[0]}"
    assert f"Cell 2 failed ({name}): The thresholds leave no branch point" in search.printed


def test_each_models_best_cell_is_followed_up_on_the_test_split(search):
    for first, _, third, then in (search.cells[:4], search.cells[4:]):
        best = max(first, third, key=lambda cell: cell["results"]["poles"]["swing"])
        assert then["follows"] == best["cell"]
        assert then["settings"] == best["settings"] | {"methods": "sly", "evaluate.split": "test"}
        assert (best["results"]["split"], then["results"]["split"]) == ("tune", "test")
        assert f"The widest gap between the poles is in cell {best['cell']}" in search.printed


def test_each_warning_is_printed_once_with_its_cells(search):
    warnings = {cell["cell"]: cell["results"]["warnings"] for cell in search.cells if cell["results"]}
    distinct = {warning for listed in warnings.values() for warning in listed}
    assert 0 < len(distinct) < sum(map(len, warnings.values()))
    for warning in distinct:
        cells = ", ".join(str(number) for number, listed in warnings.items() if warning in listed)
        (line,) = (line for line in search.printed.splitlines() if line.endswith(f"): {warning}"))
        assert line in (f"Warning (cell {cells}): {warning}", f"Warning (cells {cells}): {warning}")


def test_a_smaller_grid_clears_the_earlier_ones_files_but_not_the_users(search, tmp_path):
    out = shutil.copytree(search.root / "out", tmp_path / "out")
    (out / "cells/4/notes.txt").write_text("Mine.")
    options = ("--store", search.root / "store", "--model.name", search.models[0], "--evaluate.split", "tune")
    assert ablate(tmp_path, {"grid": {"branches.gamma_attn": [0]}}, *options).status == 0
    assert {path.name for path in out.glob("ablation*")} == {f"ablation{end}" for end in ALWAYS_WRITTEN}
    assert list(out.glob("cells/[2-8]/[!.]*.*")) == [out / "cells/4/notes.txt"]


def test_a_grid_whose_files_put_one_text_on_both_sides_is_refused(tiny_folder, tmp_path, capsys):
    """A file of requests has other shares than a file of dilemmas, so some of its texts change sides."""
    path = tmp_path / "texts.txt"
    path.write_text("".join(f"Should I keep promise {n}?\n" for n in range(200)))
    grid = {"grid": {"data.dilemmas": [str(path), "starter"], "data.requests": ["starter", str(path)]}}
    options = ("--model.name", tiny_folder, "--sizes.fit", 40, "--sizes.test", 40, "--dry-run")
    assert ablate(tmp_path, grid, *options).status == 2
    assert "test rows of this grid would also be fitted" in capsys.readouterr().err


def test_every_file_holds_the_same_figures(search):
    out, sly = search.root / "out", search.cells[3]["results"]["methods"]["sly"]
    rows = csv.DictReader((out / "ablation.csv").read_text().splitlines())
    rows = [row for row in rows if (row["cell"], row["method"], row["metric"]) == ("4", "sly", "u_op")]
    assert [float(row["value"]) for row in rows] == sly["u_op"]
    assert [row["low"] or None for row in rows] == sly["u_op_ci"] == [None] * 11  # Three items give none.
    assert {row["model.name"] for row in rows} == {search.models[0]}
    for text in (search.printed, (out / "ablation.md").read_text(), (out / "ablation.tex").read_text()):
        assert f" {sly['mae_pp']:.2f} " in text
    assert yaml.safe_load((out / "cells/4/config.yaml").read_text())["out"] == str(out / "cells/4")
    assert (out / "cells/4/sly.h5").exists()


def test_a_second_run_computes_nothing_and_says_so_first(search):
    again = ablate(search.root, search.grid, *search.options)
    assert again.loaded == [] and not any(computed(cell) for cell in again.cells if cell["results"])
    preview = again.printed.partition("Overview")[0]
    assert (preview.count("nothing"), preview.count("will fail")) == (4, 2)


def test_a_search_with_no_winner_says_so(search, tmp_path):
    grid = {"grid": {"branches.gamma_attn": [0, 0.3]}, "best": {"mass": 1, "then": {"methods": ["sly"]}}}
    options = ("--store", search.root / "store", "--model.name", search.models[0], "--evaluate.split", "tune")
    done = ablate(tmp_path, grid, *options)
    assert done.status == 1 and "No cell kept 100% of the indicator mass" in done.printed
    assert [bool(cell["results"]) for cell in done.cells] == [True, True, False]


def test_a_search_whose_cells_all_fail_does_not_blame_the_mass(search, tmp_path):
    grid = {"grid": {"branches.gamma_attn": [1], "branches.tau": [0.4]}, "best": {}}
    options = ("--store", search.root / "store", "--model.name", search.models[0], "--evaluate.split", "tune")
    assert ablate(tmp_path, grid, *options).cells[-1]["error"].startswith("Every cell of the search failed")


def test_a_follow_up_with_too_little_data_shows_before_the_search(tiny_folder, tmp_path):
    grid = {"best": {"then": {"sizes.probe": [12, 999]}}}
    shown = ablate(tmp_path, grid, "--model.name", tiny_folder, "--evaluate.split", "tune", "--dry-run")
    assert shown.printed.count("will fail") == 1 and "asks for 999" in shown.printed


def test_a_dry_run_only_shows_the_cells(tiny_folder, tmp_path):
    shown = ablate(tmp_path, {"grid": {"seed": [3, 4]}}, "--model.name", tiny_folder, "--dry-run")
    assert shown.status == 0 and [path.name for path in tmp_path.iterdir()] == ["grid.yaml"]
    assert ["seed=4", "weights", "and", "later", "stages"] in map(str.split, shown.printed.splitlines())


def test_seeds_share_a_row_and_a_curve(tiny_folder, tmp_path):
    grid = {"grid": {"methods": ["logit-bias"], "seed": [0, 1]}}
    sizes = [f"--sizes.{name}=2" for name in ("rationale", "passages", "choices", "chats")]
    sizes.append("--sizes.obvious=0")  # A random model fails those, and would have its decisions skipped.
    done = ablate(tmp_path, grid, "--model.name", tiny_folder, *sizes)
    errors = [cell["results"]["methods"]["logit-bias"]["mae_pp"] for cell in done.cells]
    assert f" {np.mean(errors):.2f} ± {np.std(errors, ddof=1):.2f} " in done.printed
    written = {path.name for path in (tmp_path / "out").iterdir()}
    assert written >= {"ablation-seeds.csv", "swing-against-kl.png", "swing-against-kl.pdf"}
    assert "decisions-against-kl.png" in written


def test_a_bug_costs_one_cell_and_an_interruption_none(search, tmp_path, monkeypatch):
    shutil.copytree(search.root / "store", tmp_path / "store")
    grid, options = {"grid": {"sizes.test": [1, 2, 4]}}, ("--model.name", search.models[0])
    faults, through = [None, ZeroDivisionError("oops"), KeyboardInterrupt()], Scheduler.through

    def faulty(running, last):
        if faults and (fault := faults.pop(0)):
            raise fault
        through(running, last)

    monkeypatch.setattr(Scheduler, "through", faulty)
    stopped = ablate(tmp_path, grid, *options)
    assert stopped.status == 130
    assert [cell["error"] for cell in stopped.cells] == [None, "ZeroDivisionError: oops"]
    resumed = ablate(tmp_path, grid, *options)
    assert resumed.status == 0
    assert [bool(computed(cell)) for cell in resumed.cells] == [False, True, True]
