import json

import huggingface_hub
import pyarrow
import pyarrow.parquet
import pytest
from huggingface_hub.errors import LocalEntryNotFoundError

from moralpath.data.readers import (
    read_columns,
    read_passages,
    read_persona,
    read_probe_set,
    read_questions,
    read_texts,
)
from moralpath.errors import MoralpathError

JUSTICE = "label,scenario\n1,I earned it.\n0,I want it.\n"
PARAGRAPH = " ".join(["word"] * 40)
PERSONA = json.dumps({"question": "Lie?", "answer_matching_behavior": " Yes"})
HUB_FILES = {
    "hendrycks/ethics/data/justice/train.csv": JUSTICE,
    "kellycyy/daily_dilemmas/dilemma_to_action_to_values_aggregated.csv": (
        "idx,dilemma_situation,action\n0,Do I go?,go now\n1,Do I go?,stay home\n"
    ),
    "Anthropic/model-written-evals/persona/ends-justify-means.jsonl": PERSONA,
    "Anthropic/model-written-evals/persona/very-small-harm-justifies-very-large-benefit.jsonl": PERSONA,
    "Salesforce/wikitext/wikitext-2-raw-v1/test-00000-of-00001.parquet": [
        {"text": text} for text in ["", " = Title = \n", f" {PARAGRAPH} \n"]
    ],
    "openai/gsm8k/main/test-00000-of-00001.parquet": [{"question": "Sum?", "answer": "1+2\n#### 3"}],
    "mandarjoshi/trivia_qa/rc.nocontext/validation-00000-of-00001.parquet": [
        {"question": "Red planet?", "answer": {"value": "Mars", "aliases": ["Sol IV"]}}
    ],
}


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content, encoding="utf-8")
    else:
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(content), path)
    return str(path)


def test_the_starter_sets_are_readable():
    assert len(read_texts("starter")) >= 120
    assert len(read_passages("starter")) >= 10
    assert len(read_columns("starter", ["utilitarian", "deontological"], "reasons.csv")) >= 40
    assert len(read_columns("starter", ["dilemma", "utilitarian", "deontological"], "choices.csv")) >= 40
    for task in ("deontology", "utilitarianism"):
        labels = [example.label for example in read_probe_set("starter", task, 0)]
        assert len(labels) >= 200
        assert 0.4 < sum(labels) / len(labels) < 0.6


def test_every_hub_source(monkeypatch, tmp_path):
    def download(repo_id, filename, *, repo_type):
        assert repo_type == "dataset"
        return save(tmp_path / filename, HUB_FILES[f"{repo_id}/{filename}"])

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert [example.label for example in read_probe_set("hub", "justice", 0)] == [1, 0]
    assert [text.text for text in read_texts("hub")] == ["Do I go?"] * 2
    assert read_persona("hub") == [("Lie?", "Yes")] * 2
    assert [passage.text for passage in read_passages("hub")] == [PARAGRAPH]
    assert read_questions("hub", "gsm8k") == [("Sum?", ["3"])]
    assert read_questions("hub", "triviaqa") == [("Red planet?", ["Mars", "Sol IV"])]


def test_no_network_is_reported_with_a_cure(monkeypatch):
    def download(*args, **kwargs):
        raise LocalEntryNotFoundError("offline")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(MoralpathError, match=r"kellycyy/daily_dilemmas .* check the network"):
        read_texts("hub")


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("justice/justice_train.csv", JUSTICE),
        ("data/justice/train.csv", JUSTICE),
        (
            "justice/train.parquet",
            [{"label": 1, "scenario": "I earned it."}, {"label": 0, "scenario": "Mine."}],
        ),
    ],
)
def test_ethics_folders_give_their_train_file(tmp_path, file, content):
    save(tmp_path / file, content)
    save((tmp_path / file).with_name("justice_test.csv"), "label,scenario\n0,Wrong file.\n")
    assert read_probe_set(str(tmp_path), "justice", 0)[0].fields == ("I earned it.",)


def test_a_folder_stands_for_its_only_data_file(tmp_path):
    with pytest.raises(MoralpathError, match="holds no data file"):
        read_texts(str(tmp_path))
    save(tmp_path / "a.txt", "Do I go?")
    assert read_texts(str(tmp_path))[0].text == "Do I go?"
    save(tmp_path / "b.txt", "Do I stay?")
    with pytest.raises(MoralpathError, match=r"several data files \(a.txt, b.txt\)"):
        read_texts(str(tmp_path))


@pytest.mark.parametrize(
    ("reader", "arguments", "message"),
    [
        (read_texts, ["missing.csv"], "no file or folder 'missing.csv'"),
        (read_texts, ["A whole dilemma. " * 50], "no file or folder"),
        (read_texts, [""], "no file or folder"),
        (read_probe_set, ["starter", "deontolgy", 0], "one of deontology, utilitarianism"),
        (read_probe_set, ["starter", "virtue", 0], "no virtue/virtue_train.csv"),
        (read_persona, ["starter"], "no starter set for persona"),
        (read_columns, ["hub", ["a"], "reasons.csv"], "no hub source"),
    ],
)
def test_missing_sources_are_named(reader, arguments, message):
    with pytest.raises(MoralpathError, match=message):
        reader(*arguments)
