import pytest
import torch
from support.helpers import SMALL, close, noise

import capsx
from capsx.core import ArrayDataset
from capsx.toolkit.vote_sums import measure_vote_sum
from capsx.training import trainer
from capsx.training.images import balanced_order

SHAPE = (1, 17, 17)
LABELS = (torch.arange(12) % 4 == 0).long()
DATA = ArrayDataset(noise(12, *SHAPE), LABELS, ["common", "rare"])


def fresh():
    return capsx.build("dr", SHAPE, 2, seed=0, decoder=False, channels=SMALL["channels"], types=2)


def test_statistics_are_the_datas_and_are_stored_and_kept(tmp_path):
    model = fresh()
    capsx.train(model, DATA, 1, out=tmp_path / "m")
    expected = torch.stack([DATA.images.mean(), DATA.images.std(correction=0)])[:, None]
    close(model.input_statistics, expected)
    assert model.history["settings"]["balance"]
    assert measure_vote_sum(model, DATA.images[:1]).exact
    loaded = capsx.load(tmp_path / "m")
    assert torch.equal(loaded(DATA.images), model(DATA.images))
    capsx.train(loaded, ArrayDataset(DATA.images / 2, LABELS, DATA.classes), 1)
    close(loaded.input_statistics, expected)


def test_a_balanced_epoch_draws_classes_and_their_images_evenly():
    draws = balanced_order(DATA.task.present(LABELS, 2), seed=0).bincount(minlength=12)
    assert draws[LABELS == 1].tolist() == [2, 2, 2]
    assert sorted(draws[LABELS == 0].tolist()) == [0] * 3 + [1] * 6


def test_the_best_epoch_survives_resuming(tmp_path, monkeypatch):
    accuracies, seen = [0.5, 0.9, None, 0.6], []

    def validate(validation):
        seen.append(validation._model.weights.detach().clone())
        if (accuracy := accuracies.pop(0)) is None:
            raise KeyboardInterrupt
        return {"balanced_accuracy": accuracy, "margin_loss": 1.0}

    monkeypatch.setattr(trainer.Validation, "validate", validate)
    settings = {"epochs": 3, "keep_best": True, "validation": 0.25, "out": tmp_path / "m"}
    with pytest.raises(KeyboardInterrupt):
        capsx.train(fresh(), DATA, **settings)
    model = fresh()
    capsx.train(model, DATA, resume=True, **settings)
    assert model.history["best_epoch"] == 2
    assert torch.equal(model.weights, seen[1]) and not torch.equal(seen[1], seen[-1])
