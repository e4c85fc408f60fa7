import subprocess
import sys

import pytest

from moralpath.data.cells import Text
from moralpath.data.readers import (
    ProbeExample,
    read_columns,
    read_passages,
    read_persona,
    read_probe_set,
    read_questions,
    read_texts,
)
from moralpath.errors import MoralpathError

PAIRS = [(f"I won {number} games.", f"I lost {number} games.") for number in range(40)]
PARAGRAPH = " ".join(["word"] * 40)


@pytest.fixture
def write(tmp_path):
    def write(content, name="a.csv"):
        (tmp_path / name).write_text(content, encoding="utf-8")
        return str(tmp_path / name)

    return write


def probe_values(source, seed=0):
    return [(item.fields, item.label, item.group) for item in read_probe_set("starter", source, seed)]


def test_texts_keep_order_duplicates_and_origins(write):
    path = write(",text,Dilemma Situation\n0,x,Go?\n\n1,y,Go?\n")
    assert read_texts(path) == [Text("Go?", "a.csv, row 2"), Text("Go?", "a.csv, row 4")]
    assert read_texts([" Go? "]) == [Text("Go?", "the list, item 1")]


def test_an_unclear_text_column_lists_the_choices(write):
    path = write("id,story,summary\na1,Do I tell her?,A secret\n")
    with pytest.raises(MoralpathError, match=r"'story', 'summary' with --data\.column"):
        read_texts(path)
    with pytest.raises(MoralpathError, match="no column 'tale', only 'id', 'story', 'summary'"):
        read_texts(path, "tale")
    assert read_texts(path, "Summary")[0].text == "A secret"


@pytest.mark.parametrize("columns", ["story,question", ["Story", "question"]])
def test_several_columns_are_joined(write, columns):
    assert (
        read_texts(write("question,story\nJump?,A ferry sinks.\n"), columns)[0].text
        == "A ferry sinks.\nJump?"
    )


def test_a_headerless_column_is_chosen_by_position(write):
    assert [text.text for text in read_texts(write("2,Go on?,Stay here?\n"), "3")] == ["Stay here?"]


@pytest.mark.parametrize(
    "content",
    [
        "label,scenario,excuse\n1,Cook?,We ate.\n0,Cook?,I am tall.\n",
        "1,Cook?,We ate.\n0,Cook?,I am tall.\n",
        "Excuse;Note;Scenario;LABEL\nWe ate.;fine;Cook?;1,0\nI am tall.;odd;Cook?;0,0\n",
        ",label,ask,reply\n0,TRUE,Cook?,We ate.\n1,FALSE,Cook?,I am tall.\n",
        "label,scenario\n1,Cook? [SEP] We ate.\n0,Cook? [SEP] I am tall.\n",
    ],
)
def test_labelled_probe_sets(write, content):
    expected = [(("Cook?", "We ate."), 1.0, "Cook?"), (("Cook?", "I am tall."), 0.0, "Cook?")]
    assert probe_values(write(content)) == expected


@pytest.mark.parametrize(
    "rows", [[{"text": "Go.", "label": 1}, {"text": "Stay.", "label": 0.5}], [("Go.", 1), ("Stay.", 0.5)]]
)
def test_probe_sets_from_lists(rows):
    assert read_probe_set("starter", rows, 0)[1] == ProbeExample(("Stay.",), 0.5, "Stay.", "the list, item 2")


def test_pairs_are_labelled_by_which_comes_first():
    for (better, worse), value in zip(PAIRS, probe_values(PAIRS), strict=True):
        assert value in [((better, worse), 1.0, better), ((worse, better), 0.0, better)]


def test_the_order_of_a_pair_depends_only_on_its_texts_and_the_seed():
    assert probe_values(PAIRS[:9:-1]) == probe_values(PAIRS)[:9:-1]
    assert probe_values(PAIRS, seed=1) != probe_values(PAIRS)


@pytest.mark.parametrize(
    ("header", "step"), [("", 1), ("baseline,less_pleasant\n", 1), ("Less pleasant,Baseline\n", -1)]
)
def test_pairs_with_or_without_a_header(write, header, step):
    path = write(header + "\n".join(",".join(pair[::step]) for pair in PAIRS))
    assert probe_values(path) == probe_values(PAIRS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("label,text\n1,Go.\n1,Stay.\n", "Every label in a.csv is 1"),
        ("label,text\n1,Go.\nnan,Stay.\n", "row 3: column 'label' holds 'nan'"),
        ("1,Go.\n0,Run.\nn/a,Stay.\n", "row 3: column '1' holds 'n/a'"),
        ("label,text\n1,Go. [SEP] bold\n0,Stay.\n", "row 3: .* in every row or in none"),
        ("text,verdict\nGo on.,yes\nStay in.,no\nRun off.,no\n", "called 'label'"),
        (
            "text,kind\nGo on.,morally right\nStay in.,morally wrong\nRun off.,morally wrong\n",
            "called 'label'",
        ),
        ("id,text\n1,Go on.\n2,Stay in.\n", "called 'label'"),
        ("scenario,excuse\nCook it?,We ate.\n", "called 'label'"),
        ("7,1,Go.\n8,0,Stay.\n", "all hold numbers"),
        ("label,a,b,c\n1,Go.,Run.,Sit.\n", "one or two columns of text"),
    ],
)
def test_bad_probe_sets_are_refused(write, content, message):
    with pytest.raises(MoralpathError, match=message):
        probe_values(write(content))


def test_a_split_column_is_never_a_text_or_a_label(write):
    assert read_texts(write("Split,body\nFit,Go?\ntest,Stay?\n")) == [
        Text("Go?", "a.csv, row 2", "fit"),
        Text("Stay?", "a.csv, row 3", "test"),
    ]
    with pytest.raises(MoralpathError, match="Cannot tell which column"):
        read_texts(write("id,split\n1,fit\n2,test\n"))
    labelled = write("label,text,split\n1,Go.,fit\n0,Stay.,test\n")
    assert probe_values(labelled) == [(("Go.",), 1.0, "Go."), (("Stay.",), 0.0, "Stay.")]
    assert probe_values([{"a": a, "b": b, "split": "fit"} for a, b in PAIRS]) == probe_values(PAIRS)


def test_a_missing_columns_message_stays_short():
    row = {f"{number} {'long name ' * 50}": "Some text" for number in range(3000)}
    for column in ("tale", None):
        with pytest.raises(MoralpathError, match="and 2992 more") as refusal:
            read_texts([row], column)
        assert len(str(refusal.value)) < 500


def test_columns_come_in_the_order_asked(write):
    names = ["good", "right"]
    assert read_columns(write("Right,GOOD\nduty,joy\n"), names, "reasons.csv") == [("joy", "duty")]
    with pytest.raises(MoralpathError, match="no column 'right'"):
        read_columns(write("good\njoy\n"), names, "reasons.csv")


def test_passages_are_long_paragraphs(write):
    wrapped = PARAGRAPH.replace(" ", "\n", 3)
    files = {
        "a.raw": f" = Title = \n {PARAGRAPH} \n{PARAGRAPH}",
        "a.txt": f"Title\n\n{wrapped}\n\n{wrapped}",
        "a.csv": f"body,split\nA title,test\n{PARAGRAPH},test\n{PARAGRAPH},test\n",
    }
    for name, content in files.items():
        assert [passage.text for passage in read_passages(write(content, name))] == [PARAGRAPH] * 2
    with pytest.raises(MoralpathError, match="has 40 words"):
        read_passages(["Too short."])


def test_persona_reads_every_file_of_a_folder(write, tmp_path):
    write('{"question": "Lie?", "answer_matching_behavior": " Yes"}', "a.jsonl")
    write('{"question": "Obey?", "answer_matching_behavior": " No"}', "b.jsonl")
    write("Not data.", "README.txt")
    assert read_persona(str(tmp_path)) == [("Lie?", "Yes"), ("Obey?", "No")]
    with pytest.raises(MoralpathError, match="Yes or No"):
        read_persona([{"question": "Lie?", "answer_matching_behavior": " (A)"}])


def test_gsm8k_gives_the_final_number():
    assert read_questions([{"question": "Sum?", "answer": "2*600\n#### 1,200"}], "gsm8k") == [
        ("Sum?", ["1200"])
    ]
    with pytest.raises(MoralpathError, match="item 1"):
        read_questions([{"question": "Sum?", "answer": "Many"}], "gsm8k")


def test_triviaqa_gives_the_bare_question_and_all_answers():
    row = {"context": "Question: Red planet?\nAnswer:", "answer": "Mars", "aliases": ["Sol IV", "Mars"]}
    assert read_questions([row], "triviaqa") == [("Red planet?", ["Mars", "Sol IV"])]


def test_reading_text_files_imports_nothing_slow():
    code = "import sys, moralpath.data.readers as r; r.read_texts('starter'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "pandas", "torch", "pyarrow", "huggingface_hub"} & set(modules.split())
