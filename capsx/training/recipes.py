"""Named ways to train."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from capsx import registry
from capsx.api.models import VOLUME_BATCH_SIZE
from capsx.core import CapsxError, Dataset, Task
from capsx.core.errors import unknown_name
from capsx.core.options import Spec, check_options, in_range, parameters_of
from capsx.training.augment import parse_augmentations
from capsx.training.images import is_uneven


@dataclass(frozen=True)
class Recipe:
    """Settings for Adam. `lr` is the peak of `one-cycle`, and the start of `decay`."""

    epochs: int
    batch_size: int = 64
    lr: float = 3e-3
    schedule: Literal["one-cycle", "decay"] = "one-cycle"
    decay: float = 1.0
    weight_decay: float = 0.0
    decoder_epochs: int = 0
    augment: str = "none"
    precision: Literal["auto", "float32", "bf16"] = "auto"
    #: The model standardises its input by the training images' mean and standard deviation.
    standardise: bool = False
    #: Every class is drawn equally often.
    balance: bool = False
    #: End with the weights of the epoch that had the best balanced accuracy on validation.
    keep_best: bool = False

    def __post_init__(self) -> None:
        in_range("epochs", self.epochs, 0, 100_000)
        in_range("decoder_epochs", self.decoder_epochs, 0 if self.epochs else 1, 100_000)
        in_range("batch_size", self.batch_size, 1, 65_536)
        in_range("lr", self.lr, 1e-12)
        in_range("decay", self.decay, 0.0, 1.0)
        in_range("weight_decay", self.weight_decay, 0.0)
        parse_augmentations(self.augment)
        if self.keep_best and not self.epochs:
            raise CapsxError("With epochs=0 only the decoder trains, so keep_best= has no choice.")

    def chosen_on_validation(self, task: Task) -> str:
        """What validation images decide, as "the epoch". If it is empty, they are only measured."""
        epoch = "the epoch" if self.keep_best else ""
        decision = task.chosen_on_validation if self.epochs else ""
        return " and ".join(filter(None, [epoch, decision and f"the {decision}"]))

    def rate(self, step: int, steps_per_epoch: int, epochs: int) -> float:
        """The learning rate at a step of a phase that lasts `epochs`."""
        if self.schedule == "decay":
            return self.lr * self.decay ** (step // steps_per_epoch)
        progress, rise = (step + 0.5) / (steps_per_epoch * epochs), 0.2
        if progress < rise:
            return self.lr * (0.04 + 0.96 * progress / rise)
        return self.lr * (1 + math.cos(math.pi * (progress - rise) / (1 - rise))) / 2


#: How a model was trained if its checkpoint is older than these settings.
UNRECORDED_SETTINGS = {"standardise": False, "balance": False, "keep_best": False}

RECIPES: dict[str, dict[str, Any]] = {
    "compact": {},
    "caps-cam": {"epochs": 60, "batch_size": 32, "lr": 1e-3, "schedule": "decay"},
    "ranking": {
        "epochs": 10,
        "batch_size": 100,
        "lr": 1e-3,
        "schedule": "decay",
        "decay": 0.9,
        "decoder_epochs": 20,
    },
}
_LEAST_STEPS, _MOST_EPOCHS = 600, 100
#: The ranking paper's network has LeakyReLU after both convolutions.
_NETWORK_OPTIONS: dict[str, dict[str, Any]] = {"ranking": {"leak": 0.01, "rectify_primary": True}}


def check_settings(name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that were really given, once they and the recipe's name are known to be good."""
    if name not in RECIPES:
        raise unknown_name("recipe", name, RECIPES)
    given = {key: value for key, value in settings.items() if value is not None}
    if isinstance(given.get("augment"), bool):
        given["augment"] = "shift,crop" if given["augment"] else "none"
    if isinstance(given.get("augment"), list | tuple):
        given["augment"] = ",".join(given["augment"])
    check_options(Recipe, {"epochs": 1, **given}, "training")
    Recipe(**{"epochs": 1, **given})
    return given


def make_recipe(name: str, architecture: Any, data: Dataset, **settings: Any) -> Recipe:
    """A named recipe for this architecture (a class or a model) and data, with `settings` on top."""
    given = check_settings(name, settings)
    # Unless told otherwise, see about 100,000 images.
    values = {"epochs": min(10, max(2, round(100_000 / len(data)))), **RECIPES[name]}
    if name == "compact":
        values["standardise"] = True
        present = data.task.present(data.labels.cpu(), len(data.classes))
        values["balance"] = "balance" not in given and is_uneven(present)
        if given.get("balance", values["balance"]):
            # Ten epochs of a few hundred uneven images are too few steps to learn the rarer class.
            values["epochs"] = max(values["epochs"], min(30, round(16_000 / len(data))))
        if data.preprocessing.num_axes != 2:
            values |= _for_signals_and_volumes(data, values["epochs"], given.get("batch_size"))
    values.update(data.recipe_changes.get(name, {}))
    values.update(architecture.recipe_changes.get(name, {}))
    values.update(given)
    if fixed := _fixed_standardising(architecture, values["epochs"]):
        values["standardise"], reason = fixed
        if given.get("standardise") not in (None, values["standardise"]):
            raise CapsxError(f"Leave standardise= out: {reason}.")
    return Recipe(**values)


def _for_signals_and_volumes(data: Dataset, epochs: int, batch_size: int | None) -> dict[str, int]:
    """Such sets are often so small that ten epochs would be a few dozen steps."""
    batch_size = batch_size or (VOLUME_BATCH_SIZE if data.preprocessing.num_axes == 3 else 32)
    wanted = math.ceil(_LEAST_STEPS / math.ceil(len(data) / batch_size))
    return {"batch_size": batch_size, "epochs": max(epochs, min(wanted, _MOST_EPOCHS))}


def _fixed_standardising(architecture: Any, epochs: int) -> tuple[bool, str] | None:
    """Whether the model standardises its input, and why, where no recipe can change that."""
    plugin = architecture if isinstance(architecture, type) else type(architecture)
    if architecture is not plugin:
        if architecture.input_statistics is not None:
            return True, "the model was trained on standardised input, and keeps its statistics"
        # Weights that came by `load_state_dict` have no history, but bring their baseline.
        baseline = architecture.baseline
        if architecture.history or (not baseline.is_meta and baseline.any()):
            return False, "the model was trained on input that was not standardised"
    if not vars(plugin).get("standardises_input"):
        return False, f"{plugin.__name__} prepares its images in its own way"
    if not epochs:
        return False, "with epochs=0 only the decoder trains"
    return None


def network_options(recipe: str, architecture: str) -> dict[str, Any]:
    """The options with which a recipe's paper built its network, where they apply."""
    spec = Spec.parse(architecture)
    accepted = parameters_of(registry.load("architecture", spec.name))
    wanted = _NETWORK_OPTIONS.get(recipe, {})
    return {k: v for k, v in wanted.items() if k in accepted and k not in spec.options}
