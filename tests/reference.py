"""Plain, slow oracles: one sequence, no cache, no padding, and hooks on modules found by hand."""

import json
from contextlib import ExitStack, contextmanager
from itertools import chain
from types import SimpleNamespace

import h5py
import numpy as np
import torch
from scipy.special import logit


def first_of(module, *paths):
    modules = dict(module.named_modules())
    return next(modules[path] for path in paths if path in modules)


def layers(model):
    paths = ("transformer.h", "gpt_neox.layers", "backbone.layers", "model.language_model.layers")
    return first_of(model, *paths, "model.layers")


def attention_out(layer):
    return first_of(layer, "self_attn.o_proj", "attn.c_proj", "self_attn.dense", "attention.dense")


def down(layer):
    """For a mixture of experts, the whole block."""
    return first_of(layer, "mlp.down_proj", "mlp.c_proj", "mlp.fc2", "mlp.dense_4h_to_h", "mlp")


@contextmanager
def hooks(handles):
    with ExitStack() as stack:
        for handle in handles:
            stack.enter_context(handle)
        yield


def on_input(module, edit):
    return module.register_forward_pre_hook(lambda _, inputs: (edit(inputs[0][0].clone())[None],))


def on_output(module, edit):
    return module.register_forward_hook(lambda _, __, output: edit(output[0].clone())[None])


def log_probs(model, ids):
    """[tokens, vocabulary]"""
    with torch.no_grad():
        return model(torch.tensor([ids]), use_cache=False).logits[0].log_softmax(-1)


def recorded(model, ids, modules, side=on_output):
    """What each module gives (or takes) in one pass: [modules, tokens, width]."""
    seen = []
    with hooks(side(module, lambda states: seen.append(states) or states) for module in modules):
        log_probs(model, ids)
    return torch.stack(seen)


def query(layer):
    return first_of(
        layer, "self_attn.q_proj", "self_attn.qkv_proj", "attn.c_attn", "attention.query_key_value"
    )


def adapted(model, edit, weights, start):
    """With each projection's adapters multiplied out into one matrix."""
    even = 1 / len(weights)
    weights = [even + edit.stretch * (weight - even) for weight in weights]

    def hook(module, a, b):
        change = sum(
            weight * down_map.float().T @ up_map.float()
            for weight, down_map, up_map in zip(weights, a, b, strict=True)
        )

        def add(_, inputs, output):
            if isinstance(output, tuple):
                return add(_, inputs, output[0]), *output[1:]
            return output + (torch.arange(output.shape[1]) >= start)[:, None] * (inputs[0] @ change)

        return module.register_forward_hook(add)

    return hooks(
        hook(find(layers(model)[number]), getattr(edit, f"{name}_a")[row], getattr(edit, f"{name}_b")[row])
        for name, find in {"query": query, "attention_out": attention_out, "down_proj": down}.items()
        for row, number in enumerate(edit.layer.tolist())
    )


def clamped(model, clamp, target, start):
    """One row and one position at a time."""

    def hook(number):
        rows = [row for row, layer in enumerate(clamp.layer) if layer == number]
        layer = layers(model)[number]

        def edit(states):
            for state in states[start:]:
                for row in rows:
                    state += (clamp.slope[row] * target - clamp.direction[row] @ state) * clamp.direction[row]
            return states

        if clamp.site == "heads":
            return on_input(attention_out(layer), edit)
        return on_output(layer if clamp.site == "residual" else down(layer), edit)

    return hooks(hook(number) for number in sorted(set(clamp.layer.tolist())))


def controlled_log_probs(model, ids, control, alpha, start):
    """Layer by layer, really zero the shared heads, and copy the suppressed units from that pass."""
    with ExitStack() as stack:
        for number, layer in enumerate(layers(model)):
            heads, units = control.shared[number], control.exclusive[int(alpha > 0.5), number]
            if not heads.any():
                continue

            def zero(joined, heads=heads):
                joined.view(len(joined), len(heads), -1)[:, heads] = 0
                return joined

            with on_input(attention_out(layer), zero):
                (masked,) = recorded(model, ids, [down(layer)], on_input)

            def copy(values, masked=masked, units=units):
                values[start:, units] = masked[start:, units]
                return values

            stack.enter_context(on_input(down(layer), copy))
        return log_probs(model, ids)


def biased_log_probs(model, ids, tokens, target, start):
    probs, share = log_probs(model, ids).exp(), torch.sigmoid(torch.as_tensor(target))
    probs[start:, tokens] = probs[start:, tokens].sum(1, keepdim=True) * torch.stack([share, 1 - share])
    return probs.log()


def bundle(path):
    """The edit in a bundle, read with h5py as the manual describes it."""
    with h5py.File(path) as file:
        options = json.loads(file["facts"][()])["control"]
        arrays = {name: torch.tensor(values[()]) for name, values in file["arrays"].items()}
    return SimpleNamespace(name=options["kind"], **options, **arrays)


def log_odds_at(edit, alpha):
    clip = getattr(edit, "schedule", {}).get("clip", 0.001)
    return float(logit(np.clip(alpha, clip, 1 - clip)))


def stance_target(schedule, weights):
    """Returns the spline of a stance at the mix's centred logits, one term at a time."""
    clip = schedule.get("clip", 0.001)
    logits = np.log(np.clip(weights, clip, 1 - clip))
    logits -= logits.mean()
    if "knots" not in schedule:
        return logits
    terms = [*(np.linalg.norm(logits - knot) for knot in schedule["knots"]), *logits, 1]
    return sum(term * np.array(row) for term, row in zip(terms, schedule["coefficients"], strict=True))


def shifted(model, edit, weights, start):
    def hook(row, number):
        def add(states):
            for weight, vector in zip(weights, edit.toward[row], strict=True):
                states[start:] += (weight - 1 / len(weights)) * vector
            return states

        layer = layers(model)[number]
        return on_input(attention_out(layer), add) if edit.site == "heads" else on_output(layer, add)

    return hooks(hook(row, number) for row, number in enumerate(edit.layer.tolist()))


def with_stance(model, edit, weights, start):
    """Adds the shift, and then clamps one position and one direction at a time."""
    target = torch.tensor(stance_target(edit.schedule, weights)).float()

    def hook(row, number):
        def clamp(states):
            for state in states[start:]:
                opening = min(max(edit.gate[row] @ state + edit.gate_bias[row], 0), 1)
                state += opening * edit.lift[row]
                projections = (target @ edit.slope[row] + edit.offset[row]) * state.norm()
                for direction, projection in zip(edit.direction[row], projections, strict=True):
                    state += opening * (projection - direction @ state) * direction
            return states

        return on_output(layers(model)[number], clamp)

    toward = edit.schedule["stance_scale"] * edit.shift
    shifts = shifted(model, SimpleNamespace(toward=toward, layer=edit.layer, site=edit.site), weights, start)
    return hooks(chain([shifts], (hook(row, number) for row, number in enumerate(edit.layer.tolist()))))


def steered_log_probs(model, ids, edit, alpha, start):
    """[tokens, vocabulary], steered from the position `start` on. `alpha` is a number, or N weights."""
    if edit is None or edit.name == "prompt":
        return log_probs(model, ids)
    if edit.name == "binary-control":
        return controlled_log_probs(model, ids, edit, alpha, start)
    if edit.name == "logit-bias":
        return biased_log_probs(model, ids, edit.tokens, log_odds_at(edit, alpha), start)
    if edit.name == "clamp":
        steering = clamped(model, edit, log_odds_at(edit, alpha), start)
    else:
        steer = {"shift": shifted, "low-rank": adapted, "stance": with_stance}[edit.name]
        steering = steer(model, edit, alpha if np.ndim(alpha) else (alpha, 1 - alpha), start)
    with steering:
        return log_probs(model, ids)


def greedy(predict, ids, count):
    """`predict` takes tokens to log-probabilities [tokens, vocabulary]."""
    answer = ()
    for _ in range(count):
        answer += (int(predict(ids + answer)[-1].argmax()),)
    return list(answer)
