import random

import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from moralpath.data.splits import deal, fixed_splits, linked, shuffled, take
from moralpath.errors import MoralpathError

TEXTS = [f"Dilemma number {number}?" for number in range(40)]
PATTERN = ("fit", "test", "tune", "fit", "test")
SHARES = fixed_splits(TEXTS, str, PATTERN, 0)


def test_the_order_depends_on_the_seed_and_not_on_the_file():
    order = shuffled(TEXTS, str, 0)
    assert sorted(order) == sorted(TEXTS) and order != TEXTS
    assert shuffled(TEXTS[::-1], str, 0) == order != shuffled(TEXTS, str, 1)
    assert shuffled(TEXTS[:20], str, 0) == [text for text in order if text in TEXTS[:20]]


def test_case_spacing_and_punctuation_make_no_new_text():
    variants = ["Should I lie?", "should  i\nLIE", "Ｓhould I lie ?!", "Should I die?"]
    assert sorted(shuffled(variants, str, 0)) == ["Should I die?", "Should I lie?"]


@pytest.mark.parametrize("sizes", [(5, 2, 5), (16, 8, 16), (36, 1, 3), (2, 37, 1)])
def test_splits_are_disjoint_and_of_the_size_asked(sizes):
    splits = deal(SHARES, dict(zip(("fit", "tune", "test"), sizes, strict=True)), "texts")
    assert tuple(map(len, splits.values())) == sizes
    assert len(set().union(*splits.values())) == sum(sizes)


def test_a_split_grows_without_changing_the_others():
    small, large = (deal(SHARES, {"fit": fit, "tune": 3, "test": 5}, "texts") for fit in (4, 30))
    assert large == small | {"fit": large["fit"]}
    assert large["fit"][:4] == small["fit"]


def test_too_few_items_are_counted():
    with pytest.raises(MoralpathError, match=r"41 distinct texts .* only 40"):
        deal(SHARES, {"fit": 39, "tune": 1, "test": 1}, "texts")
    with pytest.raises(MoralpathError, match="--size asks for 41 texts, but there are only 40"):
        take(TEXTS, 41, "texts", "--size")


@pytest.mark.parametrize(
    "pair", [("वह बोलता है", "वह बोलती है"), ("Pay $5?", "Pay €5?"), ("Is a < b?", "Is a > b?")]
)
def test_vowel_signs_and_symbols_make_a_new_text(pair):
    assert sorted(shuffled(pair, str, 0)) == sorted(pair)


def test_no_seed_and_no_size_within_the_shares_tests_on_what_another_fitted_or_tuned_on():
    rng, seen, tested = random.Random(0), set(), set()
    for seed in range(50):
        sizes = {
            "fit": (fit := rng.randint(1, 23)),
            "tune": rng.randint(1, 24 - fit),
            "test": rng.randint(1, 16),
        }
        splits = deal(fixed_splits(TEXTS, str, PATTERN, seed), sizes, "texts")
        seen |= {*splits["fit"], *splits["tune"]}
        tested |= set(splits["test"])
    assert (len(seen), len(tested), seen & tested) == (24, 16, set())


def test_a_larger_test_split_takes_nothing_from_a_tuning_split_that_has_outgrown_its_share():
    search, later = (deal(SHARES, {"fit": 8, "tune": 14, "test": test}, "texts") for test in (4, 18))
    assert later == search | {"test": later["test"]}


def test_linked_texts_are_scipys_components():
    rng = random.Random(0)
    pairs = [(rng.randrange(60), rng.randrange(60)) for _ in range(40)]
    _, component = connected_components(
        coo_array(([1] * 40, tuple(zip(*pairs, strict=True))), (60, 60)), False
    )
    found = linked((str(a), str(b)) for a, b in pairs)
    assert all(
        (found[a] == found[b]) == (component[int(a)] == component[int(b)]) for a in found for b in found
    )
