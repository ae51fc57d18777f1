"""Checks of architectures and routers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from capsx import api, registry
from capsx.core import Architecture, ArrayDataset, Capsules, ChildLayout, Routed
from capsx.core.options import Spec
from capsx.runtime.seeding import seeded
from capsx.testing.support import SHAPES, expect, expect_close, named, small_model, some_images
from capsx.toolkit.vote_sums import measure_vote_sum
from capsx.toolkit.votes import DenseVotes
from capsx.training import checkpoint
from capsx.training.train import train

_ANY_SHAPES = (*SHAPES, (1, 200), (3, 29), (1, 12, 10, 9))


def check_architecture(
    plugin: str | type, input_shapes: Sequence[Sequence[int]] = SHAPES, **options: Any
) -> None:
    """It traces what it says it provides, ignores its batch, saves whole, and learns.

    `plugin` is a registered name or a class, and `options` go to it.
    A network is built and briefly trained for each (C, *S) in `input_shapes`, by default for a few
    shapes with each number of axes in its `spatial_axes`.

    Raises:
        AssertionError: naming the first promise that the plugin breaks.
    """
    with named("architecture", plugin) as name:
        if input_shapes is SHAPES:
            axes = registry.load("architecture", Spec.name_in(name)).spatial_axes
            input_shapes = [shape for shape in _ANY_SHAPES if len(shape) - 1 in axes]
        for shape in input_shapes:
            _check_network(api.build(name, shape, 4, seed=0, **options).eval())


def check_router(plugin: str | type, **options: Any) -> None:
    """It gives the right shapes, stays finite, and works in dense and convolutional layers.

    `plugin` is a registered name or a class, and `options` go to it.

    Raises:
        AssertionError: naming the first promise that the plugin breaks.
    """
    with named("router", plugin) as name, seeded(0):
        spec = str(Spec.parse(name, **options))
        router = registry.create("router", spec)
        router.setup(3, 16)
        router.setup_children(ChildLayout(dim=4, groups=5))
        poses = torch.randn(2, 5, 4)
        votes, active = torch.randn(2, 3, 5, 16) / 4, torch.rand(2, 5)
        cases = {
            "random votes": (votes, active),
            "zero votes": (0 * votes, active),
            "identical votes": (torch.ones_like(votes), active),
            "zero activations": (votes, 0 * active),
        }
        for case, (given, activations) in cases.items():
            given = given.clone().requires_grad_()
            children = Capsules(poses, activations)
            _check_routed(router(DenseVotes(given, activations, children=children)), given, case)
        _check_network(small_model(SHAPES[0], router=spec, decoder=False))
        _check_network(small_model(SHAPES[0], "em", router=spec, conv1_types=3, conv2_types=3))


def _check_routed(routed: Routed, votes: Tensor, case: str) -> None:
    expect(routed.poses.shape[-1] == 16, "poses have the votes' dimensions")
    for part, values in vars(routed).items():
        expect(values.isfinite().all(), f"{part} are finite on {case}")
    expect(
        0 <= routed.activations.min() <= routed.activations.max() <= 1, "activations are in [0, 1]"
    )
    (gradient,) = torch.autograd.grad(routed.poses.sum() + routed.activations.sum(), votes)
    expect(gradient.isfinite().all(), f"gradients are finite on {case}")


def _check_network(model: Architecture) -> None:
    images = some_images(8, model.input_shape)
    _check_trace(model, images[:3])
    black = torch.zeros(1, *model.input_shape, requires_grad=True)
    scores = model(black)
    (gradient,) = torch.autograd.grad(scores.sum(), black)
    finite = scores.isfinite().all() and gradient.isfinite().all()
    expect(finite, "scores and gradients are finite on a black image")

    labels = torch.arange(8) % 4

    def loss() -> float:
        with seeded(0), torch.no_grad():
            return float(model.loss(model.train().trace(images), images, labels, 0.5))

    before = loss()
    train(model, ArrayDataset(images, labels, "abcd"), epochs=12, lr=2e-3)
    expect(loss() < before, "the loss falls on eight images in twelve steps")
    loaded, _ = checkpoint.from_bytes(checkpoint.to_bytes(model.eval()), "the checkpoint")
    expect(torch.equal(loaded(images), model(images)), "saving and loading changes no score")


def _check_trace(model: Architecture, images: Tensor) -> None:
    trace, offered = model.trace(images), model.capabilities
    expect(
        trace.scores.shape == (3, 4),
        f"scores are (images, classes), not {tuple(trace.scores.shape)}",
    )
    expect(0 <= trace.scores.min() <= trace.scores.max() <= 1, "scores are in [0, 1]")
    alone = torch.cat([model(image[None]) for image in images])
    expect_close(alone, trace.scores, "an image's scores do not depend on its batch")
    expect(
        trace.layers or "capsule-layers" not in offered, "the trace has layers, as `provides` says"
    )
    for name, layer in trace.layers.items():
        grid = {1: "T", 2: "H, W", 3: "D, H, W"}[model.num_axes]
        is_grid = layer.ndim == 3 + model.num_axes and len(layer) == 3
        expect(is_grid, f"the layer {name!r} is (B, Z, K, {grid})")
        used = _is_computed_from(trace.scores, layer)
        expect(used, f"the scores are computed from the very tensor given as the layer {name!r}")
    if "class-capsules" in offered:
        expect(
            trace.capsules is not None and trace.capsules.shape[:-1] == (3, 4),
            "capsules are (B, J, D)",
        )
    if "decoder" in offered and trace.capsules is not None:
        decoded = model.decode(trace.capsules, torch.arange(3))
        expect(decoded.shape == images.shape, "decodings have the images' shape")
    if "frozen" in offered:
        expect_close(
            model.trace(images, frozen=True).scores, trace.scores, "freezing changes no score"
        )
    if model.vote_sum is not None and model.vote_sum.held:
        expect("frozen" in offered, "`provides` has 'frozen', since `vote_sum` holds the routing")
        measured = measure_vote_sum(model, images[:1])
        kept = measured.held and (measured.exact or not model.vote_sum.exact)
        expect(kept, f"`vote_sum` and `sums_votes` are true to the trace, but {measured.reason}")


def _is_computed_from(scores: Tensor, layer: Tensor) -> bool:
    if not layer.requires_grad:
        return False
    (gradient,) = torch.autograd.grad(scores.sum(), layer, retain_graph=True, allow_unused=True)
    return gradient is not None
