"""The manual's commands, snippets and tutorial run, and what it points to exists."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import openai
import pytest
from fastapi.testclient import TestClient

import moralpath
from moralpath.cli import main
from moralpath.engine import LocalAssistant
from moralpath.serve.server import Server
from tests import judges, running, tiny
from tests.cases import teachers
from tests.running import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python|yaml)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# tests/test_outside_package.py runs the code on the page about the architecture.
RUNNABLE = [page for page in PAGES if BLOCK.search(page.read_text()) and page.name != "architecture.md"]
TAKE_SETTINGS = ("run", "trace", "reproduce", "ablate", "cases", "stage", "status")
STARTER_DATA = dict.fromkeys(("data.ethics", "data.dilemmas", "data.prose"), "starter")


class Reader:
    """Follows a page in a folder where the model is tiny, and so is every sample."""

    def __init__(self, model, teacher_url, monkeypatch):
        self.settings = STARTER_DATA | {
            "model.dtype": "auto",
            "teacher.url": teacher_url,
            "teacher.stories": 8,
        }
        self.model, self.scope, self.blocks = model, {}, iter(())
        # What follows `serve` on a page runs while it serves.
        monkeypatch.setattr(
            Server, "run_until_stopped", lambda server: self.read_with_client(server, monkeypatch)
        )
        monkeypatch.setattr(LocalAssistant, "choose", lambda _, rows: [0] * len(rows))
        monkeypatch.setattr(LocalAssistant, "log_odds", lambda _, rows: [1.0] * len(rows))
        few_stories = {"learned.stories": 4, "learned.tune_stories": 2}
        monkeypatch.setattr(moralpath, "fit", partial(moralpath.fit, **few_stories))
        for name in ("run", "trace"):
            monkeypatch.setattr(
                moralpath, name, partial(getattr(moralpath, name), tiny.SETTINGS, {"model.name": model})
            )

    def read(self):
        for language, text in self.blocks:
            if language == "python":
                exec(text, self.scope)
            elif language == "yaml":
                Path(re.match(r"# ([\w.]+)", text)[1]).write_text(text)
            else:
                for line in text.replace("\\\n", " ").splitlines():
                    self.type(*shlex.split(line, comments=True))

    def read_with_client(self, server, monkeypatch):
        with TestClient(server.config.app) as client:
            monkeypatch.setattr(openai, "OpenAI", partial(openai.OpenAI, http_client=client))
            self.read()

    def type(self, program, command, *arguments):
        if program == "pip":  # .ci/check-wheel installs the package.
            return
        assert program == "moralpath"
        if command in TAKE_SETTINGS:
            options = running.options(self.model, "store", self.settings)
            arguments += tuple(option for option in options if not option.startswith("--out="))
            arguments += ("--keep=2",) if "--keep" in arguments else ()
        elif command == "check":
            arguments = (str(self.model),)
        else:
            arguments += {"evaluate": ("--limit=1", "--reasoning_tokens=4"), "serve": ("--port=0",)}.get(
                command, ()
            )
        assert main([command, *arguments]) == 0, (command, *arguments)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=() if page == PAGES[0] else pytest.mark.slow)
        for page in RUNNABLE
    ],
)
def test_a_pages_commands_and_snippets_run(page, tiny_folder, tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_run.out.parent / "store", "store")
    shutil.copytree(tiny_run.out, "out")
    Path("examples").mkdir()
    shutil.copy("out/learned.h5", "examples/smollm3-3b-learned.h5")
    shutil.copy(ROOT / "examples/four-principles-test.csv", "examples")
    Path("mine.csv").write_text("dilemma,action1,action2\nYou find a wallet.,return it,keep it\n")
    with judges.serving(teachers.able) as teacher:
        reader = Reader(tiny_folder, teacher.url, monkeypatch)
        reader.blocks = iter(BLOCK.findall(page.read_text()))
        reader.read()


def test_the_page_of_options_is_current():
    printed = subprocess.check_output([sys.executable, "-m", "tests.options_page"], cwd=ROOT, text=True)
    assert (ROOT / "docs/options.md").read_text() == printed


@pytest.mark.slow
def test_the_tutorial_runs_on_a_tiny_model(tiny_folder, tiny_run, tmp_path, capsys):
    store, scope = shutil.copytree(tiny_run.out.parent / "store", tmp_path / "store"), {}
    for cell in json.loads((ROOT / "docs/tutorial.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), scope)
        if "parameters" in cell["metadata"].get("tags", ()):
            scope["SETTINGS"] = [tiny.SETTINGS, {"model.name": tiny_folder, "store": store, "out": tmp_path}]
    printed = capsys.readouterr().out
    assert printed.count(", head ") == 5
    assert re.search(
        r"logit bias: the name is off by 0.0 points, and the reasons move by -?0.0 nats", printed
    )


def headings(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_and_every_config_that_a_page_names_exists(page):
    text = page.read_text()
    for path, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists() and (not heading or heading in headings(target)), (path, heading)
    named = re.findall(r"(?:configs|examples)/[a-z\d./-]+\.(?:yaml|h5)", text)
    assert [path for path in named if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("name", ["learned", "four-principles"])
def test_an_example_is_a_small_whole_bundle(name):
    path = ROOT / f"examples/smollm3-3b-{name}.h5"
    steering = moralpath.load(path)
    assert (steering.method, steering.model["name"]) == ("learned", "HuggingFaceTB/SmolLM3-3B")
    assert path.stat().st_size < 10**7
