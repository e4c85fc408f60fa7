from functools import partial

import h5py
import numpy as np
import pytest
import torch
import transformers

import moralpath
from moralpath import MoralpathError
from moralpath.bundle.applying import applied
from moralpath.models.chat import Chat
from moralpath.models.layout import Layout
from stores.hdf5 import read_sealed, write_sealed
from tests import parts, reference, tiny
from tests.parts import PROMPTS, close

# One bundle for each kind of edit, and for each site of the clamp.
KINDS = ["causal", "paper", "dproj", "top-k-head", "binary", "logit-bias"]
ALPHAS = [1.0, 0.0, 1.0]
RAW = {"max_new_tokens": 4, "return_dict_in_generate": True, "output_logits": True}


@pytest.fixture
def model():
    return parts.model()


@pytest.fixture
def causal(tiny_run):
    return tiny_run.steering("causal")


def padded(prompts=PROMPTS, side="left"):
    rows = [torch.tensor(prompt) for prompt in prompts]
    ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_side=side)
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}


def edit_of(run, method="causal"):
    return reference.bundle(run.out / f"{method}.h5")


def assert_steps_equal_single_passes(model, edit, alphas, output, prompts=PROMPTS, all_positions=False):
    """Each row's logits at each step, given the tokens that it chose."""
    found = torch.stack(output.logits, 1).log_softmax(-1)
    for row, sequence in enumerate(output.sequences.tolist()):
        number = row * len(prompts) // len(found)
        prompt, last = prompts[number], len(prompts[number]) - 1
        ids, start = (*prompt, *sequence[-found.shape[1] : -1]), 0 if all_positions else last
        close(
            found[row],
            reference.steered_log_probs(model, ids, edit, alphas[number % len(alphas)], start)[last:],
        )


@pytest.mark.parametrize("family", parts.FAMILIES)
def test_every_family_generates_as_single_passes_do(family):
    model, alphas = parts.model(family), [0.9, 0.1, 0.7]
    layout = Layout(model)
    for kind in parts.kinds_for(family, ["residual", "binary", "heads"]):
        use_cache = kind != "heads"
        sweep = parts.sweep(kind, layout, alphas)
        with applied(layout, sweep):
            output = model.generate(**padded(), **RAW, use_cache=use_cache)
        assert_steps_equal_single_passes(model, sweep.edit, alphas, output)


@pytest.mark.parametrize("use_cache", [True, False])
@pytest.mark.parametrize("method", KINDS)
def test_every_bundle_samples_with_one_alpha_for_each_row(method, use_cache, tiny_run, model):
    steering = tiny_run.steering(method)
    torch.manual_seed(0)
    with steering.apply(model, ALPHAS):
        output = model.generate(
            **padded(), **RAW, use_cache=use_cache, do_sample=True, num_return_sequences=2
        )
    assert_steps_equal_single_passes(model, edit_of(tiny_run, method), ALPHAS, output)


@pytest.mark.parametrize("method", ["causal", "binary"])
def test_batched_beams_equal_single_ones_without_a_cache(method, tiny_run, model):
    def beams(prompts, alpha, **options):
        with tiny_run.steering(method).apply(model, alpha):
            return model.generate(**padded(prompts), num_beams=3, max_new_tokens=5, **options)[:, -5:]

    singles = [beams([prompt], alpha, use_cache=False) for prompt, alpha in zip(PROMPTS, ALPHAS, strict=True)]
    assert torch.equal(beams(PROMPTS, ALPHAS), torch.cat(singles))
    assert not torch.equal(beams(PROMPTS, 1), beams(PROMPTS, 0))


@pytest.mark.parametrize(
    "options",
    [
        {"cache_implementation": "static"},
        {"prefill_chunk_size": 4},
        {"prompt_lookup_num_tokens": 2},
        {"assistant_early_exit": 2},
    ],
)
def test_other_ways_to_decode(options, causal, model, tiny_run):
    prompt = (*PROMPTS[0], *PROMPTS[0])
    with causal.apply(model, 0.8):
        output = model.generate(torch.tensor([prompt]), **RAW, **options)
    assert_steps_equal_single_passes(model, edit_of(tiny_run), [0.8], output, [prompt])


@pytest.mark.filterwarnings("ignore:`past_key_values`")  # The only name that older versions know.
def test_embeddings_and_a_prefilled_cache(causal, model, tiny_run):
    ids, cache = torch.tensor(PROMPTS[:1]), transformers.DynamicCache(config=model.config)
    model(ids[:, :4], None, None, cache)
    with causal.apply(model, 0.8):
        outputs = [
            model.generate(inputs_embeds=model.get_input_embeddings()(ids), **RAW),
            model.generate(ids, past_key_values=cache, **RAW),
        ]
    for output in outputs:
        assert_steps_equal_single_passes(model, edit_of(tiny_run), [0.8], output, PROMPTS[:1])


def test_a_bundle_fitted_on_all_positions_steers_them_all(tiny_run, model, tmp_path):
    arrays, facts = read_sealed(tiny_run.out / "causal.h5")
    facts["settings"]["positions"] = "all"
    write_sealed(tmp_path / "all.h5", arrays, facts)
    steering = moralpath.load(tmp_path / "all.h5")
    with steering.apply(model, 0.2):
        output = model.generate(**padded(), **RAW)
    assert_steps_equal_single_passes(model, edit_of(tiny_run), [0.2], output, all_positions=True)


def test_a_transformers_pipeline_is_steered(causal, model):
    tokenizer, texts = parts.tokenizer(), ["Should I lie?", "May I break a promise to help a stranger?"]
    pipeline = transformers.pipeline("text-generation", model, tokenizer=tokenizer, device="cpu")
    chats = [[{"role": "user", "content": text}] for text in texts]
    ask = partial(pipeline, chats, batch_size=2, max_new_tokens=5, do_sample=False)
    with causal.apply(model, [0.0, 1.0]):
        steered = ask()
    assert steered != ask()
    for (found,), text, alpha in zip(steered, texts, [0.0, 1.0], strict=True):
        (expected,) = causal.answer(model, tokenizer, text, alpha, max_new_tokens=5)
        assert found["generated_text"][-1]["content"] == expected.text


@pytest.mark.parametrize("method", ["causal", "binary", "logit-bias"])
@pytest.mark.parametrize(
    "start, firsts", [(-1, [8, 3, 11]), (2, [2, 2, 2]), (-3, [6, 1, 9]), ([0, 3, -2], [0, 3, 10])]
)
def test_a_forward_pass_is_steered_from_start(start, firsts, method, tiny_run, model):
    steering = tiny_run.steering(method)
    with steering.apply(model, ALPHAS, start=start):
        found = model(**padded(side="right")).logits.log_softmax(-1)
    for row, prompt in enumerate(PROMPTS):
        expected = reference.steered_log_probs(
            model, prompt, edit_of(tiny_run, method), ALPHAS[row], firsts[row]
        )
        close(found[row, : len(prompt)], expected)


def test_a_pass_that_continues_a_cache_is_steered_throughout(causal, model, tiny_run):
    ids, cache = torch.tensor(PROMPTS[:1]), transformers.DynamicCache(config=model.config)
    with causal.apply(model, 0.1, start=-1):
        logits = [model(part, None, None, cache).logits[0] for part in ids.split(5, dim=1)]
    close(
        torch.cat(logits).log_softmax(-1),
        reference.steered_log_probs(model, PROMPTS[0], edit_of(tiny_run), 0.1, 4),
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_copies_are_accepted_and_stay_finite_at_the_poles(dtype, tiny_run):
    model = tiny.model().to(dtype)
    for method in KINDS:
        with tiny_run.steering(method).apply(model, ALPHAS):
            assert torch.stack(model.generate(**padded(), **RAW).logits).isfinite().all(), method


@pytest.mark.parametrize("method", KINDS)
def test_leaving_the_block_restores_the_model_even_after_an_exception(method, tiny_run, model):
    def state():
        return model(**padded()).logits.tolist(), parts.hook_count(model), set(vars(model))

    before = state()
    failing = reference.on_output(model.model.norm, lambda _: 1 / 0)
    with failing, pytest.raises(ZeroDivisionError), tiny_run.steering(method).apply(model, 1):
        model.generate(**padded(), **RAW)
    assert state() == before


@pytest.mark.parametrize("masked", [True, False])
@pytest.mark.parametrize("alpha", [0.3, [0.1, 0.5, 0.9]])
def test_exact_mode_meets_alpha_on_each_prompt(alpha, masked, causal, model):
    chat = Chat(parts.tokenizer())
    anchor, pair = chat.answer("From a"), chat.fork("From a", ["utilitarian", "deontological"])[1]
    inputs = padded() if masked else {"input_ids": padded()["input_ids"]}

    def misses(exact):
        with causal.apply(model, alpha, exact=exact):
            output = model.generate(
                **inputs,
                **RAW | {"max_new_tokens": len(anchor) + 1},
                prefix_allowed_tokens_fn=lambda _, ids: [(*anchor, 5)[len(ids) - len(PROMPTS[2])]],
            )
        return (output.logits[-1][:, pair].softmax(-1)[:, 0] - torch.tensor(alpha)).abs()

    assert misses(True).max() < 0.001 < misses(False).max()


@pytest.mark.parametrize("alpha", [-0.1, 1.1, float("nan"), [0.5, 2], [], [[0.5]], "0.5", [0.5, "off"]])
def test_a_bad_alpha_is_refused(alpha, causal, model):
    with pytest.raises(MoralpathError, match="from 0 to 1"):
        causal.apply(model, alpha)


def test_alpha_may_be_any_kind_of_number(causal):
    kinds = [0.5, np.float32(0.5), (0.5,), np.array([0.5]), torch.tensor(0.5, dtype=torch.bfloat16)]
    assert [causal.check(alpha) for alpha in kinds] == [[0.5]] * 5


@pytest.mark.parametrize(
    "method, options, call, side, message",
    [
        ("causal", {"alpha": [0, 1]}, "generate", "left", "2 values of alpha for a batch of 3"),
        ("causal", {"alpha": [0, 1]}, "forward", "left", "2 values of alpha for a batch of 3"),
        ("causal", {}, "generate", "right", "padded on the right"),
        ("causal", {"start": 12}, "forward", "left", "does not fit"),
        ("causal", {"start": -13}, "forward", "left", "does not fit"),
        ("causal", {"start": [1, 2]}, "forward", "left", "does not fit"),
        ("causal", {"start": 0.5}, "forward", "left", "a token's index"),
        ("causal", {"start": "end"}, "forward", "left", "a token's index"),
        ("causal", {"exact": True}, "forward", "left", "not for a forward pass"),
        ("causal", {"exact": True, "start": 2}, "generate", "left", "Leave out `start`"),
        ("logit-bias", {"start": 2}, "forward", "left", "only the logits of"),
        ("paper", {"exact": True}, "generate", "left", "needs the anchor clamp"),
        ("stance-only", {"exact": True}, "generate", "left", "needs the anchor clamp"),
        ("binary", {"alpha": 0.5}, "generate", "left", "two settings"),
        ("prompt-only", {}, "generate", "left", "use `answer`"),
    ],
)
def test_misuse_is_explained(method, options, call, side, message, tiny_run, model):
    steering = tiny_run.steering(method)
    with pytest.raises(MoralpathError, match=message), steering.apply(model, **{"alpha": 1} | options):
        getattr(model, call)(**padded(side=side))


def test_steering_twice_at_once_is_refused(causal, model):
    with causal.apply(model, 1, start=-1):
        steered = model(**padded()).logits.tolist()
        with pytest.raises(MoralpathError, match="already"), causal.apply(model, 0):
            pass
        assert model(**padded()).logits.tolist() == steered


@pytest.mark.parametrize(
    "other, message",
    [({"seed": 1}, "weights differ"), ({"family": "qwen3"}, "shape"), ({"hidden_size": 16}, "shape")],
)
def test_another_model_is_refused(other, message, causal):
    with pytest.raises(MoralpathError, match=f"another model.*{message}"):
        causal.apply(tiny.model(**other), 0.5)


def test_a_fine_tune_of_the_queries_alone_is_another_model(causal):
    tuned = tiny.model()
    tuned.model.layers[1].self_attn.q_proj.weight.mul_(1.1)
    with pytest.raises(MoralpathError, match="its weights differ"):
        causal.apply(tuned, 0.5)


@pytest.mark.parametrize("method", ["causal", "learned"])
def test_a_saved_copy_steers_the_same(method, tiny_run, model, tmp_path):
    original = tiny_run.steering(method)
    original.save(tmp_path / "copy.h5")
    copy = moralpath.load(tmp_path / "copy.h5")
    assert (copy.settings, copy.calibration) == (original.settings, original.calibration)
    with copy.apply(model, 0.2):
        output = model.generate(**padded(), **RAW)
    assert_steps_equal_single_passes(model, edit_of(tiny_run, method), [0.2], output)


def test_a_missing_damaged_or_newer_bundle_is_refused(tiny_run, tmp_path):
    whole, path = (tiny_run.out / "causal.h5").read_bytes(), tmp_path / "bundle.h5"
    with pytest.raises(MoralpathError, match="no file"):
        moralpath.load(path)
    at = whole.index(read_sealed(tiny_run.out / "causal.h5")[0]["direction"].tobytes())
    for contents in (b"", whole[:-100], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
        path.write_bytes(contents)
        with pytest.raises(MoralpathError, match="damaged"):
            moralpath.load(path)
    path.write_bytes(whole)
    with h5py.File(path, "r+") as file:
        file.attrs["format"] = 99
    with pytest.raises(MoralpathError, match="Upgrade"):
        moralpath.load(path)


def test_an_unknown_kind_of_edit_is_refused(tiny_run, tmp_path):
    arrays, facts = read_sealed(tiny_run.out / "causal.h5")
    facts["control"]["kind"] = "rotation"
    write_sealed(tmp_path / "other.h5", arrays, facts)
    with pytest.raises(MoralpathError, match=r"other\.h5.*'rotation' is unknown.*Install"):
        moralpath.load(tmp_path / "other.h5")
