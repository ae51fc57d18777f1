"""Training from Python."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from capsx.api.datasets import dataset, task_to_read
from capsx.api.inputs import as_dataset
from capsx.core import Architecture, CapsxError, Dataset
from capsx.core.options import in_range
from capsx.core.seeds import check_seed
from capsx.data.scaling import in_pixel_range
from capsx.data.splits.names import split_named
from capsx.data.splits.seen import seen_flags
from capsx.data.views import View
from capsx.drawing.words import listed
from capsx.runtime.atomic_files import write_file
from capsx.runtime.devices import choose_device
from capsx.runtime.modes import check_model
from capsx.runtime.progress import progress_bar
from capsx.training import checkpoint
from capsx.training.plan import (
    LARGEST_SHARE,
    Splits,
    check_labels,
    check_validation_split,
    start_training,
    without_shared,
)
from capsx.training.recipes import check_settings, make_recipe
from capsx.training.saving import check_destination, keep_earlier, reserved
from capsx.training.trainer import DifferentRun, Diverged, Trainer


def train(
    model: Architecture,
    data: Any,
    epochs: int | None = None,
    seed: int = 0,
    *,
    recipe: str = "compact",
    validation: Any = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    device: str | torch.device | None = None,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Train a model in place, and return a row of losses and accuracies for each epoch.

    The model takes its task, class names, preprocessing and baseline colour from the data. If images
    have several labels, each class's threshold is chosen on the validation images after the last
    epoch, and a tenth is held out for that if there is no `validation`.

    Args:
        model: from `build` or `load`.
        data: labelled images: a data set, a DataLoader, a pair (images, labels), a name or a path.
        epochs: by default the recipe's. With 0 and `decoder_epochs`, only the decoder trains.
        seed: for order and augmentation. The first weights are seeded by `build`.
        recipe: `compact`, `caps-cam` or `ranking`.
        validation: what is measured after each epoch. It is a share of `data` to hold out, with
            groups and a picture's copies kept together; or other labelled images, of which a path
            gives its validation split if it has splits; or a split's name, if `data` is a path.
            Those that share a group or a picture with `data` are set apart.
        out: a checkpoint to write after each epoch and at least once a minute. Past 16 MB of
            weights, short epochs are written together, every 15 seconds. An earlier checkpoint
            there is kept beside it, and any other file is refused.
        resume: go on from `out` if it exists.
        device: move the model there first.
        settings: `batch_size`, `lr`, `schedule`, `decay`, `weight_decay`, `decoder_epochs`,
            `augment` (such as `"shift,crop"`), `precision`, `standardise`, `balance` and
            `keep_best` (which holds out a tenth if there is no `validation`), over the recipe's.

    Returns:
        For each epoch its `loss` and `accuracy`, and those on any validation images.

    Raises:
        CapsxError: if the data does not suit the model, or all validation images overlap it; or if
            the loss stops being finite. The last good checkpoint is then kept.

    Examples:
        >>> import capsx
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=8, decoder=False)
        >>> first, second = capsx.train(model, capsx.dataset("digits", limit=200), epochs=2)
        >>> second["loss"] < first["loss"]
        True
    """
    check_seed(seed)
    if resume and out is None:
        raise CapsxError("resume=True needs out=, the checkpoint to go on from.")
    if out is not None:
        check_destination(out)
    settings = check_settings(recipe, {"epochs": epochs, **settings})
    images = _checked_against(as_dataset(data, model=check_model(model)), model)
    chosen = make_recipe(recipe, model, images, **settings).chosen_on_validation(images.task)
    if device is not None:
        model.to(choose_device(device))
    splits = Splits.of(images, _read_validation(validation, data, images, chosen, model))
    if splits.validation is not None and not chosen:
        splits = Splits(splits.training, _new_to(model, splits.validation))
    train_on(model, splits, recipe, settings, seed, out, resume)
    return model.history["epochs"]


def train_on(
    model: Architecture,
    splits: Splits,
    recipe: str,
    settings: Mapping[str, Any],
    seed: int,
    out: str | os.PathLike[str] | None,
    resume: bool,
    fold: Mapping[str, Any] | None = None,
) -> None:
    """`train`, once all is checked and divided. `fold` is the record that a fold keeps."""
    with nullcontext() if out is None else reserved(out) as path:
        optimiser_state = _take_over(model, path) if resume and path and path.exists() else None
        trainer = start_training(model, splits, recipe, settings, seed, optimiser_state)
        if fold and (stored := model.history.get("fold", {})) != fold:
            if stored.get("training", fold["training"]) != fold["training"]:
                raise DifferentRun.because("its folds have other data, settings or code")
            model.history["fold"] = fold
            if path and trainer.finished:  # an older release trained it
                write_file(path, checkpoint.to_bytes(model))
        _run(trainer, path, has_checkpoint=optimiser_state is not None)
    model.eval()


def _run(trainer: Trainer, path: Path | None, has_checkpoint: bool) -> None:
    """Train to the end. `has_checkpoint` says whether `path` already holds this training."""
    with progress_bar("Training", trainer.total_steps, trainer.step) as update:
        while not trainer.finished:
            try:
                trainer.advance(update)
            except Diverged as error:
                where = "Nothing was saved"
                if has_checkpoint:
                    where = f"The last good checkpoint is kept in {path}"
                raise Diverged(f"{error} {where}. Try a lower learning rate with lr=.") from None
            if path:
                content = checkpoint.to_bytes(trainer.model, trainer.optimiser_state())
                if not has_checkpoint:
                    keep_earlier(path)
                write_file(path, content)
                has_checkpoint = True


def _checked_against(data: Dataset, model: Architecture) -> Dataset:
    check_labels(data)
    if data.preprocessing.shape != model.input_shape:
        raise CapsxError(
            f"The model takes images of shape {model.input_shape}, but those of {data.name} are "
            f"{data.preprocessing.shape}. Build it with that input_shape, or give the data set "
            "an image_size."
        )
    if len(data.classes) != model.num_classes:
        raise CapsxError(
            f"The model has {model.num_classes} classes, but {data.name} has {len(data.classes)}. "
            "Build it with num_classes=len(data.classes)."
        )
    return data


def _read_validation(
    validation: Any, given: Any, data: Dataset, chosen: str, model: Architecture
) -> Dataset | float:
    """The share or the images that `validation` means. `data` is what `given` was opened as."""
    if validation is None or isinstance(validation, int | float):
        return in_range("validation", validation or 0.0, 0.0, LARGEST_SHARE)
    if isinstance(validation, str) and split_named(validation):
        if not isinstance(given, str | os.PathLike):
            raise CapsxError(
                f"validation={validation!r} names a split, but the data is open already. Give "
                f"validation=capsx.dataset(..., split={validation!r}), or a Path for a folder."
            )
        check_validation_split(validation, data, "train", chosen)
        return _opened_like(data, given, validation)
    if isinstance(validation, str | os.PathLike):
        return _opened_like(data, validation, "validation")
    return as_dataset(validation, "validation", model)


def _opened_like(data: Dataset, name: str | os.PathLike[str], split: str) -> Dataset:
    """With the task of the training images, which a new model does not have yet."""
    return dataset(name, split=split, task=task_to_read(name, data))


def _new_to(model: Architecture, validation: Dataset) -> Dataset:
    """The validation images that no earlier training has shown to the model."""
    pixel_range = getattr(model.preprocessing, "pixel_range", None)  # a user's callable has none
    seen = seen_flags(
        model, View(in_pixel_range(validation, pixel_range), None, model.preprocessing)
    )
    if seen is None:
        return validation
    if seen.all():
        raise CapsxError(
            f"An earlier training showed {model.name} all the validation images, so a figure on "
            "them would flatter it. Give new images as validation=, or none."
        )
    return without_shared(validation, seen, "validation")


def _take_over(model: Architecture, path: Path) -> dict[str, Tensor]:
    """Copy a stored run into `model`, and return its optimiser's state."""
    stored, optimiser_state = checkpoint.read(path)
    changed = [key for key, value in stored.blueprint.items() if model.blueprint.get(key) != value]
    if changed:
        raise DifferentRun.because(f"the model in {path} has another {listed(changed)}")
    model.load_state_dict(stored.state_dict())
    model.classes, model.preprocessing = stored.classes, stored.preprocessing
    model.history, model.seen_images, model.task = stored.history, stored.seen_images, stored.task
    return optimiser_state
