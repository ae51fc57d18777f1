"""What makes large images quick changes no result."""

import pytest
import torch
from support.foreign_trunks import DIM, TYPES, CapsulesOnTrunk, settled, squash
from support.helpers import close, noise
from torch import nn
from torchvision import models

import capsx
from capsx.core.batch import pick
from capsx.runtime import pass_size as sizing
from capsx.runtime.pass_size import pass_size
from capsx.toolkit import fuse_dimensions, upsample

IMAGES = noise(3, 3, 96, 96)


def thin_resnet():
    stages = []
    for before, after in ((8, 12), (12, 16), (16, 20)):
        shortcut = nn.Sequential(nn.Conv2d(before, after, 1, 2), nn.BatchNorm2d(after))
        stages.append(models.resnet.BasicBlock(before, after, 2, shortcut))
    return nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(inplace=True), *stages)


class Viewing(CapsulesOnTrunk):
    """As in most public code, a `view` that only a channels-first tensor allows."""

    def capsules(self, x):
        flat = self.primary(self.trunk(x)).view(len(x), -1).clone()
        return squash(flat.view(len(x), TYPES, DIM, 5, 5).movedim(2, -1))


class ViewingInTheTrunk(CapsulesOnTrunk):
    """The last grid is first read by the second `view` of a tensor of its shape."""

    def __init__(self, trunk, size):
        super().__init__(trunk, size)
        self.last = nn.Conv2d(20, 20, 3, padding=1)

    def capsules(self, x):
        grid = self.trunk(x)
        grid = self.last(grid / grid.view(len(x), -1).mean(1)[:, None, None, None]).relu()
        mean = grid.view(len(x), -1).mean(1)[:, None, None, None]
        return squash((self.primary(grid) / mean).unflatten(1, (TYPES, DIM)).movedim(2, -1))


class WritingThroughAView(CapsulesOnTrunk):
    def capsules(self, x):
        grid = self.trunk(x).clone()
        grid.view(len(x), -1).mul_(3)
        return squash(self.primary(grid).unflatten(1, (TYPES, DIM)).movedim(2, -1))


class RefusingTheLayout(CapsulesOnTrunk):
    def capsules(self, x):
        assert x.is_contiguous()
        return super().capsules(x)


#: Each kind of network, and whether channels last leaves it the same.
KINDS = {
    CapsulesOnTrunk: True,
    Viewing: True,
    ViewingInTheTrunk: True,
    WritingThroughAView: False,
    RefusingTheLayout: False,
}


def wrapped(kind=CapsulesOnTrunk):
    torch.manual_seed(0)
    network = settled(kind(thin_resnet(), 96), IMAGES)
    return network, capsx.wrap(network, IMAGES, verbose=False)


def watch(module):
    """The list fills with the module's first argument and its output, for each call."""
    seen = []
    module.register_forward_hook(lambda _, given, output: seen.append((given[0], output)))
    return seen


@pytest.mark.parametrize("kind", KINDS)
def test_channels_last_is_used_only_where_it_changes_nothing(kind):
    network, model = wrapped(kind)
    seen = watch(model.module.trunk)
    close(capsx.predict(model, IMAGES).scores, network(IMAGES))
    assert seen[-1][0].is_contiguous(memory_format=torch.channels_last) == KINDS[kind]

    methods = ("grad-cam", "vote-cam", "vote-map")
    quick = [capsx.explain(model, IMAGES, method).raw for method in methods]
    model.caller.takes_channels_last = False
    for method, found in zip(methods, quick, strict=True):
        close(found, capsx.explain(model, IMAGES, method).raw, 1e-3)


def plain_grad_cam(scores, capsules, in_order=lambda values: values):
    (gradient,) = torch.autograd.grad(scores.amax(dim=1).sum(), capsules)
    weights = in_order(gradient).sum(dim=1).mean(dim=(2, 3), keepdim=True)
    weighted = weights * fuse_dimensions(in_order(capsules))
    return upsample(weighted.sum(dim=1, keepdim=True), (96, 96))[:, 0]


def test_grad_cam_builds_no_graph_in_a_wrapped_trunk_and_equals_plain_autograd():
    network, model = wrapped()
    seen = watch(model.module.trunk[0])
    found = capsx.explain(model, IMAGES, "grad-cam").raw
    assert not seen[-1][1].requires_grad
    capsules = network.capsules(IMAGES)
    expected = plain_grad_cam(network.lengths(capsules), capsules, lambda x: x.movedim(-1, 1))
    close(found, expected, 1e-3)


def test_grad_cam_builds_no_graph_in_backbones_trunk_and_equals_plain_autograd():
    model = settled(capsx.build("backbone", (3, 96, 96), 3, "tiny", seed=0), IMAGES)
    seen = watch(model.trunk.network.conv1)
    found = capsx.explain(model, IMAGES, "grad-cam").raw
    assert not seen[-1][1].requires_grad
    trace = model.trace(IMAGES)
    close(found, plain_grad_cam(trace.scores, trace.layers["primary"]), 1e-3)


def test_a_trunk_that_takes_another_course_gets_a_whole_graph(monkeypatch):
    _, model = wrapped()
    expected = capsx.explain(model, IMAGES, "grad-cam").raw
    monkeypatch.setattr("capsx.toolkit.trunk_traces.Keeping.read", lambda *_: None)
    close(capsx.explain(model, IMAGES, "grad-cam").raw, expected, 1e-3)


@pytest.mark.parametrize(
    ("side", "weights", "threads", "expected"),
    [(28, 1, 2, 64), (224, 1, 1, 8), (224, 1, 8, 32), (224, 40_000_000, 2, 20), (2048, 1, 2, 1)],
)
def test_the_size_of_a_pass(side, weights, threads, expected, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    model = capsx.core.Architecture((3, side, side), 2)
    model.weights = nn.Parameter(torch.zeros(()).expand(weights))
    assert pass_size(model, 64) == expected
    assert pass_size(model.to("meta"), 64) == 64


def test_small_passes_give_the_same_maps(monkeypatch):
    _, model = wrapped()
    expected = capsx.explain(model, IMAGES, "vote-cam").raw
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(sizing, "_PIXELS_PER_THREAD", 96 * 96)
    seen = watch(model.module.trunk)
    close(capsx.explain(model, IMAGES, "vote-cam").raw, expected, 1e-3)
    assert [len(images) for images, _ in seen] == [2, 1]

    model.caller.smallest_batch = 3
    assert pass_size(model, 64) == 3


@pytest.mark.parametrize("metric", ["deletion", "insertion"])
@pytest.mark.parametrize("steps", [1, 4])
def test_pixel_flipping_scores_the_image_and_the_blank_once(metric, steps):
    network, model = wrapped()
    raw = torch.arange(96.0 * 96).view(1, 96, 96).expand(3, -1, -1)
    targets, seen = torch.tensor([0, 3, 5]), watch(model.module.trunk)
    found = capsx.evaluate(model, IMAGES, raw, metric, steps=steps, baseline=0.25, target=targets)
    assert sum(len(images) for images, _ in seen) == 3 * steps + 1

    blank, curve = torch.full_like(IMAGES, 0.25), []
    for step in range(steps + 1):
        start, end = (IMAGES, blank) if metric == "deletion" else (blank, IMAGES)
        changed = start.clone()
        first_row = 96 - step * 96 // steps
        changed[:, :, first_row:] = end[:, :, first_row:]
        curve.append(pick(network(changed), targets))
    close(found, torch.trapezoid(torch.stack(curve, dim=1), dx=1 / steps))
