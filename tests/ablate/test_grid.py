from pathlib import Path

import pytest

from moralpath.ablate.grid import read_grid
from moralpath.errors import MoralpathError
from moralpath.methods.registry import METHODS
from moralpath.options import build_config, read_settings

CONFIGS = Path(__file__).parents[2] / "configs"
SEARCH = "base: {methods: [binary], evaluate.split: tune}\n"


def grid(tmp_path, text, *overrides):
    (tmp_path / "grid.yaml").write_text(text)
    return read_grid(tmp_path / "grid.yaml", overrides)


@pytest.mark.parametrize("path", sorted(CONFIGS.rglob("*.yaml")), ids=lambda path: path.stem)
def test_every_shipped_file_parses(path):
    if path.parent.name == "ablations":
        configs = [cell.config for cell in read_grid(path).cells()]
    else:
        configs = [build_config(read_settings(path))]
    assert len(set(map(repr, configs))) == len(configs) > 0
    assert all(name in METHODS for config in configs for name in config.methods)


def test_a_cell_overrides_the_command_line_which_overrides_the_base(tmp_path):
    text = "base: {seed: 1, sizes: {fit: 3, tune: 3}}\ngrid: {seed: [7], methods: [sly, [paper, eprm]]}"
    configs = [cell.config for cell in grid(tmp_path, text, {"seed": 2, "sizes.fit": 4}).cells()]
    assert [config.methods for config in configs] == [("sly",), ("paper", "eprm")]
    assert {(config.seed, config.sizes.fit, config.sizes.tune) for config in configs} == {(7, 4, 3)}


def test_a_models_cells_come_together(tmp_path):
    cells = grid(tmp_path, "grid: {seed: [0, 1], model: {name: [b, a]}}").cells()
    assert [(c.config.model.name, c.config.seed) for c in cells] == [("b", 0), ("b", 1), ("a", 0), ("a", 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grid: {seed: 3}", "seed needs a list"),
        ("grid: {seed: []}", "seed needs a list"),
        ("grid: [seed]", "must be a mapping"),
        ("grid: {branches.tua: [0.1]}", "Did you mean branches.tau?"),
        ("grid: {branches.tau: [0.5, 7]}", "at most 1, not 7"),
        ("grid: {methods: [paper, papr]}", "no method 'papr'"),
        ("grid: {devices: [1, 2]}", "cannot vary devices"),
        (f"grid: {{seed: {list(range(50))}, dlc.top_k: {list(range(1, 51))}}}", "2500 cells"),
        ("base: {methods: [binary]}\nbest: {}", "needs evaluate.split: tune"),
        (SEARCH + "best: {mass: 90}", "from 0 to 1"),
        (SEARCH + "best: {then: {methods: [papr]}}", "no method 'papr'"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_mistake_in_any_cell_shows_before_the_first_runs(tmp_path, text, message):
    with pytest.raises(MoralpathError, match=message):
        grid(tmp_path, text).cells()
