"""capsx train"""

import statistics
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from capsx.cli import options

if TYPE_CHECKING:
    from capsx.stats.accuracy import AccuracySummary

_NOTHING_HELD_OUT = (
    "No image was held out, so there is no accuracy to give. For one, add --validation 0.2, or "
    "--folds 5."
)


def train(
    out: Annotated[Path, Option(help="The checkpoint to write.")],
    architecture: Annotated[
        str | None,
        Option(
            help="A registered name, as dr:types=16. [default: dr, signal or volume, by the data]"
        ),
    ] = None,
    dataset: options.DatasetName = "digits",
    data_root: options.DataRoot = None,
    split: Annotated[str, Option(help="The split to train on.")] = "train",
    limit: Annotated[int | None, Option(help="Use at most this many images of each split.")] = None,
    image_size: options.ImageSize = None,
    preset: Annotated[str | None, Option(help="compact or paper. [default: compact]")] = None,
    router: Annotated[str | None, Option(help="[default: the architecture's own]")] = None,
    recipe: Annotated[str, Option(help="compact, caps-cam or ranking.")] = "compact",
    epochs: Annotated[int | None, Option(help="[default: the recipe's]")] = None,
    decoder_epochs: Annotated[int | None, Option(help="Then train the decoder alone.")] = None,
    batch_size: Annotated[int | None, Option(help="[default: the recipe's]")] = None,
    lr: Annotated[float | None, Option(help="The learning rate. [default: the recipe's]")] = None,
    weight_decay: Annotated[float | None, Option(help="[default: the recipe's]")] = None,
    augment: Annotated[str | None, Option(help="Any of shift,crop,flip; or none.")] = None,
    validation: Annotated[
        str | None, Option(help="Measure after each epoch: a share to hold out (0.1), or a split.")
    ] = None,
    precision: Annotated[
        str | None, Option(help="float32, bf16, or auto: bf16 where the hardware has it.")
    ] = None,
    seeds: Annotated[
        str | None, Option(help="Train one model per seed, as 0,1,2 or 0-9, and draw their curves.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from --out if it exists.")] = False,
    device: options.Device = "auto",
    seed: options.Seed = 0,
    pixel_range: options.PixelRange = None,
    folds: Annotated[
        int | None, Option(help="Cross-validate: train this many models, and score out of fold.")
    ] = None,
    standardise: Annotated[
        bool | None, Option(help="Standardise the input inside the model. [default: the recipe's]")
    ] = None,
    balance: Annotated[
        bool | None, Option(help="Balance uneven classes. [default: the recipe's]")
    ] = None,
    keep_best: Annotated[
        bool, Option("--keep-best", help="Keep the epoch that does best on validation images.")
    ] = False,
    task: options.TaskName = None,
) -> None:
    """Train a capsule network and save it."""
    from capsx.training.fold_training import Pooled, TrainedFold
    from capsx.training.model_training import train_models

    finished = []
    try:
        for trained in train_models(
            architecture,
            dataset,
            out,
            options.seed_list(seeds) if seeds else [seed],
            root=data_root,
            split=split,
            limit=limit,
            image_size=image_size,
            pixel_range=pixel_range,
            task=task,
            preset=preset,
            router=router,
            recipe=recipe,
            validation=validation,
            folds=folds,
            resume=resume,
            device=device,
            epochs=epochs,
            decoder_epochs=decoder_epochs,
            batch_size=batch_size,
            lr=lr,
            weight_decay=weight_decay,
            augment=augment,
            precision=precision,
            standardise=standardise,
            balance=balance,
            keep_best=keep_best or None,
        ):
            if isinstance(trained, Pooled):
                print(*trained.duplicates.lines(), sep="\n")
                print(f"Duplicates: {trained.duplicates_file}")
                print(f"Out-of-fold scores: {trained.scores}")
                print(_spread(trained.folds, "folds"))
            else:
                print(f"Saved {trained.path} after {trained.seconds:.0f} s of training.")
            if trained.summary is None:
                print(_NOTHING_HELD_OUT, flush=True)
            else:
                figures = replace(trained.summary, definition="")  # it is said once, below
                print(f"{figures} on {trained.measured_on}.", flush=True)
            if not isinstance(trained, TrainedFold):
                finished.append(trained)
    except KeyboardInterrupt:
        print("Interrupted. Add --resume to go on from the last checkpoint.", file=sys.stderr)
        sys.exit(130)
    summaries = [each.summary for each in finished if each.summary is not None]
    if len(summaries) > 1:
        print(_spread(summaries, "seeds"))
    if summaries and summaries[0].definition:
        print(summaries[0].definition)
    for curves in dict.fromkeys(each.curves for each in finished if each.curves):
        print(f"Curves: {curves}")


def _spread(summaries: Sequence["AccuracySummary"], runs: str) -> str:
    """The mean and the sample's standard deviation."""
    from capsx.stats.task_figures import FIGURES

    def spread(values: list[float], form: str) -> str:
        return f"{statistics.mean(values):{form}} ± {statistics.stdev(values):{form}}"

    plain = spread([each.accuracy for each in summaries], ".2%")
    balanced = spread([each.balanced_accuracy for each in summaries], ".2%")
    parts = [f"{plain} (balanced accuracy {balanced})"]
    for name, figure in FIGURES.items():
        if all(name in each.figures for each in summaries):
            values = [each.figures[name].value for each in summaries]
            parts.append(f"{figure.words} {spread(values, figure.form)}")
    return f"Over {len(summaries)} {runs}: {'; '.join(parts)}."
