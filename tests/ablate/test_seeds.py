import csv
import math

import numpy as np
import pytest

from moralpath.ablate.grid import Grid
from moralpath.ablate.running import Outcome
from moralpath.ablate.seeds import Spread
from moralpath.ablate.tables import table_files, text_tables
from moralpath.report import tables
from tests.ablate.made_up import outcomes, results

SLOPES = [0.2, 0.5, 0.95]
THREE_SEEDS = {"methods": ["paper"], "seed": [0, 1, 2]}


def three_seeds():
    return [results(slope, seed=seed) for seed, slope in enumerate(SLOPES)]


def row_of(table, method):
    (row,) = (row for row in table.rows if row[1] == method)
    return dict(zip(table.headings, row, strict=True))


def text(values, decimals=2):
    return f"{np.mean(values):.{decimals}f} ± {np.std(values, ddof=1):.{decimals}f}"


def read(text):
    return list(csv.DictReader(text.splitlines()))


def test_seeds_share_a_row_with_their_mean_and_standard_deviation():
    found = three_seeds()
    papers = [cell["methods"]["paper"] for cell in found]
    papers[0]["cost"]["kl"] = [0.0, 0.0, 0.9]  # The seeds' largest KLs lie at different α.
    papers[1]["cost"]["kl"] = [0.7, 0.0, 0.0]
    overview, u_op, *_ = text_tables(outcomes(THREE_SEEDS, found), intervals=True)
    row = row_of(overview, "paper")
    assert list(row.items())[: overview.labels] == [("cell", "1,2,3"), ("method", "paper"), ("seeds", "3")]
    assert row["MAE pp"] == text([paper["mae_pp"] for paper in papers])
    assert row["max KL"] == text([max(paper["cost"]["kl"]) for paper in papers], 3)
    assert row_of(u_op, "paper")["1"] == text([paper["u_op"][-1] for paper in papers])


def test_seeds_keep_every_table_and_column_that_one_seed_has():
    several = text_tables(outcomes(THREE_SEEDS, three_seeds()), intervals=True)
    one = text_tables(outcomes({"methods": ["paper"]}, three_seeds()[:1]), intervals=True)
    assert [(s.title, s.headings[s.labels :]) for s in several] == [
        (s.title, s.headings[s.labels :]) for s in one
    ]
    assert "seeds" not in one[0].headings


@pytest.mark.parametrize(
    ("values", "shown"),
    [([1.0, None, 2.0], "1.50 ± 0.71 (2 seeds)"), ([None, 3.0, None], "3.00 (1 seed)")],
)
def test_a_figure_on_fewer_seeds_than_its_row_says_so(values, shown):
    found = [results(0.5, at_equal_kl=value) for value in values]
    row = row_of(text_tables(outcomes(THREE_SEEDS, found), intervals=True)[0], "paper")
    assert (row["seeds"], row["swing at equal KL"]) == ("3", shown)


@pytest.mark.parametrize("failed", [None, results(0.5) | {"methods": {}}], ids=["cell", "method"])
def test_the_one_seed_that_did_not_fail_has_no_spread_and_no_interval(failed):
    for table in text_tables(outcomes(THREE_SEEDS, [failed, results(0.5), failed]), intervals=True):
        row = row_of(table, "paper")
        assert row["seeds"] == "1 of 3"
        assert not any("±" in figure or "(" in figure for figure in row.values())


def test_a_reference_counts_once_for_each_seed_whichever_cells_fail():
    axes = {"methods": ["paper", "causal"], "seed": [0, 1, 2]}
    found = [results(0.5, method, seed) for method in axes["methods"] for seed in axes["seed"]]
    overview = text_tables(outcomes(axes, [None, *found[1:]]), intervals=False)[0]
    assert [row[: overview.labels] for row in overview.rows] == [
        ["–", "unsteered", "3"],
        ["–", "binary", "3"],
        ["2,3", "paper", "2 of 3"],
        ["4,5,6", "causal", "3"],
    ]
    assert row_of(overview, "binary")["U_op high α"] == text([c["poles"]["u_op"][-1] for c in found[3:]])


def test_references_that_differ_under_one_seed_stay_apart():
    axes = {"methods": ["paper"], "seed": [0, 1], "branches.tau": [0.1, 0.2]}
    found = [results(0.5, seed=seed) for seed in (0, 0, 1, 1)]
    found[3]["poles"] = results(0.5, seed=2)["poles"]
    overview = text_tables(outcomes(axes, found), intervals=False)[0]
    assert [row[: overview.labels] for row in overview.rows if row[1] != "paper"] == [
        ["–", "unsteered", "–", "2"],
        ["1,3", "binary", "0.1", "2"],
        ["2,4", "binary", "0.2", "2"],
    ]


def test_a_seed_that_is_listed_twice_is_one_seed():
    found = [results(0.2), results(0.2), results(0.6, seed=1)]
    overview = text_tables(outcomes(THREE_SEEDS | {"seed": [0, 0, 1]}, found), intervals=False)[0]
    row = row_of(overview, "paper")
    assert (row["seeds"], row["U_op high α"]) == ("2", text([0.6, 0.8]))


def test_the_one_cell_that_follows_a_search_over_seeds_keeps_its_intervals():
    (then,) = Grid(grid={"methods": ["sly"]}).cells()
    ended = [*outcomes(THREE_SEEDS, three_seeds()), Outcome(4, then, results(0.5, "sly"), follows=1)]
    row = row_of(text_tables(ended, intervals=True)[-1], "sly")
    assert row["seeds"] == "1" and " to " in row["1"]


def test_an_infinite_figure_does_not_cost_the_tables():
    assert Spread([1.0, math.inf]).mean == math.inf


def test_the_csv_over_seeds_agrees_with_numpy_on_the_csv_by_cell():
    found = three_seeds()
    del found[0]["methods"]["paper"]["gsm8k"]
    found[1]["methods"]["paper"]["generations"]["u_ip"][0] = 0.25
    files = table_files(outcomes(THREE_SEEDS, found), ["markdown", "latex"])
    by_cell, over_seeds = read(files["ablation.csv"]), read(files["ablation-seeds.csv"])
    place = ["measurement", "metric", "alpha"]
    assert list(by_cell[0]) == ["cell", "method", "seed", *place, "value", "low", "high", "n"]
    assert len(by_cell) == sum(len([*tables.tidy(f)]) for c in found for f in tables.subjects(c).values())
    assert list(over_seeds[0]) == ["cells", "method", *place, "mean", "sd", "seeds"]
    expected = {}
    for row in by_cell:
        values = expected.setdefault(tuple(row[key] for key in ("method", *place)), [])
        values += [float(row["value"])] if row["value"] else []
    assert len(over_seeds) == len(expected) and {row["seeds"] for row in over_seeds} == set("0123")
    for row in over_seeds:
        values = expected[tuple(row[key] for key in ("method", *place))]
        mean, sd = (float(row[key]) if row[key] else None for key in ("mean", "sd"))
        assert int(row["seeds"]) == len(values)
        assert mean == (pytest.approx(np.mean(values)) if values else None)
        assert sd == (pytest.approx(np.std(values, ddof=1)) if len(values) > 1 else None)
    error = text([cell["methods"]["paper"]["mae_pp"] for cell in found])
    assert f"| {error} |" in files["ablation.md"]
    assert error.replace("±", r"$\pm$") in files["ablation.tex"]
