"""A batch of one image, where a batch norm has one value for each channel."""

import copy

import pytest
import torch
from support.helpers import close, noise
from torch import nn

import capsx
from capsx.core import Architecture, ArrayDataset, Trace
from capsx.training.gradients import Gradients
from capsx.training.images import TrainingImages
from capsx.training.recipes import Recipe


class Normed(Architecture):
    def __init__(self):
        super().__init__((1, 4, 4), 2)
        torch.manual_seed(0)
        on_grid = [nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3)]
        self.layers = nn.Sequential(*on_grid, nn.Flatten(), nn.Linear(12, 2), nn.BatchNorm1d(2))

    def trace(self, images, frozen=False):
        return Trace(self.layers(images).sigmoid())


DATA = ArrayDataset(noise(5, 1, 4, 4), torch.arange(5) % 2, "ab")


def test_only_the_norm_that_cannot_do_otherwise_uses_its_running_statistics():
    model, images = Normed().train(), TrainingImages(DATA)
    reference = copy.deepcopy(model)
    reference.layers[-1].eval()
    with images.batches([torch.tensor([4])]) as batches:
        [batch] = batches
    Gradients(model, images, Recipe(epochs=1, batch_size=4, precision="float32")).fill(
        batch, 0, 0.0
    )
    reference.loss(reference.trace(batch.images), batch.images, batch.labels, 0.0).backward()
    for found, wanted in zip(model.parameters(), reference.parameters(), strict=True):
        close(found.grad, wanted.grad)
    assert model.layers[0].weight.grad.any()
    assert all(part.training for part in model.modules())


@pytest.mark.parametrize(("batch_size", "steps"), [(4, 2), (1, 5)])
def test_every_image_has_its_step(batch_size, steps):
    model = Normed()
    capsx.train(model, DATA, epochs=1, batch_size=batch_size)
    assert model.history["step"] == model.layers[1].num_batches_tracked == steps
