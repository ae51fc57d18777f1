"""Which images a cell rests on: those with a mask, and those that models share."""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support.helpers import close, read_csv

import capsx
from capsx.core import ArrayDataset, Metric

pytestmark = [
    pytest.mark.filterwarnings("ignore::capsx.CapsxWarning"),
    pytest.mark.usefixtures("no_figures"),
]


class Masked(ArrayDataset):
    """A digit's mask is its top half. That of a 0 is empty, and the first image and a 1 have none."""

    def mask(self, index):
        label = int(self.labels[index])
        if label == 1 or index == 0:
            return None
        return (torch.arange(28) < (14 if label else 0))[:, None].expand(28, 28)


class Overlap(Metric):
    requires = {"masks"}

    def measure(self, model, batch):
        return (batch.maps * batch.masks).sum(dim=(1, 2)) / batch.masks.sum(dim=(1, 2))


class SkippingOverlap(Overlap):
    skips_empty_masks = True


def balanced_mean(values, labels):
    return np.mean([values[labels == label].mean() for label in np.unique(labels)])


@pytest.mark.parametrize("metric", ["localisation", "localisation:peak=true", SkippingOverlap()])
def test_an_empty_mask_gives_nan(model, images, metric):
    masks = torch.ones(3, 28, 28)
    masks[1] = 0
    values = capsx.evaluate(model, images, images[:, 0], metric, masks=masks)
    assert values.isnan().tolist() == [False, True, False]


def test_nan_is_still_refused_from_a_metric_that_does_not_declare_it(model, images):
    with pytest.raises(capsx.CapsxError):
        capsx.evaluate(model, images, images[:, 0], Overlap(), masks=torch.zeros(3, 28, 28))


def test_empty_and_missing_masks_are_left_out_and_counted(model, digits, tmp_path):
    capsx.register("metric", "overlap", Overlap)
    keys = {"models": [model], "explainers": [], "metrics": ["localisation", "density", "overlap"]}
    data = Masked(digits.images, digits.labels, digits.classes)
    results = capsx.benchmark(out=tmp_path, datasets=[data], limit=30, **keys)
    localisation, density, overlap = (c for c in results.cells if c.explainer.label == "constant")
    unmasked = (density.labels < 2) | (density.indices == 0)
    assert (localisation.left_out, density.left_out) == (unmasked.sum(), 0)
    assert localisation.indices.tolist() == density.indices[~unmasked].tolist()
    close(localisation.estimate.mean, 0.5)
    assert localisation.estimate.low is None  # one value on every image shows no spread
    assert (localisation.class_counts["0"], density.class_counts["0"]) == (0, 3)
    assert overlap.status == "n/a"
    row = read_csv(tmp_path / "results.csv")[0]
    assert int(row["n"]) + int(row["left_out"]) == 30
    assert json.loads(row["class_counts"]) == localisation.class_counts

    zeros = digits.labels == 0
    data = Masked(digits.images[zeros], digits.labels[zeros], digits.classes)
    cell = capsx.benchmark(out=tmp_path, datasets=[data], limit=4, **keys).cells[0]
    assert (cell.status, cell.left_out) == ("n/a", 4)


def test_models_are_compared_on_the_images_that_they_share(model, tmp_path):
    other, generator = copy.deepcopy(model), torch.Generator().manual_seed(0)
    for weights in other.parameters():
        weights.data += weights.std() * torch.randn(weights.shape, generator=generator)
    models = {"one": model, "other": other}
    results = capsx.benchmark(
        out=tmp_path, models=models, explainers=[], metrics=["deletion"], limit=30
    )
    common = set(results.cells[0].indices) & set(results.cells[-1].indices)
    assert 0 < len(common) < 30
    shared_cells = results.shared_images().cells
    for cell, shared, row in zip(results.cells, shared_cells, results.rows, strict=True):
        kept = np.isin(cell.indices, list(common))
        assert set(shared.indices) == common and row["shared_n"] == len(common)
        close(row["shared_mean"], balanced_mean(cell.values[kept], cell.labels[kept]))


def test_a_folder_of_the_first_release_gives_what_it_can(tmp_path):
    stored = Path(__file__).parents[1] / "format-1/run"
    results = capsx.write_report(shutil.copytree(stored, tmp_path / "run"))
    assert results.models[0]["balanced_accuracy"] is None
    for cell in results.cells:
        assert sum(cell.class_counts.values()) == len(cell.values) and cell.left_out == 0
