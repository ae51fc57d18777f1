"""Training from Python."""

import os
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from capsx.api.inputs import as_dataset
from capsx.core import Architecture, CapsxError, Dataset
from capsx.core.options import in_range
from capsx.core.seeds import check_seed
from capsx.data.splits.sampling import hold_out
from capsx.runtime.atomic_files import write_file
from capsx.runtime.devices import choose_device
from capsx.runtime.modes import check_model
from capsx.runtime.progress import progress_bar
from capsx.training import checkpoint
from capsx.training.images import TrainingImages
from capsx.training.recipes import UNRECORDED_SETTINGS, make_recipe
from capsx.training.saving import check_destination, keep_earlier, reserved
from capsx.training.trainer import Diverged, Trainer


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

    The model takes its class names, preprocessing and baseline colour from the data.

    Args:
        model: from `build` or `load`.
        data: from `dataset`, or any map-style data set of (image, label).
        epochs: by default the recipe's. With 0 and `decoder_epochs`, only the decoder trains.
        seed: for order and augmentation. The first weights are seeded by `build`.
        recipe: `compact`, `caps-cam` or `ranking`.
        validation: a share of `data` to hold out, or a data set, measured after each epoch.
        out: a checkpoint to write after each epoch and at least once a minute. An earlier
            checkpoint there is kept beside it, and any other file is refused.
        resume: go on from `out` if it exists.
        device: move the model there first.
        settings: `batch_size`, `lr`, `schedule`, `decay`, `weight_decay`, `decoder_epochs`,
            `augment` (such as `"shift,crop"`), `precision`, `standardise`, `balance` and
            `keep_best` (which needs `validation`), over the recipe's.

    Returns:
        For each epoch its `loss` and `accuracy`, and those on `validation` if that was given.

    Raises:
        CapsxError: if the data does not suit the model, or the loss stops being finite. The last
            good checkpoint is then kept.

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
    data = _checked_against(as_dataset(data), check_model(model))
    plan_with = partial(make_recipe, recipe, model, data, epochs=epochs, **settings)
    plan = plan_with()
    if isinstance(validation, int | float):
        share = in_range("validation", validation, 0.0, 0.9)
        data, validation = hold_out(data, share, seed=0) if share else (data, None)
    elif validation is not None:
        validation = as_dataset(validation)
    if plan.keep_best and validation is None:
        raise CapsxError(
            "keep_best= chooses an epoch on validation images. Hold some out with validation=0.1."
        )
    if device is not None:
        model.to(choose_device(device))

    with nullcontext() if out is None else reserved(out) as path:
        images = TrainingImages(data)
        has_checkpoint = resume and path is not None and path.exists()
        if path and has_checkpoint:
            optimiser_state = _take_over(model, path)
            plan = plan_with(**_defaults_of_older_run(model, settings))
            trainer = Trainer(model, images, plan, seed, validation)
            trainer.resume(optimiser_state)
        else:
            trainer = Trainer(model, images, plan, seed, validation)
            trainer.start()
        _run(trainer, path, has_checkpoint)
    model.eval()
    return model.history["epochs"]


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


def _defaults_of_older_run(model: Architecture, settings: dict[str, Any]) -> dict[str, Any]:
    """A run that began before a setting existed goes on without it, unless that is asked for."""
    recorded = model.history.get("settings", {})
    return {
        name: value
        for name, value in UNRECORDED_SETTINGS.items()
        if name not in recorded and settings.get(name) is None
    }


def _take_over(model: Architecture, path: Path) -> dict[str, Tensor]:
    """Copy a stored run into `model`, and return its optimiser's state."""
    stored, optimiser_state = checkpoint.read(path)
    changed = [key for key, value in stored.blueprint.items() if model.blueprint.get(key) != value]
    if changed:
        raise CapsxError(
            f"Cannot resume from {path}: its model has another {' and '.join(changed)}. Repeat the "
            "first command, or train to another file."
        )
    model.load_state_dict(stored.state_dict())
    model.classes, model.preprocessing = stored.classes, stored.preprocessing
    model.history = stored.history
    return optimiser_state
