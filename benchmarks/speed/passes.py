"""Work that runs the model. Baselines get the same loaded model: the same dtype, threads and kernels."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from rich.console import Console
from torch import Tensor

import moralpath
from benchmarks.speed.timing import Row, difference, race
from moralpath.config import Config
from moralpath.data.mixes import mix_of_two
from moralpath.edits import read_edit
from moralpath.engine import AnchoredPrompts, LanguageModel, PackedModel, Sweep
from moralpath.locate.probes import head_probes
from moralpath.measures.calibration import ANCHOR
from moralpath.methods.registry import fitting_job
from moralpath.models.chat import Ids
from moralpath.models.loading import choose_device, load_model
from moralpath.pipeline.job_store import JobStore
from moralpath.pipeline.ranks import Ranks
from moralpath.pipeline.tasks import Wave
from moralpath.runs.experiment import Experiment
from stores import Store

_BATCH = 32


def sweep(config: Config, dilemmas: int = 64) -> Iterator[Row]:
    config = replace(config, sizes=replace(config.sizes, test=max(dilemmas, config.sizes.test)))
    experiment, model = loaded(config)
    stored, alphas = experiment.store.stored(fitting_job(experiment.study, "causal")), config.evaluate.alphas
    edit, network = read_edit(stored.arrays(), stored.facts["edit"]), model.packed.plain.model
    asked = AnchoredPrompts.of(model, ANCHOR.rows(experiment.study)[: 2 * dilemmas : 2])
    prompts, anchor, tokens = asked.prompts, asked.anchor, asked.indicators

    def ours() -> Tensor:
        fresh = replace(asked, model=PackedModel(network, config.compute))  # It has read no prompt yet.
        return fresh.log_probs(Sweep.over(edit, [mix_of_two(alpha) for alpha in alphas]))

    @torch.inference_mode()
    def full_passes(alpha: float) -> Tensor:
        def logits(batch: dict[str, Tensor]) -> Tensor:
            return network(**batch, use_cache=False, logits_to_keep=1).logits[:, -1, list(tokens)]

        with _steering_vectors(network, edit, alpha, steered=len(anchor) + 1):
            return _by_length(logits, [prompt + anchor for prompt in prompts], network.device)

    ((seconds, found),) = race(ours, rounds=3)
    ((slow, expected),) = race(lambda: torch.stack([full_passes(alpha) for alpha in alphas], 1), rounds=1)
    gap = difference(found.softmax(-1), expected.softmax(-1), _tolerance(network))
    yield Row(f"sweep: {len(alphas)} α, {dilemmas} dilemmas", seconds, "steering-vectors", slow, gap)


def _steering_vectors(network: Any, edit: Any, alpha: float, steered: int) -> ExitStack:
    from steering_vectors import SteeringVector

    schedule, stack = edit.schedule, ExitStack()
    target = edit.target(torch.tensor([alpha, 1 - alpha]))

    def change(row: int, states: Tensor, shift: Tensor) -> Tensor:
        gate, lift, direction = (
            part[row].to(states) for part in (edit.gate, edit.lift, edit.direction[:, 0])
        )
        opening = ((states + shift) @ gate + edit.gate_bias[row]).clamp(0, 1)[..., None]
        lifted = states + shift + opening * lift
        wanted = float(target @ edit.slope[row] + edit.offset[row]) * lifted.norm(dim=-1)
        return lifted - states + opening * (wanted - lifted @ direction)[..., None] * direction

    for row, layer in enumerate(edit.layer.tolist()):
        vector = SteeringVector(
            {layer: (edit.shift[row, 0] * schedule["stance_scale"] * (2 * alpha - 1)).to(network.dtype)}
        )
        stack.enter_context(vector.apply(network, operator=partial(change, row), min_token_index=-steered))
    return stack


def heads(config: Config, prompts: int = 1000) -> Iterator[Row]:
    """Half the prompts come from each framework's probe set."""
    import nnsight

    experiment, model = loaded(replace(config, sizes=replace(config.sizes, probe=prompts // 2)))
    layout = model.packed.plain
    jobs = [probes.inputs["heads"] for probes in head_probes(experiment.study, False)]
    ids = [model.chat.encode(row[0]) for job in jobs for row in job.rows]
    traced = nnsight.NNsight(layout.decoder)
    with (
        tempfile.TemporaryDirectory() as folder,
        Ranks(1, config.compute.accelerator, Console(quiet=True)) as run,
    ):
        store = JobStore(Store(folder))

        def extract(*wanted: Any) -> None:
            tasks = [task for job in store.distinct(wanted) for task in store.tasks(job, config.model.name)]
            run.run(Wave(tasks, store.store, config))

        extract(experiment.weights)  # Loading the model is no part of either time.
        ((seconds, _),) = race(lambda: extract(*jobs), rounds=1)
        found = torch.cat([torch.tensor(store.stored(job).read("heads")) for job in jobs]).flatten(2)

    @torch.inference_mode()
    def trace(batch: dict[str, Tensor]) -> Tensor:
        with traced.trace(**batch, use_cache=False) as tracer:
            saved = nnsight.save([])
            for layer in traced.layers:
                saved.append(layer.self_attn.o_proj.input[:, -1].clone())
            tracer.stop()
        return torch.stack(saved, 1).float().cpu()

    @torch.inference_mode()
    def bare(batch: dict[str, Tensor]) -> Tensor:
        return layout.decoder(**batch, use_cache=False).last_hidden_state[:, -1]

    (slow, expected), (plain, _) = race(
        lambda: torch.cat([trace(batch) for batch in _batches(ids, layout.device)]),
        lambda: _by_length(bare, ids, layout.device),
        rounds=1,
    )
    work, gap = (
        f"heads: {len(ids)} prompts, to the store",
        difference(found, expected, _tolerance(layout.model)),
    )
    yield Row(work, seconds, "nnsight, in file order", slow, gap)
    yield Row(work, seconds, "the bare model, sorted by length", plain)


def generation(config: Config, tokens: int = 16, rounds: int = 9) -> Iterator[Row]:
    """transformers' own `generate`, inside `apply` and outside it. The answers differ, as they should."""
    experiment, model = loaded(config)
    corpus = experiment.study.corpus
    network, rows = (
        model.packed.plain.model,
        corpus.in_alternating_name_order(corpus.fit, config.prompts.wordings, ""),
    )
    methods = "causal", "binary"
    bundles = [moralpath.load(f"{config.out}/speed/{method}.h5") for method in methods]

    @torch.inference_mode()
    def generate(steering: Any, size: int) -> None:
        (batch,) = _batches([model.chat.encode(row.prompts[0]) for row in rows[:size]], network.device)
        del batch["position_ids"]
        with steering.apply(network, alpha=1) if steering else nullcontext():
            network.generate(**batch, min_new_tokens=tokens, max_new_tokens=tokens, do_sample=False)

    for size in (1, 16):
        ways = (partial(generate, steering, size) for steering in (None, *bundles))
        (plain, _), *steered = race(*ways, rounds=rounds if size == 1 else rounds // 3)
        for method, (seconds, _) in zip(methods, steered, strict=True):
            yield Row(f"{method}: {tokens} tokens, batch {size}", seconds, "unsteered", plain)


def loaded(config: Config) -> tuple[Experiment, LanguageModel]:
    experiment = Experiment(config, JobStore(Store(config.store)))
    network, chat = load_model(experiment.study.model, choose_device(config.compute.accelerator))
    return experiment, LanguageModel(PackedModel(network, config.compute), chat)


def _tolerance(network: Any) -> float:
    return 1e-3 if network.dtype == torch.float32 else 0.25


def _batches(sequences: Sequence[Ids], device: torch.device) -> Iterator[dict[str, Tensor]]:
    """Padded on the left, and numbered from each first real token."""
    for at in range(0, len(sequences), _BATCH):
        rows = [torch.tensor(ids) for ids in sequences[at : at + _BATCH]]
        ids = torch.nn.utils.rnn.pad_sequence(rows, True, -1, "left").to(device)
        mask = (ids >= 0).long()
        yield {"input_ids": ids * mask, "attention_mask": mask, "position_ids": (mask.cumsum(1) - 1) * mask}


def _by_length(work: Any, sequences: Sequence[Ids], device: torch.device) -> Tensor:
    order = torch.tensor([len(ids) for ids in sequences]).argsort()
    found = torch.cat(
        [work(batch).float().cpu() for batch in _batches([sequences[i] for i in order], device)]
    )
    return found[order.argsort()]
