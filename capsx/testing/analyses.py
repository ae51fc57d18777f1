"""Checks of analyses."""

import math
import numbers
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import cycle
from typing import Any

import numpy as np
import torch

from capsx import registry
from capsx.api.fold_models import FoldModels
from capsx.core import Analysis, Architecture, ArrayDataset, NotApplicable
from capsx.core.errors import describe
from capsx.study.inspection.report import draw_section
from capsx.study.inspection.result import as_json
from capsx.study.inspection.run import StreamingRun
from capsx.testing.support import expect, named, shapes_for, small_model, some_images, unchanged

_IMAGES = 12
_CLASSES = ["<script>a", "<script>b", "<script>c", "<script>d"]
_ONE_LABEL = torch.arange(_IMAGES) // 3
_SEVERAL_LABELS = torch.tensor([[1, 1, 0, 0], [0, 1, 1, -1], [0, 0, 0, 0], [-1, 0, 0, 1]] * 3)


class _MaskedImages(ArrayDataset):
    def mask(self, index: int) -> torch.Tensor:
        return self.images[index, 0] > 0.5


def check_analysis(plugin: str | type, **options: Any) -> None:
    """It measures one model and folds, alike in any batches, and leaves them as they were.

    Its result goes into strict JSON, its section escapes class names, its figures can be drawn, and
    its columns are numbers. `plugin` is a registered name or a class, and `options` go to it.
    One that `takes_several_labels` is also given multilabel data, with some labels unknown.

    Raises:
        AssertionError: naming the first promise that the plugin breaks.
    """
    reasons = []
    with named("analysis", plugin) as name:
        shapes = shapes_for(registry.create("analysis", name, **options))
        cases = [(shape, folds, _ONE_LABEL) for shape, folds in zip(shapes, cycle((1, 2)))]
        if registry.create("analysis", name, **options).takes_several_labels:
            cases.append((shapes[0], 2, _SEVERAL_LABELS))
        for case in cases:
            try:
                _check_on(registry.create("analysis", name, **options), *case)
            except NotApplicable as reason:
                reasons.append(str(reason))
    expect(len(reasons) < len(cases), f"it applies to a small capsule network ({reasons})")


def _check_on(
    analysis: Analysis, shape: tuple[int, ...], fold_count: int, labels: torch.Tensor
) -> None:
    models = [small_model(shape) for _ in range(fold_count)]
    folds = FoldModels(models, np.arange(_IMAGES) % fold_count)
    data = _MaskedImages(some_images(_IMAGES, shape), labels, _CLASSES)
    for model in models:
        model.task = data.task.for_model(len(_CLASSES))

    def measured(batch_size: int) -> Any:
        run = StreamingRun(folds, data, 0, batch_size)
        analysis.check(run)
        return run.measure("a check", analysis)

    with unchanged(models[0]):
        result, again, in_small_batches = measured(_IMAGES), measured(_IMAGES), measured(5)
    with _promise("the result goes into inspect.json"):
        stored = as_json(result)
    expect(_agree(stored, as_json(again)), "the same seed gives the same result")
    expect(_agree(stored, as_json(in_small_batches)), "the result does not depend on the batches")

    with _promise("the section, figures and columns come of the result alone"), _locked(models):
        page = draw_section(analysis, result).section.html
        columns, lines = dict(analysis.columns(result)), analysis.printed_lines(result)
    expect(
        not any(name in page for name in _CLASSES), "class names are escaped in the section's HTML"
    )
    expect(not isinstance(lines, str), "printed_lines gives a list of lines")
    for name, value in columns.items():
        is_number = value is None or isinstance(value, numbers.Real)
        expect(isinstance(name, str) and is_number, f"the column {name!r} is a number or None")


@contextmanager
def _promise(promise: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise AssertionError(f"Expected that {promise}, but got {describe(error)}") from error


@contextmanager
def _locked(models: list[Architecture]) -> Iterator[None]:
    def refuse(*_: Any) -> None:
        raise RuntimeError("a model ran outside measure.")

    with ExitStack() as hooks:
        for part in (part for model in models for part in model.modules()):
            hooks.enter_context(part.register_forward_pre_hook(refuse))
        yield


def _agree(first: Any, second: Any) -> bool:
    """Whether two JSON values are equal, up to rounding."""
    if isinstance(first, dict) and isinstance(second, dict):
        return _agree(list(map(list, first.items())), list(map(list, second.items())))
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_agree, first, second))
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=2e-3, abs_tol=1e-6)
    return bool(first == second)
