import pytest
import torch
from support import reference
from support.helpers import close, noise

import capsx
from capsx.toolkit import blur

SIZE = (28, 28)


def check(model, images, method, slow, layer="primary", **options):
    result = capsx.explain(model, images[:2], method, target=[3, 7], layer=layer, **options)
    for image, target, raw, scaled in zip(images, [3, 7], result.raw, result.maps, strict=False):
        expected = slow(*reference.layer_and_gradient(model, image, target, layer))
        if isinstance(expected, list):
            expected = reference.score_step(model, image, target, expected)
        close(raw, expected)
        close(scaled, reference.min_max(expected.relu()), 1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"top_z": 1},
        {"top_z": 4},
        {"relevance": "elementwise"},
        {"relevance": "magnitude"},
        {"normalise": "global"},
    ],
    ids=str,
)
def test_caps_cam(model, images, options):
    check(
        model,
        images,
        "caps-cam",
        lambda a, g: reference.caps_cam_masks(a, g, SIZE, **options),
        **options,
    )


def test_caps_cam_aligned_puts_cells_on_pixels_8_to_18(model, images):
    def slow(a, g):
        return reference.caps_cam_masks(a, g, SIZE, centres=(8, 2))

    check(model, images, "caps-cam", slow, align="receptive-field")


@pytest.mark.parametrize("fuse", [True, False])
def test_score_cam(model, images, fuse):
    check(
        model, images, "score-cam", lambda a, g: reference.score_cam_masks(a, SIZE, fuse), fuse=fuse
    )


def test_grad_cam(model, images):
    check(model, images, "grad-cam", lambda a, g: reference.grad_cam(a, g, SIZE))


def test_grad_cam_plus_plus(model, images):
    check(model, images, "grad-cam++", lambda a, g: reference.grad_cam_plus_plus(a, g, SIZE))


def test_grad_cam_plus_plus_survives_a_saturated_capsule(model, images):
    model.weights.data *= 100
    # So saturated a gradient is a tenth rounding error, so the reference gets the very same one.
    method, seen = capsx.registry.create("explainer", "grad-cam++"), []
    read = method.capsules_and_gradient
    method.capsules_and_gradient = lambda batch: seen.append(read(batch)) or seen[-1]
    result = capsx.explain(model, images[0], method)
    a, g = (tensor[0] for tensor in seen[0])
    assert 0 < g.abs().max() < 1e-4
    close(result.raw[0], reference.grad_cam_plus_plus(a, g, SIZE), 1e-3)


@pytest.mark.parametrize("layer", ["conv1", "conv2"])
def test_a_deeper_capsule_layer(images, layer):
    model = capsx.build("em", (1, 28, 28), 10, seed=0, types=2, conv1_types=3, conv2_types=2).eval()
    check(model, images, "caps-cam", lambda a, g: reference.caps_cam_masks(a, g, SIZE), layer)
    check(model, images, "grad-cam", lambda a, g: reference.grad_cam(a, g, SIZE), layer)


def test_a_grid_of_one_cell_has_no_map():
    with pytest.raises(capsx.NotApplicable, match="1 x 1"):
        capsx.explain(
            capsx.build("dr", (1, 17, 17), 2, decoder=False), noise(1, 17, 17), "caps-cam"
        )


def test_the_controls(model, images):
    def raw(name):
        return capsx.explain(model, images, name).raw

    close(raw("ink"), blur((images[:, 0] - model.baseline).abs(), 1.0))
    close(raw("centre")[0, 13, 6], torch.tensor(-(0.5**2 + 7.5**2) / (2 * 7**2)).exp())
    assert capsx.explain(model, images, "constant").degenerate.all()
    assert not torch.equal(raw("random")[0], raw("random")[1])
    assert not torch.equal(raw("random"), capsx.explain(model, images, "random", seed=1).raw)
