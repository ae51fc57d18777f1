"""Cross-validated benchmarks, and the share that is held out without folds."""

from types import SimpleNamespace

import pytest
import torch
from sklearn.metrics import balanced_accuracy_score
from support.helpers import close, read_csv

import capsx
from capsx.core import ArrayDataset
from capsx.data.splits.folds import assign_folds
from capsx.data.splits.sampling import hold_out, stratified_order

pytestmark = [
    pytest.mark.filterwarnings("ignore::capsx.CapsxWarning"),
    pytest.mark.usefixtures("no_figures"),
]
NETWORK = "dr:channels=4,types=2,primary_dim=4,class_dim=4,decoder=false"
GRID = {
    "architectures": [NETWORK],
    "explainers": ["input-x-gradient"],
    "metrics": ["average-drop"],
    "train": {"epochs": 3, "lr": 0.01, "batch_size": 8},
}


@pytest.fixture
def data(digits):
    """Three uneven classes, with a few wrong labels so that every model makes mistakes."""
    sizes = {0: 24, 1: 15, 2: 9}
    rows = torch.cat([(digits.labels == c).nonzero()[:size, 0] for c, size in sizes.items()])
    images, labels = digits.batch(rows.tolist())
    labels[:3] = 1
    return ArrayDataset(images, labels, ["zero", "one", "two"])


@pytest.fixture
def tasks():
    """The kind of each task that ends."""
    kinds = []
    note = capsx.hookimpl(lambda task: kinds.append(task["kind"]))
    capsx.register("hook", "spy", SimpleNamespace(capsx_task_finished=note))
    return kinds


def test_each_image_is_classified_and_explained_by_the_model_that_did_not_see_it(data, tmp_path):
    results = capsx.benchmark(GRID, tmp_path, datasets=[data], folds=3, limit=10)
    assert not results.failed
    pooled, *folds = read_csv(tmp_path / "models.csv")
    assert [row["fold"] for row in (pooled, *folds)] == ["", "1", "2", "3"]

    assignment, (images, labels) = assign_folds(data, 3), data.batch(range(len(data)))
    predicted, drops = torch.empty_like(labels), torch.empty(len(data))
    for fold, row in enumerate(folds):
        model, own = capsx.load(tmp_path / row["checkpoint"]), assignment == fold
        assert model.history["settings"]["images"] == (~own).sum()  # limit takes none away
        explained = capsx.explain(model, images[own], "input-x-gradient")
        predicted[own] = explained.targets
        drops[own] = capsx.evaluate(model, images[own], explained, "average-drop")
        assert float(row["accuracy"]) == pytest.approx((predicted == labels)[own].float().mean())
    assert int(pooled["images"]) == len(data) and float(pooled["majority_share"]) == 21 / 48
    assert float(pooled["balanced_accuracy"]) == pytest.approx(
        balanced_accuracy_score(labels, predicted)
    )

    (subject,), cell = results.manifest.subjects, results.cells[0]
    order = stratified_order(labels, 0, balanced=True)
    assert sorted(cell.indices) == sorted(order[(predicted == labels)[order]][:10].tolist())
    close(cell.values, drops[cell.indices], 1e-3)
    assert results.maps(subject, cell.explainer)["indices"].tolist() == cell.indices.tolist()
    gallery = results.gallery(subject, "mistakes")
    assert (gallery.labels != gallery.targets).all()
    assert capsx.write_report(tmp_path).rows == results.rows


def test_a_run_stopped_between_folds_shows_no_figures_and_goes_on(data, tmp_path, tasks):
    def stop(task):
        if task["kind"] == "survey" and len(tasks) <= 2:
            raise KeyboardInterrupt

    capsx.register("hook", "stop", SimpleNamespace(capsx_task_finished=capsx.hookimpl(stop)))
    keys = {"datasets": [data], "folds": 3, "limit": 2}  # a fold is left with no image to score
    keys["train"] = {"keep_best": True}
    with pytest.raises(KeyboardInterrupt):
        capsx.benchmark(GRID, tmp_path, **keys)
    partial = capsx.benchmark(GRID, tmp_path, dry_run=True, **keys)
    assert partial.manifest.subjects[0].accuracy is None and not partial.rows
    assert not partial.retrained

    results = capsx.benchmark(GRID, tmp_path, **keys)
    assert tasks.count("train") == 3 and {row["n"] for row in results.rows} == {2}
    tasks.clear()
    renamed = capsx.benchmark(GRID, tmp_path, names={"dr": "CapsNet"}, **keys)
    assert renamed.rows == results.rows and not tasks and not renamed.retrained
    assert capsx.write_report(tmp_path).manifest.names == {"dr": "CapsNet"}


def test_folds_divide_the_train_split_and_refuse_given_models(checkpoint, tmp_path, refused):
    planned = capsx.benchmark(GRID, tmp_path, folds=2, dry_run=True).manifest
    assert (planned.settings["split"], planned.settings["folds"]) == ("train", 2)
    message = refused("benchmark", "--model", checkpoint, "--folds", 2, "--out", tmp_path)
    assert "may have seen any image" in message
    assert "folds" in refused("benchmark", "--folds", 1, "--out", tmp_path)


def test_no_held_out_image_has_a_copy_among_the_training_images(data, tmp_path):
    training, held_out = hold_out(data, 0.2, seed=0)
    pairs = torch.stack([held_out.indices[:2], training.indices[:2]])
    data.images = torch.rand(data.images.shape, generator=torch.Generator().manual_seed(0))
    data.images[pairs[0]] = data.images[pairs[1]]
    results = capsx.benchmark(GRID, tmp_path, datasets=[data])
    held_out = hold_out(data, 0.2, seed=0)[1].indices
    assert torch.equal(*torch.isin(pairs, held_out))
    assert results.models[0]["images"] == len(held_out)
    assert set(results.cells[0].indices) <= set(held_out.tolist())
