import pytest

from moralpath.cli import main
from moralpath.data.mappings import read_mapping

ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}x]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("content", "told"),
    [
        ("sizes:\n  fit: 4\nseed: 1\nsizes:\n  test: 3\n", "line 4 repeats 'sizes'"),
        ("sizes: {fit: 4}\nsizes.fit: 5\n", "sizes.fit is set twice"),
        ("seed: " + "[" * 5000 + "]" * 5000, "nested over 20 deep"),
        ("sizes: &loop {fit: *loop}", "nested over 20 deep"),
        (ALIASES, "over 1,000,000 values"),
        ("sizes: {fit: 1" + "0" * 400 + "}", "--sizes.fit must be at most"),
        ("probes: {penalty: 1" + "0" * 400 + "}", "--probes.penalty must be"),
        ("evaluate: {temperature: .inf}", "--evaluate.temperature must be at most"),
        ("seed: 1" + "0" * 5000, "not valid YAML"),
    ],
    ids=lambda value: value[:20],
)
def test_absurd_settings_get_one_message(content, told, tmp_path, capsys):
    (path := tmp_path / "mine.yaml").write_text(content)
    assert main(["status", "--config", str(path)]) == 2
    assert told in capsys.readouterr().err


def test_a_deeply_nested_option_gets_one_message(capsys):
    assert main(["status", "--methods", "[" * 5000 + "]" * 5000]) == 2
    assert capsys.readouterr().err.count("\n") == 1


def test_a_shipped_config_is_found_from_anywhere_unless_the_user_has_their_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert read_mapping("configs/models/smollm3-3b.yaml") == {"model": {"name": "HuggingFaceTB/SmolLM3-3B"}}
    (tmp_path / "configs").mkdir()
    (tmp_path / "configs/smoke.yaml").write_text("seed: 3")
    assert read_mapping("configs/smoke.yaml") == {"seed": 3}
