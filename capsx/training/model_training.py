"""From names to trained checkpoints, one per seed or fold, with their curves."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from capsx import api
from capsx.api.marking import is_unfinished
from capsx.api.models import DEFAULT_ARCHITECTURES, construct
from capsx.api.passes import class_scores
from capsx.core import Architecture, CapsxError, CapsxWarning, Dataset, input_noun
from capsx.data.matching import for_model
from capsx.data.splits.names import split_named
from capsx.data.splits.splitter import grouped
from capsx.data.views import in_own_size
from capsx.drawing.words import counted
from capsx.runtime.devices import choose_device
from capsx.runtime.progress import tracked
from capsx.stats.accuracy import AccuracySummary
from capsx.training import checkpoint
from capsx.training.fold_training import FoldTraining, Pooled, TrainedFold, check_fold_outputs
from capsx.training.plan import (
    LARGEST_SHARE,
    Splits,
    apart_from,
    check_validation_split,
    plan_network,
)
from capsx.training.recipes import check_settings
from capsx.training.saving import check_destination
from capsx.training.train import train_on
from capsx.training.trainer import DifferentRun

OpenSplit = Callable[[str], Dataset]


@dataclass
class Trained:
    path: Path
    seconds: float
    summary: AccuracySummary | None  #: None if no image was held out
    measured_on: str
    curves: Path | None


def train_models(
    architecture: str | None,
    dataset: str,
    out: Path,
    seeds: Sequence[int],
    *,
    root: Path | None = None,
    split: str = "train",
    limit: int | None = None,
    image_size: str | None = None,
    pixel_range: str | None = None,
    task: str | None = None,
    preset: str | None = None,
    router: str | None = None,
    recipe: str = "compact",
    validation: str | None = None,
    folds: int | None = None,
    resume: bool = False,
    device: str = "auto",
    **settings: Any,
) -> Iterator[Trained | TrainedFold | Pooled]:
    """With several seeds, `dr.safetensors` becomes `dr-seed0.safetensors` and so on.

    With `folds`, each of those becomes `dr-fold1.safetensors` and so on.
    """
    settings = check_settings(recipe, settings)
    chosen_device = choose_device(device)
    out = out.expanduser()
    paths = {
        seed: out.with_stem(f"{out.stem}-seed{seed}") if len(seeds) > 1 else out for seed in seeds
    }

    def open_split(name: str) -> Dataset:
        return api.dataset(
            dataset,
            root,
            name,
            limit=limit,
            image_size=image_size,
            pixel_range=pixel_range,
            task=task,
        )

    data = open_split(split)  # first, since a new folder for the checkpoint may lie in the data's
    architecture = architecture or DEFAULT_ARCHITECTURES[data.preprocessing.num_axes]
    for path in paths.values():
        if folds is None:
            check_destination(path)
        else:
            check_fold_outputs(path, folds)
    blueprint, planned = plan_network(architecture, data, preset, router, recipe, settings)
    chosen = planned.chosen_on_validation(data.task)
    held_out = _read_validation(validation, data, split, chosen, open_split)
    has_curves = bool(held_out or chosen) or (folds is None and len(seeds) > 1)
    if has_curves:
        from capsx.training.curves import check_curves, write_curves  # slow to import

        for path in [out] if folds is None else paths.values():
            check_curves(path)
    has_begun = False

    def fit(
        splits: Splits, seed: int, path: Path, fold: dict[str, Any] | None = None
    ) -> Architecture:
        """An interrupted retraining leaves files of the training before it, which are kept."""
        nonlocal has_begun
        model = construct(blueprint, seed).to(chosen_device)
        try:
            train_on(model, splits, recipe, settings, seed, path, resume, fold)
        except DifferentRun:
            if not has_begun and is_unfinished(checkpoint.read(path)[0]):
                raise  # more likely, a flag of the run that is to be resumed was forgotten
            logging.getLogger("capsx").warning(f"{path} is of another training, so it starts anew.")
            model = construct(blueprint, seed).to(chosen_device)
            train_on(model, splits, recipe, settings, seed, path, resume=False, fold=fold)
        has_begun = True
        return model

    if folds is not None:
        source = {"split": split, "limit": limit}
        training = FoldTraining(data, folds, held_out, bool(chosen), source)
        for seed, path in tracked(paths.items(), "Seeds"):
            yield from training.run(blueprint, planned, fit, seed, path)
        return

    is_on_test_split = split_named(split) == "test"
    splits, scored, description = divide(
        data, held_out, bool(chosen), None if is_on_test_split else open_split
    )
    splits = Splits(in_own_size(splits.training), splits.validation)
    blueprint, _ = plan_network(architecture, splits.training, preset, router, recipe, settings)
    histories = {}
    for seed, path in tracked(paths.items(), "Seeds"):
        model = fit(splits, seed, path)
        histories[seed] = model.history["epochs"]
        curves = write_curves(histories, out) if has_curves else None
        summary = None if scored is None else _summary(model, scored, path.name)
        yield Trained(path, model.history["seconds"], summary, description, curves)


def _summary(model: Architecture, scored: Dataset, name: str) -> AccuracySummary:
    images = for_model(scored, model)
    scores, group_ids = class_scores(model, images, title="Predicting"), grouped(scored).group_ids
    summary = AccuracySummary.of_scores(
        scores, images.labels, images.classes, images.top_k, group_ids, task=model.task
    )
    for warning in (summary.chance_warning(name), summary.warning(name)):
        if warning:
            warnings.warn(warning, CapsxWarning, stacklevel=1)
    return summary


def divide(
    data: Dataset, validation: Dataset | float, is_choosing: bool, open_split: OpenSplit | None
) -> tuple[Splits, Dataset | None, str]:
    """The splits of a training without folds, any images to score at its end, and what those are.

    `is_choosing` says that validation images choose the epoch or thresholds. They are then not scored.
    """
    splits, test = Splits.of(data, validation), _test_split(data, open_split)
    noun = input_noun(data.preprocessing.num_axes)
    if test is None:
        if splits.validation is None:
            return splits.with_validation if is_choosing else splits, None, ""
        scored = splits.validation
        splits = Splits(splits.training).with_validation if is_choosing else splits
        return splits, scored, counted(len(scored), f"validation {noun}")
    if is_choosing:
        scores_validation = isinstance(validation, Dataset) and test.split_name == "validation"
        splits = (Splits(splits.training) if scores_validation else splits).with_validation
    # The images on which something is chosen shape the model too.
    learnt = [data if is_choosing else splits.training]
    if is_choosing and isinstance(validation, Dataset) and test.split_name != "validation":
        assert splits.validation is not None
        learnt.append(splits.validation)
    scored = apart_from(learnt, test, "test")
    return splits, scored, counted(len(scored), f"test {noun}")


def _read_validation(
    validation: str | None, data: Dataset, split: str, chosen: str, open_split: OpenSplit
) -> Dataset | float:
    """The split that `validation` names, or the share that it gives."""
    if validation and split_named(validation):
        check_validation_split(validation, data, split, chosen)
        return open_split(validation)
    with suppress(ValueError):
        if 0 <= (share := float(validation or 0)) <= LARGEST_SHARE:
            return share
    raise CapsxError(
        f"The value of validation= is a share up to {LARGEST_SHARE} or a split's name, got "
        f"{validation!r}."
    )


def _test_split(data: Dataset, open_split: OpenSplit | None) -> Dataset | None:
    if data.unsplit or open_split is None:
        return None
    try:
        return open_split("test")
    except CapsxError as error:
        warnings.warn(f"The test split cannot be used. {error}", CapsxWarning, stacklevel=1)
        return None
