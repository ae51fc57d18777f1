import numpy as np
import pytest
import torch
from support import foreign_trunks as trunks
from support.helpers import close, noise

import capsx
from capsx.api.passes import stream
from capsx.core import Architecture, NotApplicable, Trace


def small(architecture):
    return capsx.build(architecture, (1, 28, 28), 4, seed=0, channels=4, types=2)


def deep(architecture):
    return capsx.build(architecture, (3, 96, 96), 4, preset="tiny", seed=0)


def wrapped_resnet(_):
    torch.manual_seed(0)
    images = noise(3, 3, 64, 64)
    network = trunks.settled(trunks.CapsulesOnTrunk(trunks.small_resnet(), 64), images)
    return capsx.wrap(network, images, verbose=False)


class WithoutGradient(Architecture):
    def __init__(self):
        super().__init__((1, 14, 14), 2)

    def trace(self, images, frozen=False):
        halves = images.detach().unflatten(3, (2, 7)).mean(dim=(1, 2, 4))
        return Trace(halves)


@pytest.mark.parametrize(
    ("make", "architecture", "method"),
    [
        (small, "dr", "vote-map"),
        (small, "dr-conv", "vote-map"),
        (small, "dr-tra", "vote-map"),
        (small, "em", "vote-map:against=others,steps=16"),
        (deep, "backbone", "vote-cam"),
        (deep, "cnn", "vote-cam"),
        (wrapped_resnet, None, "vote-cam"),
        (lambda _: WithoutGradient(), None, "occlusion"),
    ],
)
def test_it_names_the_method_for_the_models_kind_and_gives_that_ones_maps(
    make, architecture, method
):
    model = make(architecture)
    images = noise(2, *model.input_shape)
    result = capsx.explain(model, images, "auto")
    assert result.method == method
    close(result.raw, capsx.explain(model, images, method).raw, 1e-6)


def test_against_is_passed_on():
    model, images = small("dr"), noise(2, 1, 28, 28)
    result = capsx.explain(model, images, "auto", 0, against=1)
    close(result.raw, capsx.explain(model, images, "vote-map", 0, against=1).raw, 1e-6)


def test_against_is_refused_where_there_is_no_gradient():
    with pytest.raises(NotApplicable, match="no gradient"):
        capsx.explain(WithoutGradient(), noise(1, 1, 14, 14), "auto", against=1)


def test_on_em_it_integrates_the_lead_over_the_other_classes():
    model, image = small("em").eval(), noise(1, 1, 28, 28)
    total = 0
    for step in range(16):
        point = (image * (step + 0.5) / 16).requires_grad_()  # the baseline is black
        scores = model(point)[0]
        total += torch.autograd.grad(scores[2] - scores[[0, 1, 3]].mean(), point)[0]
    expected = capsx.toolkit.blur((total / 16 * image)[:, 0], 1.0)
    result = capsx.explain(model, image, "auto", target=2)
    close(result.raw / expected.abs().max(), expected / expected.abs().max(), 1e-3)
    assert result.details["form"] == "16-step"


@pytest.mark.parametrize("method", ["auto", "vote-map", "vote-cam"])
@pytest.mark.parametrize("router", ["dynamic", "em"])
def test_a_method_names_a_class_whose_name_could_be_misread(method, router):
    model = capsx.build("dr", (1, 20, 20), 4, seed=0, router=router, channels=4, types=2)
    model.classes = ["1", "none", "a,b", "target"]
    images = torch.rand(1, 1, 20, 20, generator=torch.Generator().manual_seed(0))
    for index, name in enumerate(model.classes[:3]):
        written = capsx.explain(model, images, method, target=3, against=name).method
        by_index = capsx.explain(model, images, f"{method}:against={index}", target=3)
        assert torch.equal(capsx.explain(model, images, written, target=3).raw, by_index.raw)


class Stepped(Architecture):
    """Class 0 grows with the top left corner. A bright last pixel cuts off its gradient."""

    def __init__(self):
        super().__init__((1, 14, 14), 2)

    def trace(self, images, frozen=False):
        corner = images[:, 0, :4, :4].mean(dim=(1, 2))
        score = torch.where(images[:, 0, -1, -1] > 0.5, corner.detach(), corner)
        return Trace(torch.stack([score, 1 - score], dim=1))


@pytest.mark.parametrize("batch_size", [1, 2, 8])
def test_a_blank_map_is_made_again_by_a_method_that_sees_something(batch_size):
    model, images = Stepped(), 0.7 + 0.3 * noise(3, 1, 14, 14)
    model.baseline = torch.tensor([0.6])
    images[:2, 0, -1, -1] = 0
    result = capsx.explain(model, images, "auto", 0, batch_size=batch_size)
    chosen = capsx.explain(model, images, result.method, 0)
    assert chosen.degenerate.tolist() == [False, False, True]
    assert result.stand_ins == {2: "occlusion"} and not result.degenerate.any()
    close(result.raw[:2], chosen.raw[:2], 1e-6)
    close(result.raw[2], capsx.explain(model, images, "occlusion", 0).raw[2], 1e-6)


def test_an_image_of_the_baselines_colour_gets_a_map():
    model, images = small("dr"), noise(2, 1, 28, 28)
    images[1] = 0  # the baseline, where vote-map's terms are all zero
    assert capsx.explain(model, images, "vote-map").degenerate.tolist() == [False, True]
    result = capsx.explain(model, images, "auto")
    close(result.raw[1], capsx.explain(model, images, result.stand_ins[1]).raw[1], 1e-6)
    assert list(result.stand_ins) == [1] and not result.degenerate.any()


def test_nothing_stands_in_for_a_blank_map_whose_peak_is_sought():
    model, images, counts = small("dr"), noise(2, 1, 28, 28), []
    images[1] = 0
    scores = capsx.predict(model, images).scores

    def are_blank(ready, batch):
        return capsx.toolkit.auto_peaks(ready, batch, scores, 0).is_blank

    stream(model, images, are_blank, gradients=True)  # the first call also surveys the model
    model.features.register_forward_hook(lambda _, given, __: counts.append(len(given[0])))
    assert stream(model, images, are_blank, gradients=True).tolist() == [False, True]
    assert counts == [2]


def test_saved_maps_name_the_method_that_stood_in(tmp_path):
    images = noise(2, 1, 28, 28) * torch.tensor([1, 0])[:, None, None, None]
    result = capsx.explain(small("dr"), images, "auto")
    stored = np.load(result.save(tmp_path) / "maps.npz")
    assert stored["methods/vote-map"].tolist() == ["vote-map", result.stand_ins[1]]
