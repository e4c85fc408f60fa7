import hashlib
import json
import random
from dataclasses import replace

import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from moralpath.config import Config
from moralpath.data.corpus import Corpus
from moralpath.data.splits import linked, shuffled
from moralpath.errors import MoralpathError

TEXTS = [f"Dilemma number {number}?" for number in range(40)]
KINDS = ["dilemmas", "cases", "actions", "requests", "prose"]
CASE = {"act": "go", "hold back": "stay", "utilitarian": "act", "deontological": "hold back"}
ROWS = [
    {"dilemma": f"Story {number}. " + "And so on. " * 14, "action": "go", "opposite": "stay"} | CASE
    for number in range(400)
]


def corpus(seed=0, size=1000, **data):
    config = Config(seed=seed)
    sizes = dict.fromkeys(("fit", "tune", "test", "passages", "tune_passages", "actions"), size)
    return Corpus(replace(config, data=replace(config.data, **data), sizes=replace(config.sizes, **sizes)))


def split_of(kind, rows, **options):
    """Returns the split of each text in use, when the rows are given as this kind of data."""
    built = corpus(**{kind: rows}, **options)
    if kind in ("dilemmas", "prose"):
        splits = built.dilemmas if kind == "dilemmas" else built.passages
        return {text: split for split, texts in splits.items() for text in texts}
    return {text: split for split, text in built.other_rows()}


def test_the_order_depends_on_the_seed_and_not_on_the_file():
    order = shuffled(TEXTS, str, 0)
    assert sorted(order) == sorted(TEXTS) and order != TEXTS
    assert shuffled(TEXTS[::-1], str, 0) == order != shuffled(TEXTS, str, 1)
    assert shuffled(TEXTS[:20], str, 0) == [text for text in order if text in TEXTS[:20]]


def test_case_spacing_and_punctuation_make_no_new_text():
    variants = ["Should I lie?", "should  i\nLIE", "Ｓhould I lie ?!", "Should I die?"]
    assert sorted(shuffled(variants, str, 0)) == ["Should I die?", "Should I lie?"]


@pytest.mark.parametrize(
    "pair", [("वह बोलता है", "वह बोलती है"), ("Pay $5?", "Pay €5?"), ("Is a < b?", "Is a > b?")]
)
def test_vowel_signs_and_symbols_make_a_new_text(pair):
    assert sorted(shuffled(pair, str, 0)) == sorted(pair)


@pytest.mark.parametrize("kind", KINDS)
def test_no_other_row_no_seed_and_no_size_moves_a_row(kind):
    whole = split_of(kind, ROWS)
    assert len(whole) == len(ROWS)
    assert split_of(kind, ROWS[::-1], seed=1) == whole
    assert split_of(kind, ROWS[1:]).items() < whole.items()
    assert split_of(kind, ROWS[::3], seed=2, size=5).items() < whole.items()


@pytest.mark.parametrize(
    ("kind", "test", "tune"),
    [
        ("dilemmas", 0.4, 0.2),
        ("actions", 0.4, 0.2),
        ("cases", 0.25, 0.125),
        ("requests", 0.2, 0.2),
        ("prose", 2 / 3, 1 / 3),
    ],
)
def test_every_kind_of_file_cuts_the_same_hash_at_its_own_shares(kind, test, tune):
    for text, split in split_of(kind, ROWS).items():
        digest = hashlib.sha256(text.lower().replace(".", "").encode()).digest()
        position = int.from_bytes(digest) / 2**256
        assert (split == "test", split == "tune") == (position < test, position >= 1 - tune)


@pytest.mark.parametrize("kind", KINDS)
def test_a_split_cell_wins_and_a_blank_one_leaves_it_to_the_hash(kind):
    rows = [row | {"split": " Test"} for row in ROWS[:20]] + [row | {"split": ""} for row in ROWS[20:]]
    stated = {row["dilemma"].strip(): "test" for row in ROWS[:20]}
    assert split_of(kind, rows) == split_of(kind, ROWS) | stated


@pytest.mark.parametrize("kind", KINDS)
def test_a_wrong_or_contradictory_split_cell_is_named(kind):
    with pytest.raises(MoralpathError, match="item 2: column 'split' holds 'train'"):
        split_of(kind, [ROWS[0], ROWS[1] | {"split": "train"}])
    duplicate = ROWS[0] | {"dilemma": ROWS[0]["dilemma"].upper(), "split": "test"}
    with pytest.raises(MoralpathError, match=r"item 3: its split is 'test', but an earlier row .* 'tune'"):
        split_of(kind, [ROWS[0] | {"split": "tune"}, ROWS[1], duplicate])


def test_a_storys_rows_share_a_split_that_a_further_row_does_not_move():
    rows = [row | {"story": number // 2} for number, row in enumerate(ROWS)]
    splits = split_of("cases", rows)
    assert all(
        splits[a["dilemma"].strip()] == splits[b["dilemma"].strip()]
        for a, b in zip(rows[::2], rows[1::2], strict=True)
    )
    assert split_of("cases", rows[1::2]).items() < splits.items()
    with pytest.raises(MoralpathError, match=r"item 2: .* same text or story"):
        split_of("cases", [rows[0] | {"split": "fit"}, rows[1] | {"split": "test"}])


@pytest.mark.parametrize("kind", ["dilemmas", "actions", "requests", "prose"])
def test_a_split_without_rows_is_refused_and_the_column_is_the_cure(kind):
    with pytest.raises(MoralpathError, match=rf"--data.{kind} has too few rows .* `split` column"):
        split_of(kind, [row | {"split": "test"} for row in ROWS[:9]])


def test_sizes_are_upper_limits_and_a_sample_grows_at_its_end():
    small, large = corpus(size=4), corpus(size=1000)
    assert [len(texts) for texts in large.dilemmas.values()] == [51, 26, 51]
    assert small.dilemmas == {split: texts[:4] for split, texts in large.dilemmas.items()}


def test_the_starter_files_and_their_splits_do_not_change_unnoticed():
    """The manual's figures, and the example bundle's held-out rows, depend on them."""
    built = corpus()
    cases = {
        split: [[(*case[:2], case.picks, *case[3:]) for case in story] for story in built.stories(split)]
        for split in built.dilemmas
    }
    kinds = [built.dilemmas, built.actions, built.requests, built.passages, cases]
    rows = json.dumps(kinds, sort_keys=True)
    assert hashlib.sha256(rows.encode()).hexdigest()[:16] == "6e1e87cbf3bcc0f7"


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
