import pytest
import torch
from PIL import Image
from support.foreign_routing import two_step_reference
from support.helpers import close, noise
from torch.utils.checkpoint import checkpoint

import capsx
from capsx import registry
from capsx.api.figures.file_explaining import explain_files
from capsx.core import Architecture, Routed, Router, Trace
from capsx.toolkit import blur, squash, vote_sum_of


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
        assert result.scores > 0.02 and result.details["exact"]
        assert (result.raw.sum() + bias_terms).item() == pytest.approx(
            result.scores.item(), abs=1e-5
        )


class Gated(Router):
    """Declares nothing, and its activations are no lengths."""

    def forward(self, votes):
        couplings = votes.normalise(votes.agreement(squash(votes.uniform_sum())))
        poses = votes.weighted_sum(couplings)
        return Routed(poses, poses.mean(dim=-1).sigmoid(), couplings)


class Agreeing(Gated):
    def forward(self, votes):
        routed = super().forward(votes)
        poses = squash(routed.poses)
        return Routed(poses, poses.norm(dim=-1), routed.couplings)


class GatedDynamic(registry.load("router", "dynamic")):
    forward = Gated.forward


def small(architecture, router):
    if not isinstance(router, str):
        capsx.register("router", "under-test", router)
        router = "under-test"
    return capsx.build(architecture, (1, 28, 28), 10, router=router, seed=0, channels=4, types=2)


@pytest.mark.parametrize(
    ("architecture", "router"), [("em", "em"), ("dr", "em"), ("dr", Gated), ("dr", GatedDynamic)]
)
def test_other_scores_get_two_step_integrated_gradients(architecture, router, images):
    model = small(architecture, router).eval()
    result = capsx.explain(model, images, "vote-map", 2, baseline=0.2, sigma=0)
    close(result.raw, two_step_reference(model, images, 2, 0.2), 1e-3)
    assert (result.details["form"], result.details["exact"]) == ("two-step", False)
    against = capsx.explain(model, images, "vote-map", 2, against=5, baseline=0.2, sigma=0)
    close(against.raw, result.raw - two_step_reference(model, images, 5, 0.2), 1e-3)
    assert not capsx.voters(model, images).details["held"]


@pytest.mark.parametrize(("architecture", "router"), [("dr", Agreeing), ("em", "dynamic")])
def test_an_undeclared_sum_of_votes_is_measured(architecture, router, images):
    details = capsx.explain(small(architecture, router), images, "vote-map").details
    assert (details["form"], details["exact"]) == ("held", True)


def test_a_changed_trunk_is_no_longer_called_exact(images):
    model = small("dr", Agreeing)
    assert vote_sum_of(model).exact
    model.features[1] = torch.nn.GELU()
    details = capsx.explain(model, images, "vote-map").details
    assert (details["form"], details["exact"]) == ("held", False) and "GELU" in details["reason"]


@pytest.mark.parametrize("reentrant", [False, True])
def test_an_architecture_may_checkpoint_its_router(reentrant, images):
    class Checkpointed(Agreeing):
        def forward(self, votes):
            couplings = votes.normalise(votes.agreement(squash(votes.uniform_sum())))
            poses = checkpoint(squash, votes.weighted_sum(couplings), use_reentrant=reentrant)
            return Routed(poses, poses.norm(dim=-1), couplings)

    expected = capsx.explain(small("dr", Agreeing), images, "vote-map").raw
    capsx.register("router", "checkpointed", Checkpointed)
    close(capsx.explain(small("dr", "checkpointed"), images, "vote-map").raw, expected)


def test_a_false_declaration_fails_the_routers_check():
    with pytest.raises(AssertionError, match="true to the trace"):
        capsx.testing.check_router(type("Boastful", (Gated,), {"sums_votes": True}))


def test_scores_without_a_gradient_are_left_to_occlusion(images):
    class Stepped(Architecture):
        def trace(self, images, frozen=False):
            return Trace(images.detach()[:, 0, 14, 12:15])

    model = Stepped((1, 28, 28), 3)
    with pytest.raises(capsx.NotApplicable, match="occlusion"):
        capsx.explain(model, images, "vote-map")
    assert not capsx.explain(model, images, "occlusion").degenerate.all()


def test_explaining_files_says_which_form_was_used(tmp_path):
    Image.new("L", (28, 28), 90).save(tmp_path / "grey.png")
    lines = explain_files(
        small("dr", "em"), [tmp_path / "grey.png"], ["vote-map"], tmp_path / "out"
    )
    assert lines[1].startswith("vote-map (form: two-step; not exact; reason: its router")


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
