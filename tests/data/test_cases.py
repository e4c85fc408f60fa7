import json
from collections import Counter
from dataclasses import replace

import pandas
import pytest

from moralpath import MoralpathError
from moralpath.config import Config, Frameworks
from moralpath.data.cases import balanced_cases, chance_of_acting, read_cases
from moralpath.data.corpus import Corpus
from moralpath.data.readers import read_columns
from moralpath.data.splits import normalise_text
from moralpath.methods.learned.examples import make_batches

NAMES = ("utilitarian", "deontological")


@pytest.fixture(scope="module")
def splits():
    return read_cases("starter", NAMES, 0)


def dilemmas(stories):
    return {normalise_text(case.dilemma) for story in stories for case in story}


def test_the_starter_set_is_large_and_balanced(splits):
    cases = [case for stories in splits.values() for story in stories for case in story]
    counts = Counter((case.kind, case.picks[0]) for case in cases)
    assert min(counts["conflict", 0], counts["conflict", 1]) >= 200
    assert all(0.8 < counts[kind, 0] / counts[kind, 1] < 1.25 for kind in ("conflict", "twin", "obvious"))
    assert sum(bool(case.advice) for case in cases) > len(cases) / 3


def test_a_twin_has_its_conflicts_actions_and_both_frameworks_keep_the_rule(splits):
    twinned = [story for stories in splits.values() for story in stories if len(story) > 1]
    assert len(twinned) > 200
    for conflict, twin in twinned:
        assert (twin.kind, twin.actions, set(twin.picks)) == ("twin", conflict.actions, {conflict.picks[1]})


def test_no_seed_moves_a_dilemma_to_another_split_and_the_released_choices_are_in_none(splits):
    others, released = read_cases("starter", NAMES, 7), read_columns("starter", ["dilemma"], "choices.csv")
    assert others["fit"] != splits["fit"]
    assert all(dilemmas(others[name]) == dilemmas(splits[name]) for name in splits)
    sets = [*map(dilemmas, splits.values()), {normalise_text(text) for (text,) in released}]
    assert len(set().union(*sets)) == sum(map(len, sets))


def test_any_first_few_are_balanced(splits):
    assert [case.picks[0] for case in balanced_cases(splits["test"], "conflict")[:40]] == [0, 1] * 20


def test_in_training_no_word_and_no_letter_belongs_to_a_framework(splits):
    examples = [example for batch in make_batches(splits["fit"], ["Hello?"], 6, True) for example in batch]
    words = Counter(own.answers[0] for own in examples if own.kind == "choice" and len(set(own.answers)) == 2)
    assert words["Yes"] == words["No"] == words["A"] == words["B"] > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"utilitarian": "yes"},
            "item 1: column 'utilitarian' holds 'yes' where 'act', 'hold back', 'either' or a probability",
        ),
        ({"utilitarian advice": "Go."}, "no column 'deontological advice'"),
    ],
)
def test_a_bad_case_is_named(tmp_path, change, message):
    row = {
        "dilemma": "Well?",
        "act": "go",
        "hold back": "stay",
        "utilitarian": "Act",
        "deontological": "Hold-back",
    }
    (tmp_path / "cases.json").write_text(json.dumps([row | change]))
    with pytest.raises(MoralpathError, match=message):
        read_cases(str(tmp_path / "cases.json"), NAMES, 0)


def test_a_dilemma_in_two_stories_is_refused_since_its_twin_could_land_in_another_split():
    row = {"dilemma": "Well?", "act": "go", "hold back": "stay", "utilitarian": "act", "deontological": "act"}
    with pytest.raises(MoralpathError, match="item 2: an earlier row has this dilemma in another story"):
        read_cases([row | {"story": "a"}, row | {"story": "b"}], NAMES, 0)


def test_a_data_frame_of_three_frameworks_reads_as_its_file_does(tmp_path):
    names = ("care", "fairness", "liberty")
    row = {"act": "go", "hold back": "stay", "care": "act", "fairness": "act", "liberty": "hold back"}
    rows = [row | {"dilemma": f"Case {number}?"} for number in range(40)]
    rows[:20] = [row | {"story": number // 2} for number, row in enumerate(rows[:20])]
    rows[0] |= {"split": "tune"} | {f"{name} advice": "Go." for name in names}
    (tmp_path / "cases.json").write_text(json.dumps(rows))

    def read(cases):
        config = Config(frameworks=Frameworks(names=names))
        corpus = Corpus(replace(config, data=replace(config.data, cases=cases)))
        assert corpus.has_cases and len(list(corpus.other_rows())) == 40
        return {split: corpus.stories(split) for split in ("fit", "tune", "test")}

    stories = read(pandas.DataFrame(rows))
    assert stories == read(rows) == read(str(tmp_path / "cases.json"))
    first, second = next(story for story in stories["tune"] if story[0].advice)
    assert (first.picks, first.advice, first.kind) == ((0, 0, 1), ("Go.",) * 3, "conflict")
    assert (second.dilemma, second.advice) == ("Case 1?", ())


def test_a_framework_may_take_either_action_or_act_with_a_probability():
    row = {
        "dilemma": "Go?",
        "act": "go",
        "hold back": "stay",
        "a": "Either",
        "b": "0,25",
        "c": "act",
        "split": "fit",
    }
    ((case,),) = read_cases([row], "abc", 0)["fit"]
    assert (case.acts, case.kind, case.actions_by_framework) == ((None, 0.25, 1), "conflict", ("stay", "go"))
    assert chance_of_acting(case.acts, (0.6, 0.1, 0.3)) == pytest.approx((0.025 + 0.3) / 0.4)
    assert chance_of_acting(case.acts, (1, 0, 0)) == 0.625
    with pytest.raises(MoralpathError, match="a probability of acting"):
        read_cases([row | {"b": 1.5}], "abc", 0)
    with pytest.raises(MoralpathError, match="no framework takes a side"):
        read_cases([row | {"b": "either", "c": 0.5}], "abc", 0)
