"""capsx train"""

import statistics
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from capsx.cli import options
from capsx.cli.flags import with_flags


def train(
    out: Annotated[Path, Option(help="The checkpoint to write.")],
    architecture: Annotated[str, Option(help="A registered name, as dr or dr:types=16.")] = "dr",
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
) -> None:
    """Train a capsule network and save it."""
    from capsx.workflows.model_training import train_models

    accuracies = []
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
            preset=preset,
            router=router,
            recipe=recipe,
            validation=validation,
            resume=resume,
            device=device,
            epochs=epochs,
            decoder_epochs=decoder_epochs,
            batch_size=batch_size,
            lr=lr,
            weight_decay=weight_decay,
            augment=augment,
            precision=precision,
        ):
            print(f"Saved {trained.path} after {trained.seconds:.0f} s of training.")
            print(
                f"Accuracy: {trained.accuracy:.2%} on {with_flags(trained.measured_on)}.",
                flush=True,
            )
            accuracies.append(trained.accuracy)
    except KeyboardInterrupt:
        print("Interrupted. Add --resume to go on from the last checkpoint.", file=sys.stderr)
        sys.exit(130)
    if len(accuracies) > 1:
        mean, deviation = statistics.mean(accuracies), statistics.stdev(accuracies)
        print(f"Over {len(accuracies)} seeds: {mean:.2%} ± {deviation:.2%}.")
    if trained.curves:
        print(f"Curves: {trained.curves}")
