"""The work behind each row of the speed table: `paper` `dr` at batch 64, in float32."""

import contextlib
import importlib
import io
from collections.abc import Callable
from types import ModuleType

import baselines
import torch
from measuring import Work
from torch import Tensor, nn

import capsx
from capsx import registry
from capsx.core import Architecture
from capsx.runtime.devices import has_fast_bf16
from capsx.toolkit.votes import DenseVotes, LinearVotes

BATCH, MASKED_IMAGES = 64, 4
ROUTINGS = {"baseline": baselines.textbook_routing, "einsum": baselines.einsum_routing}
#: Works that do the same job, by name: `capsx`, `baseline`, and perhaps `einsum` and more.
Contest = dict[str, Work]


class RivalMissing(Exception):
    """The package that a contest is held against cannot be imported."""


def imported(package: str, title: str | None = None) -> ModuleType:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise RivalMissing(f"{title or package} cannot be imported ({error})") from error


def grad_cam_package() -> ModuleType:
    return imported("pytorch_grad_cam", "the rival, grad-cam,")


def paper_model(
    device: torch.device, classes: int = 10, router: str = "dynamic", **sizes: int
) -> Architecture:
    model = capsx.build("dr", (1, 28, 28), classes, "paper", router, seed=0, **sizes)
    return model.to(device).eval()


def digits(device: torch.device, count: int = BATCH) -> tuple[Tensor, Tensor]:
    images, labels = capsx.dataset("digits").batch(range(count))
    return images.to(device), labels.to(device)


def _poses(model: Architecture) -> Tensor:
    primary = model.trace(digits(model.device)[0]).layers["primary"].detach()
    return primary.flatten(2).mT.contiguous().requires_grad_()


def _with_backward(forward: Callable[[], Tensor], *inputs: Tensor) -> Work:
    return lambda: torch.autograd.grad(forward().square().sum(), inputs)


def routing(device: torch.device, classes: int, compiled: bool = False, **sizes: int) -> Contest:
    model = paper_model(device, classes, **sizes)
    poses, weights = _poses(model), baselines.in_textbook_order(model.weights)

    def ours(router: nn.Module) -> Work:
        def route() -> Tensor:
            return router(LinearVotes(poses, model.weights, poses.norm(dim=-1))).poses

        return _with_backward(torch.compile(route) if compiled else route, poses, model.weights)

    contest = {"capsx": ours(model.router)}
    if not compiled:
        contest["detach"] = ours(registry.create("router", "dynamic:detach=true"))
    for name, route in ROUTINGS.items():
        contest[name] = _with_backward(lambda route=route: route(poses, weights), poses, weights)
    return contest


def em_routing(device: torch.device, **sizes: int) -> Contest:
    model = paper_model(device, router="em", **sizes)
    poses, router = _poses(model), model.router
    activations = poses.detach().norm(dim=-1).requires_grad_()
    votes = LinearVotes(poses * model.gain, model.weights, activations).dense()
    votes = votes.detach().requires_grad_()
    forwards = {
        "capsx": lambda: router(DenseVotes(votes, activations)).activations,
        "baseline": lambda: baselines.em_routing(votes, activations, router, by_einsum=False)[1],
        "einsum": lambda: baselines.em_routing(votes, activations, router, by_einsum=True)[1],
    }
    return {name: _with_backward(run, votes, activations) for name, run in forwards.items()}


def training_step(device: torch.device, **sizes: int) -> Contest:
    """With the decoder, and the same fused Adam for all. Only capsx may use bf16."""
    model, (images, labels) = paper_model(device, **sizes).train(), digits(device)

    def stepping(network: nn.Module, loss: Callable[[], Tensor]) -> Work:
        optimiser = torch.optim.Adam(network.parameters(), fused=device.type != "mps")

        def step() -> None:
            optimiser.zero_grad()
            loss().backward()
            optimiser.step()

        return step

    def our_loss() -> Tensor:
        with torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bf16(device)):
            return model.loss(model.trace(images), images, labels, 0.0)

    contest = {"capsx": stepping(model, our_loss)}
    for name, route in ROUTINGS.items():
        network = baselines.Network(model, route)
        contest[name] = stepping(network, lambda network=network: network.loss(images, labels))
    return contest


def class_activation_maps(device: torch.device, **sizes: int) -> Contest:
    score_cam = grad_cam_package().ScoreCAM
    model, (images, _) = paper_model(device, **sizes), digits(device, MASKED_IMAGES)

    def theirs(network: baselines.Network) -> Work:
        def explain() -> None:
            with (
                score_cam(network, [network.primary]) as cam,
                contextlib.redirect_stderr(io.StringIO()),
            ):
                cam(images, targets=None)

        return explain

    return {
        "capsx": lambda: capsx.explain(model, images, "score-cam", fuse=False),
        "caps-cam": lambda: capsx.explain(model, images, "caps-cam"),
        **{name: theirs(baselines.Network(model, route)) for name, route in ROUTINGS.items()},
    }


def caps_cam_overhead(device: torch.device, **sizes: int) -> Contest:
    model, (images, _) = paper_model(device, **sizes), digits(device)
    some = images[:16]

    def bare() -> None:
        trace = model.trace(some)
        torch.autograd.grad(trace.scores[:, 0].sum(), trace.layers["primary"])
        _forward_passes(model, images, len(some) * model.types // BATCH)

    return {"capsx": lambda: capsx.explain(model, some, "caps-cam"), "baseline": bare}


def aopc_overhead(device: torch.device, **sizes: int) -> Contest:
    model, (images, _) = paper_model(device, **sizes), digits(device)
    maps = capsx.explain(model, images, "random")
    return {
        "capsx": lambda: capsx.evaluate(model, images, maps, "aopc"),
        "baseline": lambda: _forward_passes(model, images, 16),
    }


@torch.no_grad()
def _forward_passes(model: Architecture, images: Tensor, count: int) -> None:
    for _ in range(count):
        model(images)
