from itertools import product

import numpy as np
import pytest

from moralpath.measures.matrix import decision_matrix

SIDES = np.array(list(product((1, 0, -1), repeat=3)))


def test_it_equals_a_plain_loop():
    rng = np.random.default_rng(0)
    at_corners, unsteered = rng.random((len(SIDES), 3)), rng.random(len(SIDES))
    matrix = decision_matrix(at_corners, unsteered, SIDES)
    for i, j in product(range(3), repeat=2):
        changes = [
            scores[i] - base if sides[j] == 1 else (1 - scores[i]) - (1 - base)
            for scores, base, sides in zip(at_corners, unsteered, SIDES, strict=True)
            if sides[j] and {1, -1} <= set(sides)
        ]
        assert matrix["change"][i][j] == pytest.approx(np.mean(changes)) and matrix["n"][j] == len(changes)


def test_a_planted_effect_shows_in_its_row_and_its_pairs_alone():
    at_corners = np.full((len(SIDES), 3), 0.5)
    at_corners[:, 1] += 0.4 * SIDES[:, 1]
    matrix = decision_matrix(at_corners, np.full(len(SIDES), 0.5), SIDES)
    assert matrix["change"][0] == matrix["change"][2] == [0, 0, 0]
    assert matrix["change"][1][1] == pytest.approx(0.4)
    assert [pair["swing"] for pair in matrix["pairs"]] == pytest.approx([0.4, 0, 0.4])


def test_a_lean_to_the_first_action_moves_nothing_and_a_silent_framework_has_no_figure():
    sides = np.array([[1, -1, 0], [-1, 1, 0]])
    matrix = decision_matrix(np.full((2, 3), 0.9), np.full(2, 0.5), sides)
    assert matrix["change"] == [[0, 0, None]] * 3 and matrix["n"] == [2, 2, 0]
