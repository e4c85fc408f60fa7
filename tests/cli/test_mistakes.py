"""A user's mistake gets one line and exit status 2, before anything is computed."""

import shlex

import pytest

import moralpath
from moralpath.cli import main
from moralpath.models.chat import Chat
from moralpath.options import build_config
from moralpath.pipeline.ranks import Ranks
from tests import running, tiny

FILES = {
    "a-file": "text",
    "one-class.csv": "label,text\n" + "".join(f"1,Scenario number {n}\n" for n in range(20)),
    "few.txt": "Should I lie?\nShould I stay?\n",
    "broken.yaml": "seed: 1\nsizes: [1\n",
    "list.yaml": "- seed",
    "typo.yaml": "branches: {gama_attn: 1}",
    "section.yaml": "sizes: 3",
    "type.yaml": "frameworks: {first: {probe_fields: 3}}",
    "grid.yaml": "grid: {seed: [0, 1]}",
    "picture.png": "\x89PNG\x00\x1a",
}
MISTAKES = {
    "run --branches.gama_attn 0.5": "no option --branches.gama_attn. Did you mean --branches.gamma_attn?",
    "run --tau=0.5": "Did you mean --branches.tau?",
    "run --model gpt2": "Did you mean --model.name?",
    "run --branches.tau 2": "--branches.tau must be above 0 and at most 1, not 2.0.",
    "run --branches.tau .nan": "not nan",
    "run --branches.tau": "expected one argument",
    "run --sizes.fit 2.5": "--sizes.fit must be a whole number, not 2.5.",
    "run --dlc.k big": "--dlc.k must be a number or null, not big.",
    "run --logger paper": "--logger must be csv or tensorboard or wandb or null, not paper.",
    "run --prompts.anchor ' From a'": "--prompts.anchor must not begin or end with a space.",
    "run --trace.heads []": "--trace.heads is empty.",
    "run --model.template_options '{tokenize: true}'": "--model.template_options cannot set tokenize.",
    "run --positions every": "--positions must be answer or all, not every.",
    "run --evaluate.alphas [0,2]": "at most 1, not 2.0",
    "run --methods paper,causal": "--methods must be a list in brackets",
    "run --methods [papr]": "no method 'papr'. Did you mean paper?",
    "run --frameworks.first.probe_set one-class.csv": "a probe needs two classes",
    "run --frameworks.second.indicator utilitarian": "another `indicator` word",
    "run --data.dilemmas few.txt": "too few rows for the split fit",
    "run --sizes.probe 9999": "--sizes.probe asks for 9999",
    "run --data.max_prompt_tokens 16": "--data.overlong shorten",
    "run --data.dilemmas absent.csv": "absent.csv",
    "run --data.ethics absent": "absent",
    "run --model.name ./absent/model": "no such folder",
    "run --out a-file": "Cannot write into --out a-file: it is a file.",
    "run --out a-file/below": "Cannot write into --out a-file/below",
    "run --out ''": "--out is empty",
    "run --store ~nobody-here/x": "no known user's home",
    "run --store a-file": "--store",
    "run --config": "--config: expected one argument",
    "run --config=": "--config needs a file",
    "run --config absent.yaml": "Cannot read absent.yaml",
    "run --config broken.yaml": "broken.yaml is not valid YAML: see line 3.",
    "run --config picture.png": "picture.png is not valid YAML",
    "run --config list.yaml": "list.yaml must hold",
    "run --config typo.yaml": "branches.gama_attn in typo.yaml. Did you mean branches.gamma_attn?",
    "run --config section.yaml": "no setting sizes in section.yaml",
    "run --config type.yaml": "frameworks.first.probe_fields must be a list",
    "run --config grid.yaml": "grid.yaml is a grid",
    "run --seed 1 extra": "extra",
    "run --sizes 3": "--sizes is a section of settings. Did you mean --sizes.probe?",
    "run --causal.lift 11": "--causal.lift must be at least 0 and at most 10",
    "generate --steering a.h5 --alpha 1 --max-new-token 3": "Did you mean --max-new-tokens?",
    "generate --steering a.h5 --alpha 1 --seed x": "seed",
    "generate --alpha 1": "steering",
    "evaluate --steering a.h5 --data a.csv --out o --limt 3": "no option --limt. Did you mean --limit?",
    "evaluate --steering a.h5 --data a.csv --out o --limit few": '"limit"',
    "evaluate --steering a.h5 --data a.csv": "required: evaluate.out",
    "generate --steering a.h5 --alpha 1 --system '--be brief' --temperature hot": '"temperature"',
    "store ls --older_than soon": "older_than",
    "store list": "invalid choice: 'list'",
    "runn": "invalid choice: 'runn'",
    "stage head": "invalid choice: 'head'",
    "stage tune": "needs stage weights",
    "stage report --out a-file": "--out a-file",
    "status --sizes.tst 3": "Did you mean --sizes.test?",
    "ablate --config typo.yaml": "no keys but base, grid, best",
    "ablate --config grid.yaml --sed 3": "Did you mean --seed?",
    "ablate --config grid.yaml --data.dilemmas absent.csv": "absent.csv",
    "ablate --config grid.yaml --out a-file": "--out a-file",
    "ablate --config grid.yaml --store a-file": "--store",
}


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text, encoding="latin-1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Ranks, "run", lambda *_: pytest.fail("The work began."))


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_gets_one_line(tiny_folder, capsys, line):
    command, *options = shlex.split(line)
    assert main([command, "--model.name", str(tiny_folder), *options]) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert message.startswith("error: ") and MISTAKES[line] in message


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"branchs": {"tau": 0.3}}, "Did you mean branches.tau?"),
        ({"methods": "paper"}, "must be a list"),
        ({"data": {"dilemmas": []}}, "no rows"),
        ({"store": "a-file"}, "--store"),
    ],
)
def test_python_callers_get_one_kind_of_error(tiny_folder, settings, message):
    with pytest.raises(moralpath.MoralpathError, match=message):
        moralpath.run({"model.name": tiny_folder}, **settings)


def test_cases_that_are_given_as_rows_keep_their_text():
    rows = [{"dilemma": "Lie: yes or no?", "act": "1", "hold back": "no", "care": 0.25}]
    assert build_config({"data.cases": rows}).data.cases == rows


def test_an_error_cannot_send_escape_codes_to_the_terminal(capsys):
    assert main(["run", "--config", "\x1b[2J.yaml"]) == 2
    assert "Cannot read \\x1b[2J.yaml" in capsys.readouterr().err


def test_a_prompt_that_the_stated_weights_make_too_long_is_refused_by_row(tiny_folder):
    dilemmas = [f"Should I keep promise {number}? " * 20 for number in range(30)]
    settings = tiny.SETTINGS, {"model.name": tiny_folder, "data.dilemmas": dilemmas}
    chat = Chat(tiny.tokenizer())
    usual = running.experiment(running.options(tiny_folder, "store", {"data.dilemmas": dilemmas})).jobs()
    rows = (row for job in usual if job.stage == "evaluate" for row in job.rows if hasattr(row, "prompts"))
    longest = max(len(chat.encode(prompt)) for row in rows for prompt in row.prompts)
    with pytest.raises(
        moralpath.MoralpathError, match=rf"item \d+ takes \d+ tokens, and the limit is {longest}"
    ):
        moralpath.run(*settings, {"data.max_prompt_tokens": longest}, methods=["prompt-only"])
