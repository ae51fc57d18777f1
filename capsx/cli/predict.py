"""capsx predict"""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from capsx.cli import options
from capsx.cli.flags import with_flags
from capsx.core.errors import CapsxError, CapsxWarning

if TYPE_CHECKING:
    from capsx.api.predicting import Predictions

_MOST_CLASSES_SHOWN = 20


def predict(
    model: options.Model,
    out: Annotated[Path, Option(help="The CSV file to write.")],
    images: options.ImagePaths = None,
    dataset: Annotated[
        str | None, Option(help="A data set instead: a name, or a folder, .npz or listing.")
    ] = None,
    data_root: options.DataRoot = None,
    split: options.StudiedSplit = None,
    task: options.TaskName = None,
    labelled: options.Labelled = True,
    limit: Annotated[int | None, Option(help="At most this many of the data set's images.")] = None,
    invert: options.Invert = False,
    weights: options.Weights = None,
    device: options.Device = "auto",
    seed: options.Seed = 0,
    pixel_range: options.PixelRange = None,
    include_seen: Annotated[
        bool, Option("--include-seen", help="Count the model's training images in the accuracy.")
    ] = False,
) -> None:
    """Write each image's predicted class and scores to a CSV file."""
    if bool(images) == (dataset is not None):
        raise CapsxError("Give either image files and folders, or --dataset.")
    if images and task is not None:
        raise CapsxError("--task says what a --dataset's labels mean. Files get the model's task.")
    if images and (split is not None or limit is not None):
        raise CapsxError("--split and --limit choose among the images of a --dataset.")

    from capsx.api import predicting
    from capsx.api.signal_files import name_signals
    from capsx.core.axes import input_noun
    from capsx.core.options import Spec
    from capsx.data.folders.file_finding import FileFinder
    from capsx.data.pixel_range import as_pixel_range
    from capsx.loading import load_model, load_model_for
    from capsx.study.opening import open_for_command

    scale = as_pixel_range(pixel_range)
    given: Any
    if dataset is not None:
        predicting.check_destination(out, [model, Spec.parse_path(dataset).name])
        reading = {"root": data_root, "pixel_range": scale, "labelled": labelled, "task": task}
        opened, given = open_for_command(
            model, weights, device, dataset, invert, split=split, limit=limit, seed=seed, **reading
        )
        scale = None
    elif images and name_signals(images):
        predicting.check_destination(out, [model, *_files_of(images)])
        opened, given = load_model(model, weights, device), images
    else:
        given = FileFinder().find_all(images or [])
        predicting.check_destination(out, [model, *(file.path for file in given)])
        opened = load_model_for(given, model, weights, device, scale, invert)
    found = predicting.predict(
        opened, given, invert=invert, pixel_range=scale, include_seen=include_seen
    )
    found.save(out)
    name = opened.members[0].name if found.folds is not None else opened.name
    _show(found, name, input_noun(opened.num_axes))
    print(f"Wrote {out}")


def _files_of(paths: list[Path]) -> list[Path]:
    from capsx.core.options import Spec
    from capsx.data.signals.files import recordings_below

    named = [Path(Spec.parse_path(str(path)).name).expanduser() for path in paths]
    inner = [file for path in named if path.is_dir() for file in recordings_below(path)[0]]
    return [*named, *inner]


def _show(found: "Predictions", model_name: str, noun: str) -> None:
    from capsx.api.marking import UNFINISHED, seen_sentence

    print(f"{noun.capitalize()}s: {len(found):,}")
    if found.scoring_note:
        print(found.scoring_note)
    given = found.task.predicted_classes(found.scores)
    counts = [(found.classes[index], int(each)) for index, each in enumerate(given.sum(0)) if each]
    if len(counts) <= _MOST_CLASSES_SHOWN:
        for name, count in counts:
            print(f"Predicted as {name}: {count:,}")
    if without := int((~given.any(dim=1)).sum()):
        print(f"With no predicted class: {without:,}")
    if found.seen is not None or found.labels is None:  # otherwise the accuracy says it
        print(seen_sentence(found.seen))
    if found.unfinished:
        print(UNFINISHED)
    try:
        accuracy = found.accuracy
    except CapsxError as refusal:  # the predictions stand without it
        print(with_flags(str(refusal)))
        return
    if accuracy:
        print(accuracy)
        if warning := accuracy.warning(model_name) or accuracy.chance_warning(model_name):
            warnings.warn(warning, CapsxWarning, stacklevel=1)
