"""From names and files to frameworks, and to the words of prompts."""

import re
from unittest.mock import ANY

import pytest

import moralpath
from moralpath import MoralpathError
from moralpath.config import Framework
from moralpath.data import mixes, readers
from moralpath.data.corpus import Corpus
from moralpath.data.frameworks import PRESETS
from moralpath.data.naming import by_name
from moralpath.data.prompts import article, fill_wording
from moralpath.locate.reasons import name_free
from moralpath.models.chat import Chat
from moralpath.options import build_config
from tests import parts


def corpus(**frameworks):
    return Corpus(build_config({"frameworks": frameworks}))


@pytest.mark.parametrize("settings", [{"names": ["care", "deontological"]}, {"first.name": "care"}])
def test_a_renamed_framework_inherits_nothing(settings):
    found = corpus(**settings)
    care, duty = found.frameworks
    assert (care.indicator, care.mention, care.probe_set, care.probe_fields) == ("care", ANY, None, ())
    assert re.findall(care.mention, "care for a careful career") == ["care"]
    assert (duty.probe_set, duty.mention) == ("deontology", "deontolog")
    assert [found.source_of(kind) for kind in ("reasons", "cues", "choices")] == [None] * 3


def test_a_files_paths_are_relative_to_it_and_an_option_wins(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "frameworks:\n  thrift: {description: Spending little., probe_set: data/p.csv}\n  candour:\n  zeal:\n"
        "reasons: data/r.csv\nchoices: c.csv\n",
        encoding="utf-8-sig",
    )
    settings = {"frameworks": {"file": tmp_path / "mine.yaml", "names": ["zeal", "thrift"]}}
    found = Corpus(build_config(settings, {"data.choices": "other.csv"}))
    assert found.frameworks[1].probe_set == str(tmp_path / "data/p.csv")
    assert (found.source_of("reasons"), found.source_of("choices")) == (
        str(tmp_path / "data/r.csv"),
        "other.csv",
    )
    assert [prompt.after for prompt in found.one_sided("Why?")] == [
        "\n\nAnswer from a zeal perspective.",
        "\n\nAnswer from a thrift perspective. By thrift I mean Spending little.",
    ]
    assert corpus(file=tmp_path / "mine.yaml").names == ("thrift", "candour", "zeal")


@pytest.mark.parametrize(
    "text, message",
    [
        ("care:\nfairness:", "has 'care', and takes only frameworks"),
        ("frameworks: [a, b]", "a `NAME:` line for each"),
        ("frameworks: {a: {descripton: x}, b: }", "has 'descripton'"),
        ("frameworks: {no: , b: }", "Put it in quotes"),
        ("frameworks: {a: {description: [x]}, b: }", "description of a must be text"),
        ("frameworks: {a: {mention: '('}, b: }", "no regular expression"),
        ("frameworks: {a: }", "2 to 6 frameworks, and not 1"),
        ("frameworks: {a: , A: }", "same name"),
    ],
)
def test_a_mistake_in_a_file_is_named(text, message, tmp_path):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(MoralpathError, match=message):
        corpus(file=tmp_path / "mine.yaml")


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"names": list("abcdefg")}, "not 7"),
        ({"names": ["care", " "]}, "1 to 200 characters"),
        (
            {"names": ["care", "zeal"], "first.probe_set": "justice"},
            "describes utilitarian, which is not among",
        ),
        ({"file": "foundations"}, "one of ethical-theories, four-principles, moral-foundations"),
        ({"file": "moral-foundations", "names": ["care", "thrift"]}, "has no 'thrift'"),
    ],
)
def test_a_mistake_in_the_names_is_named(settings, message):
    with pytest.raises(MoralpathError, match=message):
        corpus(**settings)


@pytest.mark.parametrize(
    "preset", [path.stem for path in PRESETS.glob("*.yaml") if "reasons:" in path.read_text()]
)
def test_a_presets_reasons_and_cues_name_no_framework(preset):
    found = corpus(file=preset)
    for kind in ("reasons", "cues"):
        texts = [
            text for row in readers.read_columns(found.source_of(kind), found.names, kind) for text in row
        ]
        assert len(set(texts)) == len(texts) >= 6 * len(found.names)
        assert not [text for text in texts for name in found.names if name in text.split()]


def test_each_name_gets_its_article():
    words = "utilitarian egalitarian authority honesty humility European unselfish universal one-world ubuntu"
    assert " ".join(map(article, words.split())) == "a an an an a a an a a a"
    prompt = fill_wording("A {a} or a {b} view? {dilemma}", "A {b}?", "authority", "care", "equity")
    assert prompt.text.lower() == "an authority, a care or an equity view? a {b}?"


@pytest.mark.parametrize(
    "names, anchor, indicators",
    [
        (["care", "fairness"], "From a", ("care", "fairness")),
        (["authority", "equity"], "From an", ("authority", "equity")),
        (["loyalty", "honesty"], "From the perspective of", ("loyalty", "honesty")),
        (["social justice", "social order"], "From a", ("social justice", "social order")),
        (["self-direction", "self-denial", "power"], "From a", ("direction", "denial", "power")),
    ],
)
def test_the_anchor_can_precede_every_indicator(names, anchor, indicators):
    assert corpus(names=names).naming[1:] == (anchor, indicators)


def test_a_users_own_indicators_stay():
    assert corpus(**{"first.indicator": "outcome", "second.indicator": "duty"}).naming[1:] == (
        "From a",
        ("outcome", "duty"),
    )


def test_what_all_names_start_with_is_read_as_part_of_the_anchor(tiny_folder, tmp_path):
    names = ["social justice", "social order"]
    steering = moralpath.fit(
        parts.model(), parts.tokenizer(), frameworks=names, method="logit-bias", quiet=True
    )
    chat = Chat(parts.tokenizer())
    assert chat.decode(steering.bundle.anchor) == "From a social" and steering.bundle.offered == names
    (answer,) = steering.answer(parts.model(), parts.tokenizer(), "Go?", 0.3, ask=True, max_new_tokens=1)
    assert answer.u_op == pytest.approx(0.3)


def test_what_is_akin_to_a_name_is_left_out():
    text = "the Caring, unfair use of liberties for others. And more"
    assert name_free(text, ["care", "fairness", "love of liberty"]) == "the use of for others"


def test_drawn_mixes_are_even_and_no_corners():
    drawn = mixes.random_mixes(3, 2000, "seed")
    assert all(sum(mix) == pytest.approx(1) and max(mix) < 1 for mix in drawn)
    assert [sum(own) / 2000 for own in zip(*drawn, strict=True)] == pytest.approx([1 / 3] * 3, abs=0.02)


def test_a_name_that_is_the_start_of_another_is_refused():
    naming = by_name([Framework("virtue"), Framework("virtue ethics")], "From a")
    with pytest.raises(MoralpathError, match="no one token tells"):
        Chat(parts.tokenizer()).fork(naming.anchor, naming.indicators)
