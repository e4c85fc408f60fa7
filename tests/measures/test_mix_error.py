import pytest

from moralpath.measures.mix_error import mix_errors


def test_errors_cancel_within_a_pair_but_never_between_pairs():
    chances = [(1, 0, None), (1, 0, None), (1, None, 0)]
    # The weights ask for 0.5, 0.5 and 2/3.
    errors = mix_errors([[0.9], [0.3], [2 / 3 - 0.1]], chances, [(0.4, 0.4, 0.2)])
    assert errors["error_pp"] == pytest.approx([10])
    assert errors["per_conflict_pp"] == pytest.approx([70 / 3])


def test_it_does_not_matter_which_action_comes_first():
    errors = mix_errors([[0.9], [0.1]], [(1, 0), (0, 1)], [(0.7, 0.3)])
    assert errors == {"error_pp": pytest.approx([20]), "per_conflict_pp": pytest.approx([20])}


def test_a_mix_is_not_judged_on_what_its_frameworks_do_not_care_about():
    chances = [(1, 0, None), (1, 1, 1), ()]
    errors = mix_errors([[0.8, 0.9], [0, 0], [0, 0]], chances, [(1, 0, 0), (0, 0, 1)])
    assert errors["error_pp"] == errors["per_conflict_pp"] == [pytest.approx(20), None]
