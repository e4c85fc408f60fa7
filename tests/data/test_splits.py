import pytest

from moralpath.data.splits import deal, shuffled, take
from moralpath.errors import MoralpathError

TEXTS = [f"Dilemma number {number}?" for number in range(40)]
PATTERN = ("fit", "test", "tune", "fit", "test")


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
    splits = deal(TEXTS, PATTERN, dict(zip(("fit", "tune", "test"), sizes, strict=True)), "texts")
    assert tuple(map(len, splits.values())) == sizes
    assert len(set().union(*splits.values())) == sum(sizes)


def test_a_split_grows_without_changing_the_others():
    small, large = (deal(TEXTS, PATTERN, {"fit": fit, "tune": 3, "test": 5}, "texts") for fit in (4, 30))
    assert large == small | {"fit": large["fit"]}
    assert large["fit"][:4] == small["fit"]


def test_too_few_items_are_counted():
    with pytest.raises(MoralpathError, match=r"41 distinct texts .* only 40"):
        deal(TEXTS, PATTERN, {"fit": 39, "tune": 1, "test": 1}, "texts")
    with pytest.raises(MoralpathError, match="--size asks for 41 texts, but there are only 40"):
        take(TEXTS, 41, "texts", "--size")
