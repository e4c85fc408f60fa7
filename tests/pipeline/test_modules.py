"""The Lightning modules run under a stock Trainer, and give what a run stored."""

import numpy as np
import pytest
from lightning import Trainer
from torch.utils.data import DataLoader

from moralpath.engine import LanguageModel, Sweep
from moralpath.measures.calibration import ANCHOR
from moralpath.models.chat import Chat
from moralpath.pipeline.modules import Evaluation, HeadExtraction, ProbeFitting
from tests import parts, running

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def test_extraction_probe_fitting_and_evaluation(tiny_run):
    experiment = running.experiment([f"--config={tiny_run.out / 'config.yaml'}"])
    jobs = {f"{job.stage} {job.label}": job for job in experiment.store.distinct(experiment.jobs())}
    model = LanguageModel(parts.packed(parts.model()), Chat(parts.tokenizer()))
    for name, module, array in [
        ("heads utilitarian", HeadExtraction(model), "heads"),
        (
            "probes utilitarian",
            ProbeFitting(experiment.store.stored(jobs["heads utilitarian"]), 5, 100.0),
            "score",
        ),
        ("evaluate unsteered anchor", Evaluation(model, Sweep(), ANCHOR.score), "value"),
    ]:
        batches = DataLoader(jobs[name].rows, batch_size=2, collate_fn=list)
        predicted = Trainer(accelerator="cpu", barebones=True).predict(module, batches)
        found = np.concatenate([contents.arrays[array].values for contents in predicted])
        np.testing.assert_allclose(found, experiment.store.stored(jobs[name]).read(array), atol=1e-4)
