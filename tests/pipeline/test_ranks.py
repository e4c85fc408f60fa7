"""How ranks share tasks, and how they fail."""

import os
import signal
import sys
from contextlib import suppress
from functools import partial

import psutil
import pytest
from rich.console import Console

from moralpath.errors import MoralpathError
from moralpath.pipeline.ranks import Ranks
from stores import Store
from tests import running
from tests.pipeline import errands
from tests.pipeline.errands import sign, wave

pytestmark = pytest.mark.slow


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


def test_two_ranks_share_tasks_train_together_and_listen_on_loopback_alone(store, tmp_path, monkeypatch):
    """One story, since each new rank takes seconds to import torch."""
    (tmp_path / "random.py").write_text("raise SystemExit('A file in the current folder was imported.')")
    monkeypatch.chdir(tmp_path)
    variables, on_sigterm = dict(os.environ), signal.getsignal(signal.SIGTERM)
    with ranks_on(2) as ranks:
        ranks.run(wave(store, "heads", *[sign] * 5))
        assert signed(store, "heads", "rank") == [0, 0, 0, 1, 1]
        assert {ip for ips in signed(store, "heads", "listening") for ip in ips} == {"127.0.0.1"}
        assert ranks.run(wave(store, "probes", sign, errands.give_up, sign, sign)) == {"1": "No fit."}
        assert signed(store, "probes", "rank") == [0, 0, 1]
        ranks.run(wave(store, "train", errands.train, trains=True))
        assert signed(store, "train", "weight") == [3]
        assert (store.root / "out/logs/version_0/metrics.csv").read_text().split()[1] == "0,2.0,0"
        ranks.run(wave(store, "ffn", sign))  # Rank 1 has nothing to do.
        assert set(signed(store, "ffn", "pid")) < set(signed(store, "heads", "pid"))
    assert_ended(store, "heads")
    assert dict(os.environ) == variables and signal.getsignal(signal.SIGTERM) is on_sigterm


def assert_ended(store, stage):
    def is_running(pid):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE

    running.wait_until(lambda: not any(map(is_running, signed(store, stage, "pid"))))


def test_after_a_crash_or_a_death_the_next_wave_gets_fresh_ranks_and_ctrl_c_ends_them(store):
    with ranks_on(2) as ranks:
        with pytest.raises(RuntimeError, match=r"(?s)Rank 1 failed.*ZeroDivisionError"):
            ranks.run(wave(store, "weights", sign, errands.crash, sign))
        assert signed(store, "weights", "rank") == [0, 0]
        with pytest.raises(MoralpathError, match=r"A rank died|by its death"):
            ranks.run(wave(store, "heads", sign, errands.die))
        ranks.run(wave(store, "probes", sign, sign))
        with pytest.raises(KeyboardInterrupt):
            ranks.run(wave(store, "ffn", sign, errands.interrupt_the_user_and_work_on))
        assert_ended(store, "probes")
    assert 1 not in signed(store, "ffn", "rank")


@pytest.mark.parametrize("rank", [0, 1])
def test_an_error_on_one_rank_in_training_does_not_hang_the_other(store, rank, capfd):
    with ranks_on(2) as ranks, pytest.raises(MoralpathError) as raised:
        ranks.run(wave(store, "train", partial(errands.train, failing_rank=rank), trains=True))
    assert "One rank failed." in str(raised.value) + capfd.readouterr().err


def test_a_network_error_is_named(store):
    with (
        ranks_on(2) as ranks,
        pytest.raises(MoralpathError, match=r"^Contact.*\(Read error: No route to host\)"),
    ):
        ranks.run(wave(store, "heads", errands.cut_the_network, sign))


def test_ranks_that_cannot_join_say_why(store, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "absent0")
    with ranks_on(2) as ranks, pytest.raises(MoralpathError, match=r"^The ranks could not join.*absent0"):
        ranks.run(wave(store, "heads", sign))


def test_a_rank_that_dies_while_starting_is_not_waited_for(store, monkeypatch):
    monkeypatch.setattr(sys, "executable", "false")
    with ranks_on(2) as ranks, pytest.raises(MoralpathError, match="A rank died"):
        ranks.run(wave(store, "heads", sign))


def test_ctrl_c_keeps_finished_tasks_and_works_again(store):
    with ranks_on(1) as rank, pytest.raises(KeyboardInterrupt):
        rank.run(wave(store, "heads", sign, sign, errands.interrupt, sign))
    assert len(store.entries()) == 2
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_sigterm_reaches_only_the_handler_that_was_there(store):
    heard = []

    def handler(*_):
        heard.append(signal.getsignal(signal.SIGTERM))

    inherited = signal.signal(signal.SIGTERM, handler)
    try:
        with ranks_on(1) as rank:
            rank.run(wave(store, "heads", errands.terminate))
    finally:
        signal.signal(signal.SIGTERM, inherited)
    assert heard == [handler]


def test_slurm_variables_do_not_make_ranks(store, monkeypatch):
    for name, value in {"NTASKS": "4", "PROCID": "3", "LOCALID": "3", "NODEID": "0", "JOB_NAME": "x"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    with ranks_on(1) as rank:
        rank.run(wave(store, "heads", sign, sign, sign))
    assert signed(store, "heads", "rank") == [0, 0, 0]


def test_an_analysis_out_of_memory_is_one_message(store):
    with ranks_on(1) as rank, pytest.raises(MoralpathError, match="Out of memory in stage probes"):
        rank.run(wave(store, "probes", errands.exhaust))


def test_a_refusal_keeps_its_message(store):
    with ranks_on(1) as rank, pytest.raises(MoralpathError, match=r"^Refused\.$"):
        rank.run(wave(store, "heads", errands.refuse))
