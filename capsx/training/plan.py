"""From names to a blueprint and a recipe that are known to fit in memory."""

from dataclasses import dataclass
from typing import Any

from capsx import registry
from capsx.api.models import check_size, make_blueprint
from capsx.core import Dataset
from capsx.training.recipes import Recipe, make_recipe, network_options


@dataclass(frozen=True)
class TrainingPlan:
    """What to build, and how to train it."""

    blueprint: dict[str, Any]
    recipe: Recipe


def plan_training(
    architecture: str,
    data: Dataset,
    *,
    preset: str | None = None,
    router: str | None = None,
    recipe: str = "compact",
    **settings: Any,
) -> TrainingPlan:
    """Check all that a training run is given, before anything is allocated."""
    options = network_options(recipe, architecture)
    shape, num_classes = data.preprocessing.shape, len(data.classes)
    blueprint = make_blueprint(architecture, shape, num_classes, preset, router, **options)
    plugin = registry.load("architecture", blueprint["architecture"])
    plan = TrainingPlan(blueprint, make_recipe(recipe, plugin, data, **settings))
    check_size(blueprint, plan.recipe.batch_size)
    return plan
