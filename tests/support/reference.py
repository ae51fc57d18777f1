"""Slow, obvious versions of the methods: one image, one capsule and one pixel at a time."""

import math

import torch


def squash(s):
    length = (s * s).sum().sqrt()
    return s * length / (1 + length**2)


def dynamic_routing(poses, weights, iterations=3):
    """`poses` is (I, Z) and `weights` (I, Z, J, D). Returns (J, D)."""
    children, parents = range(len(poses)), range(weights.shape[2])
    votes = [[poses[i] @ weights[i, :, j] for j in parents] for i in children]
    logits = [[poses.new_zeros(()) for _ in parents] for _ in children]
    for _ in range(iterations):
        couplings = [torch.stack(logits[i]).softmax(dim=0) for i in children]
        outputs = [squash(sum(couplings[i][j] * votes[i][j] for i in children)) for j in parents]
        logits = [[logits[i][j] + outputs[j] @ votes[i][j] for j in parents] for i in children]
    return torch.stack(outputs)


def em_routing(votes, activations, beta_a, beta_u, floor, iterations=3):
    """`votes[child, parent]` exists where a child reaches a parent; the rest are dicts too."""
    reach, heard = _reach(votes)
    children, parents = list(reach), list(heard)
    assignment = {(i, j): 1 / len(reach[i]) for i, j in votes}
    scale = 100 / (len(activations) / len(parents))
    mean, variance, active = {}, {}, {}
    for iteration in range(iterations):
        for j in parents:
            r = {i: assignment[i, j] * activations[i] for i in heard[j]}
            mass = sum(r.values())
            mean[j] = sum(r[i] * votes[i, j] for i in r) / mass
            variance[j] = sum(r[i] * (votes[i, j] - mean[j]) ** 2 for i in r) / mass + floor
            cost = (beta_u[j] + variance[j].sqrt().log()).sum() * mass * scale
            active[j] = torch.sigmoid(0.01 * (1 - 0.95 ** (iteration + 1)) * (beta_a[j] - cost))
        for i in children:
            density = {
                j: torch.distributions.Normal(mean[j], variance[j].sqrt())
                .log_prob(votes[i, j])
                .sum()
                .exp()
                for j in reach[i]
            }
            total = sum(active[j] * density[j] for j in reach[i])
            assignment.update({(i, j): active[j] * density[j] / total for j in reach[i]})
    return mean, active


def min_max(values):
    span = values.max() - values.min()
    return (values - values.min()) / span if span > 1e-5 * values.abs().max() else values * 0


def upsample(grid, size, centres=None):
    """Bilinear. `centres` is (first, step), in pixels; None stretches the grid over the image."""
    rows = grid.tolist()

    def neighbours(pixel, axis):
        cells = grid.shape[axis]
        place = (pixel + 0.5) * cells / size[axis] - 0.5
        place = place if centres is None else (pixel - centres[0]) / centres[1]
        place = min(max(place, 0), cells - 1)
        below = math.floor(place)
        return [(below, 1 - (place - below)), (min(below + 1, cells - 1), place - below)]

    across = [neighbours(x, 1) for x in range(size[1])]
    return torch.tensor(
        [
            [
                sum(a * b * rows[i][j] for i, a in neighbours(y, 0) for j, b in near)
                for near in across
            ]
            for y in range(size[0])
        ]
    )


def layer_and_gradient(model, image, target, layer="primary"):
    trace = model.trace(image[None])
    (gradient,) = torch.autograd.grad(trace.scores[0, target], trace.layers[layer])
    return trace.layers[layer][0].detach(), gradient[0]


def fused(a):
    return [sum(min_max(a[:, k])[z] for z in range(len(a))) / len(a) for k in range(a.shape[1])]


@torch.no_grad()
def score_step(score, image, target, masks):
    return sum(score((image * mask)[None])[0, target] * mask for mask in masks)


def grad_cam(a, g, size):
    return upsample(sum(g[:, k].sum(0).mean() * m for k, m in enumerate(fused(a))), size)


def grad_cam_plus_plus(a, g, size):
    total = 0
    for k, fused_map in enumerate(fused(a)):
        weight = 0.0
        for value in g[:, k].sum(0).flatten().tolist():
            denominator = 2 * value**2 + float(fused_map.sum()) * value**3
            weight += value**2 / denominator * max(value, 0) if denominator else 0
        total = total + weight * fused_map
    return upsample(total, size)


def score_cam_masks(a, size, fuse=True):
    if fuse:
        return [upsample(fused_map, size) for fused_map in fused(a)]
    return [min_max(upsample(channel, size)) for dimension in a for channel in dimension]


def caps_cam_masks(a, g, size, top_z=2, relevance="summed", normalise="per-type", centres=None):
    weighted = []
    for z in range(len(a)):
        r = a[z] * (g[z].abs() if relevance == "magnitude" else g[z])
        weighted.append(a[z] * (r if relevance == "elementwise" else r.sum()))
    kept = sorted(weighted, key=lambda values: -float(values.double().norm()))[:top_z]
    masks = [upsample(grid, size, centres) for grid in sum(kept)]
    return list(min_max(torch.stack(masks))) if normalise == "global" else list(map(min_max, masks))


def aopc_curve(score, image, raw, filling, patch=5, steps=15):
    """`score` takes one image; `raw` has no ties."""
    (height, width), image, covered = raw.shape, image.clone(), set()
    whole, curve, values = score(image), [0.0], raw.tolist()
    for _ in range(steps):
        free = [(y, x) for y in range(height) for x in range(width) if (y, x) not in covered]
        if free:
            top, left = (v - patch // 2 for v in max(free, key=lambda p: values[p[0]][p[1]]))
            for y in range(max(top, 0), min(top + patch, height)):
                for x in range(max(left, 0), min(left + patch, width)):
                    image[:, y, x] = filling[:, y, x]
                    covered.add((y, x))
        curve.append(100 * (whole - score(image)))
    return curve


def neighbour_mean(image, row, column):
    """ROAD's weighted mean of the neighbours that a pixel has inside the (C, H, W) image."""
    total, weights = 0, 0
    for r in range(max(row - 1, 0), min(row + 2, image.shape[1])):
        for c in range(max(column - 1, 0), min(column + 2, image.shape[2])):
            if (r, c) != (row, column):
                weight = 1 / 6 if r == row or c == column else 1 / 12
                total, weights = total + weight * image[:, r, c], weights + weight
    return total / weights


def _reach(votes):
    """From `votes[child, parent]`: each child's parents, and each parent's children."""
    children, parents = sorted({i for i, _ in votes}), sorted({j for _, j in votes})
    reach = {i: [j for j in parents if (i, j) in votes] for i in children}
    return reach, {j: [i for i in children if (i, j) in votes] for j in parents}


def _over_parents(logits, reach):
    couplings = {}
    for i, parents in reach.items():
        shares = torch.stack([logits[i, j] for j in parents]).softmax(dim=0)
        couplings.update({(i, j): share for j, share in zip(parents, shares, strict=True)})
    return couplings


def attention_routing(votes, prior):
    """`prior` has the keys of `votes`. Returns the poses, lengths and couplings, as dicts."""
    reach, heard = _reach(votes)
    logits = {
        (i, j): sum(vote @ votes[k, j] for k in heard[j]) / math.sqrt(len(vote))
        for (i, j), vote in votes.items()
    }
    couplings, poses = _over_parents(logits, reach), {}
    for j, children in heard.items():
        total = sum((couplings[i, j] + prior[i, j]) * votes[i, j] for i in children)
        poses[j] = (1 - torch.exp(-total.norm())) * total / total.norm()
    return poses, {j: pose.norm() for j, pose in poses.items()}, couplings


def self_routing(votes, child_poses, activations, weights, bias):
    reach, heard = _reach(votes)
    logits = {(i, j): weights[i, j] @ child_poses[i] + bias[i, j] for i, j in votes}
    couplings, poses, active = _over_parents(logits, reach), {}, {}
    for j, children in heard.items():
        mass = sum(couplings[i, j] * activations[i] for i in children)
        active[j] = mass / sum(activations[i] for i in children)
        poses[j] = sum(couplings[i, j] * activations[i] * votes[i, j] for i in children) / mass
    return poses, active, couplings


def variational_routing(votes, activations, beta_a, beta_u, neighbours, iterations=3):
    """The poses and the activations' logits before batch norm, and the couplings.

    `neighbours[j]` lists the parents at j's position, j among them.
    """
    reach, heard = _reach(votes)
    dim = len(next(iter(votes.values())))
    logits = dict.fromkeys(votes, torch.zeros((), dtype=torch.float64))
    for _ in range(iterations):
        couplings = _over_parents(logits, reach)
        weights = {(i, j): couplings[i, j] * activations[i] for i, j in votes}
        mass = {j: sum(weights[i, j] for i in children) for j, children in heard.items()}
        poses, log_odds = {}, {}
        for j, children in heard.items():
            mean = sum(weights[i, j] * votes[i, j] for i in children) / mass[j]
            scatter = sum(weights[i, j] * (votes[i, j] - mean) ** 2 for i in children)
            kappa, nu = 1 + mass[j], dim + 1 + mass[j]
            poses[j] = mass[j] * mean / kappa
            spread = 1 + scatter + mass[j] / kappa * mean**2
            share = torch.digamma(kappa) - torch.digamma(sum(1 + mass[k] for k in neighbours[j]))
            precision = sum(torch.digamma((nu - d) / 2) for d in range(dim))
            precision = precision + dim * math.log(2) - spread.log().sum()
            entropy = dim / 2 * math.log(2 * math.pi * math.e) - precision / 2
            log_odds[j] = beta_a[j] - share.exp() * entropy - beta_u[j]
            for i in children:
                distance = dim / kappa + nu * ((votes[i, j] - poses[j]) ** 2 / spread).sum()
                logits[i, j] = share + precision / 2 - distance / 2
    return poses, log_odds, couplings


def couplings_of(layer, image):
    """A RoutedLayer's last couplings for one image, by (child, parent)."""
    return {
        (child, parent): layer.couplings[image, child, place].item()
        for child, parents in enumerate(layer.reach.tolist())
        for place, parent in enumerate(parents)
        if parent >= 0
    }
