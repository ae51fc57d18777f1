"""Comparing a fast computation with a slow one, in value and in gradient."""

import torch

from capsx.toolkit import DenseVotes, LinearVotes, linear_votes
from support.helpers import close, noise


def signed(*shape, seed=0):
    return (2 * noise(*shape, seed=seed) - 1).double().requires_grad_()


def same_gradients(fast, slow, inputs, tolerance):
    close(fast, slow, tolerance)
    probe = signed(*slow.shape, seed=9).detach()
    gradients = (
        torch.autograd.grad((out * probe).sum(), inputs, retain_graph=True) for out in (fast, slow)
    )
    for actual, expected in zip(*gradients, strict=True):
        close(actual, expected, tolerance)


def dense(poses, weights):
    return DenseVotes(linear_votes(poses, weights), poses.norm(dim=-1))


def unbuilt(poses, weights):
    return LinearVotes(poses, weights, poses.norm(dim=-1))
