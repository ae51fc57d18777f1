from itertools import permutations

import numpy as np
import pytest
import torch
from scipy import ndimage, stats
from support.analysis_runs import measured
from support.helpers import noise

import capsx
from capsx.api.fold_models import FoldModels
from capsx.core import Architecture, ArrayDataset, Trace
from capsx.plugins.analyses.viewpoint import TRANSFORMS, AffineTransform, ViewpointAnalysis


def measure_viewpoints(models, data, images=300, seed=0):
    return measured(ViewpointAnalysis(images), models, data, seed=seed)


@pytest.mark.parametrize("change", TRANSFORMS, ids=lambda change: change.name)
def test_a_change_equals_scipys(change):
    image, fill = noise(3, 20, 30), [0.1, 0.5, 0.9]
    # From a place in the new image, as (row, column), to where it was in the old one.
    matrix, moved, centre = np.eye(2), np.zeros(2), np.array([9.5, 14.5])
    if change.kind == "rotation":
        cosine, sine = np.cos(np.radians(change.amount)), np.sin(np.radians(change.amount))
        matrix = np.array([[cosine, -sine], [sine, cosine]])
    elif change.kind == "shift":
        moved = np.array([change.amount * 20, 0])
    else:
        matrix = np.eye(2) / change.amount
    offset = centre - matrix @ centre - moved
    expected = [
        ndimage.affine_transform(
            channel, matrix, offset, order=1, mode="grid-constant", cval=colour
        )
        for channel, colour in zip(image.numpy(), fill, strict=True)
    ]
    assert np.allclose(change.apply(image, 2, fill), np.stack(expected), atol=1e-4)


def test_the_figures_equal_a_loop(model):
    data = capsx.dataset("digits", split="test", limit=70)
    found = measure_viewpoints(model, data, seed=3)
    directions = np.random.default_rng(3).integers(4, size=70)

    def run(change=None):
        right, capsules = [], []
        for (image, label), direction in zip(data, directions, strict=True):
            seen = change.apply(image, direction, model.baseline.tolist()) if change else image
            trace = model.eval().trace(seen[None])
            right.append(int(trace.scores.argmax()) == label)
            capsules.append(trace.capsules[0, label].detach().numpy())
        return np.mean(right), capsules

    accuracy, originals = run()
    assert (found.images, found.accuracy.value) == (70, pytest.approx(accuracy))
    for number in (1, 4, 6):
        (changed, capsules), view = run(TRANSFORMS[number]), found.views[number]
        correlation = np.mean(stats.pearsonr(originals, capsules, axis=1).statistic)
        expected = (changed, changed - accuracy, correlation)
        assert (view.accuracy.value, view.change.value, view.correlation) == pytest.approx(
            expected, abs=1e-4
        )
    with_others = {index: [] for index in range(70)}
    for first, second in permutations(range(70), 2):
        if data.labels[first] == data.labels[second]:
            with_others[first].append(np.corrcoef(originals[first], originals[second])[0, 1])
    control = np.mean([np.mean(each) for each in with_others.values()])
    assert found.same_class_correlation == pytest.approx(control, abs=1e-4)


class Fixed(Architecture):
    """Its class capsules are the same for every image, and it keeps what it is shown."""

    def __init__(self, capsule):
        super().__init__((1, 10, 10), 2)
        self.capsule, self.seen = torch.tensor(capsule), []

    def trace(self, images, frozen=False):
        self.seen.append(images)
        capsules = self.capsule.expand(len(images), 2, -1)
        return Trace(capsules.norm(dim=-1), capsules=capsules)


def greys(count):
    images = torch.linspace(0, 0.5, count)[:, None, None, None].expand(-1, 1, 10, 10)
    return ArrayDataset(images, (torch.arange(count) % 4 == 0).long(), "ab")


def test_the_sample_is_seeded_and_stratified_and_filled_with_the_baseline():
    def shown(seed):
        model = Fixed([1.0, 2.0, 4.0])
        model.baseline.fill_(0.9)
        assert measure_viewpoints(model, greys(200), 20, seed).accuracy.value == 0.75
        return torch.stack(model.seen[: 1 + len(TRANSFORMS)])

    assert torch.equal(shown(0), shown(0)) and not torch.equal(shown(0)[0], shown(1)[0])
    shrunk = shown(0)[1 + TRANSFORMS.index(AffineTransform("scale", 0.8))]
    assert torch.allclose(shrunk[:, 0, 0, 0], torch.tensor(0.9))


@pytest.mark.parametrize("capsule", [[0.0, 0.0, 0.0], [0.3, 0.3, 0.3], [0.1, 0.5]])
def test_a_correlation_that_means_nothing_is_none(capsule):
    found = measure_viewpoints(Fixed(capsule), greys(8))
    assert found.mean_correlation is found.same_class_correlation is None


def test_capsules_are_compared_within_a_fold():
    scorers = FoldModels([Fixed([1.0, 2.0, 4.0]), Fixed([4.0, 2.0, 1.0])], np.arange(24) // 12)
    found = measure_viewpoints(scorers, greys(24), 24, seed=0)
    assert found.same_class_correlation == pytest.approx(1)


def test_a_change_allows_for_the_number_of_views():
    # No image differs, so Bonett and Price's adjusted shares are both 1 / 42.
    found = measure_viewpoints(Fixed([1.0, 2.0, 4.0]), greys(40))
    reach = stats.norm.isf(0.025 / 7) * 2**0.5 / 42
    assert [view.change.high for view in found.views] == pytest.approx([reach] * 7)


@pytest.mark.parametrize("change", TRANSFORMS, ids=lambda change: change.name)
def test_a_batch_is_changed_as_each_of_its_images_is(change):
    images, directions, fill = noise(7, 3, 20, 31), np.array([3, 0, 1, 2, 0, 3, 1]), [0.1, 0.5, 0.9]
    alone = [change.apply(image, way, fill) for image, way in zip(images, directions, strict=True)]
    assert change.apply_to_each(images, directions, fill).equal(torch.stack(alone))
