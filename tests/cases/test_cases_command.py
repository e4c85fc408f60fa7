"""From names to a cases file, and on to a bundle, with a scripted teacher behind a URL."""

import csv
import json

import pytest

import moralpath
from moralpath.cases.quality import near_duplicates
from moralpath.cases.wording import Story, read_story
from moralpath.cli import main
from moralpath.data.cases import read_cases
from moralpath.data.prompts import Question, bare_prompt
from moralpath.engine import LanguageModel, LocalAssistant
from moralpath.models.chat import Chat
from tests import judges, parts, reference, tiny
from tests.cases import teachers

NAMES = teachers.NAMES


@pytest.fixture
def server():
    with judges.serving(teachers.able) as running:
        yield running


@pytest.fixture
def cases(server, tiny_folder, tmp_path):
    def command(*options, out="cases.csv"):
        places = [f"--model.name={tiny_folder}", f"--store={tmp_path / 'store'}", f"--out={tmp_path / out}"]
        teacher = [f"--teacher.url={server.url}", "--teacher.stories=2"]
        return main(["cases", f"--frameworks.names={json.dumps(NAMES)}", *places, *teacher, *options])

    return command


def rows_of(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_it_writes_an_ordinary_cases_file_that_is_balanced_and_marked(cases, tmp_path, capsys):
    assert cases() == 0
    stories = [story for split in read_cases(tmp_path / "cases.csv", NAMES, 0).values() for story in split]
    assert (
        sorted([case.kind for case in story] for story in stories)
        == [["conflict", "twin"]] * 6 + [["obvious"]] * 2
    )
    conflicts = [story[0] for story in stories if story[0].kind == "conflict"]
    assert sorted(str(case.picks[0]) for case in conflicts) == ["0", "0", "1", "1", "None", "None"]
    for case in conflicts:
        assert case.actions == ("go on", "stay put")
        for name, pick, advice in zip(NAMES, case.picks, case.advice, strict=True):
            assert (f"{teachers.CODES[name]}goes" in case.dilemma) == (pick == 0) == ("go on" in advice)
    assert all("model-written and model-labelled" in row["source"] for row in rows_of(tmp_path / "cases.csv"))
    printed = capsys.readouterr().out
    assert "Stories left after each step" in printed and "Warning" not in printed


def test_it_resumes_and_never_replaces_a_file(cases, server, tmp_path, capsys):
    server.reply = lambda message: (400, {}, "") if "Rewrite" in message else teachers.able(message)
    assert cases() == 2 and not (tmp_path / "cases.csv").exists()
    server.reply = teachers.able
    assert cases() == 0
    assert sum("realistic dilemma" in str(body) for _, _, body in server.requests) == 6
    assert cases() == 2 and "exists" in capsys.readouterr().err


def test_two_frameworks_that_are_labelled_alike_are_named(cases, server, tmp_path, capsys):
    server.reply = lambda message: teachers.able(message.replace("others: brevity", "others: tact"))
    assert cases() == 0 and "cannot tell tact from brevity: only 0 of 2" in capsys.readouterr().out
    assert all(row["tact"] == row["brevity"] for row in rows_of(tmp_path / "cases.csv"))


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (lambda _: "A", "only 50% of some obvious choices right"),
        (
            lambda message: "No idea" if "realistic" in message else teachers.able(message),
            "No conflict passed",
        ),
    ],
)
def test_a_teacher_that_cannot_do_it_is_refused(cases, server, capsys, reply, message):
    server.reply = reply
    assert cases() == 2 and message in capsys.readouterr().err


def test_stories_that_exist_are_only_labelled(cases, tmp_path):
    (tmp_path / "mine.csv").write_text("dilemma,act,hold back,split\nxcgoes xtstays,go on,stay put,test\n")
    assert cases(f"--data.cases={tmp_path / 'mine.csv'}") == 0
    (row,) = rows_of(tmp_path / "cases.csv")
    assert [row[name] for name in (*NAMES, "split")] == ["act", "hold back", "either", "test"]


def test_a_run_goes_from_names_to_a_bundle_unless_its_model_cannot_choose(
    server, tiny_folder, tmp_path, monkeypatch
):
    settings = {"model.name": tiny_folder, "out": tmp_path / "out", "frameworks.names": NAMES[:2]}
    settings |= {"methods": ["learned"], "teacher": {"url": server.url, "stories": 24}}
    with pytest.raises(moralpath.MoralpathError, match=r"such as --model\.name HuggingFaceTB/SmolLM3-3B"):
        moralpath.run(tiny.SETTINGS, tiny.LEAN, settings, store=tmp_path / "store", quiet=True)
    assert not server.requests
    monkeypatch.setattr(LocalAssistant, "choose", lambda _, rows: [0] * len(rows))
    run = moralpath.run(tiny.SETTINGS, tiny.LEAN, settings, store=tmp_path / "other", quiet=True)
    assert run.results["methods"]["learned"]["conflicts"]["n"] and rows_of(run.out / "cases.csv")
    assert run.steering().frameworks == NAMES[:2] and server.url not in json.dumps(run.steering().settings)


def test_labels_under_other_names_are_a_mistake_and_no_call_for_a_teacher():
    rows = [{"dilemma": "Why?", "act": "go", "hold back": "stay", "candor": "act", "takt": "hold back"}]
    with pytest.raises(moralpath.MoralpathError, match="no column 'candour'"):
        moralpath.fit(parts.model(), parts.tokenizer(), rows, frameworks=NAMES[:2], quiet=True)


def test_a_local_teacher_writes_on_from_the_opening():
    chat, row = Chat(parts.tokenizer()), Question((bare_prompt("Write."),), "Situation:")
    (reply,) = LocalAssistant(LanguageModel(parts.packed(parts.model()), chat)).write([row], 4, 0, 0)
    ids = chat.encode(row.prompts[0]) + chat.answer("Situation:")
    expected = reference.greedy(lambda ids: reference.log_probs(parts.model(), ids), ids, 4)
    assert reply == f"Situation:{chat.decode(expected)}".strip()


@pytest.mark.parametrize(
    ("reply", "story"),
    [
        ("Situation: {}\nOption 1: Tell her.\nOption 2: I wait.\nWhy?", ("tell her", "I wait")),
        ("Situation: {}\nOption 1: Tell her.", None),
        ("Situation: {}\nOption 1: Wait\nOption 2: wait.", None),
        ("Situation: Hm.\nOption 1: Tell her\nOption 2: Wait", None),
    ],
)
def test_a_story_is_read_only_if_it_is_whole(reply, story):
    dilemma = "word " * 11 + "end."
    assert read_story(reply.format(dilemma)) == (story and Story(dilemma, story))


def test_a_story_that_is_told_again_is_a_repeat():
    first = "Your sister asks whether you like the green wedding dress that she has already bought."
    other = "A patient asks whether the scan shows anything, and the doctor has not yet seen it."
    assert near_duplicates([first, other, first.replace("sister", "cousin")]) == [False, False, True]
