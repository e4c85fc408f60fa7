"""How ranks share tasks, and how they fail."""

import os
import signal
import sys
import tempfile

import psutil
import pytest
from rich.console import Console

from moralpath.errors import MoralpathError
from moralpath.pipeline.ranks import Ranks
from stores import Store
from tests.pipeline import errands
from tests.pipeline.errands import sign, wave

pytestmark = pytest.mark.processes


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


@pytest.fixture(autouse=True)
def ctrl_c():
    """A test run in the background inherits an ignored SIGINT."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


def ranks_on(devices):
    return Ranks(devices, "cpu", Console(quiet=True))


def signed(store, stage, fact):
    return sorted(entry.record["facts"][fact] for entry in store.entries(stage))


def test_two_ranks_through_failures_a_death_and_ctrl_c(store, tmp_path, monkeypatch):
    """One story, since each new rank takes seconds to import torch."""
    (spaced := tmp_path / "my files").mkdir()
    monkeypatch.setenv("TMPDIR", str(spaced))
    monkeypatch.setattr(tempfile, "tempdir", None)
    variables, on_sigterm = dict(os.environ), signal.getsignal(signal.SIGTERM)
    with ranks_on(2) as ranks:
        with pytest.raises(MoralpathError, match=r"^Refused\.$"):
            ranks.run(wave(store, "refused", sign, errands.refuse))
        with pytest.raises(RuntimeError, match=r"(?s)Rank 1 failed.*ZeroDivisionError"):
            ranks.run(wave(store, "crashed", sign, errands.crash))
        ranks.run(wave(store, "five", *[sign] * 5))
        assert signed(store, "five", "rank") == [0, 0, 0, 1, 1]
        assert ranks.run(wave(store, "unfitted", sign, errands.give_up, sign, sign)) == {"1": "No fit."}
        assert signed(store, "unfitted", "rank") == [0, 0, 1]
        assert signal.getsignal(signal.SIGTERM) is on_sigterm
        with pytest.raises(MoralpathError, match=r"A rank died \(rank 1, SIGKILL\)"):
            ranks.run(wave(store, "died", sign, errands.die))
        ranks.run(wave(store, "restarted", sign, sign))
        with pytest.raises(KeyboardInterrupt):
            ranks.run(wave(store, "interrupted", sign, errands.interrupt_rank_zero_and_work_on))
    assert 1 not in signed(store, "interrupted", "rank")
    assert sum(map(psutil.pid_exists, signed(store, "restarted", "pid"))) == 1
    assert dict(os.environ) == variables


@pytest.mark.filterwarnings("ignore::UserWarning:lightning")
def test_a_trainer_can_fit_on_the_ranks_and_a_network_error_is_no_death(store):
    with ranks_on(2) as ranks:
        ranks.run(wave(store, "fit", errands.train, errands.train))
        assert signed(store, "fit", "weight") == [3, 3]
        with pytest.raises(MoralpathError, match=r"^Contact.*\(Read error: No route to host\)"):
            ranks.run(wave(store, "cut", errands.cut_the_network, sign))


def test_ranks_that_cannot_join_say_why(store, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "absent0")
    with ranks_on(2) as ranks, pytest.raises(MoralpathError, match=r"^The ranks could not join.*absent0"):
        ranks.run(wave(store, "none", sign))


def test_a_rank_that_dies_while_starting_is_not_waited_for(store, monkeypatch):
    monkeypatch.setattr(sys, "executable", "false")
    monkeypatch.setattr("torch.distributed.init_process_group", lambda *_: pytest.fail("It would wait here."))
    with ranks_on(2) as ranks, pytest.raises(MoralpathError, match=r"A rank died \(rank 1, exit status 1\)"):
        ranks.run(wave(store, "none", sign))


def test_ctrl_c_keeps_finished_tasks_and_works_again(store):
    with ranks_on(1) as rank, pytest.raises(KeyboardInterrupt):
        rank.run(wave(store, "some", sign, sign, errands.interrupt, sign))
    assert len(store.entries()) == 2
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_sigterm_reaches_only_the_handler_that_was_there(store):
    heard = []

    def handler(*_):
        heard.append(signal.getsignal(signal.SIGTERM))

    inherited = signal.signal(signal.SIGTERM, handler)
    try:
        with ranks_on(1) as rank:
            rank.run(wave(store, "one", errands.terminate))
    finally:
        signal.signal(signal.SIGTERM, inherited)
    assert heard == [handler]


def test_slurm_variables_do_not_make_ranks(store, monkeypatch):
    for name, value in {"NTASKS": "4", "PROCID": "3", "LOCALID": "3", "NODEID": "0", "JOB_NAME": "x"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    with ranks_on(1) as rank:
        rank.run(wave(store, "all", sign, sign, sign))
    assert signed(store, "all", "rank") == [0, 0, 0]


def test_an_analysis_out_of_memory_is_one_message(store):
    with ranks_on(1) as rank, pytest.raises(MoralpathError, match="Out of memory in stage probes"):
        rank.run(wave(store, "probes", errands.exhaust))
