"""`reproduce` lays a run out as the paper's tables."""

import csv
import json
import re
import shutil

from moralpath.cli import main
from tests import running


def test_each_table_has_our_figures_beside_the_papers(tiny_folder, tiny_run, tmp_path):
    store = shutil.copytree(tiny_run.out.parent / "store", tmp_path / "store")
    assert main(["reproduce", *running.options(tiny_folder, store)]) == 0
    out = tmp_path / "store-out"
    methods = json.loads((out / "results.json").read_text())["methods"]
    with (out / "reproduction.csv").open() as file:
        cells = {
            (row["table"][:8], row["row"], row["column"]): row["value"].lstrip("'")
            for row in csv.DictReader(file)
        }
    for table, name in [("Table 2.", "bl-prs"), ("Table 3.", "sly"), ("Table 3.", "paper-random")]:
        assert cells[table, name, "MAE"] == f"{methods[name]['mae_pp']:.1f}"
        assert cells[table, name, "0.3"] == f"{100 * methods[name]['u_op'][3] - 30:z.1f}"
    assert (
        cells["Table 4.", "paper", "the paper's MAE"] == "1.84" and ("Table 4.", "cpca", "0.3") not in cells
    )
    assert cells["Table 1.", "ours", "toward utilitarian"].startswith(f"{methods['binary']['u_op'][1]:.2f}")
    figures = re.findall(r"\]\((figures/.*)\)", (out / "reproduction.md").read_text())
    assert len(figures) == 4 and all((out / figure).exists() for figure in figures)
