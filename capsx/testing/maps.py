"""Checks of explainers and metrics."""

from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

import torch
from torch import Tensor

from capsx import api, registry
from capsx.core.architecture import CAPABILITIES
from capsx.testing.support import (
    expect,
    expect_close,
    named,
    shapes_for,
    small_model,
    some_images,
    unchanged,
)

_OWN_GENERATORS = "(draw random numbers from batch.generators or batch.rand)"


def _check_per_image(run: Callable[..., Tensor], what: str, alone: bool = True) -> None:
    """`run(part, batch_size=)` gives the results for a slice of three images."""
    together = run(slice(None))
    expect_close(
        run(slice(None)), together, f"a second call gives the same {what} {_OWN_GENERATORS}"
    )
    promise = f"an image's {what} do not depend on its batch {_OWN_GENERATORS}"
    expect_close(run(slice(None), batch_size=2), together, promise)
    if alone:
        expect_close(run(slice(1, 2)), together[1:2], promise)


def _check_needs(plugin: Any, allowed: set[str]) -> None:
    expect(not isinstance(plugin.requires, str), "requires is a set of names, not one string")
    expect(set(plugin.requires) <= allowed, f"requires names only some of {sorted(allowed)}")


def check_explainer(plugin: str | type, **options: Any) -> None:
    """Maps are finite, repeatable and independent of the batch, and the model is left alone.

    `plugin` is a registered name or a class, and `options` go to it. It is tried on each kind of
    input in its `spatial_axes`.

    Raises:
        AssertionError: naming the first promise that the plugin breaks.

    Example:
        >>> from capsx.core import Explainer
        >>> class Noise(Explainer):
        ...     def attribute(self, model, batch):
        ...         return torch.rand_like(batch.images[:, 0])
        >>> check_explainer("grad-cam")
        >>> check_explainer(Noise)  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        AssertionError: Expected that an image's maps do not depend on its batch ...
    """
    with named("explainer", plugin) as name:
        explainer = registry.create("explainer", name, **options)
        _check_needs(explainer, set(CAPABILITIES))
        for shape in shapes_for(explainer):
            model, images = small_model(shape), some_images(3, shape)
            alone = not explainer.borrows_from  # otherwise it needs several images of one class
            explain = partial(api.explain, model, method=explainer, target=None if alone else 3)
            with unchanged(model):
                _check_per_image(partial(_raw_maps, explain, images), "maps", alone)
                if alone:
                    explain(torch.zeros(1, *shape), target=3)


def _raw_maps(explain: Callable[..., Any], images: Tensor, part: slice, **more: Any) -> Tensor:
    return explain(images[part], **more).raw


def check_metric(plugin: str | type, **options: Any) -> None:
    """Values are finite, repeatable and independent of the batch, also for constant maps.

    `plugin` is a registered name or a class, and `options` go to it. It is tried on each kind of
    input in its `spatial_axes`.

    Raises:
        AssertionError: naming the first promise that the plugin breaks.
    """
    with named("metric", plugin) as name:
        metric = registry.create("metric", name, **options)
        _check_needs(metric, {*CAPABILITIES, "masks", "explainer"})
        direction = metric.higher_is_better
        expect(
            direction is None or isinstance(direction, bool), "higher_is_better is a bool or None"
        )
        for shape, protocol in zip(shapes_for(metric), cycle(("default", "paper"))):
            model, images = small_model(shape), some_images(3, shape)
            values = partial(_values, metric, model, images, protocol)
            with unchanged(model):
                _check_per_image(partial(values, "input-x-gradient"), "values")
                values("constant", slice(None))


def _values(
    metric: Any, model: Any, images: Tensor, protocol: str, method: str, part: slice, **more: Any
) -> Tensor:
    result, masks = api.explain(model, images[part], method), images[part, 0] > 0.5
    return api.evaluate(model, images[part], result, metric, protocol, masks=masks, **more)
