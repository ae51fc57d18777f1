"""Experiments on the end of a recorded pass: its last calls are run again on other values."""

from dataclasses import dataclass

import torch
from torch import Tensor

from capsx.adapt.detect.recording import agree
from capsx.adapt.detect.squashes import Squash
from capsx.adapt.record.graph import PRODUCTS, Graph, Node, ancestors, reach, replay
from capsx.adapt.run.places import Place

_WEIGHING = {"linear", "addmm", "conv1d", "conv2d", "conv3d", "conv_transpose2d", *PRODUCTS}
#: A capsule belongs to the class whose score it moves so many times more than any other does.
_CLEAR_LEAD = 1.2


@dataclass
class Recorded:
    """A tensor of the recorded pass, as (B, J) or (B, J, D)."""

    node: Node
    place: Place


def has_weights(node: Node) -> bool:
    """Whether its call takes a parameter, or something that the pass made of parameters alone."""
    return any(each.parameters for each in reach([node], lambda step: step.constants.values()))


def is_layer(node: Node) -> bool:
    return node.name in _WEIGHING and has_weights(node)


def noise_like(tensor: Tensor, seed: int = 0) -> Tensor:
    noise = torch.randn(tensor.shape, generator=torch.Generator().manual_seed(seed))
    return torch.empty_like(tensor).copy_(noise)


def rerun(end: Node, given: dict[Node, Tensor]) -> Tensor | None:
    """What `end` would hold, had the nodes in `given` held those values. None if that cannot be run."""
    changed = set(given)
    for node in ancestors(end):
        if changed.intersection(node.parents):
            changed.add(node)
    steps = [node for node in ancestors(end) if node in changed and node not in given]
    if not steps:
        return given.get(end, end.value.detach())
    try:
        return replay(steps, given)
    except Exception:  # a call that was not seen, or the model's own, which refuses these values
        return None


def _can_be_rerun(end: Node, starts: list[Node]) -> bool:
    """It cannot if something was changed behind the recording's back, as through a view."""
    again = rerun(end, {node: node.value.detach() for node in starts})
    return again is not None and agree(again, end.value.detach(), 1e-5)


def extremes(end: Node, squashes: list[Squash]) -> list[Tensor] | None:
    """What `end` holds when its last layers give tiny, ordinary and huge values, of either sign."""
    unsquashed = {squash.before for squash in squashes}

    def is_start(node: Node) -> bool:
        is_wider = node.value.numel() > end.value.numel()  # as votes are, however they are made
        is_given = node.tap is None or node in unsquashed
        return is_given or is_layer(node) or (is_wider and has_weights(node))

    steps = reach([end], lambda node: () if is_start(node) else node.parents)
    starts = list(filter(is_start, steps))
    if any(node.tap is None and node.order for node in starts) or not _can_be_rerun(end, starts):
        return None
    noise = {node: noise_like(node.value.detach(), node.order) for node in starts}
    trials = [{node: scale * noise[node] for node in starts} for scale in (1e-3, 3, 1e4)]
    trials += [{node: scale * noise[node].abs() for node in starts} for scale in (1e4, -1e4)]
    found = [values for trial in trials if (values := rerun(end, trial)) is not None]
    return found if len(found) == len(trials) else None


def _scores_with(inner: Recorded, values: Tensor, scores: Recorded) -> Tensor | None:
    tensor = inner.place.written(inner.node.value.detach(), values)
    found = rerun(scores.node, {inner.node: tensor})
    return None if found is None else scores.place.read(found, len(values))


def follows(scores: Recorded, inner: Recorded, graph: Graph) -> bool:
    """Whether the scores are an order-keeping function of the inner lengths or values alone.

    The same lengths must give the same scores, whichever class has which and however they point.
    """
    if graph.is_reached_without(inner.node, scores.node):
        return False
    count = scores.place.sizes[0]
    shuffled = torch.randperm(count, generator=torch.Generator().manual_seed(0))
    orders = [torch.arange(count), torch.arange(count).flip(0), shuffled]
    answers = []
    for longest in (0.95, 0.3):
        lengths = longest * torch.arange(1, count + 1) / count
        for seed, order in enumerate(orders):
            found = scores_for(lengths[order], inner, scores, graph.batch, seed)
            if found is None or not found.isfinite().all():
                return False
            answers.append(found[order.argsort()])
            rises = answers[-1].diff()
            is_ordered = count == 1 or (rises.min() >= 0 and rises[-1] > 0)
            if not is_ordered or not agree(answers[-1], answers[-1 - seed], 2e-5):
                return False
    is_constant = count == 1 and torch.equal(answers[0], answers[-1])
    return not is_constant and _can_be_rerun(scores.node, [inner.node])


def scores_for(
    lengths: Tensor, inner: Recorded, scores: Recorded, batch: int, seed: int = 0
) -> Tensor | None:
    """The first image's scores if it had these (J,) lengths, and the others favoured no class."""
    values = torch.full((batch, len(lengths)), 0.5)
    values[0] = lengths
    if len(inner.place.sizes) == 2:
        directions = noise_like(torch.empty(batch, *inner.place.sizes), seed)
        values = values[..., None] * directions / directions.norm(dim=-1, keepdim=True)
    found = _scores_with(inner, values, scores)
    return None if found is None else found[0].cpu().float()


def capsule_of_each_class(
    capsules: Recorded, scores: Recorded, batch: int, by_length: bool
) -> tuple[int, ...] | None:
    """Each capsule is changed in turn. None unless each class has one of its own that moves it."""
    usual = capsules.place.read(capsules.node.value.detach(), batch).cpu()
    other = noise_like(usual)
    other = other.abs() / other.norm(dim=-1, keepdim=True)
    if by_length:
        usual = 0.1 * other
    before, changes = _scores_with(capsules, usual, scores), []
    for index in range(usual.shape[1]):
        changed = usual.clone()
        changed[:, index] = other[:, index]
        after = _scores_with(capsules, changed, scores)
        if before is None or after is None:
            return None
        change = (after - before).cpu().nan_to_num(0)
        changes.append((change if by_length else change.abs()).sum(dim=0))
    (most, next_most), (rows, _) = torch.stack(changes).topk(2, dim=0)
    is_clear = (most > _CLEAR_LEAD * next_most.clamp(min=0)).all()
    return tuple(rows.tolist()) if is_clear and len(rows.unique()) == len(rows) else None


def turns_with(votes: Node, steps: list[Node]) -> bool:
    """Whether the last step changes its sign with the votes, as their mean does and no spread."""
    large = 1e4 * noise_like(votes.value.detach())  # so that biases and coordinates do not count
    try:
        return agree(replay(steps, {votes: large}), -replay(steps, {votes: -large}), 1e-2)
    except Exception:  # a call that was not seen
        return False
