"""However it is called, every registered explainer gives the same map and leaves no trace."""

import gc
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from support.helpers import QUICK, as_bytes, close

import capsx
from capsx.core import Attribution, Explainer
from capsx.runtime.torch_internals import count_hooks


@pytest.fixture(params=[name for name in capsx.available("explainer") if name != "borrowed"])
def explain(request):
    return partial(capsx.explain, method=request.param, **QUICK.get(request.param, {}))


def test_a_batch_gives_each_image_its_own_map_and_spares_the_generators(explain, model, images):
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    together = explain(model, images, seed=3)
    close(explain(model, images, seed=3, batch_size=2).raw, together.raw, 1e-3)
    close(explain(model, images[2:], seed=3).raw, together.raw[2:], 1e-3)
    assert torch.equal(before[0], torch.get_rng_state())
    assert np.array_equal(before[1], np.random.get_state()[1])
    assert together.targets.tolist() == model(images).argmax(dim=1).tolist()
    close(together.scores, model(images).amax(dim=1))


def test_gradient_modes_and_frozen_weights(explain, model, images):
    expected = explain(model, images).raw
    with torch.no_grad():
        close(explain(model, images).raw, expected)
    with torch.inference_mode():
        close(explain(model, images.clone(), target=model(images).argmax(dim=1)).raw, expected)
    close(explain(model.requires_grad_(False), images).raw, expected)
    assert not any(parameter.requires_grad for parameter in model.parameters())


def test_train_mode(explain, model, images):
    model.features.append(torch.nn.Dropout(0.5))
    expected = explain(model.eval(), images).raw
    model.train().decoder.eval()
    close(explain(model, images).raw, expected)
    assert model.training and model.features[-1].training and not model.decoder.training


def test_nothing_is_left_behind(explain, model, images):
    def live_tensors():
        gc.collect()
        return sum(type(thing) is torch.Tensor for thing in gc.get_objects())

    original = images.clone()
    explain(model, images)
    before = live_tensors()
    for _ in range(3):
        explain(model, images[:1])
    assert live_tensors() <= before
    assert count_hooks(model) == 0 and all(
        parameter.grad is None for parameter in model.parameters()
    )
    assert torch.equal(images, original) and not images.requires_grad


def test_a_call_that_raises_halfway_leaves_nothing(explain, model, images, monkeypatch):
    passes, forward = [], model.primary.forward

    def fails_the_second_time(features):
        if passes:
            raise RuntimeError("halfway")
        passes.append(1)
        return forward(features)

    monkeypatch.setattr(model.primary, "forward", fails_the_second_time)
    with pytest.raises(RuntimeError, match="halfway"):
        explain(model.train(), images, batch_size=2)
    assert count_hooks(model) == 0 and model.training
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_other_precisions(explain, model, images, dtype):
    result = explain(model.to(dtype), images[:1].to(dtype))
    assert result.maps.dtype == torch.float32 and result.maps.isfinite().all()
    assert model.weights.dtype == dtype
    close(result.raw, explain(model.float(), images[:1].to(dtype).float()).raw)


def test_autocast(explain, model, images):
    with torch.autocast("cpu", torch.bfloat16):
        result = explain(model, images[:1])
    assert torch.equal(result.maps, explain(model, images[:1]).maps)


def test_a_black_image_and_a_vanishing_gradient(explain, model, images):
    black = explain(model, torch.zeros(1, 28, 28))
    model.weights.data.zero_()
    for result in (black, explain(model, images[:1])):
        assert result.maps.isfinite().all() and result.raw.isfinite().all()
        assert bool(result.degenerate) == bool(result.maps.max() == result.maps.min())
    # With no weights, only the controls, the decoder and the primary capsules have anything to show.
    shows_something = ("random", "centre", "ink", "squash-ranking", "type-map")
    assert bool(result.degenerate) == (not result.method.startswith(shows_something))


def test_one_image_uint8_arrays_and_pillow(explain, model, images):
    pixels = as_bytes(images[:1])
    expected = explain(model, pixels / 255).raw
    for form in (pixels[0] / 255, pixels, pixels.numpy(), Image.fromarray(pixels[0, 0].numpy())):
        assert torch.equal(explain(model, form).raw, expected)


def test_bad_input(explain, model, images):
    cases = [
        (images * torch.nan, {}, "NaN"),
        (images * 255, {}, r"in \[0, 1\].*mean= and std="),
        (images[..., :20], {}, r"\(B, 1, 28, 28\).*\(3, 1, 28, 20\)"),
        (images.expand(-1, 3, -1, -1), {}, r"\(3, 3, 28, 28\)"),
        (images[:0], {}, "no images"),
        (images, {"target": 10}, "out of range"),
        (images, {"target": -1}, "out of range"),
        (images, {"target": "seven"}, "Unknown class 'seven'"),
        (images, {"target": [1, 2]}, "2 targets for 3 images"),
        (images, {"target": 1.5}, "whole number"),
        (images, {"no_such_option": 1}, "no_such_option"),
    ]
    for bad, keywords, message in cases:
        with pytest.raises(capsx.CapsxError, match=message):
            explain(model, bad, **keywords)


def test_no_pass_is_larger_than_the_batch_size(explain, model, digits):
    sizes = []
    model.features.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    explain(model, digits.batch(range(7))[0], batch_size=5)
    assert max(sizes) == 5


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"top_z": 5}, "top_z is 5.*only 4"),
        ({"top_z": "two"}, "top_z must be a whole number"),
        ({"method": "capscam"}, "Did you mean 'caps-cam'"),
        ({"method": "caps-cam:topz=2"}, "Did you mean 'top_z'"),
        ({"method": "caps-cam:4"}, "key=value"),
        ({"align": "middle"}, "'stretch' or 'receptive-field'"),
        ({"layer": "primry"}, "Did you mean 'primary'"),
    ],
)
def test_bad_names_and_options(model, images, keywords, message):
    with pytest.raises(capsx.CapsxError, match=message):
        capsx.explain(model, images, **{"method": "caps-cam", **keywords})


def test_a_thousand_calls_of_a_careless_plugin(model, images):
    class Careless(Explainer):
        def attribute(self, model, batch):
            model.primary[0].bias.sum().backward()
            return batch.images.mul_(0)[:, 0] + torch.rand(28, 28)

    model.primary[0].bias.grad = own = torch.ones(12)
    first = capsx.explain(model, images[:1], Careless()).raw
    assert all(
        torch.equal(capsx.explain(model, images[:1], Careless()).raw, first) for _ in range(1000)
    )
    assert model.primary[0].bias.grad is own and own.eq(1).all() and images[0].max() > 0


def test_a_class_name_as_target_and_a_plot(model, images):
    model.classes = list("abcdefghi") + [r"$\nope$"]
    result = capsx.explain(model, images, target=["c", r"$\nope$", 0])
    assert result.targets.tolist() == [2, 9, 0]
    assert any(r"$\nope$" in text.get_text() for text in result.plot().texts)
    assert result._repr_png_().startswith(b"\x89PNG")


def test_degenerate_is_true_for_flat_and_negative_maps_only(model, digits):
    ramp = torch.linspace(0, 1, 28).expand(28, 28)
    raw = torch.stack([ramp, 1e-20 * ramp, 0 * ramp + 3, -ramp, 1000 + 1e-3 * ramp])

    class Given(Explainer):
        def attribute(self, model, batch):
            return raw

    result = capsx.explain(model, digits.batch(range(5))[0], Given())
    assert result.degenerate.tolist() == [False, False, True, True, True]


def test_an_explainer_can_return_more_than_a_map(model, images):
    class Generous(Explainer):
        def attribute(self, model, batch):
            extras = {"scores": batch.scores, "ink": batch.images.sum(dim=(1, 2, 3))}
            return Attribution(batch.images[:, 0], extras=extras, details={"exact": False})

    result = capsx.explain(model, images, Generous(), batch_size=2)
    close(result.extras["scores"], model(images))
    close(result.extras["ink"], images.sum(dim=(1, 2, 3)))
    assert result.details == {"exact": False}


def test_the_default_is_auto_and_caps_cams_options_name_their_method(model, images):
    assert capsx.explain(model, images).raw.equal(capsx.explain(model, images, "auto").raw)
    for options in ({"top_z": 4}, {"layer": "primary"}, {"align": "receptive-field"}):
        with pytest.raises(capsx.CapsxError, match='method="caps-cam"'):
            capsx.explain(model, images, **options)
