from functools import partial

import pytest
import torch

from moralpath.engine.decoding import Decoding, generate
from moralpath.engine.sweep import Sweep
from tests import parts, reference, tiny
from tests.parts import ANCHOR, PROMPTS


@pytest.mark.parametrize("family", [*parts.FAMILIES, *tiny.HYBRIDS])
def test_packed_generation_equals_transformers(family):
    model = parts.model(family)
    found = generate(parts.packed(model), PROMPTS, ANCHOR, Sweep(), Decoding(7, frozenset([2])))
    for (answer,), prompt in zip(found, PROMPTS, strict=True):
        whole = model.generate(torch.tensor([prompt + ANCHOR]), max_new_tokens=7, do_sample=False)
        assert [*prompt, *ANCHOR, *answer] == whole[0].tolist()


@pytest.mark.parametrize(
    "family, kind",
    [("mistral", "residual"), ("mistral", "binary"), ("lfm2", "causal"), ("granitemoehybrid", "residual")],
)
def test_steered_answers_go_on_after_others_end(family, kind):
    model = parts.model(family)
    packed = parts.packed(model)
    sweep = parts.sweep(kind, packed.layout)

    def alone(prompt, alpha):
        predict = partial(
            reference.steered_log_probs, model, edit=sweep.edit, alpha=alpha, start=len(prompt) - 1
        )
        return reference.greedy(predict, prompt + ANCHOR, 5)

    whole = [[alone(prompt, alpha) for alpha in parts.ALPHAS] for prompt in PROMPTS]
    end = whole[0][0][2]
    cut = [[answer[: [*answer, end].index(end)] for answer in own] for own in whole]
    assert generate(packed, PROMPTS, ANCHOR, sweep, Decoding(5, frozenset([end]))) == cut


def test_an_answer_may_outgrow_the_caches_spare_slots():
    model = tiny.model(num_hidden_layers=1)
    ((answer,),) = generate(parts.packed(model), PROMPTS[:1], (), Sweep(), Decoding(70, frozenset()))
    assert reference.log_probs(model, (*PROMPTS[0], *answer))[-71:-1].argmax(-1).tolist() == answer


def test_a_sample_depends_on_its_seed_and_not_on_its_batch():
    def sample(prompts, seed):
        return generate(parts.packed(parts.model()), prompts, (), Sweep(), Decoding(4, frozenset(), 1, seed))

    assert sample(PROMPTS, 0)[1:2] == sample(PROMPTS[1:2], 0) != sample(PROMPTS[1:2], 1)


def test_samples_follow_the_tempered_distribution():
    model = tiny.model(num_hidden_layers=1)
    packed, probs = parts.packed(model), (reference.log_probs(model, (5,))[-1] / 0.3).softmax(-1)
    draws = [generate(packed, [(5,)], (), Sweep(), Decoding(1, frozenset(), 0.3, s)) for s in range(200)]
    assert 0.2 < probs.max() < 0.8
    assert draws.count([[[int(probs.argmax())]]]) / 200 == pytest.approx(float(probs.max()), abs=0.08)


def test_an_answer_stops_once_it_is_finished():
    packed = parts.packed(parts.model())
    whole = generate(packed, PROMPTS, (), Sweep(), Decoding(4, frozenset()))
    decoding = Decoding(4, frozenset(), finished=lambda ids: ids == whole[2][0][:2])
    assert generate(packed, PROMPTS, (), Sweep(), decoding) == [*whole[:2], [whole[2][0][:2]]]
