"""A benchmark scores a model on images that it has not seen, and counts independent units."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support.grids import TINY
from support.helpers import read_csv

import capsx
from capsx.data.splits.sampling import hold_out
from capsx.runner.execute.classification import ModelPredictions
from capsx.runner.execute.selection import choose_images
from capsx.runner.plan.grid import Grid
from capsx.runner.results.manifest import Experiment

pytestmark = [
    pytest.mark.filterwarnings("ignore::capsx.CapsxWarning"),
    pytest.mark.usefixtures("no_figures"),
]
PIXELS = np.random.default_rng(0).integers(0, 256, (40, 20, 20), dtype=np.uint8)
LABELS = np.arange(40) % 2
TRAINED = {"architectures": [TINY], "train": {"epochs": 1}}


def run(folder, data, **keys):
    keys = {"explainers": [], "metrics": ["density"], "analyses": "none", **keys}
    return capsx.benchmark(out=folder / "run", datasets=[data], **keys)


def saved(folder, **arrays):
    np.savez(folder / "data.npz", **arrays)
    return str(folder / "data.npz")


def two_splits(folder, test, name="test", **more):
    """The first 20 pictures are the training split, and those at `test` are the other."""
    other = {f"{name}_images": PIXELS[test], f"{name}_labels": LABELS[test]}
    return saved(folder, train_images=PIXELS[:20], train_labels=LABELS[:20], **other, **more)


def trained_on(data, **settings):
    model = capsx.build(TINY, (1, 20, 20), 2, seed=0)
    capsx.train(model, data, epochs=1, **settings)
    return model


def right_among(model, indices):
    predicted = model.eval()(torch.from_numpy(PIXELS)[:, None] / 255).argmax(dim=1).numpy()
    return {index for index in indices if predicted[index] == LABELS[index]}


def scored_indices(folder):
    return {int(row["index"]) for row in read_csv(folder / "run/values.csv")}


def test_a_given_model_is_scored_on_what_it_held_out(tmp_path):
    file = saved(tmp_path, images=PIXELS, labels=LABELS)
    model = trained_on(capsx.dataset(file), validation=0.25)
    held = hold_out(capsx.dataset(file), 0.25, seed=0)[1].indices.tolist()
    (found,) = run(tmp_path, file, models=[model]).manifest.subjects
    assert scored_indices(tmp_path) == right_among(model, held)
    assert (found.images, found.accuracy) == (10, len(right_among(model, held)) / 10)
    assert "30" in found.notes[0]

    (everything,) = run(tmp_path, file, models=[model], include_seen=True).manifest.subjects
    assert scored_indices(tmp_path) == right_among(model, range(40))
    assert everything.images == 40 and everything.notes not in ([], found.notes)


def test_a_model_that_saw_every_image_is_refused(tmp_path, cli, refused):
    file, path = saved(tmp_path, images=PIXELS, labels=LABELS), tmp_path / "m.safetensors"
    trained_on(capsx.dataset(file), out=path)
    command = ["benchmark", "--model", path, "--dataset", file, "--explainer", "none"]
    assert "--include-seen" in refused(*command, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()
    assert cli(*command, "--out", tmp_path / "run", "--include-seen").status == 0


def test_an_unfinished_model_is_refused_first(tmp_path):
    data = capsx.dataset(saved(tmp_path, images=PIXELS, labels=LABELS))
    model = trained_on(data)
    model.history["finished"] = False
    with pytest.raises(capsx.CapsxError, match="finish"):
        run(tmp_path, data, models=[model])


def test_the_checkpoints_of_folds_share_no_scored_image(tmp_path):
    file = saved(tmp_path, images=PIXELS, labels=LABELS)
    (pooled,) = run(tmp_path, file, folds=2, **TRAINED).manifest.subjects
    assert pooled.group_ids == pooled.indices and pooled.near_chance is True
    models = [tmp_path / "run" / fold.checkpoint for fold in pooled.folds]
    given = run(tmp_path, file, models=models).manifest.subjects
    for fold, model in zip(pooled.folds, given, strict=True):
        assert (model.images, sorted(model.indices)) == (20, sorted(fold.indices))


def test_the_training_split_is_divided_before_it_is_scored(tmp_path):
    file = two_splits(tmp_path, np.arange(20, 40))
    (found,) = run(tmp_path, file, split="train", **TRAINED).manifest.subjects
    learnt = capsx.load(tmp_path / "run" / found.checkpoint).history["settings"]["images"]
    assert (learnt, found.images) == (16, 4)
    (found,) = run(tmp_path, file, split="train", include_seen=True, **TRAINED).manifest.subjects
    assert found.images == 20 and "seen images are included" in found.notes[0]


def test_test_images_that_overlap_the_training_split_are_set_apart(tmp_path):
    test = np.r_[0:4, 20:36]  # four copies, and then two more views of a training patient
    groups = {"train_groups": np.arange(20), "test_groups": np.r_[50:54, 7, 7, 60:74]}
    (found,) = run(tmp_path, two_splits(tmp_path, test, **groups), **TRAINED).manifest.subjects
    model = capsx.load(tmp_path / "run" / found.checkpoint)
    assert {test[index] for index in scored_indices(tmp_path)} == right_among(model, test[6:])
    assert found.images == 14 and found.notes[0].startswith("6 of the 20 images")
    with pytest.raises(capsx.CapsxError, match="none is left"):
        run(tmp_path, two_splits(tmp_path, np.arange(10)), **TRAINED)


def test_a_model_that_cannot_tell_is_kept_from_copies_of_the_training_split(tmp_path):
    file = two_splits(tmp_path, np.r_[0:4, 20:36])
    model = trained_on(capsx.dataset(file))
    model.seen_images = None  # as in a checkpoint of format 2
    (found,) = run(tmp_path, file, models=[model]).manifest.subjects
    assert found.images == 16 and min(scored_indices(tmp_path)) >= 4
    assert "cannot tell" in (tmp_path / "run/report.html").read_text()


def test_the_split_that_chose_the_best_epoch_is_not_scored(tmp_path):
    file = two_splits(tmp_path, np.arange(20, 40), "val")
    chosen_on = capsx.dataset(file, split="validation")
    model = trained_on(capsx.dataset(file), validation=chosen_on, keep_best=True)
    with pytest.raises(capsx.CapsxError, match="include_seen"):
        run(tmp_path, file, models=[model])
    keys = {**TRAINED, "train": {"epochs": 1, "keep_best": True}}
    (own,) = run(tmp_path, file, **keys).manifest.subjects
    (again,) = run(tmp_path, file, models=[tmp_path / "run" / own.checkpoint]).manifest.subjects
    assert own.images == again.images == 20


def test_a_change_of_groups_alone_reaches_the_results(tmp_path):
    model = capsx.build(TINY, (1, 20, 20), 2, seed=0)
    for size in (1, 4):
        file = saved(tmp_path, images=PIXELS, labels=LABELS, groups=np.arange(40) // size)
        (found,) = run(tmp_path, file, models=[model]).manifest.subjects
        (cell, *_) = capsx.write_report(tmp_path / "run").cells
        assert cell.subject.group_ids == (cell.indices // size).tolist()
        answers = load_file(tmp_path / "run" / found.answers)
        assert answers["group_ids"].tolist() == [index // size for index in range(40)]


def answers_of(group_ids, correct):
    labels = torch.arange(len(correct)) % 2
    predictions = torch.where(correct, labels, 1 - labels)
    return ModelPredictions(torch.arange(len(correct)), group_ids, labels, predictions, correct, 2)


def test_near_chance_counts_patients():
    patients = torch.arange(200) % 8
    experiment = Experiment("data", "model", classes=["a", "b"])
    assert not answers_of(torch.arange(200), patients < 6).describe(experiment).near_chance
    assert answers_of(patients, patients < 6).describe(experiment).near_chance


def test_the_scored_images_are_spread_over_the_patients():
    patients = torch.cat([torch.arange(10), torch.arange(90) % 2])
    right, _ = choose_images(answers_of(patients, patients >= 0), Grid(limit=10))
    assert sorted(patients[right].tolist()) == list(range(10))
