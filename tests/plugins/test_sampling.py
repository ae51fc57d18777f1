"""`smoothgrad` and `rise` against slow references, which draw the same random numbers."""

import math

import pytest
import torch
from scipy import stats
from skimage.transform import resize
from support.helpers import close, noise

import capsx
from capsx.core import Batch
from capsx.plugins.explainers.noise import Samples

SHAPE = (3, 24, 31)


@pytest.fixture
def model():
    model = capsx.build("dr", SHAPE, 4, seed=0, channels=4, types=2).eval()
    model.baseline.fill_(0.3)
    return model


@pytest.fixture
def images():
    return noise(2, *SHAPE) * torch.tensor([1.0, 0.4]).reshape(2, 1, 1, 1)


def samples_of(image, seed, count=7):
    unused = dict.fromkeys(("targets", "scores", "baseline"))
    return Samples(Batch(images=image[None], seed=seed, batch_size=1, **unused), count)


def slow_smoothgrad(model, image, target, samples):
    total = 0
    for _ in range(7):
        deviation = 0.15 * (image.max() - image.min())
        noisy = (image + deviation * samples.normal(1, SHAPE)[0, 0]).requires_grad_()
        total += torch.autograd.grad(model(noisy[None])[0, target], noisy)[0].abs().sum(dim=0)
    return total / 7


def slow_rise(model, image, target, samples):
    _, height, width = SHAPE
    tall, wide = math.ceil(height / 7), math.ceil(width / 7)
    total = 0
    for _ in range(7):
        draws = samples.uniform(1, [51])[0, 0]
        top, left = int(draws[0] * tall), int(draws[1] * wide)
        grid = (draws[2:] < 0.5).reshape(7, 7).float().numpy()
        large = resize(grid, (8 * tall, 8 * wide), order=1, mode="reflect", anti_aliasing=False)
        mask = torch.from_numpy(large[top : top + height, left : left + width])
        total += model((mask * image + (1 - mask) * 0.3)[None])[0, target] * mask
    return total / 7 / 0.5


@pytest.mark.parametrize("batch_size", [1, 6, 64])
@pytest.mark.parametrize(("name", "slow"), [("smoothgrad", slow_smoothgrad), ("rise", slow_rise)])
def test_maps_equal_the_reference_within_the_batch_size(model, images, name, slow, batch_size):
    sizes = []
    hook = model.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
    found = capsx.explain(model, images, name, [3, 1], seed=5, batch_size=batch_size, samples=7)
    hook.remove()
    assert max(sizes) <= batch_size and sum(sizes) == 2 * (1 + 7)
    for image, target, raw in zip(images, (3, 1), found.raw, strict=True):
        close(raw, slow(model, image, target, samples_of(image, 5)))


def test_smoothgrad_without_noise_is_saliency(model, images):
    found = capsx.explain(model, images, "smoothgrad", samples=2, noise=0)
    close(found.raw, capsx.explain(model, images, "saliency").raw)


def test_rise_shows_nothing_where_no_mask_changes_the_score(model, images):
    images[0] = 0.3
    assert capsx.explain(model, images, "rise", samples=8).degenerate.tolist() == [True, False]


def test_samples_are_independent_and_normal(images):
    draws = samples_of(images[0], 0, 60).normal(60, [2000])[0]
    assert stats.kstest(draws.flatten(), "norm").pvalue > 0.01
    between_samples = torch.corrcoef(draws) - torch.eye(60)
    assert between_samples.abs().max() < 5 / math.sqrt(2000)
    assert (draws[:, 1:] * draws[:, :-1]).mean().abs() < 4 / math.sqrt(draws.numel())
