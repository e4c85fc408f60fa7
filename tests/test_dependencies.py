"""Every package that the source imports is declared."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from tests.running import ROOT


def imported_packages():
    for path in [*ROOT.glob("moralpath/**/*.py"), *ROOT.glob("stores/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_imported_package_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [project["optional-dependencies"][name] for name in ("capabilities", "serve", "gguf")]
    declared = {
        re.match(r"[\w-]+", text)[0] for texts in [project["dependencies"], *extras] for text in texts
    }
    distributions = packages_distributions()
    outside = set(imported_packages()) - sys.stdlib_module_names - {"moralpath", "stores"}
    assert {distributions[name][0].lower().replace("_", "-") for name in outside} <= declared
