"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from capsx.core.errors import CapsxError
from capsx.core.seeds import LARGEST_SEED, check_seed


class Format(StrEnum):
    png = "png"
    pdf = "pdf"
    svg = "svg"


class TaskChoice(StrEnum):
    multiclass = "multiclass"
    multilabel = "multilabel"
    ordinal = "ordinal"


TaskName = Annotated[
    TaskChoice | None,
    Option(help="Whether an image has one class, several, or a grade. [default: the model's]"),
]
PaperFormat = Annotated[
    Format, Option(help="With pdf or svg, every figure is also written to paper/figures/.")
]
Model = Annotated[
    str,
    Argument(help="A checkpoint, an ONNX file, file.py:factory, or the path of a set of folds."),
]
ModelOrFolds = Annotated[
    list[str],
    Argument(
        help="A checkpoint, an ONNX file or file.py:factory; or all folds, or the --out that named them."
    ),
]
Weights = Annotated[Path | None, Option(help="Weights for a file.py:factory model.")]
OutFolder = Annotated[Path, Option(help="The folder to write to.")]
DatasetName = Annotated[
    str,
    Option(help="A registered name or a path, with any options, as bearings/:window=2048."),
]
Labelled = Annotated[
    bool,
    Option("--labelled/--unlabelled", help="With no labels, the predicted classes are scored."),
]
Masks = Annotated[
    Path | None, Option(help="A folder of masks, matched to the images by name or by number.")
]
ImagePaths = Annotated[
    list[Path] | None, Argument(help="Files of images, signals or volumes, or folders of them.")
]
Split = Annotated[str | None, Option(help="Of the data set. [default: test]")]
StudiedSplit = Annotated[
    str | None,
    Option(help="Of the data set. [default: test, or the folds' own]"),
]
IncludeSeen = Annotated[
    bool,
    Option("--include-seen", help="Score images that the model has seen too, which flatters it."),
]
Duplicates = Annotated[bool, Option(help="Search for pictures that occur twice.")]
Invert = Annotated[
    bool, Option("--invert", help="Swap dark and light, as for a scan of ink on paper.")
]
DataRoot = Annotated[
    Path | None, Option(help="Where a named data set's files are. [default: $CAPSX_DATA_ROOT]")
]
ImageSize = Annotated[
    str | None, Option(help="Resize the images, as 32 or 40x56; volumes as 32x48x32.")
]
PixelRange = Annotated[
    str | None, Option(help="The stored values that are black and white, as 0..4095.")
]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Seed = Annotated[int, Option(min=0, max=LARGEST_SEED, help="Fixes all that is random.")]


def seed_list(text: str) -> list[int]:
    """Reads `0,1,2` and `0-9`."""
    seeds: list[int] = []
    for part in text.split(","):
        first, _, last = (bound.strip() for bound in part.partition("-"))
        last = last or first
        if not (first.isdecimal() and last.isdecimal() and 0 <= int(last) - int(first) < 1000):
            raise CapsxError(f"Cannot read the seeds {text!r}. Write them as 0,1,2 or 0-9.")
        seeds += range(int(first), check_seed(int(last)) + 1)
    return list(dict.fromkeys(seeds))
