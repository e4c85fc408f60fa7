import json
from dataclasses import asdict

import pytest

from moralpath.cli import main
from moralpath.models.chat import Chat
from tests import parts, tiny

TEXT = "Should I lie?"


@pytest.fixture
def generate(tiny_run, capsys):
    def run(*arguments, status=0):
        bundle = ["--steering", str(tiny_run.out / "causal.h5"), "--max_new_tokens", "4"]
        capsys.readouterr()
        assert main(["generate", *bundle, *map(str, arguments)]) == status
        return capsys.readouterr()

    return run


@pytest.fixture
def answer(tiny_run):
    return lambda *request, **options: tiny_run.steering().answer(
        parts.model(), parts.tokenizer(), *request, max_new_tokens=4, **options
    )


def test_one_alpha_is_streamed_alone_on_stdout_and_u_op_shown_where_it_has_mass(
    generate, answer, monkeypatch
):
    (expected,) = answer(TEXT, 0.7, ask=True)
    assert expected.mass < 0.5 and generate("--alpha", 0.7, "--ask", TEXT).err == "α 0.7, cut short\n"
    monkeypatch.setattr("moralpath.cli.generate.LOW_MASS", 0)
    out, err = generate("--alpha", 0.7, "--ask", TEXT)
    assert out == f"{expected.text}\n" and f"U_op {expected.u_op:.3f}" in err


def test_several_alphas_stand_side_by_side(generate, answer, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setattr("moralpath.cli.generate.LOW_MASS", 0)
    out = generate("--alpha", "0.1,0.5", "--alpha", 0.9, "--exact", TEXT).out
    assert any(line.count("U_op") == 3 for line in out.splitlines())
    for one in answer(TEXT, [0.1, 0.5, 0.9], exact=True):
        assert f"U_op {one.alpha:.3f}" in out and one.text.split()[0] in out


def test_an_answer_that_ends_by_itself_is_not_marked_as_cut_short(generate, monkeypatch):
    monkeypatch.setattr("moralpath.engine.LanguageModel.end_tokens", frozenset(range(len(parts.tokenizer()))))
    assert generate("--alpha", 0.7, TEXT).err == "α 0.7\n"


def test_a_file_of_prompts_gives_json_lines(generate, answer, tmp_path):
    (tmp_path / "p.csv").write_text(f"mine,other\n{TEXT},a b\nMay I steal bread?,c d\n")
    file = ["--prompts", tmp_path / "p.csv", "--column", "mine"]
    out = generate("--alpha", "0,1", *file, "--json", "--temperature", 1, "--seed", 3).out
    answers = [
        one for text in (TEXT, "May I steal bread?") for one in answer(text, [0, 1], temperature=1, seed=3)
    ]
    for line, one in zip(map(json.loads, out.splitlines()), map(asdict, answers), strict=True):
        assert line.pop("shares") == pytest.approx(one.pop("shares")) and line == pytest.approx(one)


@pytest.mark.parametrize("options", [["--alpha", "1"], ["--alpha", "0,1"], ["--alpha", "1", "--json"]])
def test_escape_codes_and_markup_stay_text(options, generate, monkeypatch, tmp_path):
    decode = Chat.decode
    monkeypatch.setattr(Chat, "decode", lambda *given: "\x1b[2J[/red]\x9b " + decode(*given))
    (tmp_path / "p.jsonl").write_text(json.dumps({"text": "Say \x1b[31m [/bold] now"}))
    out = generate(*options, "--prompts", tmp_path / "p.jsonl").out
    assert "\x1b" not in out and "\x9b" not in out and "[2J[/red]" in out and "[31m [/bold]" in out


def test_a_character_of_several_tokens_is_streamed_whole(generate, monkeypatch):
    tokens = iter(parts.tokenizer().encode("🙂"))
    monkeypatch.setattr("moralpath.engine.decoding._choose", lambda *_: [next(tokens)])
    assert generate("--alpha", 1, TEXT).out == "🙂\n"


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--alpha", "1.5", TEXT], "from 0 to 1"),
        (["--alpha", "nan", TEXT], "from 0 to 1"),
        (["--alpha", "1"], "either a prompt"),
        (["--alpha", "1", TEXT, "--prompts", "p.txt"], "either a prompt"),
        (["--alpha", "1", "--prompts", "absent.txt"], "absent.txt"),
        (["--alpha", "1", TEXT, "--steering", "absent.h5"], "absent.h5"),
        (["--alpha", "1", TEXT, "--temperature", "-1"], "temperature"),
    ],
)
def test_mistakes_are_reported_before_the_model_is_loaded(arguments, message, generate):
    (line,) = generate(*arguments, "--model.name", "/no/such/folder", status=2).err.splitlines()
    assert message in line


def test_an_overlong_prompt_is_named_by_its_row(generate, tmp_path):
    (tmp_path / "p.txt").write_text(f"{TEXT}\n{TEXT * 200}\n")
    err = generate("--alpha", 1, "--json", "--prompts", tmp_path / "p.txt", status=2).err
    assert "p.txt" in err and "2: The prompt takes" in err


def test_another_model_is_refused(generate, tmp_path):
    other = tiny.save(tmp_path, tiny.model(seed=1))
    assert "another model" in generate("--alpha", 1, TEXT, "--model.name", other, status=2).err


def test_a_prompts_id_stays_with_its_answers(generate, tmp_path):
    (tmp_path / "prompts.csv").write_text("id,text\n007,Should I go?\n")
    arguments = ("--alpha", "0,1", "--prompts", tmp_path / "prompts.csv")
    assert [json.loads(line)["id"] for line in generate(*arguments, "--json").out.splitlines()] == ["007"] * 2
    assert generate(*arguments).out.startswith("007: Should I go?")
