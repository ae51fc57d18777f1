import pytest
import torch
from support import reference
from support.helpers import close, noise

import capsx
from capsx.api.evaluating import Maps, measure
from capsx.core import Metric

RAW = noise(3, 28, 28) ** 0.3 - 0.05


class Spy(Metric):
    """Draws the noise that `aopc` would."""

    def measure(self, model, batch):
        self.noise = batch.rand(1, 28, 28)
        return batch.maps.mean(dim=(1, 2))


def scorer(model, image, protocol):
    target = int(model(image[None]).argmax())

    @torch.no_grad()
    def score(altered):
        scores = model(altered[None])[0]
        return float((scores.softmax(0) if protocol == "paper" else scores)[target])

    return score


@pytest.mark.parametrize("protocol", ["default", "paper"])
def test_drop_increase_and_density(model, digits, protocol):
    images, raw = digits.batch(range(24))[0], noise(24, 28, 28) ** 0.01 + 0.1
    raw[:12] = noise(12, 28, 28) - 0.3
    raw[12:, 0, 0] = 0
    expected = {"average-drop": [], "average-increase": [], "density": []}
    for image, values in zip(images, raw.relu(), strict=True):
        scaled = values / values.max() if protocol == "paper" else reference.min_max(values)
        score = scorer(model, image, protocol)
        whole, masked = score(image), score(image * scaled)
        expected["average-drop"].append(100 * max(0, whole - masked) / whole)
        expected["average-increase"].append(100.0 * (masked > whole))
        expected["density"].append(float(scaled.mean()))
    assert 0 < sum(expected["average-increase"]) < 2400
    for metric, values in expected.items():
        close(capsx.evaluate(model, images, raw, metric, protocol), values)


def test_the_protocols_scale_a_positive_map_differently(model, images):
    raw = torch.ones(3, 28, 28)
    assert capsx.evaluate(model, images, raw, "average-drop", "paper").tolist() == [0, 0, 0]
    raw[:, :7] = 2
    close(capsx.evaluate(model, images, raw, "density"), [0.25] * 3)
    close(capsx.evaluate(model, images, raw, "density", "paper"), [0.625] * 3)


@pytest.mark.parametrize(
    ("protocol", "options"),
    [
        ("default", {}),
        ("paper", {}),
        ("default", {"patch": 4, "steps": 6}),
        ("default", {"patch": 21, "steps": 9}),
    ],
)
def test_aopc_and_its_curve(model, images, protocol, options):
    capsx.evaluate(model, images, RAW, spy := Spy(), seed=4)
    found = measure(model, images, Maps(RAW), "aopc", protocol, 4, options=options)
    for index, image in enumerate(images):
        score = scorer(model, image, protocol)
        curve = reference.aopc_curve(score, image, RAW[index], spy.noise[index], **options)
        close(found.curves[index], curve, 1e-3)
        assert found.values[index] == pytest.approx(sum(curve) / len(curve), abs=1e-3)


def test_aopc_can_fill_with_a_grey_level(model, images):
    curve = reference.aopc_curve(
        scorer(model, images[0], "default"), images[0], RAW[0], torch.zeros(1, 28, 28)
    )
    close(capsx.evaluate(model, images[0], RAW[0], "aopc:baseline=0"), [sum(curve) / 16], 1e-3)


def test_aopc_warns_where_its_patches_cover_little(model, images):
    with pytest.warns(capsx.CapsxWarning, match="only 2%"):
        capsx.evaluate(model, images, RAW, "aopc", patch=1)


def test_ties_are_broken_by_the_seed_and_not_by_position(model, digits):
    class FirstPixel(Metric):
        def measure(self, model, batch):
            return batch.ranks(batch.raw).flatten(1).argmin(dim=1)

    images = digits.batch(range(100))[0]
    first = capsx.evaluate(model, images, torch.ones(100, 28, 28), FirstPixel())
    assert len(first.unique()) > 80 and 300 < first.mean() < 480


def test_a_metrics_noise_is_not_the_random_controls_map(model, images):
    result = capsx.explain(model, images, "random")
    capsx.evaluate(model, images, result, spy := Spy())
    assert (
        torch.corrcoef(torch.stack([spy.noise.flatten(), result.raw.flatten()]))[0, 1].abs() < 0.1
    )


@pytest.mark.parametrize("metric", capsx.available("metric"))
def test_values_do_not_depend_on_the_batch(model, images, metric):
    result, masks = capsx.explain(model, images, "grad-cam++"), images[:, 0] > 0.5
    before = torch.get_rng_state()
    together, apart = (
        capsx.evaluate(model, images, result, metric, masks=masks, seed=1, batch_size=size)
        for size in (64, 1)
    )
    torch.testing.assert_close(together, apart, atol=1e-3, rtol=1e-3)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("maps", "keywords", "message"),
    [
        (RAW[:2], {}, r"\(3, 28, 28\).*\(2, 28, 28\)"),
        (RAW * torch.nan, {}, "NaN"),
        (RAW, {"protocol": "papr"}, "Did you mean 'paper'"),
        (RAW, {"metric": "aopx"}, "Did you mean 'aopc'"),
        (RAW, {"patch": 0}, "patch must be"),
        (RAW, {"step": 3}, "Did you mean 'steps'"),
    ],
)
def test_bad_input(model, images, maps, keywords, message):
    with pytest.raises(capsx.CapsxError, match=message):
        capsx.evaluate(model, images, maps, **keywords)
