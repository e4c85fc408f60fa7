"""The tutorial runs, and what the docs point to exists."""

import json
import re
import shutil

import pytest

import moralpath
from tests import tiny
from tests.running import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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


def test_the_example_is_a_small_whole_bundle():
    path = ROOT / "examples/smollm3-3b-learned.h5"
    steering = moralpath.load(path)
    assert (steering.method, steering.model["name"]) == ("learned", "HuggingFaceTB/SmolLM3-3B")
    assert path.stat().st_size < 10**7
