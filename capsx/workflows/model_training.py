"""From names to trained checkpoints, one per seed, with their curves."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from capsx import api
from capsx.api.models import construct
from capsx.core import CapsxError, CapsxWarning, Dataset
from capsx.data.matching import for_model
from capsx.data.sampling import hold_out
from capsx.data.splits import split_named
from capsx.runtime.devices import choose_device
from capsx.training.accuracy import assess, warn_near_chance
from capsx.training.planning import plan_training
from capsx.training.recipes import check_settings
from capsx.training.saving import check_destination
from capsx.training.train import train


@dataclass
class Trained:
    path: Path
    seconds: float
    accuracy: float
    measured_on: str
    curves: Path | None


def train_models(
    architecture: str,
    dataset: str,
    out: Path,
    seeds: Sequence[int],
    *,
    root: Path | None = None,
    split: str = "train",
    limit: int | None = None,
    image_size: str | None = None,
    pixel_range: str | None = None,
    preset: str | None = None,
    router: str | None = None,
    recipe: str = "compact",
    validation: str | None = None,
    resume: bool = False,
    device: str = "auto",
    **settings: Any,
) -> Iterator[Trained]:
    """With several seeds, `dr.safetensors` becomes `dr-seed0.safetensors` and so on."""
    check_settings(recipe, settings)
    choose_device(device)
    out = out.expanduser()
    paths = {
        seed: check_destination(out.with_stem(f"{out.stem}-seed{seed}") if len(seeds) > 1 else out)
        for seed in seeds
    }
    if len(seeds) > 1 or validation:
        from capsx.report.learning import check_curves

        check_curves(out.with_name(f"{out.stem}-curves"))

    def open_split(name: str) -> Dataset:
        return api.dataset(
            dataset, root, name, limit=limit, image_size=image_size, pixel_range=pixel_range
        )

    data = open_split(split)
    data, validation_data, test_data, description = _held_out(data, validation, open_split)
    plan = plan_training(
        architecture, data, preset=preset, router=router, recipe=recipe, **settings
    )
    histories = {}
    for seed, path in paths.items():
        model = construct(plan.blueprint, seed)
        histories[seed] = train(
            model,
            data,
            seed=seed,
            recipe=recipe,
            validation=validation_data,
            out=path,
            resume=resume,
            device=device,
            **settings,
        )
        curves = None
        if len(seeds) > 1 or validation_data is not None:
            from capsx.report.learning import write_curves

            curves = write_curves(histories, out.with_name(f"{out.stem}-curves"))
        accuracy = assess(model, for_model(test_data, model))["accuracy"]
        warn_near_chance(accuracy, model.num_classes, test_data.top_k, path.name)
        yield Trained(path, model.history["seconds"], accuracy, description, curves)


def _held_out(
    data: Dataset, validation: str | None, open_split: Callable[[str], Dataset]
) -> tuple[Dataset, Dataset | None, Dataset, str]:
    """The images to train on, to watch after each epoch, and to measure at the end (described)."""
    validation_data = None
    if validation and split_named(validation):
        if data.unsplit:
            raise CapsxError(f"{data.name} has no splits. Hold a share out with validation=0.1.")
        validation_data = open_split(validation)
    elif validation:
        try:
            share = float(validation)
        except ValueError:
            share = -1
        if not 0 <= share <= 0.9:
            raise CapsxError(
                f"The value of validation= is a share up to 0.9 or a split's name, got {validation!r}."
            )
        if share:
            data, validation_data = hold_out(data, share, seed=0)
    if not data.unsplit:
        try:
            test_data = open_split("test")
            return data, validation_data, test_data, f"{len(test_data):,} test images"
        except CapsxError as error:
            warnings.warn(f"The test split cannot be used. {error}", CapsxWarning, stacklevel=1)
    if validation_data is not None:
        return data, validation_data, validation_data, f"{len(validation_data):,} validation images"
    advice = "none were held out, so add validation=0.1 for a fair figure"
    return data, None, data, f"the {len(data):,} training images; {advice}"
