"""Training on signals and volumes, and knowing them again."""

import math
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch

import capsx
from capsx.api.held_out import models_and_inputs
from capsx.core import ArrayDataset
from capsx.data.splits.duplicates import find_duplicates
from capsx.data.splits.seen import FOLD_TOLERANCE, fold_signatures, seen_flags
from capsx.training import checkpoint
from capsx.training.augment import random_transforms, transformed
from capsx.training.model_training import train_models
from capsx.training.recipes import make_recipe

SHAPES = {"signal": (2, 50), "volume": (1, 9, 8, 7)}


def noise(count, shape, seed=0):
    return torch.randn(count, *shape, generator=torch.Generator().manual_seed(seed))


def labelled(values):
    return ArrayDataset(values, torch.arange(len(values)) % 2, ["even", "odd"])


def beats(count, seed):
    """One smooth shape with a little noise, so that all their thumbnails are the same."""
    return torch.sin(torch.linspace(0, 2 * math.pi, 400)) + 0.005 * noise(count, (1, 400), seed)


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("router", capsx.registry.available("router"))
def test_any_router_routes_the_capsules_of_the_grid(name, router):
    model = capsx.build(name, SHAPES[name], 3, router=router, seed=0).eval()
    trace = model.trace(noise(2, SHAPES[name]), routing=True)
    [layer] = trace.routing
    assert layer.children.grid == trace.layers["primary"].shape[2:]
    torch.testing.assert_close(layer.couplings.sum(dim=2), torch.ones(layer.couplings.shape[:2]))


@pytest.mark.parametrize("shape", [(1, 29), (1, 1023), (1, 40_001), (1, 70, 20, 3)])
def test_every_sample_is_seen_and_cells_lie_on_their_centres(shape):
    model = capsx.build("signal" if len(shape) == 2 else "volume", shape, 2, seed=0).eval()
    inputs = noise(1, shape).requires_grad_()
    primary = model.trace(inputs).layers["primary"]
    [gradient] = torch.autograd.grad(primary.sum(), inputs, retain_graph=True)
    assert (gradient != 0).all()
    cell = primary.shape[3] // 2
    [gradient] = torch.autograd.grad(primary[:, :, :, cell].sum(), inputs)
    seen = gradient[0, 0].nonzero()[:, 0]
    assert (seen.min() + seen.max()) / 2 == cell * model.centres["primary"].step[0]


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize(("unit", "level"), [(1e-6, 0.0), (1e6, 0.0), (1.0, 1e4)])
def test_a_checkpoint_keeps_the_statistics_and_the_record_in_any_unit(name, unit, level):
    values, others = (level + unit * noise(8, SHAPES[name], seed) for seed in (0, 1))
    data = labelled(values)
    data.preprocessing = replace(data.preprocessing, sample_rate=250.0)
    model = capsx.build(name, SHAPES[name], 2, seed=0)
    capsx.train(model, data, epochs=1, augment="shift,crop,flip")
    loaded, _ = checkpoint.from_bytes(checkpoint.to_bytes(model), "it")
    expected = values.double().transpose(0, 1).flatten(1).std(dim=1, correction=0).float()
    torch.testing.assert_close(loaded.input_statistics[1], expected, rtol=1e-4, atol=0)
    assert loaded.preprocessing.sample_rate == 250.0
    assert torch.equal(loaded(others), model(others))
    assert seen_flags(loaded, torch.cat([values, others])).tolist() == [True] * 8 + [False] * 8
    assert np.abs(fold_signatures(values) - fold_signatures(others)).min() > FOLD_TOLERANCE


def test_smooth_signals_are_copies_only_if_they_agree_sample_by_sample():
    values = beats(60, seed=0)
    rounded = values[7:8].round(decimals=4)
    data = labelled(torch.cat([values, values[3:4], rounded, 1.1 * values[:1], values[1:2] + 0.1]))
    assert find_duplicates(data) == [[3, 60], [7, 61]]
    model = capsx.build("signal", (1, 400), 2, seed=0)
    capsx.train(model, (values, torch.arange(60) % 2), epochs=1)
    assert seen_flags(model, rounded).all()
    assert not seen_flags(model, beats(60, seed=1)).any()


@pytest.mark.parametrize("shape", SHAPES.values())
def test_augmenting_moves_signed_values_and_does_not_clip_them(shape):
    values = 5 * noise(16, shape)
    torch.manual_seed(0)
    moved = transformed(values, random_transforms(values.shape, {"flip"}))
    kept, flipped = (
        (moved - each).abs().flatten(1).amax(1) < 1e-3 for each in (values, values.flip(2))
    )
    assert (kept ^ flipped).all() and kept.any() and flipped.any()
    ramp = torch.arange(float(shape[-1])).expand_as(values) - 3
    shifted = transformed(ramp, random_transforms(ramp.shape, {"shift"}))
    steps = (shifted - ramp)[..., shape[-1] // 2]
    torch.testing.assert_close(steps, steps.round(), atol=1e-4, rtol=0)
    assert steps.abs().max().round() == max(1, round(shape[-1] / 14))


def test_the_command_picks_the_architecture_and_keeps_folds(tmp_path):
    np.savez(tmp_path / "own.npz", images=noise(12, (1, 40)).numpy(), labels=np.arange(12) % 2)
    name, out = f"{tmp_path / 'own.npz'}:spatial_axes=1", tmp_path / "it.safetensors"
    with warnings.catch_warnings(action="ignore"):  # noise is learnt no better than by chance
        *folds, _ = train_models(None, name, out, [0], folds=2, epochs=1)
    models, data = [capsx.load(fold.path) for fold in folds], capsx.dataset(name)
    assert [model.name for model in models] == ["signal", "signal"]
    placed, _ = models_and_inputs(models, data)
    for place, model in enumerate(models):
        assert (
            np.flatnonzero(placed.of_image == place).tolist() == model.history["fold"]["held_out"]
        )


def test_a_small_set_gets_more_epochs():
    model = capsx.build("signal", (1, 30), 2)
    recipes = [make_recipe("compact", model, labelled(noise(n, (1, 30)))) for n in (40, 640, 4000)]
    assert [recipe.epochs for recipe in recipes] == [100, 30, 10]
