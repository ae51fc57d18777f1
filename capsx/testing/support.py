"""What the checks share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from capsx import api, registry
from capsx.core import ANY_AXES, Architecture, CapsxError
from capsx.runtime.torch_internals import count_hooks

_UNDER_TEST = "under-test"
SHAPES = ((1, 28, 28), (3, 24, 32))
_SHAPES_BY_AXES = {1: ((2, 100),), 2: SHAPES, 3: ((1, 10, 12, 9),)}
_NETWORKS = {1: "signal", 2: "dr", 3: "volume"}


def shapes_for(plugin: Any) -> list[tuple[int, ...]]:
    """Small inputs with each number of axes that the plugin says it takes."""
    axes = plugin.spatial_axes
    is_valid = isinstance(axes, set | frozenset) and axes and axes <= ANY_AXES
    expect(is_valid, "spatial_axes is a set of some of 1, 2 and 3")
    return [shape for count in sorted(axes) for shape in _SHAPES_BY_AXES[count]]


@contextmanager
def named(kind: str, plugin: str | type) -> Iterator[str]:
    """A name for the plugin. What capsx's own checks refuse counts as a failed check."""
    try:
        if not isinstance(plugin, str):
            registry.register(kind, _UNDER_TEST, plugin)
        yield plugin if isinstance(plugin, str) else _UNDER_TEST
    except CapsxError as error:
        raise AssertionError(str(error)) from error
    finally:
        registry.unregister(kind, _UNDER_TEST)


def expect(condition: Any, promise: str) -> None:
    if not condition:
        raise AssertionError(f"Expected that {promise}.")


def expect_close(actual: Tensor, expected: Tensor, promise: str) -> None:
    expect(
        actual.shape == expected.shape, f"{promise}; shapes are {actual.shape} and {expected.shape}"
    )
    gap, size = (float(values.detach().abs().max()) for values in (actual - expected, expected))
    expect(gap <= 2e-3 * size, f"{promise}; values as large as {size:.3g} differ by {gap:.3g}")


def some_images(count: int, shape: tuple[int, ...]) -> Tensor:
    values = torch.rand(count, *shape, generator=torch.Generator().manual_seed(0)) ** 2
    return values if len(shape) == 3 else 6 * values - 2  # only images keep to [0, 1]


def small_model(
    shape: tuple[int, ...], architecture: str | None = None, **options: Any
) -> Architecture:
    architecture = architecture or _NETWORKS[len(shape) - 1]
    return api.build(architecture, shape, 4, seed=0, channels=6, types=3, **options).eval()


@contextmanager
def unchanged(model: Architecture) -> Iterator[None]:
    weights = [value.clone() for value in model.state_dict().values()]
    hooks_before = count_hooks(model)
    yield
    expect(count_hooks(model) == hooks_before, "no hook is left on the model")
    expect(all(map(torch.equal, weights, model.state_dict().values())), "the weights are unchanged")
