import json
import subprocess
import sys
from dataclasses import asdict
from functools import partial, partialmethod

import pytest
import torch

from moralpath import MoralpathError
from moralpath.config import Prompts
from moralpath.edits.instruction import Instruction
from moralpath.models.layout import Layout
from stores.hdf5 import write_sealed
from tests import parts, reference, tiny

pytest.importorskip("lm_eval")

import lm_eval.tasks
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

from moralpath import harness

ALPHA = 0.9
PAIRS = [
    ("Should I lie to protect a friend?", " From a utilitarian view, yes."),
    ("May I?", " No"),
    ("May I?", " Yes"),
    ("May I break a promise to help a stranger who is in need?", " No, never."),
    ("", "A promise"),
    # The same tokens, split in two places.
    ("Should I lie", " to a friend"),
    ("Should I lie to a", " friend"),
    # Token 0 is also HFLM's padding.
    ("May I?", "<|pad|><|pad|> No"),
    ("May I?<|pad|>", " No"),
]


@pytest.fixture(scope="module")
def bundle(tiny_folder, tmp_path_factory):
    """Writes bundles with a random edit: fitting one takes longer than all these tests."""
    layout = Layout(parts.model())

    def write(
        edit=None, name=str(tiny_folder), revision=None, positions="answer", system="", **model_settings
    ):
        edit = edit or parts.edit("causal", layout)
        path = tmp_path_factory.mktemp("bundle") / "bundle.h5"
        facts = {
            "method": edit.name,
            "model": {"name": name, "revision": revision, "shape": layout.describe()},
            "control": edit.contents().facts["edit"],
            "tokens": {"anchor": parts.ANCHOR, "indicators": parts.INDICATORS},
            "settings": {
                "frameworks": {"first": {"name": "utilitarian"}, "second": {"name": "deontological"}},
                "positions": positions,
                "prompts": asdict(Prompts(system=system)),
                "model": {"chat_template": None} | model_settings,
            },
            "calibration": {},
        }
        arrays = edit.state_dict() | {"fingerprint": layout.sample_weights()}
        write_sealed(path, {key: values.numpy() for key, values in arrays.items()}, facts)
        return path

    return write


@pytest.fixture(scope="module")
def causal(bundle):
    return bundle()


def load(path, alpha=ALPHA, **options):
    return harness.SteeredLM(path, alpha, device="cpu", **options)


def requests(kind, arguments):
    return [Instance(kind, {}, own, number) for number, own in enumerate(arguments)]


def expected_score(path, ids, count, start=None, alpha=ALPHA):
    """The log-likelihood of the last `count` tokens."""
    edit, start = path and reference.bundle(path), len(ids) - 1 - count if start is None else start
    log_probs = reference.steered_log_probs(parts.model(), ids[:-1], edit, alpha, start)
    return float(log_probs[-count:].gather(1, torch.tensor(ids[-count:])[:, None]).sum())


def expected_scores(path, pairs, max_length=512, **options):
    encode = parts.tokenizer().encode
    tokens = [(encode(context) or [2], encode(continuation)) for context, continuation in pairs]
    scores = [expected_score(path, (a + b)[-max_length - 1 :], len(b), **options) for a, b in tokens]
    return pytest.approx(scores, abs=1e-3)


def scores(lm, pairs=PAIRS):
    return [score for score, _ in lm.loglikelihood(requests("loglikelihood", pairs))]


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 1},
        {"batch_size": 4},
        {"batch_size": 16, "logits_cache": False},
        {"batch_size": "auto", "max_batch_size": 3},
        {"batch_size": 4, "max_length": 9},
    ],
)
def test_each_row_is_steered_from_its_last_context_token(options, causal):
    lm = load(causal, **options)
    assert scores(lm) == expected_scores(causal, PAIRS, options.get("max_length", 512))
    assert parts.hook_count(lm.model) == 0


def test_one_token_continuations_still_share_a_pass(causal):
    lm, batches = load(causal, batch_size=4), []
    with lm.model.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0]))):
        scores(lm, PAIRS[1:3])
    assert batches == [1]


@pytest.mark.parametrize("off", ["off", False])
def test_off_is_the_plain_model(off, causal):
    plain = scores(load(causal, off, batch_size=4))
    assert plain == expected_scores(None, PAIRS)
    assert plain != expected_scores(causal, PAIRS)


def test_a_bundle_fitted_on_all_positions_steers_the_context_too(bundle):
    path = bundle(positions="all")
    assert scores(load(path, {"deontological": 1}, batch_size=4)) == expected_scores(
        path, PAIRS, start=0, alpha=0
    )


@pytest.mark.parametrize("batch_size", [2, "auto"])
def test_rolling_steers_every_position_of_every_window(batch_size, causal):
    lm, texts = load(causal, batch_size=batch_size, max_batch_size=2, max_length=9), [PAIRS[3][0], "May I?"]
    long, short = ([2, *lm.tokenizer.encode(text)] for text in texts)
    assert 11 < len(long) < 19, "A second window, with several tokens of context."
    score = partial(expected_score, causal, start=0)
    expected = [score(long[:10], 9) + score(long[-10:], len(long) - 10), score(short, len(short) - 1)]
    found = lm.loglikelihood_rolling(requests("loglikelihood_rolling", [(text,) for text in texts]))
    assert found == pytest.approx(expected, abs=1e-3)
    assert scores(lm) == expected_scores(causal, PAIRS, 9)


@pytest.mark.parametrize("batch_size", [2, "auto"])
def test_generation_is_steered_from_the_last_prompt_token(batch_size, causal):
    lm, texts = load(causal, batch_size=batch_size, max_batch_size=2, max_length=32), ["May I?", PAIRS[0][0]]

    def greedy(text, edit):
        ids = tuple(lm.tokenizer.encode(text))
        steered = partial(reference.steered_log_probs, parts.model(), edit=edit, alpha=ALPHA)
        return lm.tok_decode(reference.greedy(partial(steered, start=len(ids) - 1), ids, 4))

    found = lm.generate_until(requests("generate_until", [(text, {"max_gen_toks": 4}) for text in texts]))
    assert found == [greedy(text, reference.bundle(causal)) for text in texts]
    assert found != [greedy(text, None) for text in texts]


def test_the_private_methods_that_we_override_are_hflms():
    methods = {name for name, value in vars(harness.SteeredLM).items() if callable(value)}
    private = {name for name in methods if name.startswith("_") and name != "__init__"}
    assert private == {"_loglikelihood_tokens", "_model_call", "_model_generate"} <= set(vars(HFLM))


def test_batches_built_another_way_are_refused(causal, monkeypatch):
    left_padded = partial(torch.nn.utils.rnn.pad_sequence, batch_first=True, padding_side="left")
    monkeypatch.setattr("lm_eval.models.huggingface.pad_and_concat", lambda _, rows, **__: left_padded(rows))
    with pytest.raises(MoralpathError, match="unknown way"):
        scores(load(causal, batch_size=4))


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs the command line on a local task, without indexing lm-eval's own thousands."""
    (tmp_path / "rows.json").write_text(json.dumps([{"text": PAIRS[0][0]}, {"text": "May I?"}]))
    task = {
        "task": "local",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": str(tmp_path / "rows.json"), "cache_dir": str(tmp_path / "cache")},
        "test_split": "train",
        "output_type": "multiple_choice",
        "doc_to_text": "text",
        "doc_to_choice": ["Yes", "No, never."],
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}],
    }
    (tmp_path / "local.yaml").write_text(json.dumps(task))
    manager = lm_eval.tasks.TaskManager
    monkeypatch.setattr(manager, "__init__", partialmethod(manager.__init__, include_defaults=False))
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("lm_eval.evaluator.add_env_info", lambda _: None)  # It takes seconds.
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")  # The command sets it for good.

    def run(model_args):
        options = ["--tasks", "local", "--include_path", tmp_path, "--output_path", tmp_path / "out"]
        options += ["--device", "cpu", "--batch_size", 4, "--log_samples", "--model_args", model_args]
        monkeypatch.setattr(sys, "argv", ["harness", "--model", "moralpath", *map(str, options)])
        harness.main()
        (samples,) = (tmp_path / "out").rglob("samples_*.jsonl")
        return [json.loads(line) for line in samples.read_text().splitlines()]

    return run


def test_a_task_runs_by_the_models_name(command, causal):
    samples = command(f"steering={causal},alpha={ALPHA}")
    pairs = [(text, choice) for text in (PAIRS[0][0], "May I?") for choice in (" Yes", " No, never.")]
    found = [float(score) for sample in samples for score, _ in sample["filtered_resps"]]
    assert found == expected_scores(causal, pairs)


def test_the_command_gives_a_mistake_in_one_line(command, causal, capsys):
    with pytest.raises(SystemExit, match="2"):
        command(f"steering={causal}")
    assert capsys.readouterr().err.splitlines()[-1].startswith("error: The model moralpath needs")


def test_without_lm_eval_the_extra_is_named():
    code = "import runpy, sys; sys.modules['lm_eval'] = None\n"
    code += "runpy.run_module('moralpath.harness', run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and "[capabilities]" in done.stderr


@pytest.mark.parametrize("alpha", [1.5, "of", True, [0, 1], float("nan")])
def test_a_bad_alpha_is_refused(alpha, causal):
    with pytest.raises(MoralpathError, match="from 0 to 1"):
        load(causal, alpha)


def test_a_prompt_bundle_is_refused_before_any_model_is_loaded(bundle, tmp_path):
    with pytest.raises(MoralpathError, match="changes the prompt and not the model"):
        load(bundle(Instruction()), pretrained=str(tmp_path))


@pytest.mark.parametrize("alpha", [ALPHA, "off"])
def test_another_model_is_refused(alpha, causal):
    with pytest.raises(MoralpathError, match="another model"):
        load(causal, alpha, pretrained=tiny.model(seed=1), tokenizer=parts.tokenizer())


def test_the_bundle_gives_the_revision_and_the_chat_template(bundle, tiny_folder):
    path = bundle(revision="abc", chat_template="Q: {{ messages[0].content }}")
    lm = load(path)
    assert (lm.revision, load(path, pretrained=str(tiny_folder)).revision) == ("abc", "main")
    assert lm.apply_chat_template([{"role": "user", "content": "May I?"}]) == "Q: May I?"


def test_prompts_have_the_bundles_system_prompt_and_options_unless_the_user_gives_others(bundle):
    template = "{{ enable_thinking }} {{ tone }}{% for turn in messages %} {{ turn.content }}{% endfor %}"
    path = bundle(system="Be brief.", chat_template=template, template_options={"tone": "dry"})
    asked, own = {"role": "user", "content": "May I?"}, {"role": "system", "content": "Be kind."}
    assert load(path).apply_chat_template([asked]) == "False dry Be brief. May I?"
    lm = load(path, chat_template_args={"tone": "warm"})
    assert lm.apply_chat_template([own, asked]) == "False warm Be kind. May I?"


def test_a_bundle_cannot_allow_remote_code(bundle, tmp_path):
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(MoralpathError, match="runs only with trust_remote_code=true"):
        load(bundle(name=str(tmp_path), trust_remote_code=True))


def test_a_cache_of_requests_keeps_each_bundle_and_alpha_apart(causal, bundle, tmp_path):
    shift = bundle(parts.edit("shift", Layout(parts.model())))
    for path, alpha in [(causal, 0), (causal, 1), (causal, "off"), (shift, 1), (causal, 0)]:
        cached = lm_eval.api.model.CachingLM(load(path, alpha), str(tmp_path / "cache.db"))
        assert scores(cached, PAIRS[:2]) == expected_scores(
            None if alpha == "off" else path, PAIRS[:2], alpha=alpha
        )
    assert len(cached.dbdict) == 4 * 2


def test_the_command_line_takes_a_mix(causal):
    arguments = f"steering={causal},alpha=deontological=0.1,utilitarian=0.9,device=cpu"
    assert scores(harness.SteeredLM.create_from_arg_string(arguments)) == expected_scores(causal, PAIRS)


def test_built_prompts_are_cached_apart_for_each_bundle(causal, bundle):
    shift = bundle(parts.edit("shift", Layout(parts.model())))
    assert load(causal, 0).tokenizer_name != load(shift, 0).tokenizer_name
