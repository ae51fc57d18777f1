"""Running one analysis with nothing else of an inspection."""

import html

import numpy as np

from capsx.api.fold_models import FoldModels
from capsx.study.inspection.run import StreamingRun


def run_of(models, data, seed=0, batch_size=64):
    if not isinstance(models, FoldModels):
        models = FoldModels.single(models, len(data))
    return StreamingRun(models, data, seed, batch_size)


def measured(analysis, models, data, **options):
    return run_of(models, data, **options).measure("a test", analysis)


def text_of(analysis, result):
    return html.unescape(analysis.section(result).html)


def count_each_image_alone(monkeypatch):
    """For made-up images that are copies, and stand for independent ones."""
    monkeypatch.setattr("capsx.study.opening.grouped", lambda data: data)
    monkeypatch.setattr(StreamingRun, "group_ids", property(lambda run: np.arange(len(run.data))))
