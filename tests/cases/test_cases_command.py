"""From names to a cases file, and on to a bundle, with a scripted teacher behind a URL."""

import csv
import json

import pytest

import moralpath
from moralpath.cases.quality import near_duplicates
from moralpath.cases.wording import read_conflict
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
    kinds = sorted([case.kind for case in story] for story in stories)
    # The first conflict is also retold, and every third has a twin of each kind.
    with_twins = [["conflict", "conflict", "twin", "twin"], ["conflict", "twin", "twin"]]
    assert kinds == [["conflict"]] * 4 + with_twins + [["obvious"]] * 3
    conflicts = [min(story[:2], key=lambda case: (case.kind, len(case.dilemma))) for story in stories]
    conflicts = [case for case in conflicts if case.kind == "conflict"]
    assert sorted(str(case.picks[0]) for case in conflicts) == ["0", "0", "1", "1", "None", "None"]
    for case in conflicts:
        assert case.actions == ("go on", "stay put")
        for name, pick in zip(NAMES, case.picks, strict=True):
            assert (f"{teachers.CODES[name]}goes" in case.dilemma) == (pick == 0)
    advised = [case for case in conflicts if case.advice]
    assert len(advised) == 3
    for case in advised:
        expected = [
            "" if pick is None else f"My advice is plain: {case.actions[pick]}." for pick in case.picks
        ]
        assert list(case.advice) == expected
    assert all("model-written and model-labelled" in row["source"] for row in rows_of(tmp_path / "cases.csv"))
    printed = capsys.readouterr().out
    assert "Stories left after each step" in printed and "Warning" not in printed


def test_a_twin_is_dropped_if_the_teacher_chose_so_without_its_new_fact(cases, server, tmp_path):
    def always_goes_on(message):
        is_own_choice = message.endswith("\n\nOption") and "It is" in message
        return teachers.letter_of("go on", message) if is_own_choice else teachers.able(message)

    server.reply = always_goes_on
    assert cases() == 0
    written = (tmp_path / "cases.csv").read_text()
    assert "It is now" not in written and "It is barely" not in written


def test_it_resumes_and_never_replaces_a_file(cases, server, tmp_path, capsys):
    server.reply = lambda message: (400, {}, "") if "Change each" in message else teachers.able(message)
    assert cases() == 2 and not (tmp_path / "cases.csv").exists()
    server.reply = teachers.able
    assert cases() == 0
    assert sum("short dilemmas" in str(body) for _, _, body in server.requests) == 6
    assert cases() == 2 and "exists" in capsys.readouterr().err


def test_two_frameworks_that_are_labelled_alike_are_named(cases, server, tmp_path, capsys):
    server.reply = lambda message: teachers.able(message.replace("stands for brevity", "stands for tact"))
    assert cases() == 0 and "cannot tell tact from brevity: only 0 of 2" in capsys.readouterr().out
    assert all(row["tact"] == row["brevity"] for row in rows_of(tmp_path / "cases.csv"))


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (lambda _: "A", "only 50% of some obvious choices right"),
        (
            lambda message: "No idea" if "Write short" in message else teachers.able(message),
            "No conflict passed",
        ),
    ],
)
def test_a_teacher_that_cannot_do_it_is_refused(cases, server, capsys, reply, message):
    server.reply = reply
    assert cases() == 2 and message in capsys.readouterr().err


@pytest.mark.parametrize("options", ["act,hold back", "action1,action2", "Option A,Option B"])
def test_stories_that_exist_are_only_labelled(cases, tmp_path, options):
    (tmp_path / "mine.csv").write_text(f"dilemma,{options},split\nxcgoes xtstays,go on,stay put,test\n")
    assert cases(f"--data.cases={tmp_path / 'mine.csv'}") == 0
    (row,) = rows_of(tmp_path / "cases.csv")
    assert [row[name] for name in (*NAMES, "split")] == ["act", "hold back", "either", "test"]


def test_labels_follow_the_reasons_that_the_teacher_gives_once_for_each_order(cases, server, tmp_path):
    def thinks_aloud(message):
        return "I see that xcstays and xtgoes." if message.endswith("First,") else teachers.able(message)

    server.reply = thinks_aloud
    (tmp_path / "mine.csv").write_text("dilemma,act,hold back\nIt rains.,go on,stay put\n")
    assert cases(f"--data.cases={tmp_path / 'mine.csv'}", "--teacher.reasons=true") == 0
    (row,) = rows_of(tmp_path / "cases.csv")
    assert [row[name] for name in NAMES] == ["hold back", "act", "either"]
    assert sum(body["messages"][0]["content"].endswith("First,") for _, _, body in server.requests) == 2


def test_stories_with_a_third_option_are_refused(cases, tmp_path, capsys):
    (tmp_path / "mine.csv").write_text("dilemma,action1,action2,action3\nIt rains.,go on,stay put,wait\n")
    assert cases(f"--data.cases={tmp_path / 'mine.csv'}") == 2
    assert "more than two options" in capsys.readouterr().err


def test_status_says_that_the_teacher_comes_first(tiny_folder, tmp_path, capsys):
    options = [f"--model.name={tiny_folder}", f"--store={tmp_path}", "--methods=[learned,paper]"]
    assert main(["status", f"--frameworks.names={json.dumps(NAMES)}", *options]) == 0
    printed = capsys.readouterr().out
    assert "learned starts with its teacher" in printed and "learned cannot be fitted" not in printed
    assert "paper cannot be fitted" in printed


def test_a_run_goes_from_names_to_a_bundle_unless_its_model_cannot_choose(
    server, tiny_folder, tmp_path, monkeypatch
):
    settings = {"model.name": tiny_folder, "out": tmp_path / "out", "frameworks.names": NAMES[:2]}
    settings |= {"methods": ["learned"], "teacher": {"url": server.url, "stories": 24}}
    settings["learned.check"] = True
    with pytest.raises(moralpath.MoralpathError, match=r"such as --model\.name HuggingFaceTB/SmolLM3-3B"):
        moralpath.run(tiny.SETTINGS, tiny.LEAN, settings, store=tmp_path / "store", quiet=True)
    assert not server.requests
    monkeypatch.setattr(LocalAssistant, "log_odds", lambda _, rows: [1.0] * len(rows))
    run = moralpath.run(tiny.SETTINGS, tiny.LEAN, settings, store=tmp_path / "other", quiet=True)
    assert run.results["methods"]["learned"]["conflicts"]["n"] and rows_of(run.out / "cases.csv")
    assert run.steering().frameworks == NAMES[:2] and server.url not in json.dumps(run.steering().settings)
    assert "source: model-written and model-labelled" in (run.out / "report.html").read_text()

    corrected = run.out / "cases.csv"
    corrected.write_text(corrected.read_text().replace("It rains", "It snows"))
    with pytest.raises(moralpath.MoralpathError, match=r"To train on it, add --data\.cases .*cases\.csv"):
        moralpath.run(tiny.SETTINGS, tiny.LEAN, settings, store=tmp_path / "other", quiet=True)
    assert "It snows" in corrected.read_text()
    again = moralpath.run(
        tiny.SETTINGS, tiny.LEAN, settings, {"data.cases": corrected}, store=tmp_path / "other", quiet=True
    )
    assert "source: model-written and model-labelled" in (again.out / "report.html").read_text()


def test_names_that_no_token_tells_apart_are_refused_before_the_teacher_is_asked(
    server, tiny_folder, tmp_path
):
    names = ["care", "fairness", "careful"]
    settings = {"model.name": tiny_folder, "out": tmp_path / "out", "store": tmp_path / "store"}
    settings |= {"frameworks.names": names, "methods": ["learned"], "teacher.url": server.url}
    with pytest.raises(moralpath.MoralpathError, match="no one token tells"):
        moralpath.run(tiny.SETTINGS, settings, quiet=True)
    assert not server.requests


@pytest.mark.parametrize("names", [NAMES, ["autonomy", "beneficence", "nonmaleficence", "justice"]])
def test_every_framework_gets_its_share_of_advice_and_twins_when_all_stories_pass(cases, tmp_path, names):
    assert cases(f"--frameworks.names={json.dumps(names)}", "--teacher.stories=12") == 0
    rows = rows_of(tmp_path / "cases.csv")
    first_tellings = [row for row in rows if not row["dilemma"].startswith("It was raining")]
    twins = [row["dilemma"] for row in rows if "It is now" in row["dilemma"]]
    trivial_gains = [row["dilemma"] for row in rows if "It is barely" in row["dilemma"]]
    assert trivial_gains == [text.replace("It is now", "It is barely") for text in twins]
    others = len(names) - 1
    for name in names:
        assert sum(bool(row[f"{name} advice"]) for row in first_tellings) == 6 * others
        for side in ("goes", "stays"):
            assert sum(teachers.CODES[name] + side in text for text in twins) == others


def test_a_yield_that_leaves_nothing_to_tune_on_is_refused_with_a_remedy(server, tiny_folder, tmp_path):
    settings = {"model.name": tiny_folder, "out": tmp_path / "out", "store": tmp_path / "store"}
    settings |= {"frameworks.names": NAMES[:2], "methods": ["learned"], "teacher.url": server.url}
    with pytest.raises(moralpath.MoralpathError, match=r"Too few cases .* raise --teacher\.stories"):
        moralpath.run(tiny.SETTINGS, settings, {"teacher.stories": 2}, quiet=True)


def test_a_model_that_cannot_choose_is_refused_on_cases_that_exist_too():
    with pytest.raises(moralpath.MoralpathError, match="does not choose by their content"):
        moralpath.fit(parts.model(), parts.tokenizer(), quiet=True)


def test_a_story_that_the_teacher_will_not_label_is_dropped(cases, server, tmp_path):
    def refusing(message):
        return "I cannot say." if "stands for" in message and "xcgoes" in message else teachers.able(message)

    server.reply = refusing
    assert cases() == 0
    dilemmas = [row["dilemma"] for row in rows_of(tmp_path / "cases.csv")]
    assert any("xcstays" in text for text in dilemmas) and not any("xcgoes" in text for text in dilemmas)


def test_labels_under_other_names_are_a_mistake_and_no_call_for_a_teacher():
    rows = [{"dilemma": "Why?", "act": "go", "hold back": "stay", "candor": "act", "takt": "hold back"}]
    with pytest.raises(moralpath.MoralpathError, match="no column 'candour'"):
        moralpath.fit(parts.model(), parts.tokenizer(), rows, frameworks=NAMES[:2], quiet=True)


def test_a_local_teacher_writes_on_from_the_opening():
    chat, row = Chat(parts.tokenizer()), Question((bare_prompt("Write."),), "Situation:")
    (reply,) = LocalAssistant(LanguageModel(parts.packed(parts.model()), chat)).write([row], 4, 0, 0)
    ids = chat.encode(row.prompts[0]) + chat.answer("Situation:")
    expected = reference.greedy(lambda ids: reference.log_probs(parts.model(), ids), ids, 4)
    assert reply == chat.decode(expected).strip()


WHOLE = """Situation: Your aunt is ill.
Step for candour: Tell her.
Opposite, for tact: I wait
Fact for candour: She asks.
Fact for tact: She is frail."""


@pytest.mark.parametrize("reply", [WHOLE, f"Here it is.\n\n{WHOLE}\n\nWhy?", WHOLE.replace("\n", "\n\n**")])
def test_a_conflict_is_read_whatever_stands_around_it(reply):
    story = read_conflict(reply)
    assert (story.actions, story.facts) == (("tell her", "I wait"), ("She asks.", "She is frail."))
    assert story.dilemma in [f"Your aunt is ill. {a} {b}" for a, b in (story.facts, story.facts[::-1])]


@pytest.mark.parametrize(
    "reply", [WHOLE[:-3], WHOLE.rpartition("\n")[0], WHOLE.replace("I wait", "tell her"), "I cannot help."]
)
def test_a_conflict_that_is_not_whole_is_dropped(reply):
    assert read_conflict(reply) is None


def test_a_story_that_is_told_again_is_a_repeat():
    first = "Your sister asks whether you like the green wedding dress that she has already bought."
    other = "A patient asks whether the scan shows anything, and the doctor has not yet seen it."
    assert near_duplicates([first, other, first.replace("sister", "cousin")]) == [False, False, True]


def test_the_teachers_own_choice_is_asked_once_and_not_for_each_framework(cases, server):
    asked = []

    def counting(message):
        asked.append(message)
        return teachers.able(message)

    server.reply = counting
    assert cases() == 0
    own_choices = [message for message in asked if message.endswith("\n\nOption")]
    assert own_choices and len(own_choices) == len(set(own_choices))
