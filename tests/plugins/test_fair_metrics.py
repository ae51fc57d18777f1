"""relevance-gain, road, max-sensitivity and sparseness, and the protocol `ranked`."""

import pytest
import torch
from support import reference
from support.helpers import close, noise

import capsx
from capsx import registry
from capsx.core import Metric
from capsx.plugins.metrics.max_sensitivity import relative_change
from capsx.plugins.metrics.road import imputed

RAW = noise(3, 28, 28) - 0.7


class Spy(Metric):
    def measure(self, model, batch):
        self.batch, self.noise = batch, batch.rand(4)
        return batch.target_scores


def test_every_metric_explains_itself_and_one_decides():
    metrics = {name: registry.load("metric", name) for name in capsx.available("metric")}
    assert all(metric.summary.endswith(".") for metric in metrics.values())
    assert [name for name, metric in metrics.items() if metric.decides] == ["relevance-gain"]


@torch.no_grad()
def test_relevance_gain_hides_pixels_with_the_baseline_colour(model, images):
    def score(image, hidden):
        altered = image.flatten().index_fill(0, hidden, float(model.baseline))
        return model(altered.reshape(1, 1, 28, 28))[0, model(image[None]).argmax()]

    expected = torch.zeros(3)
    for index, image in enumerate(images):
        order = RAW[index].flatten().argsort()
        for count in (39, 78, 157, 235, 392):
            expected[index] += (score(image, order[:count]) - score(image, order[-count:])) / 5
    close(capsx.evaluate(model, images, RAW, "relevance-gain"), expected, 1e-3)


def test_relevance_gain_is_about_zero_without_information(model, digits):
    images = digits.batch(range(100))[0]

    def gain(method):
        result = capsx.explain(model, images, method)
        return float(capsx.evaluate(model, images, result, "relevance-gain").mean())

    assert abs(gain("random")) < 0.03 and abs(gain("constant")) < 0.03
    assert gain("ink") > 0.2


@pytest.mark.parametrize("shape", [(3, 5, 9), (1, 9, 4), (2, 1, 6)])
@pytest.mark.parametrize("share", [0, 0.6])
def test_a_removed_pixel_is_the_mean_of_its_neighbours(shape, share):
    image, removed = noise(*shape), noise(*shape[1:], seed=1) < share
    filled = imputed(image, removed)
    assert torch.equal(image, noise(*shape))
    assert torch.equal(filled[:, ~removed], image[:, ~removed])
    for row, column in removed.nonzero().tolist():
        close(filled[:, row, column], reference.neighbour_mean(filled, row, column), 1e-5)


def test_roads_noise_is_on_the_removed_pixels_and_the_same_for_all_maps(model):
    grey, seen = torch.full((1, 1, 28, 28), 0.5), []
    model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][-1, 0] - 0.5))
    added = []
    for raw in RAW[:2]:
        capsx.evaluate(model, grey, raw, "road")
        removed = raw > raw.flatten().kthvalue(78).values
        assert not seen[-1][~removed].any()
        assert seen[-1][removed].std() == pytest.approx(0.01, rel=0.1)
        added.append(seen[-1])
    in_both = added[0] * added[1] != 0
    close(added[0][in_both], added[1][in_both])


@pytest.mark.parametrize("scale", [1e-30, 1, 1e37])
def test_sparseness_of_empty_even_and_single_pixel_maps(model, images, scale):
    raw = torch.zeros(3, 28, 28)
    raw[1], raw[2, 3, 4] = scale, -scale
    close(capsx.evaluate(model, images, raw, "sparseness"), [0, 0, 1 - 1 / 784], 1e-6)


def test_relative_change_of_empty_and_tiny_maps():
    before, after = torch.tensor([[0, 0, 1, 1e-30], [0, 1e-30, 0, 3e-30]])[:, :, None, None]
    close(relative_change(before, after), [0, 1, 1, 2])


def test_max_sensitivity_reruns_a_random_explainer_with_its_own_seed(model, images):
    result = capsx.explain(model, images, "random", seed=7)
    assert not capsx.evaluate(model, images, result, "max-sensitivity", radius=0).any()
    # Two independent uniform maps differ by √(1/6), and one has a size of √(1/3).
    close(capsx.evaluate(model, images, result, "max-sensitivity"), [0.5**0.5] * 3, 0.1)


def test_ranked_spreads_maps_evenly_and_fades_to_the_baseline(model, images):
    maps = RAW.flatten(1).argsort().argsort().reshape(3, 1, 28, 28) / 783
    assert model.baseline > 0.05
    whole, targets = model(images).max(dim=1)
    faded = model(maps * images + (1 - maps) * model.baseline)[range(3), targets]
    expected = 100 * (whole - faded).relu() / whole
    assert expected.any()
    close(capsx.evaluate(model, images, RAW, "average-drop", "ranked"), expected, 1e-3)


def test_ranked_breaks_ties_by_seed_and_leaves_a_metrics_noise_alone(model, images):
    spies = {key: Spy() for key in [("ranked", 0), ("ranked", 1), ("default", 0)]}
    for (protocol, seed), spy in spies.items():
        capsx.evaluate(model, images, torch.zeros(3, 28, 28), spy, protocol, seed)
    first, reseeded, default = spies.values()
    close(first.batch.maps.flatten(1).sort().values, torch.linspace(0, 1, 784).expand(3, -1))
    assert not torch.equal(first.batch.maps, reseeded.batch.maps)
    assert torch.equal(first.noise, default.noise)


def test_ranked_ranks_a_reruns_maps_too(model, images):
    class Rerun(Metric):
        def measure(self, model, batch):
            alone = [batch.only(index).explain().maps for index in range(3)]
            gaps = (batch.explain().maps - batch.maps).abs() + (torch.cat(alone) - batch.maps).abs()
            return gaps.amax(dim=(1, 2))

    result = capsx.explain(model, images, "ink")
    assert not capsx.evaluate(model, images, result, Rerun(), "ranked").any()


@pytest.mark.parametrize(
    "metric",
    ["aopc", "relevance-gain", "road", "sparseness", "class-sensitivity", "model-sensitivity"],
)
def test_ranked_leaves_these_metrics_as_they_are(model, images, metric):
    result = capsx.explain(model, images, "input-x-gradient")
    default, ranked = (
        capsx.evaluate(model, images, result, metric, protocol)
        for protocol in ("default", "ranked")
    )
    assert torch.equal(default, ranked)


@pytest.mark.parametrize("name", ["relevance-gain", "road", "max-sensitivity", "sparseness"])
def test_the_contract_of_a_metric(name):
    capsx.testing.check_metric(name)
