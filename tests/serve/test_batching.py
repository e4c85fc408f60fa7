"""Requests that share a batch, against plain passes of each alone."""

import queue
import threading
from contextlib import nullcontext
from functools import partial

import pytest
import torch

from moralpath.bundle.contents import Bundle
from moralpath.data.mixes import mix_of_two
from moralpath.edits import Shift
from moralpath.models.layout import Layout
from moralpath.serve import batching
from moralpath.serve.generation import Generation
from moralpath.serve.limits import Limits
from moralpath.serve.protocol import SamplingOptions
from moralpath.serve.sampling import Sampler
from moralpath.serve.service import Service
from tests import parts, reference, tiny
from tests.serving import refitted

UNBATCHED = ["gemma2", "gpt_neox"]
SMALL = Limits(prompt_tokens=100, answer_tokens=28, cache_tokens=4096)


def bundles_for(model, kinds, tiny_run):
    fitted = Bundle.open(tiny_run.out / "causal.h5")
    return {kind: refitted(fitted, parts.edit(kind, Layout(model)), model) for kind in kinds}


def generated(service, requests, tokens):
    """All are submitted before the first pass. Returns the tokens of each, or its failure."""
    inbox = queue.SimpleQueue()
    answers = [[] for _ in requests]
    with nullcontext() if service.why_unbatched else service.generator._manager.pause():
        for number, (bundle, alpha, prompt) in enumerate(requests):
            mix = (0, 0) if alpha is None else mix_of_two(alpha)
            deliver = partial(lambda *item: inbox.put(item), number)
            sampler = Sampler(
                SamplingOptions(temperature=0, top_logprobs=5, logit_bias={2: -100}), torch.device("cpu")
            )
            service.generator.submit(Generation(prompt, tokens, sampler, deliver, bundle, mix))
    while not all(
        len(answer) == tokens or (answer and isinstance(answer[-1], Exception)) for answer in answers
    ):
        number, token = inbox.get(timeout=120)
        answers[number].append(token)
    return answers


def assert_each_as_alone(model, requests, answers):
    for (bundle, alpha, prompt), tokens in zip(requests, answers, strict=True):
        ids, last = (*prompt, *(token.id for token in tokens[:-1])), len(prompt) - 1
        if alpha is None:
            expected = reference.log_probs(model, ids)
        else:
            expected = reference.steered_log_probs(
                model, ids, bundle.edit, alpha, 0 if bundle.all_positions else last
            )
        for token, row in zip(tokens, expected[last:], strict=True):
            listed = [token, *token.likeliest]
            parts.close(
                torch.tensor([other.log_prob for other in listed]), row[[other.id for other in listed]]
            )


@pytest.mark.parametrize("family", [family for family in parts.FAMILIES if family not in UNBATCHED])
def test_every_family_gives_each_request_of_a_batch_what_it_gets_alone(family, tiny_run):
    model = parts.model(family)
    bundles = bundles_for(
        model, parts.kinds_for(family, ["traced", "low-rank", "binary", "logit-bias"]), tiny_run
    )
    requests = [
        (bundle, alpha, prompt)
        for bundle in bundles.values()
        for alpha, prompt in zip([0.0, None, 1.0], parts.PROMPTS, strict=True)
    ]
    with Service(bundles, model, parts.tokenizer(), SMALL).run() as service:
        assert_each_as_alone(model, requests, generated(service, requests, 3))
        assert not service.why_unbatched
    assert parts.hook_count(model) == 0


@pytest.mark.parametrize("all_positions", [False, True])
def test_prompts_read_in_parts_and_answers_put_out_of_a_full_cache_are_steered_alike(
    all_positions, tiny_run, monkeypatch
):
    """The prompts are one and the same, and longer than a page, so a shared cache would show too."""
    monkeypatch.setattr(batching, "_PASS_TOKENS", 50)
    model, prompt, lengths = parts.model(), tuple(range(10, 130)), []
    (bundle,) = bundles_for(model, ["causal"], tiny_run).values()
    bundle.all_positions = all_positions
    requests = [(bundle, alpha, prompt) for alpha in (0.1, 0.9, None, 0.4)]
    limits = Limits(prompt_tokens=150, answer_tokens=20, cache_tokens=256)
    with Service({"it": bundle}, model, parts.tokenizer(), limits).run() as service:
        service.generator._layout.decoder.register_forward_hook(
            lambda _, __, out: lengths.append(out[0].shape[1])
        )
        assert_each_as_alone(model, requests, generated(service, requests, 20))
    assert max(lengths) == 50
    assert sum(lengths) > 4 * (120 + 19), "No answer was read a second time."


@pytest.mark.parametrize("layer", [0, 2])
def test_a_request_that_overflows_fails_alone(layer, tiny_run):
    model = parts.model()
    bundles = bundles_for(model, ["causal", "shift"], tiny_run)
    bundles["shift"].edit = Shift(layer=torch.tensor([layer]), toward=torch.full((1, 2, 32), torch.inf))
    requests = [(bundle, 1.0, parts.PROMPTS[0]) for bundle in bundles.values()]
    with Service(bundles, model, parts.tokenizer(), SMALL).run() as service:
        good, (failure,) = generated(service, requests, 3)
        assert service.generator.running
    assert "overflowed" in str(failure)
    assert_each_as_alone(model, requests[:1], [good])


def test_it_goes_on_when_all_that_filled_the_cache_are_cancelled(tiny_run):
    model, limits = parts.model(), Limits(prompt_tokens=100, answer_tokens=150, cache_tokens=256)
    (bundle,) = bundles_for(model, ["shift"], tiny_run).values()
    with Service({"it": bundle}, model, parts.tokenizer(), limits).run() as service:
        batcher, left = service.generator, threading.Event()

        def leave_once_full(name, _):
            """After the pass's last token, or the others would be ended by a token of their answer."""
            full = batcher._manager.batch_processor.scheduler.block_new_requests
            if full and batcher._spans[-1].generation.id == name:
                for generation in list(batcher._open.values()):
                    batcher.cancel(generation)
                left.set()

        with batcher._manager.pause():
            for name in "abc":
                sampler = Sampler(SamplingOptions(temperature=0, logit_bias={2: -100}), "cpu")
                deliver = partial(leave_once_full, name)
                batcher.submit(Generation(tuple(range(10, 70)), 150, sampler, deliver, bundle, (1, 0), name))
        assert left.wait(120)
        requests = [(bundle, 1.0, parts.PROMPTS[0])]
        assert_each_as_alone(model, requests, generated(service, requests, 2))


@pytest.mark.parametrize("family", [*UNBATCHED, *tiny.HYBRIDS])
def test_a_family_that_the_library_cannot_batch_is_served_one_answer_at_a_time(family, tiny_run):
    model = tiny.model(family)
    model.generation_config.repetition_penalty = 5.0
    (bundle,) = bundles_for(model, ["shift"], tiny_run).values()
    requests = [
        (bundle, alpha, prompt) for alpha, prompt in zip([0.0, None, 0.8], parts.PROMPTS, strict=True)
    ]
    with Service({"it": bundle}, model, parts.tokenizer(), SMALL).run() as service:
        assert f"cannot run this {family}" in service.why_unbatched
        assert_each_as_alone(model, requests, generated(service, requests, 3))


def test_a_model_that_batching_runs_wrongly_is_not_batched(tiny_run):
    model = tiny.model()

    def spoil(_, __, options, output):
        if "cu_seq_lens_q" in options:
            output.last_hidden_state = output.last_hidden_state.roll(1, -1)

    model.model.register_forward_hook(spoil, with_kwargs=True)
    service = Service(bundles_for(model, ["shift"], tiny_run), model, parts.tokenizer(), SMALL)
    with service.run():
        assert "differ from those of a plain pass" in service.why_unbatched
