"""Metrics equal Quantus's wherever it computes the same thing."""

import numpy as np
import pytest
import torch
from support.helpers import close, noise

import capsx
from capsx.api.evaluating import Maps, measure
from capsx.plugins.metrics.road import imputed

quantus = pytest.importorskip("quantus", exc_type=ImportError)  # its OpenCV needs libGL
# Quantus warns when a step hides only pixels that were black already.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:quantus")


def quantus_values(metric, model, images, raw, **keywords):
    targets = model(images).argmax(dim=1).numpy()
    found = metric(
        model.eval(),
        images.numpy(),
        targets,
        raw[:, None].numpy().copy(),
        channel_first=True,
        softmax=False,
        device="cpu",
        **keywords,
    )
    return torch.tensor(np.array(found))


def quantus_imputed(image, indices):
    found = quantus.perturb_func.noisy_linear_imputation(image.numpy(), indices.numpy(), noise=0)
    return torch.from_numpy(found)


def test_sparseness(model, images):
    raw = capsx.explain(model, images, "input-x-gradient").raw
    expected = quantus_values(quantus.Sparseness(disable_warnings=True), model, images, raw)
    close(capsx.evaluate(model, images, raw, "sparseness"), expected)


def test_max_sensitivity_on_the_same_noisy_images(model, images, monkeypatch):
    result, noisy = capsx.explain(model, images, "input-x-gradient"), []

    def recording_explain(model, images, *arguments, **keywords):
        noisy.append(images.flatten(1).numpy())
        return capsx.explain(model, images, *arguments, **keywords)

    def explain(model, inputs, targets, **keywords):
        inputs, targets = torch.as_tensor(inputs), torch.as_tensor(targets)
        return capsx.explain(model, inputs, "input-x-gradient", targets).raw[:, None].numpy()

    monkeypatch.setattr("capsx.api.evaluating.explain", recording_explain)
    found = capsx.evaluate(model, images, result, "max-sensitivity")
    shifts = np.stack(noisy) - images.flatten(1).numpy()
    assert len(noisy) == 8
    assert [shifts.min(), shifts.max()] == pytest.approx([-0.02, 0.02], abs=1e-3)
    theirs = quantus.MaxSensitivity(
        nr_samples=8, perturb_func=lambda **_: noisy.pop(), disable_warnings=True
    )
    close(found, quantus_values(theirs, model, images, result.raw, explain_func=explain))


@pytest.mark.parametrize("count", [1, 70, 143])
def test_imputation_in_colour(count):
    image, order = noise(3, 12, 12), noise(144, seed=1).argsort()
    removed = (order.argsort() < count).reshape(12, 12)
    close(imputed(image, removed), quantus_imputed(image, order[:count]), 1e-5)


@torch.no_grad()
def test_roads_curve(model, images):
    image, raw = images[:1], noise(1, 28, 28)
    order = raw.flatten().argsort(descending=True)
    filled = [quantus_imputed(image[0], order[: round(78.4 * tenths)]) for tenths in range(1, 10)]
    expected = model(torch.stack(filled))[:, model(image).argmax()]
    found = measure(model, image, Maps(raw), "road:noise=0", "default", 0)
    close(found.curves[0], expected)
    close(found.values, expected.mean()[None])


def test_relevance_gain_is_the_gap_between_pixel_flipping_in_both_orders():
    model = capsx.build("dr", (1, 20, 20), 3, seed=0, channels=4, types=2)
    images, raw = noise(3, 1, 20, 20), noise(3, 20, 20, seed=1) - 0.5
    flipping = quantus.PixelFlipping(
        features_in_step=20, perturb_baseline=0.25, normalise=False, disable_warnings=True
    )
    highest_first, lowest_first = (quantus_values(flipping, model, images, a) for a in (raw, -raw))
    expected = (lowest_first - highest_first)[:, [0, 1, 3, 5, 9]]
    found = measure(model, images, Maps(raw), "relevance-gain:baseline=0.25", "default", 0)
    close(found.curves, expected, 1e-3)
    close(found.values, expected.mean(dim=1), 1e-3)
    deletion = measure(model, images, Maps(raw), "deletion:steps=20,baseline=0.25", "default", 0)
    close(deletion.curves[:, 1:], highest_first)
