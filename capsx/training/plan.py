"""The one start of a training, for `capsx.train`, the command and a benchmark.

It decides which images are held out, what the recipe is, and how a stored run goes on.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsx import registry
from capsx.api.models import check_size, make_blueprint
from capsx.core import Architecture, CapsxError, CapsxWarning, Dataset
from capsx.data.scaling import in_pixel_range, on_own_scale
from capsx.data.splits.even_parts import classes_present
from capsx.data.splits.names import split_named
from capsx.data.splits.sampling import hold_out
from capsx.data.splits.splitter import overlap
from capsx.data.views import View
from capsx.training.recipes import UNRECORDED_SETTINGS, Recipe, make_recipe, network_options
from capsx.training.trainer import Trainer

#: The share of the training images on which an epoch or thresholds are chosen, if no others are given.
CHOOSING_SHARE = 0.1
LARGEST_SHARE = 0.9


@dataclass
class Splits:
    """The images that a training learns from, and those that it is measured on after each epoch.

    The first get the pixel range that fits them alone. The model stores it, and reads others in it.
    """

    training: Dataset
    validation: Dataset | None = None

    def __post_init__(self) -> None:
        self.training = on_own_scale(self.training)

    @classmethod
    def of(cls, data: Dataset, validation: Dataset | float) -> "Splits":
        """`validation` is other images, or the share of `data` to hold out, which may be 0."""
        if isinstance(validation, Dataset):
            return cls(data, apart_from([data], validation, "validation"))
        return cls(*hold_out(data, validation, seed=0)) if validation else cls(data)

    @cached_property
    def with_validation(self) -> "Splits":
        """These splits, with a share held out if they have no validation images."""
        return Splits.of(self.training, CHOOSING_SHARE) if self.validation is None else self


def apart_from(learnt: Sequence[Dataset], other: Dataset, role: str) -> Dataset:
    """The images of `other`, the user's own split, that share no group or picture with `learnt`."""
    shared = [
        overlap(part, in_pixel_range(other, part.preprocessing.pixel_range)) for part in learnt
    ]
    return without_shared(other, np.any(shared, axis=0), role)


def without_shared(other: Dataset, shared: np.ndarray, role: str) -> Dataset:
    """Set apart the images that the model learns from, saying so, or refuse if none remain."""
    if shared.all():
        raise CapsxError(
            f"The {role} data gives the training images again, or their copies or groups, so a "
            "figure on it would flatter the model. Give other images; or give data without that "
            "split, and hold a share out with validation=0.1."
        )
    if not shared.any():
        return other
    message = (
        f"{shared.sum():,} of the {len(other):,} {role} images share a group or a picture with the "
        "training images, and are set apart."
    )
    warnings.warn(message, CapsxWarning, stacklevel=1)
    return View(other, torch.from_numpy(np.flatnonzero(~shared)))


@dataclass(frozen=True)
class TrainingPlan:
    """What to build, and how to train it."""

    blueprint: dict[str, Any]
    recipe_name: str
    #: Those that the user gave, which go on top of the named recipe.
    settings: dict[str, Any]
    recipe: Recipe
    splits: Splits


def plan_training(
    architecture: str,
    splits: Splits,
    preset: str | None,
    router: str | None,
    recipe_name: str,
    settings: dict[str, Any],
) -> TrainingPlan:
    """Check all that a training is given, before anything is allocated."""
    data = splits.training
    blueprint, _ = plan_network(architecture, data, preset, router, recipe_name, settings)
    plugin = registry.load("architecture", blueprint["architecture"])
    recipe, splits = choose_recipe(plugin, splits, recipe_name, settings)
    return TrainingPlan(blueprint, recipe_name, settings, recipe, splits)


def plan_network(
    architecture: str,
    data: Dataset,
    preset: str | None,
    router: str | None,
    recipe_name: str,
    settings: dict[str, Any],
) -> tuple[dict[str, Any], Recipe]:
    """A blueprint that fits in memory, and the recipe for all of `data`. It divides nothing."""
    check_labels(data)
    options = network_options(recipe_name, architecture)
    shape, num_classes = data.preprocessing.shape, len(data.classes)
    blueprint = make_blueprint(architecture, shape, num_classes, preset, router, **options)
    plugin = registry.load("architecture", blueprint["architecture"])
    recipe = make_recipe(recipe_name, plugin, data, **settings)
    check_size(blueprint, recipe.batch_size)
    return blueprint, recipe


def check_labels(data: Dataset) -> None:
    """Refuse data from which no class can be learnt."""
    data.require_labels("Training")
    data.task.checked_labels(data.labels.cpu(), len(data.classes))
    if len(data) and not classes_present(data).any():
        raise CapsxError(f"No image of {data.name} has any class, so there is nothing to learn.")


def choose_recipe(
    architecture: Any, splits: Splits, recipe_name: str, settings: Mapping[str, Any]
) -> tuple[Recipe, Splits]:
    """The recipe for a class or a model, and the splits that it needs.

    The default epochs and balance come from the images that are left to learn from.
    """
    planned = make_recipe(recipe_name, architecture, splits.training, **settings)
    if planned.chosen_on_validation(splits.training.task):
        splits = splits.with_validation
    recipe = make_recipe(recipe_name, architecture, splits.training, **settings)
    if isinstance(architecture, Architecture) and architecture.decoder is None:
        if not recipe.epochs:
            raise CapsxError("With epochs=0 only the decoder trains, and this model has none.")
        recipe = replace(recipe, decoder_epochs=0)
    return recipe, splits


def start_training(
    model: Architecture,
    splits: Splits,
    recipe_name: str,
    settings: Mapping[str, Any],
    seed: int,
    optimiser_state: Mapping[str, Tensor] | None = None,
) -> Trainer:
    """A trainer that is ready to advance. With `optimiser_state`, the model's own run goes on."""
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise CapsxError(
            "The model has no weights to train. A wrapped one is trained before it is wrapped."
        )
    if optimiser_state is not None:
        settings = {**settings, **_defaults_of_older_run(model, settings)}
    recipe, splits = choose_recipe(model, splits, recipe_name, settings)
    trainer = Trainer(model, splits.training, splits.validation, recipe, seed)
    if optimiser_state is None:
        trainer.start()
    else:
        trainer.resume(optimiser_state)
    return trainer


def check_validation_split(name: str, data: Dataset, split: str, chosen: str) -> None:
    """Refuse to validate on the split `name`, if it cannot serve a training on `split`.

    `chosen` is what the validation images decide, if anything.
    """
    if data.unsplit:
        raise CapsxError(f"{data.name} has no splits. Hold a share out with validation=0.1.")
    if chosen and split_named(name) in ("test", split_named(split)):
        raise CapsxError(
            f"{chosen.capitalize()} cannot be chosen on the {split_named(name)} split, since a "
            "score on it would flatter the model. Hold a share out with validation=0.1."
        )


def _defaults_of_older_run(model: Architecture, settings: Mapping[str, Any]) -> dict[str, Any]:
    """A run that began before a setting existed goes on without it, unless that is asked for."""
    recorded = model.history.get("settings", {})
    return {
        name: value
        for name, value in UNRECORDED_SETTINGS.items()
        if name not in recorded and settings.get(name) is None
    }
