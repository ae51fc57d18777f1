import pytest
import torch
from support.helpers import close, noise

import capsx
from capsx.toolkit import blur


@pytest.mark.parametrize("router", ["dynamic", "uniform"])
@pytest.mark.parametrize("architecture", ["dr", "dr-conv", "dr-tra"])
def test_pixel_terms_and_bias_terms_add_up_to_the_score(architecture, router):
    model = capsx.build(
        architecture, (3, 22, 24), 3, router=router, seed=0, channels=8, decoder=False
    ).eval()
    model.weights.data *= 12
    biases = [parameter for name, parameter in model.named_parameters() if name.endswith("bias")]
    for target, image in enumerate(noise(3, 3, 22, 24)):
        result = capsx.explain(model, image, "vote-map", target, baseline=0, sigma=0)
        score = model.trace(image[None], frozen=True).scores[0, target]
        gradients = torch.autograd.grad(score, biases, materialize_grads=True)
        bias_terms = sum(
            (bias * gradient).sum() for bias, gradient in zip(biases, gradients, strict=True)
        )
        assert result.scores > 0.02
        assert (result.raw.sum() + bias_terms).item() == pytest.approx(
            result.scores.item(), abs=1e-5
        )


def test_em_holds_only_the_assignments(images):
    model = capsx.build("em", (1, 28, 28), 10, router="em:iterations=1", seed=0).eval()
    plain = capsx.explain(model, images, "input-x-gradient", 2).raw
    close(capsx.explain(model, images, "vote-map", 2, baseline=0, sigma=0).raw, plain)
    for layer in (model.conv1, model.conv2, model.class_capsules):
        layer.router.iterations = 3
    held = capsx.explain(model, images, "vote-map", 2, baseline=0, sigma=0).raw
    assert not torch.allclose(
        held, capsx.explain(model, images, "input-x-gradient", 2).raw, rtol=0.05
    )


def test_baseline_blur_and_against(model, images):
    def raw(target, **options):
        return capsx.explain(model, images, "vote-map", target, **options).raw

    pixels = images.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(model.trace(pixels, frozen=True).scores[:, 3].sum(), pixels)
    close(raw(3), blur((gradient * (images - model.baseline))[:, 0], 1.0))
    close(raw(3, against="8"), raw(3) - raw(8))
    first, second = model(images).topk(2).indices.T
    close(raw(None, against="rival"), raw(first) - raw(second))
    drawn = capsx.explain(model, images, "vote-map:against=8").plot()
    assert drawn.axes[1].images[1].get_cmap().name == "bwr"
    with pytest.raises(capsx.CapsxError, match="Unknown class 'x'"):
        raw(3, against="x")


def test_it_takes_one_pass(model, images):
    passes = []
    model.primary.register_forward_hook(lambda *_: passes.append(1))
    capsx.explain(model, images, "vote-map")
    assert len(passes) == 1


def test_the_primary_capsules_terms_add_up_to_the_score(model, images):
    found = capsx.voters(model, images)
    assert found.terms.shape == (3, 3, 6, 6)
    close(found.terms.sum(dim=(1, 2, 3)), model(images).amax(dim=1))
    assert len(found.plot(1).axes) == 1 + 3 + 1
