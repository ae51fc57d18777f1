import math

import pytest
import torch
from captum import attr
from captum._utils.models.linear_model import SkLearnRidge
from scipy.spatial.distance import cosine
from support.helpers import close
from torch import nn
from torch.nn import functional as F

import capsx
from capsx import registry
from capsx.core import Batch
from capsx.toolkit import CaptumExplainer, blur, superpixels

pytestmark = pytest.mark.filterwarnings("ignore:Setting backward hooks")


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, values):
        return self.function(values)


def direct(method, model, images, **settings):
    return method(model).attribute(images.clone().requires_grad_(), target=3, **settings).sum(dim=1)


def ours(name, model, images, **options):
    return capsx.explain(model, images, name, target=3, **options).raw


def test_gradient_methods(model, images):
    close(ours("saliency", model, images), direct(attr.Saliency, model, images))
    close(ours("input-x-gradient", model, images), direct(attr.InputXGradient, model, images))
    expected = direct(
        attr.IntegratedGradients, model, images, baselines=float(model.baseline), n_steps=16
    )
    close(ours("integrated-gradients", model, images), expected)
    close(ours("integrated-gradients", model, images, sigma=1), blur(expected, 1))


@pytest.mark.parametrize(
    ("name", "method"),
    [("guided-backprop", attr.GuidedBackprop), ("deconvolution", attr.Deconvolution)],
)
def test_rectifiers_of_every_form_are_guided_as_captum_guides_a_relu(model, images, name, method):
    model.features[1] = nn.ReLU()
    expected = direct(method, model, images)
    in_place = Function(lambda values: (values.relu_(), values)[1])
    for rectifier in (
        nn.ReLU(),
        nn.ReLU(inplace=True),
        Function(F.relu),
        Function(torch.relu),
        in_place,
        nn.LeakyReLU(0.0),
    ):
        model.features[1] = rectifier
        close(ours(name, model, images), expected)
    model.features[1] = nn.Tanh()
    with pytest.raises(capsx.NotApplicable, match="no rectifier"):
        ours(name, model, images)


def test_guided_backprop_guides_through_leaky_relu(model, images):
    pixels = images.clone().requires_grad_()
    before = model.features[0](model.standardised(pixels))
    hook = model.features[0].register_forward_hook(lambda *_: before)
    (arriving,) = torch.autograd.grad(model(pixels)[:, 3].sum(), before, retain_graph=True)
    hook.remove()
    (expected,) = torch.autograd.grad(before, pixels, arriving.relu())
    close(ours("guided-backprop", model, images), expected[:, 0])
    plain = direct(attr.GuidedBackprop, model, images)
    assert (plain - expected[:, 0]).abs().max() > 0.1 * expected.abs().max()


@pytest.mark.parametrize("name", ["guided-backprop", "deconvolution"])
def test_relu6_of_every_form_follows_the_rule(model, images, name):
    with torch.no_grad():
        model.features[0].weight *= 12 / model.features[0](model.standardised(images)).max()
    pixels = images.clone().requires_grad_()
    before = model.features[0](model.standardised(pixels))
    after = before.detach().clamp(0, 6).requires_grad_()
    with model.features[1].register_forward_hook(lambda *_: after):
        (arriving,) = torch.autograd.grad(model(images)[:, 3].sum(), after)
    assert (before > 6).any() and (before < 0).any()
    is_open = (before > 0) & (before < 6) if name == "guided-backprop" else 1
    (expected,) = torch.autograd.grad(before, pixels, arriving.relu() * is_open)
    for rectifier in (
        nn.ReLU6(),
        nn.ReLU6(inplace=True),
        nn.Hardtanh(0, 6),
        Function(F.relu6),
        Function(lambda values: F.hardtanh(values, 0, 6)),
        Function(lambda values: (F.hardtanh_(values, 0, 6), values)[1]),
    ):
        model.features[1] = rectifier
        close(ours(name, model, images), expected[:, 0])
    model.features[1] = nn.Hardtanh()
    with pytest.raises(capsx.NotApplicable, match="no rectifier"):
        ours(name, model, images)


def test_occlusion_runs_many_perturbations_a_pass(model, images):
    settings = {
        "sliding_window_shapes": (1, 8, 8),
        "strides": (1, 4, 4),
        "baselines": float(model.baseline),
    }
    expected, passes = direct(attr.Occlusion, model, images, **settings), []
    model.register_forward_hook(lambda *_: passes.append(1))
    close(ours("occlusion", model, images, window=8), expected, 1e-3)
    assert len(passes) <= 4  # Captum's default would take 37


@pytest.mark.parametrize(("options", "width"), [({}, 0.25), ({"kernel_width": 1.0}, 1.0)])
def test_lime_equals_captums_given_the_same_samples_and_ribeiros_kernel(
    model, images, options, width
):
    image = images[:1]
    regions = superpixels(image[0], 36)
    batch = Batch(images=image, targets=None, scores=None, baseline=None, seed=0, batch_size=1)
    vectors = (torch.rand(256, int(regions.max()) + 1, generator=batch.generators[0]) < 0.5).long()
    vectors[0] = 1

    def samples(*_, **__):
        yield from vectors[:, None]

    def kernel(original, altered, vector, **_):
        distance = cosine(vector[0].numpy(), vectors[0].numpy())
        return math.sqrt(math.exp(-(distance**2) / width**2))

    def captum_lime(model):
        return attr.Lime(model, SkLearnRidge(alpha=1.0), kernel, samples)

    settings = {"baselines": float(model.baseline), "feature_mask": regions[None, None]}
    expected = direct(
        captum_lime, model, image, n_samples=256, perturbations_per_eval=64, **settings
    )
    close(ours("lime", model, image, **options), expected, 1e-3)
    assert len(expected.unique()) > 20


@pytest.mark.parametrize("layer", [None, "features.0"])
def test_layer_grad_cam(model, images, layer):
    module = model.get_submodule(layer or "primary.0")
    grid = attr.LayerGradCam(model, module).attribute(images, target=3, relu_attributions=True)
    expected = attr.LayerAttribution.interpolate(grid, (28, 28), "bilinear")[:, 0]
    close(ours("layer-grad-cam", model, images, layer=layer), expected)


def test_layer_grad_cam_refuses_a_layer_that_is_no_grid(model, images):
    model.features.extend([nn.Flatten(2), nn.Unflatten(2, (20, 20))])
    with pytest.raises(capsx.NotApplicable, match="grid"):
        ours("layer-grad-cam", model, images, layer="features.2")


def test_a_random_captum_method_in_a_few_lines(model, images):
    class GradientShap(CaptumExplainer):
        method, random = attr.GradientShap, True

        def settings(self, batch):
            return {"baselines": batch.baseline.expand_as(batch.images), "stdevs": 0.1}

    together = capsx.explain(model, images, GradientShap()).raw
    close(capsx.explain(model, images[1], GradientShap()).raw[0], together[1])
    assert not torch.equal(capsx.explain(model, images, GradientShap(), seed=1).raw, together)


@pytest.mark.parametrize("name", ["integrated-gradients", "lime"])
def test_a_subclass_can_change_what_captum_is_told(model, images, name):
    class NothingHidden(registry.load("explainer", name)):
        def settings(self, batch):
            return {**super().settings(batch), "baselines": batch.images}

    assert capsx.explain(model, images[:1], name).raw.abs().max() > 1e-4
    assert capsx.explain(model, images[:1], NothingHidden()).raw.abs().max() < 1e-6
