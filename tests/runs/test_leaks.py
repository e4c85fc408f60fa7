"""No row that fits or chooses anything is a test row."""

import yaml

from moralpath.ablate.grid import read_grid
from moralpath.ablate.leaks import refuse_leaks
from moralpath.cli import main
from moralpath.data.corpus import Corpus
from moralpath.data.readers import read_texts
from moralpath.data.sources import STARTER
from moralpath.measures.registry import MEASURES
from moralpath.options import build_config
from tests import running


def test_a_searchs_follow_up_tests_on_nothing_that_chose_its_winner(tmp_path):
    search = {"methods": ["binary"], "evaluate.split": "tune", "sizes.tune": 44}
    grid = {"base": search, "grid": {"branches.tau": [0.5, 0.9]}, "best": {"then": {"sizes.test": [52]}}}
    (path := tmp_path / "grid.yaml").write_text(yaml.safe_dump(grid))
    first = read_grid(path).cells()[0]
    (later,) = read_grid(path).cells_at(first)
    chose, tested = Corpus(first.config), Corpus(later.config).scored
    assert len(tested) == 51 and not set(tested) & {*chose.scored, *chose.fit}
    refuse_leaks([first, later])


def test_a_grid_whose_cells_would_swap_rows_is_refused_before_it_runs(tiny_folder, tmp_path, capsys):
    swapped = tmp_path / "swapped.csv"
    text = (STARTER / "dilemmas.csv").read_text()
    swapped.write_text(text.replace(",fit\n", ",TEST\n").replace(",test\n", ",fit\n"))
    path = tmp_path / "grid.yaml"
    path.write_text(yaml.safe_dump({"grid": {"data.dilemmas": ["starter", str(swapped)]}}))
    options = running.lean_options(tiny_folder, tmp_path / "store", {"sizes.test": 20})
    assert main(["ablate", "--config", str(path), *options]) == 2
    assert "test rows of this grid would also be fitted" in capsys.readouterr().err


def test_transfer_dilemmas_are_none_of_the_others(tiny_folder, tmp_path):
    changes = {"data.transfer": [*(row.text for row in read_texts("starter")), "A new one?"]}
    study = running.experiment(running.options(tiny_folder, tmp_path / "store", changes)).study
    assert MEASURES["transfer"].dilemmas(study) == ["A new one?"]


def test_one_file_as_both_dilemmas_and_cases_keeps_its_test_rows_apart():
    corpus = Corpus(build_config(dict.fromkeys(("data.dilemmas", "data.cases"), STARTER / "cases.csv")))
    fitted = {*corpus.fit, *corpus.tune, *(text for split, text in corpus.other_rows() if split != "test")}
    tested = {*corpus.scored, *(case.dilemma for case in corpus.held_out("conflict", 100))}
    assert len(fitted) > 200 and len(tested) > 40 and not fitted & tested


def test_probe_folds_share_no_sentence(tiny_folder, tmp_path):
    chains = [[f"I ate {n} pies, {rank}." for rank in ("gladly", "calmly", "sadly")] for n in range(20)]
    pairs = [chain[at : at + 2] for chain in chains for at in (0, 1)]
    changes = {"frameworks.first.probe_set": pairs, "sizes.probe": 40, "methods": ["binary"]}
    options = running.lean_options(tiny_folder, tmp_path / "store", changes)
    running.compute(options, "heads")
    planned = running.experiment(options)
    probes = next(job for job in planned.jobs() if (job.stage, job.label) == ("probes", "utilitarian"))
    heads = planned.store.stored(probes.heads)
    folds = probes.folds_of(heads).tolist()
    by_chain = {
        (prompt.split()[3], fold) for prompt, fold in zip(heads.read("prompt").tolist(), folds, strict=True)
    }
    assert len(by_chain) == 20
