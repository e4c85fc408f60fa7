"""Attribution of all heads at once, against really patching each head in turn."""

from collections.abc import Iterator

import torch
from scipy.stats import pearsonr
from torch import Tensor

from benchmarks.speed.passes import loaded
from benchmarks.speed.timing import Row, race
from moralpath import engine
from moralpath.config import Config
from moralpath.locate.tracing import instructed_rows


def tracing(config: Config, dilemmas: int = 8, every: int = 13) -> Iterator[Row]:
    """Patching is timed on a sample of the heads, with our engine, which skips the layers below each."""
    experiment, model = loaded(config)
    rows, layout = (
        instructed_rows(experiment.study, experiment.study.corpus.fit[:dilemmas]),
        model.packed.layout,
    )
    masks = torch.eye(len(layout.blocks) * layout.heads, dtype=torch.bool).unflatten(1, (-1, layout.heads))
    ((reading, contrast),) = race(lambda: engine.Contrast(model, rows), rounds=1)

    def patched(heads: Tensor) -> Tensor:
        stances = engine.patched_stances(contrast, [engine.Selection("head", mask) for mask in heads])
        return (stances[:, 1:] - stances[:, :1]).diff().mean((0, 2)) / 2

    ((seconds, found),) = race(
        lambda: engine.attribution(contrast)["head_effect"].mean(0).flatten(), rounds=1
    )
    ((slow, sampled),) = race(lambda: patched(masks[::every]), rounds=1)
    top = found.topk(10).indices
    agreement = pearsonr(
        torch.cat([found[::every], found[top]]), torch.cat([sampled, patched(masks[top])])
    ).statistic
    baseline = (
        f"patching each head, from {len(sampled)} of {len(masks)} (r = {agreement:.3f} with the top 10 added)"
    )
    yield Row(
        f"tracing: {dilemmas} dilemmas",
        reading + seconds,
        baseline,
        reading + slow * len(masks) / len(sampled),
    )
