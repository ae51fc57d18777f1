"""Saying what a data set was found to hold."""

import logging
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from capsx.core.axes import input_noun
from capsx.core.dataset import Dataset
from capsx.core.errors import CapsxWarning
from capsx.core.preprocessing import Preprocessing
from capsx.data.file_dataset import FileDataset
from capsx.data.signals.signal import hertz
from capsx.data.splits.groups import group_name
from capsx.data.views import underlying
from capsx.drawing.words import counted

_MOST_CLASSES, _MOST_KINDS = 12, 5
#: Files of these kinds lie beside most data sets, and are no images.
_DOCUMENTS = {
    *(".txt", ".md", ".rst", ".pdf", ".html", ".doc", ".docx", ".xls", ".xlsx", ".csv", ".tsv"),
    *(".json", ".xml", ".yaml", ".yml", ".toml", ".ini", ".db", ".log", ".py", ".ipynb", ".sh"),
    *(".cache", ".pt", ".pth", ".safetensors"),
}
_NOTICES = ("README", "LICENSE", "LICENCE")


def announce(data: Dataset, split: str) -> None:
    """Log the summary, which every command shows. Warn if what was passed over may be images."""
    logger = logging.getLogger("capsx")
    if logger.isEnabledFor(logging.INFO):
        for line in summary(data, split):
            logger.info(line)
    doubtful = [file for file in data.passed_over if not is_document(Path(file))]
    if doubtful:
        message = f"{data.name}: these files are not used: {by_kind(doubtful)}."
        warnings.warn(message, CapsxWarning, stacklevel=3)


def summary(data: Dataset, split: str) -> list[str]:
    """A line on the images, then one on how they were read if there is anything to say."""
    noun = input_noun(data.preprocessing.num_axes)
    masks = "with masks" if _has_masks(data) else "no masks"
    images = (
        f"{data.name}{'' if data.unsplit else f', {split} split'}: {len(data):,} "
        f"{_kind(data.preprocessing)}, {masks}, {_classes_of(data)}."
    )

    reading = list(data.notes)
    if len(data.split_sizes) > 1:
        sizes = ", ".join(f"{name} ({size:,})" for name, size in data.split_sizes.items())
        reading.insert(0, f"Splits: {sizes}.")
    reading += _task_notes(data, noun) if data.labelled else []
    if data.groups is not None:
        reading.append(
            f"The {noun}s are in {counted(len(set(map(group_name, data.groups))), 'group')}."
        )
    if data.passed_over:
        reading.append(f"Passed over: {by_kind(data.passed_over)}.")
    return [images, "  " + " ".join(reading)] if reading else [images]


def _kind(preprocessing: Preprocessing) -> str:
    channels, size = preprocessing.channels, preprocessing.size
    if len(size) == 1:
        rate = f" at {hertz(preprocessing.sample_rate)}" if preprocessing.sample_rate else ""
        return f"signals of {counted(channels, 'channel')} and {size[0]:,} samples{rate}"
    colour = {1: "grey", 3: "colour"}.get(channels, f"{channels}-channel")
    return f"{colour} {input_noun(len(size))}s at {' x '.join(map(str, size))}"


def _has_masks(data: Dataset) -> bool:
    """Of image files, the first may lack the mask that others have."""
    rows = range(len(data) if isinstance(underlying(data), FileDataset) else 1)
    return any(data.original_mask(index) is not None for index in rows)


def _classes_of(data: Dataset) -> str:
    if not data.labelled:
        return "with no labels"
    counts = data.task.present(data.labels, len(data.classes)).sum(dim=0).tolist()
    classes = [f"{name} ({count:,})" for name, count in zip(data.classes, counts, strict=True)]
    if len(classes) > _MOST_CLASSES:
        classes[_MOST_CLASSES:] = [f"and more, all with {min(counts):,} to {max(counts):,} images"]
    return f"in {len(data.classes)} classes: {', '.join(classes)}"


def _task_notes(data: Dataset, noun: str) -> list[str]:
    """Nothing, for one label from classes that have no order."""
    notes = []
    if grades := data.task.grades(data.classes):
        order = [name for _, name in sorted(zip(grades, data.classes, strict=True))]
        notes.append(f"The grades are, one step apart: {' < '.join(order)}.")
    sizes = data.task.present(data.labels, len(data.classes)).sum(dim=1)
    known = data.task.known(data.labels, len(data.classes))
    if (sizes != 1).any():
        several, none = int((sizes > 1).sum()), int(((sizes == 0) & known.all(dim=1)).sum())
        notes.append(f"Several classes: {counted(several, noun)}. No class: {none:,}.")
    if not known.all():
        notes.append(f"Unknown: {int((~known).sum()):,} of {known.numel():,} labels.")
    return notes


def is_document(file: Path) -> bool:
    return file.suffix.lower() in _DOCUMENTS or file.name.upper() in _NOTICES


def by_kind(files: Sequence[str]) -> str:
    """Such as "README.md, 3 .psd files (a.psd and others)"."""
    counts = Counter(Path(file).suffix.lower() for file in files)
    examples = {Path(file).suffix.lower(): Path(file).name for file in reversed(files)}
    parts = []
    for suffix, count in counts.most_common(_MOST_KINDS):
        several = f"{count:,} {suffix or 'suffixless'} files ({examples[suffix]} and others)"
        parts.append(several if count > 1 else examples[suffix])
    if len(counts) > _MOST_KINDS:
        parts.append(f"and more, {len(files):,} in all")
    return ", ".join(parts)
