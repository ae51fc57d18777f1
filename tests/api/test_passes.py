import numpy as np
import pytest
import torch
from support.helpers import SMALL, close, noise

import capsx
from capsx.api.fold_models import FoldModels
from capsx.api.passes import class_scores, stream


def test_each_image_goes_to_the_model_of_its_fold_and_keeps_its_place():
    models = [capsx.build("dr", (1, 28, 28), 10, seed=seed, **SMALL).eval() for seed in range(3)]
    images, folds = noise(11, 1, 28, 28), np.arange(11) % 3
    indices = [9, 2, 4, 10, 0, 2, 7]
    wanted = torch.cat([models[folds[index]](images[index][None]) for index in indices])
    close(class_scores(FoldModels(models, folds), images, indices, batch_size=2), wanted)
    seen = stream(FoldModels(models, folds), images, lambda _, b: 0 * b.indices + b.fold)
    assert seen.tolist() == folds.tolist()


def test_a_total_counts_each_image_once_when_memory_runs_out(model, digits):
    def work(model, batch):
        if len(batch.images) > 3:
            raise torch.OutOfMemoryError("out of memory")
        return batch.labels.tolist()

    labels = []
    with pytest.warns(capsx.CapsxWarning, match="halved"):
        stream(model, digits, work, range(21), collect=labels.extend, batch_size=8)
    assert labels == digits.labels[:21].tolist()


def test_work_cannot_spoil_the_images(model):
    images = noise(3, 1, 28, 28)
    stream(model, images, lambda model, batch: batch.images.zero_())
    assert torch.equal(images, noise(3, 1, 28, 28))
