import math
import statistics

import pytest
import torch
from support.helpers import SMALL, close, noise, read_csv

import capsx
from capsx.data.splits.sampling import hold_out
from capsx.training import checkpoint, trainer
from capsx.training import images as training_images
from capsx.training.augment import random_transforms, transformed
from capsx.training.recipes import make_recipe

ARCHITECTURE = "dr:" + ",".join(f"{key}={value}" for key, value in SMALL.items())


@pytest.fixture
def data():
    return capsx.dataset("digits", limit=60)


def fresh():
    return capsx.build("dr", (1, 28, 28), 10, seed=1, **SMALL)


def same_weights(one, other):
    return all(map(torch.equal, one.state_dict().values(), other.state_dict().values()))


@pytest.mark.parametrize("stop_at", [2, 4, 7, 8])
def test_a_resumed_run_equals_an_unbroken_one(data, tmp_path, monkeypatch, stop_at):
    settings = {
        "epochs": 2,
        "decoder_epochs": 1,
        "batch_size": 20,
        "augment": True,
        "validation": capsx.dataset("digits", split="test", limit=20),
    }
    unbroken = fresh()
    history = capsx.train(unbroken, data, **settings)

    take_step, steps = trainer.Trainer._take_step, []

    def interrupted(self, indices):
        steps.append(self.step)
        if len(steps) == stop_at:
            raise KeyboardInterrupt
        return take_step(self, indices)

    monkeypatch.setattr(trainer, "STRETCH_SECONDS", 0)
    monkeypatch.setattr(trainer.Trainer, "_take_step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        capsx.train(fresh(), data, out=tmp_path / "m", **settings)
    assert capsx.train(fresh(), data, out=tmp_path / "m", resume=True, **settings) == history
    assert same_weights(capsx.load(tmp_path / "m"), unbroken)
    assert len(steps) == 9 + 1


def test_a_large_model_stores_short_epochs_together(data, tmp_path, monkeypatch):
    to_bytes, stored_steps = checkpoint.to_bytes, []

    def counted(model, *state):
        stored_steps.append(model.history["step"])
        return to_bytes(model, *state)

    monkeypatch.setattr(checkpoint, "to_bytes", counted)
    monkeypatch.setattr(trainer, "STRETCH_SECONDS", math.inf)
    settings = {"epochs": 3, "decoder_epochs": 1, "batch_size": 30}
    history = capsx.train(fresh(), data, out=tmp_path / "small", **settings)
    assert stored_steps == [2, 4, 6, 8]

    stored_steps.clear()
    monkeypatch.setattr(trainer, "LARGE_MODEL_BYTES", 0)
    assert capsx.train(fresh(), data, out=tmp_path / "large", **settings) == history
    assert stored_steps == [2, 8]
    assert same_weights(capsx.load(tmp_path / "large"), capsx.load(tmp_path / "small"))

    stored_steps.clear()
    monkeypatch.setattr(trainer, "STRETCH_SECONDS", 0)
    assert capsx.train(fresh(), data, out=tmp_path / "slow", **settings) == history
    assert stored_steps == list(range(1, 9))


def test_resuming_another_run_is_refused(data, tmp_path):
    capsx.train(fresh(), data, 1, out=tmp_path / "m")
    with pytest.raises(capsx.CapsxError, match="epochs was 1 and is 2"):
        capsx.train(fresh(), data, 2, out=tmp_path / "m", resume=True)


def test_a_nan_loss_stops_and_keeps_the_last_good_checkpoint(data, tmp_path):
    model = fresh()
    loss = model.loss
    model.loss = lambda *given: loss(*given) * (torch.nan if given[3] > 0.6 else 1)
    with pytest.raises(capsx.CapsxError, match=r"NaN.*epoch 2.*last good checkpoint"):
        capsx.train(model, data, 2, batch_size=20, out=tmp_path / "m")
    kept = capsx.load(tmp_path / "m")
    assert kept.history["step"] == 3 and same_weights(kept, model)
    assert all(parameter.isfinite().all() for parameter in kept.parameters())


def test_the_decoder_phase_changes_only_the_decoder(model, data, images):
    scores = model(images)
    history = capsx.train(model, data, epochs=0, decoder_epochs=6, batch_size=20, lr=1e-3)
    assert torch.equal(model(images), scores)
    assert history[-1]["loss"] < history[0]["loss"]


def test_the_papers_recipes(data):
    dr, em = fresh(), capsx.build("em", (1, 28, 28), 10)
    ranking = make_recipe("ranking", dr, data)
    assert (ranking.epochs, ranking.decoder_epochs, ranking.batch_size) == (10, 20, 100)
    assert [ranking.rate(step, 5, 10) for step in (0, 4, 5, 10)] == pytest.approx(
        [1e-3, 1e-3, 9e-4, 8.1e-4]
    )
    cam = make_recipe("caps-cam", em, data)
    assert (cam.epochs, cam.batch_size, cam.rate(900, 5, 60), cam.weight_decay) == (
        60,
        32,
        3e-3,
        2e-7,
    )
    assert (make_recipe("caps-cam", dr, data).lr, cam.augment) == (1e-3, "none")
    data.recipe_changes = capsx.registry.load("dataset", "mstar").recipe_changes
    assert make_recipe("caps-cam", dr, data).augment == "shift,crop"


def test_a_shift_moves_by_whole_pixels():
    images = torch.zeros(300, 1, 28, 28)
    images[..., 10, 12] = 1
    torch.manual_seed(0)
    moved = transformed(images, random_transforms(images.shape, {"shift"}))
    close(moved.flatten(1).amax(dim=1), torch.ones(300))
    assert {tuple(p) for p in (moved > 0.5).nonzero()[:, 2:].tolist()} == {
        (y, x) for y in range(8, 13) for x in range(10, 15)
    }


def test_a_set_too_large_to_cache_trains_the_same(data, monkeypatch):
    cached, streamed = fresh(), fresh()
    capsx.train(cached, data, 1)
    monkeypatch.setattr(training_images, "CACHE_BYTES", 0)
    capsx.train(streamed, data, 1)
    assert same_weights(cached, streamed)
    close(cached.baseline, data.batch(range(60))[0].mean()[None])


def test_bf16_runs_the_convolutions_in_bf16_and_keeps_float32_weights(data):
    model, seen = fresh(), set()
    model.primary.register_forward_hook(lambda _, inputs, output: seen.add(output.dtype))
    (row,) = capsx.train(model, data, 1, precision="bf16")
    assert seen == {torch.bfloat16} and model.weights.dtype == torch.float32
    assert row["loss"] == pytest.approx(
        capsx.train(fresh(), data, 1, precision="float32")[0]["loss"], rel=0.02
    )


def test_any_map_style_data_set_and_a_validation_share():
    images, labels = noise(50, 1, 28, 28), torch.arange(50) % 10
    model = fresh()
    (row,) = capsx.train(model, torch.utils.data.TensorDataset(images, labels), 1, validation=0.2)
    held_out = hold_out(capsx.core.ArrayDataset(images, labels, model.classes), 0.2, seed=0)[1]
    held_images, held_labels = held_out.batch(range(10))
    scores = model(held_images)
    assert model.history["settings"]["images"] == 40
    assert row["validation_accuracy"] == (scores.argmax(dim=1) == held_labels).sum().item() / 10
    close(row["validation_margin_loss"], capsx.core.margin_loss(scores, held_labels))
    with pytest.raises(capsx.CapsxError, match=r"in \[0, 1\]"):
        capsx.train(model, torch.utils.data.TensorDataset(images - 0.5, labels), 1)
    with pytest.raises(capsx.CapsxError, match="10 classes.*has 5"):
        capsx.train(model, torch.utils.data.TensorDataset(images, labels % 5), 1)


def test_several_seeds_give_models_and_curves(cli, tmp_path):
    result = cli(
        *("train", "--architecture", ARCHITECTURE, "--limit", 60, "--epochs", 2, "--seeds", "0-1"),
        *(
            "--recipe",
            "ranking",
            "--decoder-epochs",
            1,
            "--validation",
            "test",
            "--out",
            tmp_path / "m.safetensors",
        ),
    )
    models = [capsx.load(tmp_path / f"m-seed{seed}.safetensors") for seed in (0, 1)]
    assert not same_weights(*models) and models[0].blueprint["options"]["rectify_primary"]
    rows = read_csv(tmp_path / "m-curves.csv")
    assert [row["phase"] for row in rows] == ["joint", "joint", "decoder"] * 2
    finals = [float(row["validation_accuracy"]) for row in rows if row["epoch"] == "2"]
    assert f"{statistics.mean(finals):.2%} ± {statistics.stdev(finals):.2%}" in result.out
    assert (tmp_path / "m-curves.png").read_bytes().startswith(b"\x89PNG")
