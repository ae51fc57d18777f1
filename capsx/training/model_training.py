"""From names to trained checkpoints, one per seed or fold, with their curves."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from capsx import api
from capsx.api.models import construct
from capsx.core import CapsxWarning, Dataset
from capsx.data.matching import for_model
from capsx.data.splits import held_out
from capsx.runtime.devices import choose_device
from capsx.stats.accuracy import AccuracySummary
from capsx.training.accuracy import summarise_accuracy
from capsx.training.fold_training import FoldTraining, Pooled, TrainedFold, check_fold_outputs
from capsx.training.plan import plan_training
from capsx.training.recipes import check_settings
from capsx.training.saving import check_destination
from capsx.training.train import train


@dataclass
class Trained:
    path: Path
    seconds: float
    summary: AccuracySummary
    measured_on: str
    curves: Path | None

    @property
    def accuracy(self) -> float:
        return self.summary.accuracy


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
    folds: int | None = None,
    resume: bool = False,
    device: str = "auto",
    **settings: Any,
) -> Iterator[Trained | TrainedFold | Pooled]:
    """With several seeds, `dr.safetensors` becomes `dr-seed0.safetensors` and so on.

    With `folds`, each of those becomes `dr-fold1.safetensors` and so on.
    """
    settings = {name: value for name, value in settings.items() if value is not None}
    check_settings(recipe, settings)
    choose_device(device)
    out, keep_best = out.expanduser(), bool(settings.get("keep_best"))
    paths = {
        seed: out.with_stem(f"{out.stem}-seed{seed}") if len(seeds) > 1 else out for seed in seeds
    }
    is_watched = bool(validation) or keep_best
    for path in paths.values():
        if folds is None:
            check_destination(path)
        else:
            check_fold_outputs(path, folds, is_watched)
    if folds is None and (len(seeds) > 1 or is_watched):
        from capsx.training.curves import check_curves

        check_curves(out.with_name(f"{out.stem}-curves"))

    def open_split(name: str) -> Dataset:
        return api.dataset(
            dataset, root, name, limit=limit, image_size=image_size, pixel_range=pixel_range
        )

    data = open_split(split)
    watched = held_out.read_validation(validation, data, split, keep_best, open_split)
    plan = plan_training(
        architecture, data, preset=preset, router=router, recipe=recipe, **settings
    )
    fit: Callable[..., list[dict[str, Any]]] = partial(
        train, recipe=recipe, resume=resume, device=device, **settings
    )
    if folds is not None:
        source = {"split": split, "limit": limit}
        training = FoldTraining(data, folds, watched, keep_best, source)
        for seed, path in paths.items():
            yield from training.run(plan.blueprint, fit, seed, path)
        return

    parts = held_out.divide(data, watched, keep_best, open_split)
    histories = {}
    for seed, path in paths.items():
        model = construct(plan.blueprint, seed)
        histories[seed] = fit(
            model, parts.training, seed=seed, validation=parts.validation, out=path
        )
        curves = None
        if len(seeds) > 1 or parts.validation is not None:
            from capsx.training.curves import write_curves

            curves = write_curves(histories, out.with_name(f"{out.stem}-curves"))
        summary = summarise_accuracy(model, for_model(parts.scored, model))
        for warning in filter(
            None, [summary.chance_warning(path.name), summary.warning(path.name)]
        ):
            warnings.warn(warning, CapsxWarning, stacklevel=1)
        yield Trained(path, model.history["seconds"], summary, parts.description, curves)
