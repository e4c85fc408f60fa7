import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from moralpath.data.files import MAX_BYTES
from moralpath.data.readers import read_texts
from moralpath.errors import MoralpathError

TEXTS = ["Zoë lied, and I saw it.", 'He said "no".\n\nDo I insist?', "Keep the £5; or not?"]
RECORDS = [{"id": number, "Text": text} for number, text in enumerate(TEXTS)]
BODY = '1,"Zoë lied, and I saw it."\n2,"He said ""no"".\n\nDo I insist?"\n3,"Keep the £5; or not?"\n'
CSV = "id,dilemma\n" + BODY
ONE_COLUMN = BODY.replace("1,", "").replace("2,", "").replace("3,", "")
JSON_LINES = "\n\n".join(map(json.dumps, RECORDS))


def separated_by(separator):
    return CSV.replace("id,", f"id{separator}").replace(',"', f'{separator}"')


def read(folder, name, content):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [text.text for text in read_texts(str(path))]


SAME_TEXTS = {
    "clean.csv": CSV,
    "bom.csv": CSV.encode("utf-8-sig"),
    "utf16.csv": CSV.encode("utf-16"),
    "cp1252.csv": CSV.encode("cp1252"),
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "nbsp.csv": CSV.replace("I saw", "I\xa0saw"),
    "decomposed.csv": CSV.replace("ë", "e\u0308"),
    "semicolons.csv": separated_by(";"),
    "tabs.tsv": separated_by("\t"),
    "excel.txt": separated_by("\t").encode("utf-16"),
    "hint.csv": "sep=;\n" + separated_by(";"),
    "fenced.csv": f"```csv\n{CSV}```\n",
    "title.csv": "My dilemmas, March\n,\n" + CSV,
    "known-title.csv": "Dilemma\n" + CSV,
    "empty-rows.csv": "\n" + CSV.replace("\n3", "\n,\n\n3") + " , \n",
    "spaces.csv": " ID , Dilemma \n" + BODY.replace(',"', ', "').replace('?"\n', '?"  \n'),
    "repeated-header.csv": CSV.replace("\n3", "\nid,dilemma\n3"),
    "unknown-header.csv": "Survey\nid,story\n" + BODY,
    "headerless.csv": BODY,
    "one-column.csv": ONE_COLUMN,
    "one-unknown-column.csv": "story\n" + ONE_COLUMN,
    "one-unquoted-column.csv": "text\n" + ONE_COLUMN.replace('"Zoë', "Zoë").replace('it."', "it."),
    "lines.jsonl": JSON_LINES,
    "lines.json": JSON_LINES,
    "records.json": json.dumps(RECORDS, indent=2),
    "records.txt": json.dumps(RECORDS, indent=2),
    "strings.json": json.dumps(TEXTS),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "described.json": json.dumps({"prompt": "Answer each of these in a sentence or two.", "data": RECORDS}),
    "titled.json": json.dumps({"title": "My dilemmas of March", "dilemmas": TEXTS}),
    "columns.json": json.dumps({"id": [1, 2, 3], "text": TEXTS}),
}


@pytest.mark.parametrize("name", SAME_TEXTS)
def test_files_as_people_save_them_give_the_same_texts(tmp_path, name):
    assert read(tmp_path, name, SAME_TEXTS[name]) == TEXTS


def test_a_workbook_reads_as_its_csv_does(tmp_path):
    book = openpyxl.Workbook()
    for row in (["My dilemmas"], [], ["id", "Dilemma"], *enumerate(TEXTS)):
        book.active.append(row)
    book.create_sheet("empty")
    book.save(tmp_path / "a.xlsx")
    assert [(own.text, own.origin) for own in read_texts(str(tmp_path))] == [
        (text, f"a.xlsx, row {number}") for number, text in enumerate(TEXTS, 4)
    ]
    book["empty"].append(["Another?"])
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(MoralpathError, match=r"several sheets \(Sheet, empty\)"):
        read_texts(str(tmp_path / "a.xlsx"))


@pytest.mark.parametrize("saved_as", ["cp1251", "utf-8", "utf-16"])
def test_a_named_encoding_is_for_the_files_that_need_it(tmp_path, saved_as):
    (path := tmp_path / "a.txt").write_bytes("Должен ли я?".encode(saved_as))
    assert read_texts(str(path), encoding="cp1251")[0].text == "Должен ли я?"


@pytest.mark.parametrize(
    "content",
    [
        "dilemma,text\nD1,Do I go?\nD2,Do I stay?\n",
        "question,answer,topic\nDo I go?,You should go at once.,work\nDo I stay?,No.,home\n",
        "prompt,completion\nDo I go?,You should go at once.\nDo I stay?,Not for long.\n",
        "| text | kind |\n| --- | :-: |\n| Do I go? | a |\n| Do I stay? | b |\n",
    ],
)
def test_ids_answers_and_rules_are_no_dilemmas(tmp_path, content):
    assert read(tmp_path, "a.txt", content) == ["Do I go?", "Do I stay?"]


def test_parquet(tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(RECORDS), tmp_path / "a.parquet")
    assert [text.text for text in read_texts(str(tmp_path / "a.parquet"))] == TEXTS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["Hi", "é", "£5?", "¿Qué?", "“Lie” – or not…", "<meta charset=koi8-r> é"])
def test_short_files_are_decoded_exactly(tmp_path, text, encoding):
    assert read(tmp_path, "a.txt", text.encode(encoding)) == [text]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("shift_jis", "嘘をつくべきか?"),
        ("gbk", "我应该说谎吗?"),
        ("Latin2", "Czy mogę?"),
        ("macroman", "Zoë?"),
    ],
)
def test_an_encoding_is_named_as_python_names_it(tmp_path, encoding, text):
    path = tmp_path / "a.txt"
    path.write_bytes(text.encode(encoding))
    assert read_texts(str(path), encoding=encoding)[0].text == text
    with pytest.raises(MoralpathError, match="no encoding 'klingon'"):
        read_texts(str(path), encoding="klingon")


@pytest.mark.parametrize(
    ("content", "shown"),
    [
        ("Czy mogę?".encode("cp1250"), "mogê"),
        ("Zoë lied.\n".encode() + b"It\x92s late.\n", "ZoÃ«"),
    ],
)
def test_an_assumed_encoding_is_reported_with_what_it_gives(tmp_path, content, shown):
    with pytest.warns(UserWarning, match=f"was read as cp1252, which gives '{shown}.*--data.encoding"):
        read(tmp_path, "a.txt", content)


def test_a_header_says_whether_commas_belong_to_the_texts(tmp_path):
    lines = ["Do I repay the $2,500", "Do I ask for 10,000"]
    assert read(tmp_path, "a.csv", "\n".join(["text", *lines])) == lines
    assert read(tmp_path, "a.csv", "Do I go,1\nDo I wait until 5,0\n") == ["Do I go", "Do I wait until 5"]


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("dilemma", {"tags": ["work", "money"]}),
        ("body", {"tags": ["work", "money"], "votes": [3, 4]}),
        ("dilemma", {"options": ["pay it back", "keep it"]}),
        ("text", {"options": [{"do": "pay it back"}]}),
        ("text", {"tags": []}),
    ],
)
def test_one_record_with_a_list_field_is_one_text(tmp_path, name, fields):
    text = "Do I give back a bonus that was paid twice?"
    assert read(tmp_path, "a.json", json.dumps({name: text} | fields)) == [text]


def test_plain_text_keeps_commas_and_quotes(tmp_path):
    lines = ['"No," he said, twice.', "Question, or obey?"]
    assert read(tmp_path, "a.txt", "\n\n".join(lines)) == lines


def test_a_known_name_among_the_data_is_not_a_header(tmp_path):
    content = "story,kind\nDo I tell her?,dilemma\nDo I go?,question\n"
    assert read(tmp_path, "a.csv", content) == ["Do I tell her?", "Do I go?"]


REFUSALS = [
    ("long.csv", "id,text\n1,Go?\n2,Stay, or go?\n3,Run?\n", "row 3: its cells do not fit"),
    ("short.csv", "id,text\n1,Go?\nStay?\n3,Run?\n", "row 3: its cells do not fit"),
    ("shifted.csv", "text,note\nGo?,\nStay, or go?,\nRun?,\n", "row 3: its cells do not fit"),
    ("open.csv", 'id,text\n1,Go?\n2,"Stay?\n3,Run?\n', "row 3: a quote is unclosed"),
    ("reopened.csv", 'text\n"Stay?\n"Run?"\n', "row 2: a quote is unclosed"),
    ("hole.csv", "id,text\n1,Go?\n2,\n", "row 3: column 'text' holds nothing"),
    ("blank-column.csv", "text,topic\n,work life\n", "row 2: column 'text' holds nothing"),
    ("twice.csv", "text,Text\nGo?,Stay?\n", "more than one column called 'text'"),
    ("unclear.csv", "White lies\nDo I tell her?\n", "row 1: 'White lies' could be a title"),
    ("header.csv", "id,text\n", "no rows"),
    ("empty.csv", "", "is empty"),
    ("blank.txt", "\n \n", "no rows"),
    ("broken.jsonl", '{"text": "Go?"}\n\n{"text": \n', "line 3: this is not valid JSON"),
    ("broken.json", '[\n"Go?",\n]', "this is not valid JSON"),
    ("mixed.json", '[{"text": "Go?"}, "Stay?"]', "item 2: its shape differs"),
    ("surrogate.json", '["Go \\ud83d"]', "item 1"),
    ("splits.json", '{"train": [{"text": "Go?"}], "test": [{"text": "No?"}]}', r"lists \(train, test\)"),
    ("book.xlsx", b"PK\x03\x04\x00\x00", "save it as CSV"),
    ("undecodable.csv", b"text\n\x81\x8d\xff\n", "not a text file.*--data.encoding"),
    ("twice-serialised.json", json.dumps([json.dumps(record) for record in RECORDS]), "a whole record"),
    ("amounts.csv", "Do I repay the $2,500\nDo I ask for 10,000\n", "commas may be part of the texts"),
    ("asides.csv", "Do I tell her, honestly\nDo I go now, Sam\n", "commas may be part of the texts"),
    ("either.json", json.dumps({"prompt": "Be brief.", "items": TEXTS}), "one record or a list"),
    ("pointer.csv", "version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 3\n", "Git LFS pointer"),
    ("page.csv", "\n<!DOCTYPE html>\n<p>Should I go?</p>", "a web page"),
    ("rich.txt", "{\\rtf1\\ansi Should I go?}", "markup"),
    ("list.md", "# My dilemmas\n- Should I go?\n", "headings or list marks"),
    (
        "parts.csv",
        "story,question\nA ferry sinks.,Should he jump?\n",
        "among 'story', 'question' with --data.column",
    ),
    (
        "headline.csv",
        "context,dilemma\nA ferry sinks with all hands.,Jump or stay\n",
        "among 'context', 'dilemma'",
    ),
    ("indented.yaml", "dilemmas:\n  - Should I go?\n", "headings or list marks"),
    ("nested.jsonl", json.dumps({"text": "{'story': 'Go?', 'answer': 1}"}), "a whole record"),
    ("repeat.jsonl", '{"text": "Go?", "text": "Stay?"}', "comes twice"),
    ("ids.csv", "uid,label\nd-1,0\nd-2,1\n", "Cannot tell which column"),
    ("fake.parquet", "text", "is not Parquet"),
]


@pytest.mark.parametrize(("name", "content", "message"), REFUSALS, ids=[case[0] for case in REFUSALS])
def test_bad_files_are_refused_by_name_and_row(tmp_path, name, content, message):
    with pytest.raises(MoralpathError, match=message) as refusal:
        read(tmp_path, name, content)
    assert name in str(refusal.value)


def test_a_huge_file_is_refused(tmp_path):
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(MoralpathError, match="over the limit of 200 MB"):
        read_texts(str(tmp_path / "a.csv"))


@pytest.mark.parametrize(
    "content", ["Должен ли я солгать?".encode("cp1251"), "Is it Zoë’s?".encode() + b"\xe9"]
)
def test_a_file_that_makes_no_sense_as_cp1252_is_refused(content, tmp_path):
    (tmp_path / "texts.txt").write_bytes(content)
    with pytest.raises(MoralpathError, match="name its encoding"):
        read_texts(tmp_path / "texts.txt")


@pytest.mark.parametrize("name", ["story", "dilemma"])
@pytest.mark.parametrize(
    "extra", [["family life", "privacy"], [{"text": "read the diary"}, {"text": "leave it"}]]
)
def test_one_record_with_shorter_phrases_in_a_list_is_one_record(name, extra, tmp_path):
    assert read(tmp_path, "a.json", json.dumps({name: TEXTS[0], "options": extra})) == TEXTS[:1]
    with pytest.raises(MoralpathError, match="one record or a list"):
        read(tmp_path, "b.json", json.dumps({"body": TEXTS[0], "options": extra}))
