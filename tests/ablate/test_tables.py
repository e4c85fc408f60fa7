from moralpath.ablate.running import widest_gap
from moralpath.ablate.tables import text_tables
from tests.ablate.made_up import outcomes
from tests.report import synthetic


def labels(table):
    return [row[: table.labels] for row in (table.headings, *table.rows)]


def test_reference_rows_come_once_and_a_cells_own_always():
    same = synthetic.results() | {"methods": {"paper": synthetic.subject("paper", 0.1)}}
    other = same | {"poles": synthetic.calibration(0.5, [0.0, 1.0])}
    axes = {"methods": ["paper"], "seed": [0], "branches.tau": [0.1, 0.2, 0.3, 0.4]}
    assert labels(text_tables(outcomes(axes, [same, same, other, None]), intervals=False)[0]) == [
        ["cell", "method", "tau"],
        ["–", "unsteered", "–"],
        ["–", "binary", "–"],
        ["1", "paper", "0.1"],
        ["2", "paper", "0.2"],
        ["3", "binary", "0.3"],
        ["3", "paper", "0.3"],
    ]


def test_the_best_cell_has_the_widest_gap_the_right_way_round_and_keeps_the_mass():
    poles = [(0.1, 0.9), (0.9, 0.3), (-0.8, 0.9), (0.4, 0.46)]
    results = [{"poles": {"swing": s, "least_mass": m}, "unsteered": {"least_mass": 0.5}} for s, m in poles]
    searched = outcomes({"seed": [1, 2, 3, 4, 5]}, [*results, None])
    assert [widest_gap(searched, floor).number for floor in (0.5, 0.9, 1)] == [2, 4, 1]
    assert widest_gap(searched[1:2], 0.9) is None
