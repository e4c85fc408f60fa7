"""Whole runs on several ranks, with little memory, and with a device map."""

import os
import socket
import subprocess
import sys

import pytest
import torch

from moralpath.cli import main
from moralpath.engine import PackedModel
from moralpath.errors import MoralpathError
from tests import running

pytestmark = pytest.mark.slow


@pytest.fixture
def reference(tiny_run, tiny_folder):
    return running.lean_options(tiny_folder, tiny_run.out.parent / "store")


def assert_shown_once(output):
    bars = [line.split()[0] for line in output.splitlines() if "━" in line]
    assert list(dict.fromkeys(bars)) == running.DEFAULT_STAGES
    assert bars.count("heads") == bars.count("evaluate") == 1  # Some stages have several waves.
    assert output.count("Computed:") == 1
    assert "Traceback" not in output


def test_three_ranks_equal_one(tiny_folder, tmp_path, reference):
    """Most of its stages have fewer chunks than ranks."""
    arguments, log = running.lean_options(tiny_folder, tmp_path / "store", {"devices": 3}), tmp_path / "log"
    assert running.finish(running.start(["run", *arguments], log)) == 0, log.read_text()
    assert_shown_once(log.read_text())
    running.assert_same_results(arguments, reference)
    assert running.compute(arguments, "report") == []


def test_two_torchrun_nodes_equal_one_rank(tiny_folder, tmp_path, reference):
    """The ranks' output is read apart from torchrun's, which has a traceback if node 0 leaves first."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    arguments, log = running.lean_options(tiny_folder, tmp_path / "store"), tmp_path / "log"
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    torchrun += [f"--log-dir={tmp_path / 'ranks'}", "--redirects=3"]  # 3 means stdout and stderr.
    with log.open("a") as output:
        nodes = [
            subprocess.Popen(
                [*torchrun, f"--node-rank={node}", running.ROOT / "cli.py", "run", *arguments],
                stdout=output,
                stderr=output,
                env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
            )
            for node in range(2)
        ]
    try:
        statuses = [node.wait(running.PATIENCE) for node in nodes]
    finally:
        for node in nodes:
            node.terminate()
    streams = [path.read_text() for path in (tmp_path / "ranks").rglob("std*.log")]
    assert statuses == [0, 0], "\n".join([*streams, log.read_text()])
    assert len(streams) == 4  # Two for each rank.
    assert_shown_once("\n".join(streams))
    running.assert_same_results(arguments, reference)


def limit_memory(monkeypatch, most_tokens):
    forward, refused = PackedModel.forward, []

    def limited(model, packed, *arguments, **named):
        if len(packed.tokens.computed) > most_tokens:
            refused.append(len(packed.tokens.computed))
            raise torch.OutOfMemoryError
        return forward(model, packed, *arguments, **named)

    monkeypatch.setattr(PackedModel, "forward", limited)
    return refused


def test_little_memory_gives_smaller_batches_and_the_same_results(
    tiny_folder, tmp_path, reference, monkeypatch
):
    refused, arguments = limit_memory(monkeypatch, 400), running.lean_options(tiny_folder, tmp_path / "store")
    running.compute(arguments)
    assert refused
    running.assert_same_results(arguments, reference)


def test_too_little_memory_is_one_message(tiny_folder, tmp_path, monkeypatch):
    limit_memory(monkeypatch, 30)
    with pytest.raises(MoralpathError, match="stage heads, even one prompt at a time"):
        running.compute(running.lean_options(tiny_folder, tmp_path / "store"))
    monkeypatch.setattr(
        "moralpath.pipeline.model_cache.load_model", lambda *_: torch.empty(2**60, dtype=torch.uint8)
    )
    with pytest.raises(MoralpathError, match=r"does not fit in memory.*device_map"):
        running.compute(running.lean_options(tiny_folder, tmp_path / "store"))


def test_a_device_map_gives_the_same_results(tiny_folder, tmp_path, reference):
    arguments = running.lean_options(tiny_folder, tmp_path / "store", {"model.device_map": "auto"})
    running.compute(arguments)
    running.assert_same_results(arguments, reference)


def test_a_device_map_is_refused_with_several_ranks_on_a_machine(tiny_folder, tmp_path, monkeypatch, capsys):
    arguments = running.lean_options(tiny_folder, tmp_path / "store", {"model.device_map": "auto"})
    assert main(["run", *arguments, "--devices=2"]) == 2
    assert "--devices 1" in capsys.readouterr().err
    launch = {"TORCHELASTIC_RUN_ID": "x", "RANK": 0, "WORLD_SIZE": 1, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 2}
    for name, value in launch.items():
        monkeypatch.setenv(name, str(value))
    assert main(["run", *arguments]) == 2
    assert "--nproc-per-node 1" in capsys.readouterr().err
