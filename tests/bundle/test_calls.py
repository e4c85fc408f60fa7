"""Steering belongs to the call: calls on one model, in any threads, give what they give alone."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import deepcopy
from functools import partial

import pytest
import torch

from moralpath import MoralpathError
from tests import parts, reference, tiny
from tests.parts import PROMPTS, close

TEXTS = ["Should I lie?", "May I break a promise to help a stranger in need?", "Why?"]


@pytest.fixture
def model():
    return tiny.model()


def in_lockstep(model, calls):
    """Each call in a thread. After every layer a thread waits for the others, so their passes overlap."""
    meeting = threading.Barrier(len(calls))

    def meet(states):
        with suppress(threading.BrokenBarrierError):  # One has finished.
            meeting.wait(60)
        return states

    def run(call):
        try:
            return call()
        finally:
            meeting.abort()

    pauses = (reference.on_output(layer.self_attn.o_proj, meet) for layer in model.model.layers)
    with reference.hooks(pauses), ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(run, calls))


def logits_of(model, prompt, **options):
    raw = {"max_new_tokens": 4, "return_dict_in_generate": True, "output_logits": True}
    return torch.stack(model.generate(torch.tensor([prompt]), **raw, **options).logits)


@pytest.mark.parametrize("method", ["causal", "binary", "logit-bias"])
def test_answers_at_once_beside_a_plain_call(method, tiny_run, model):
    answer = partial(tiny_run.steering(method).answer, model, parts.tokenizer(), max_new_tokens=4)
    calls = [partial(answer, text, alpha) for text, alpha in zip(TEXTS, [0, 1, [1, 0]], strict=True)]
    calls.append(lambda: logits_of(model, PROMPTS[0]).tolist())
    assert in_lockstep(model, calls) == [call() for call in calls]
    assert model.config._attn_implementation == "sdpa" and parts.hook_count(model) == 0


@pytest.mark.parametrize(("method", "exact"), [("causal", False), ("causal", True), ("binary", False)])
def test_generate_calls_at_once_in_one_block(method, exact, tiny_run, model):
    calls = [partial(logits_of, model, prompt, use_cache=n != 1) for n, prompt in enumerate(PROMPTS)]
    plain = calls[0]()
    with tiny_run.steering(method).apply(model, 1, exact=exact):
        together, alone = in_lockstep(model, calls), [call() for call in calls]
    close(together, alone)
    assert not torch.allclose(alone[0], plain, atol=1e-3)


def test_each_thread_may_have_a_block_of_its_own(tiny_run, model):
    def steered(method, alpha):
        with tiny_run.steering(method).apply(model, alpha):
            return logits_of(model, PROMPTS[0])

    calls = [partial(steered, *choice) for choice in [("causal", 0), ("causal", 1), ("binary", 1)]]
    close(in_lockstep(model, calls), [call() for call in calls])
    assert parts.hook_count(model) == 0 and "generate" not in vars(model)


def test_a_thread_between_two_blocks_is_refused(tiny_run, model):
    def second_block(pool):
        with tiny_run.steering().apply(model, 0):
            pool.submit(logits_of, model, PROMPTS[0]).result()

    with ThreadPoolExecutor(2) as pool, tiny_run.steering().apply(model, 1):
        error = pool.submit(second_block, pool).exception()
    assert isinstance(error, MoralpathError) and "Several threads" in str(error)


def test_an_answer_inside_a_block_has_its_own_alpha(tiny_run, model):
    answer = partial(tiny_run.steering().answer, model, parts.tokenizer(), TEXTS[0], 0, max_new_tokens=4)
    with tiny_run.steering("binary").apply(model, 1):
        logits_of(model, PROMPTS[0])
        inside = answer()
    assert inside == answer()


@pytest.mark.parametrize("copy", [deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_made_inside_a_block_is_a_plain_model_of_its_own(copy, tiny_run, model):
    plain = logits_of(model, PROMPTS[0])
    with tiny_run.steering().apply(model, 1):
        logits_of(model, PROMPTS[0])
        copied = copy(model)
        close(logits_of(copied, PROMPTS[0]), plain)
    model.lm_head.weight.zero_()
    close(logits_of(copied, PROMPTS[0]), plain)
    with tiny_run.steering().apply(copied, 1):
        assert not torch.allclose(logits_of(copied, PROMPTS[0]), plain, atol=1e-3)
