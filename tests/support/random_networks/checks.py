"""What `wrap` makes of a random network, part by part, against the network's own truth."""

import warnings
from contextlib import suppress
from typing import NamedTuple

import torch
from einops import rearrange
from torch.nn import functional as F

import capsx
from capsx.adapt.findings import Finding
from capsx.toolkit import ClassActivationMap, vote_sum_of
from support.random_networks.network import CELL, build

RIGHT, NOT_READ, WRONG = "right", "not read", "WRONG"


class Verdict(NamedTuple):
    outcome: str
    why: str = ""


def judge(habits, seed):
    """A verdict for each part that the network has, by the part's name."""
    network = build(habits, seed)
    example, fresh = images_for(network, seed).split([2, 6])
    try:
        model, hints = wrap_as_asked(network, example)
    except Exception as error:
        return {"scores": Verdict(WRONG, f"no hint that it names works: {error!r}")}
    verdicts = {}
    for part, check in CHECKS.items():
        with torch.no_grad():
            network(fresh)
        try:
            verdict = check(model, network, fresh)
        except capsx.NotApplicable as error:
            verdict = Verdict(NOT_READ, str(error))
        except Exception as error:
            verdict = Verdict(WRONG, f"it raised {error!r}")
        if verdict:
            verdicts[part] = verdict
    if hints and verdicts["scores"].outcome == RIGHT:
        verdicts["scores"] = Verdict(NOT_READ, f"it asked for {' and '.join(hints)}")
    return verdicts


def images_for(network, seed):
    """Noise in patches of uneven brightness, so that the images get different scores."""
    generator = torch.Generator().manual_seed(seed)
    patches = torch.rand(8, 1, 3, 3, generator=generator)
    noise = torch.rand(8, *network.input_shape, generator=generator)
    return noise * F.interpolate(patches, network.input_shape[1:]).sqrt()


def wrap_as_asked(network, example):
    """Wrap with no hints, and answer each refusal as the network's author would."""
    hints = {}
    while True:
        try:
            return capsx.wrap(network, example, verbose=False, **hints), hints
        except capsx.CapsxError as error:
            answers = answers_to(str(error), network)
            if answers.keys() <= hints.keys():
                raise
            name = next(name for name in answers if name not in hints)
            hints[name] = answers[name]


def answers_to(question, network):
    """The true value of each hint that is named: one that is spelt out there, or else a function."""
    key = {"a dict with the prediction": "out"}.get(network.returns)
    key = 1 if network.returns.endswith("and scores") else key

    def scores(output):
        output = output if key is None else output[key]
        output = output.norm(dim=-1) if network.returns == "capsules" else output
        if "softmax" in network.returns:
            return output.exp() if network.returns == "log softmax" else output
        return output.softmax(1) if may_exceed_one(network) else output

    kind = "lengths" if network.habits.scores_are_lengths else "activations"
    kind = {
        "capsules": "capsules",
        "softmax": "probabilities",
        "log softmax": "log-probabilities",
    }.get(network.returns, "logits" if may_exceed_one(network) else kind)
    spelt_out = [value for value in (key, kind) if f"scores={value!r}" in question]
    answers = {
        "scores": spelt_out[0] if spelt_out else scores,
        "classes": [f"class {index}" for index in range(network.habits.classes)],
    }
    return {name: answer for name, answer in answers.items() if f"{name}=" in question}


def is_summed(network):
    return len(network.heads) > 1 and network.habits.join == "sum"


def may_exceed_one(network):
    habits = network.habits
    return is_summed(network) or (habits.scores_are_lengths and not habits.last_squash)


def same(found, true):
    return found.shape == true.shape and torch.allclose(found, true, atol=2e-5, rtol=1e-3)


def check_scores(model, network, images):
    """The network's own scores, or their softmax where it takes one or they may exceed 1."""
    true, said = network.scores, model.found["scores"]
    allowed = [true]
    if "softmax" in network.returns or may_exceed_one(network):
        allowed.append(true.softmax(1))
    if is_summed(network):
        allowed.append(true / 2)
    found = model(images)
    if not any(same(found, each) and same(model(images[:1]), each[:1]) for each in allowed):
        return Verdict(WRONG, f"they are not the network's: {said}")
    if (true.gather(1, found.argmax(1, keepdim=True))[:, 0] < true.amax(1) - 1e-5).any():
        return Verdict(WRONG, f"the predictions are not the network's: {said}")
    extremes = model(torch.cat([images, images.round(), images[:1] * 0, images[:1] * 0 + 1]))
    if not ((extremes >= 0) & (extremes <= 1 + 1e-6)).all():
        return Verdict(WRONG, f"they reach {extremes.max():.2f}: {said}")
    return Verdict(RIGHT)


def check_class_capsules(model, network, images):
    """One head's, or those of all heads side by side."""
    found, said = model.trace(images).capsules, model.found["class capsules"]
    true = [head.capsules for head in network.heads if head.capsules is not None]
    if "class-capsules" not in model.capabilities:
        return Verdict(NOT_READ, said) if true else None
    if true:
        allowed = map(network.without_background, [*true, torch.cat(true, -1)])
        if any(same(found, each) for each in allowed):
            return Verdict(RIGHT)
    return Verdict(WRONG, f"they are not the network's: {said}")


def in_any_order(capsules):
    """(B, Z, K, H, W) capsules in a form that does not depend on the order of dimensions or types."""
    return capsules.sort(dim=1).values.sort(dim=2).values


def check_primary(model, network, images):
    """One head's, before or after their norm, each in its own cell."""
    found, said = model.trace(images).layers.get("primary"), model.found["primary capsules"]
    if found is None:
        return Verdict(NOT_READ, said)
    if network.habits.has_two_primary_layers and "layer=" in said:
        routed = [head.earlier.parents.transpose(1, 2) for head in network.heads]
        if any(same(in_any_order(found), in_any_order(each)) for each in routed):
            return Verdict(NOT_READ, said)
    for true in (each for head in network.heads for each in head.primary.truths()):
        if same(in_any_order(found), in_any_order(true)):
            return Verdict(RIGHT)
        if same(in_any_order(found), in_any_order(true.flatten(2)[..., None, None])):
            return Verdict(NOT_READ, f"the grid is lost: {said}")
    return Verdict(WRONG, f"they are not the network's: {said}")


def check_couplings(model, network, images):
    """Every layer that is read is one of the network's, and a class layer is among them."""
    layers, said = model.trace(images, routing=True).routing, model.found["routing"]
    routers = [(head, part) for head in network.heads for part in (head.earlier, head.last) if part]
    has_class_layer = False
    for layer in layers:
        matches = [(head, part) for head, part in routers if has_couplings_of(layer, head, part)]
        if not matches:
            return Verdict(WRONG, f"those of {layer.name} are not the network's: {said}")
        head, router = matches[0]
        if layer.kind != router.couplings.kind:
            return Verdict(WRONG, f"{layer.name} is not of the kind {layer.kind!r}: {said}")
        has_class_layer |= router is head.last
    return Verdict(RIGHT) if has_class_layer else Verdict(NOT_READ, said)


def has_couplings_of(layer, head, router):
    found, true = layer.couplings, router.couplings.values
    if true.ndim > 3:
        return same(found.flatten(1).sort().values, true.flatten(1).sort().values)
    if layer.children.grid is None:  # the children may then come in any order
        return same(found.sort(dim=1).values, true.sort(dim=1).values)
    if router is not (head.earlier or head.last):
        return same(found, true)
    true = head.primary.on_grid(true)
    on_grid = layer.children.grid == true.shape[2:]
    return on_grid and same(found, rearrange(true, "b j k h w -> b (k h w) j"))


def check_warnings(model, network, _images):
    """It warns of no bug that the network does not have."""
    present = {
        Finding.SOFTMAXED: "softmax" in network.returns or may_exceed_one(network),
        Finding.SOFTMAX_AXIS: network.habits.routing == "over children",
    }
    false_alarms = [fault.title for fault in model.faults() if not present.get(fault)]
    return Verdict(WRONG, f"it warns of {false_alarms}") if false_alarms else Verdict(RIGHT)


def check_vote_sum(model, network, images):
    """Where vote-map is called exact, its pixels and the biases' terms add up to the true score."""
    habits, vote_sum = network.habits, vote_sum_of(model)
    if not vote_sum.exact:
        could_be = habits.scores_are_lengths and habits.norm != "layer norm"
        could_be &= not may_exceed_one(network)
        return Verdict(NOT_READ, vote_sum.reason) if could_be else None
    image = images[:1]
    result = capsx.explain(model, image, "vote-map", sigma=0, baseline=0.0)
    target = int(result.targets)
    biases = [value for name, value in model.named_parameters() if name.endswith("bias")]
    for bias in biases:
        bias.requires_grad_()
    score = model.trace(image, frozen=True).scores[0, target]
    gradients = torch.autograd.grad(score, biases, materialize_grads=True)
    model.requires_grad_(False)
    terms = [(bias * gradient).sum() for bias, gradient in zip(biases, gradients, strict=True)]
    total, true = float(result.raw.sum() + sum(terms)), float(network.scores[0, target])
    allowed = [true, true / 2] if is_summed(network) else [true]
    if any(abs(total - each) <= 2e-3 * each for each in allowed):
        return Verdict(RIGHT)
    return Verdict(WRONG, f"it is called exact, but adds up to {total:.4f} and not {true:.4f}")


class Change(ClassActivationMap):
    """How far each cell is from what it is on black. It is placed as every published CAM is."""

    def attribute(self, model, batch):
        on_black = model.trace(torch.zeros_like(batch.images[:1])).layers["primary"]
        change = (self.capsules(batch) - on_black).abs().sum(dim=(1, 2))
        return self.upsample(model, change[:, None])[:, 0]


def spots_for(network):
    """Black images, each with a spot that one cell near a corner of the grid sees, and no other."""
    rows, columns = network.habits.rows, network.habits.columns
    cells = [(0, 1), (1, columns - 1), (rows - 2, 1), (rows - 2, columns - 1), (0, columns - 2)]
    prepared = torch.zeros(len(cells), 1, CELL * rows, CELL * columns)
    for spot, (row, column) in zip(prepared, cells, strict=True):
        spot[0, CELL * row + 1 : CELL * row + 3, CELL * column + 1 : CELL * column + 3] = 1
    black = torch.zeros(len(cells), *network.input_shape)
    return torch.autograd.functional.vjp(network.prepare, black, prepared)[1]


def peaks_of(maps):
    """(B, 2), the middle of each map's highest pixels."""
    return torch.stack([(each >= 0.9 * each.max()).nonzero().float().mean(0) for each in maps])


def check_landing(model, network, method, pixels):
    spots = spots_for(network)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", capsx.CapsxWarning)  # a spot may count against its class
        result = capsx.explain(model, spots, method)
    shown = ~result.degenerate
    if not shown.any():
        return Verdict(NOT_READ, "every map is marked as blank")
    misses = (peaks_of(result.maps[shown]) - peaks_of(spots[shown, 0])).abs().amax(1)
    if misses.max() > pixels:
        return Verdict(WRONG, f"{result.method} misses its spots by {misses.tolist()} pixels")
    return Verdict(RIGHT)


def check_cam(model, network, _images):
    # A spot changes 3 x 3 of a convolutional layer's parents.
    pixels = CELL / 2 + (CELL if network.habits.has_two_primary_layers else 0)
    verdict = check_landing(model, network, Change(), pixels)
    if verdict.outcome == RIGHT:
        with suppress(capsx.NotApplicable):
            return check_landing(model, network, Change(align="receptive-field"), pixels)
    return verdict


def check_vote_cam(model, network, _images):
    return check_landing(model, network, "vote-cam", CELL * 3 / 4)


CHECKS = {
    "scores": check_scores,
    "class capsules": check_class_capsules,
    "primary capsules": check_primary,
    "couplings": check_couplings,
    "warnings": check_warnings,
    "vote-map's sum": check_vote_sum,
    "CAM's place": check_cam,
    "vote-cam's place": check_vote_cam,
}
