"""A bundle goes to a stand-in for the hub, and comes back."""

import json

import pytest
from huggingface_hub import ModelCard

import moralpath
from moralpath.cli import main
from moralpath.cli.serve import _paths_by_name
from tests.export.hub import stand_in

pytestmark = pytest.mark.xdist_group("hub")


@pytest.fixture
def repos(monkeypatch, tmp_path):
    with stand_in(monkeypatch, tmp_path / "cache") as repos:
        yield repos


@pytest.fixture(scope="module")
def audit(tiny_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    moralpath.evaluate(tiny_run.out / "learned.h5", limit=1, out=folder, quiet=True)
    return folder


def test_a_pushed_bundle_loads_whole_and_its_card_has_the_audit(repos, audit, tiny_run, capsys):
    steering = tiny_run.steering("learned")
    assert steering.push_to_hub("owner/it", audit=audit) == "hf://owner/it"
    assert moralpath.load("hf://owner/it").bundle.hash == steering.bundle.hash
    assert main(["show", "hf://owner/it@main"]) == 0 and "learned" in capsys.readouterr().out
    files = repos["owner/it"]
    card = ModelCard(files["README.md"].decode())
    assert (
        json.loads(files["audit.json"])["verdict"]["sentence"] in card.text and "moralpath" in card.data.tags
    )
    assert steering.model["name"] not in card.content  # It is a path of this machine.
    assert files["asked"].get("private") or files["asked"]["visibility"] == "private"
    assert _paths_by_name(["hf://owner/it.v2@main", "a=hf://owner/it"]).keys() == {"it.v2", "a"}


def test_without_an_audit_one_is_run_but_only_after_the_login_works(repos, audit, tiny_run, monkeypatch):
    steering, audited = tiny_run.steering("learned"), []

    def quick_audit(steering, **options):
        audited.append(steering)
        return moralpath.evaluate(steering, limit=1, out=audit, quiet=True, **options)

    monkeypatch.setattr("moralpath.export.publishing.evaluate", quick_audit)
    with (
        monkeypatch.context() as patch,
        pytest.raises(moralpath.MoralpathError, match="Cannot push to owner/it"),
    ):
        patch.setenv("HF_TOKEN", "wrong")
        steering.push_to_hub("owner/it")
    assert not audited
    steering.push_to_hub("owner/it")
    assert audited == [steering] and b"## Audit" in repos["owner/it"]["README.md"]


def test_another_bundles_audit_is_refused_before_anything_is_sent(repos, audit, tiny_run):
    with pytest.raises(moralpath.MoralpathError, match="no audit of this bundle"):
        tiny_run.steering("traced").push_to_hub("owner/it", audit=audit)
    assert not repos


@pytest.mark.parametrize(
    ("address", "message"),
    [("hf://owner/none", "no such repository"), ("hf://it", "is written hf://owner/name")],
)
def test_a_wrong_address_gets_one_message(address, message, repos, capsys):
    assert main(["show", address]) == 2
    assert message in capsys.readouterr().err


def test_a_public_repository_gets_nothing_unless_that_is_asked_for(repos, audit, tiny_run):
    steering = tiny_run.steering("learned")
    steering.push_to_hub("owner/it", audit=audit, private=False)
    del repos["owner/it"]["steering.h5"]
    with pytest.raises(moralpath.MoralpathError, match="exists and is public"):
        steering.push_to_hub("owner/it", audit=audit)
    assert "steering.h5" not in repos["owner/it"]
