"""A listing, or a folder with one listing for each split, as a data set."""

import os
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from capsx.core.errors import CapsxError, CapsxWarning
from capsx.core.tasks.multilabel import Multilabel
from capsx.data.class_names import StatedClasses, chosen_classes, left_out_note
from capsx.data.file_dataset import FileDataset
from capsx.data.file_opening import open_files
from capsx.data.folders.tree import is_hidden
from capsx.data.image_dataset import ordered_classes
from capsx.data.labels.marks import MULTILABEL_ADVICE, classes_of_sets, label_rows
from capsx.data.listing.class_masks import by_class, of_kept_classes, present_names
from capsx.data.listing.entries import ListedImage, Listing, ListingOptions, read_entries
from capsx.data.listing.finder import ImageFinder
from capsx.data.listing.labels import LITERAL_ADVICE
from capsx.data.listing.recognising import has_labels, images_named
from capsx.data.listing.workbook import SUFFIXES as WORKBOOK_SUFFIXES
from capsx.data.masks.pairing import masks_in, masks_of
from capsx.data.splits.names import choose_split, split_mentioned, split_named, split_notes
from capsx.data.summary import is_document


def read_listing(path: Path, split: str, options: ListingOptions) -> FileDataset:
    """The images of one split, with the classes of all."""
    is_folder = path.is_dir()
    finder = ImageFinder(path if is_folder else path.parent, options.images, options.series)
    files = listings_per_split(path) if is_folder else sibling_listings(path)
    file = files[choose_split(files, split, path) or split] if is_folder else path
    file_split = next((name for name in files if files[name] == file), None)
    listing = _read_images(file, options, finder, file_split)
    entries, notes = listing.entries, [listing.note]
    has_split_column = entries[0].split is not None
    others: dict[str, Listing] = {}
    if is_folder or not has_split_column:
        others = _read_others(files, file, options, finder, notes)
    related = [entry._replace(split=name) for name in others for entry in others[name].entries]

    if is_folder and (len(files) > 1 or not has_split_column):
        _check_split_column(entries, file_split)
        kept = [entry._replace(split=file_split) for entry in entries]
        entries, related, present = kept + related, [], set(files)
    else:
        present = {entry.split for entry in entries if entry.split}
        chosen = choose_split(present, split, file)
        kept = [entry for entry in entries if entry.split == chosen]
    notes += split_notes(present, split) + _check_repeats(entries)
    if related:
        names = " and ".join(files[name].name for name in others)
        notes.append(f"Its classes are shared with {names}; give the folder to use them as splits.")
        _warn_of_overlap(entries, related)

    everything = entries + related
    listed = {file for entry in everything for file in (entry.path, entry.mask) if file}
    listed.update(str(file) for entry in everything for file in entry.shown or ())
    if options.multilabel:
        classes, class_of = _multilabel_classes(everything, options, notes)
    else:
        classes, class_of = _classes(everything, listing.one_hot_classes, options)
        notes += left_out_note({entry.label for entry in entries}.difference(class_of))
        kept, entries, everything = (
            [each._replace(label=class_of[each.label]) for each in rows if each.label in class_of]
            for rows in (kept, entries, everything)
        )
    if not kept:
        raise CapsxError(f"The {split} split of {path} has no images of those classes.")
    if {"-1", "0", "1"} <= set(classes):
        notes.append("The label -1, which often means unknown, is a class of its own.")
    training = [entry for entry in everything if entry.split == "train"] or entries
    data = open_files(
        [(Path(entry.path), entry.label) for entry in kept],
        [] if options.multilabel else classes,
        [Path(entry.path) for entry in training],
        [[Path(entry.mask)] for entry in kept if entry.mask],
    )
    if options.multilabel:
        sets = [entry.label_set for entry in kept if entry.label_set]
        data.labelled, data.task = True, Multilabel()
        data.labels = label_rows(sets, classes, class_of)
    if kept and kept[0].group is not None:
        data.groups = [entry.group or "" for entry in kept]
    data.classes = classes  # as it is, since its type tells whether the user stated the order
    data.unsplit, data.notes = len(present) < 2, notes
    data.split_sizes = dict(Counter(entry.split for entry in entries if entry.split))
    shown = [entry.shown or {} for entry in kept]
    if options.masks:
        found = masks_in(options.masks, [Path(os.path.abspath(each.path)) for each in everything])
        images = [Path(os.path.abspath(entry.path)) for entry in kept]
        masks = masks_of(images, found, options.masks)
        data.set_masks(masks)
        shown = [
            dict.fromkeys(files, present_names(entry.label_set))
            for entry, files in zip(kept, masks or (), strict=False)
        ]
        data.notes = [*notes, *found.notes]
        listed.update(str(mask) for masks in found.of_image.values() for mask in masks)
    if options.multilabel and any(shown):
        data.set_masks([of_kept_classes(each, class_of) for each in shown])
        data.class_masks = [by_class(each, classes, class_of) for each in shown]
    data.passed_over = finder.left_out(listed)
    return data


def _read_images(
    file: Path, options: ListingOptions, finder: ImageFinder, file_split: str | None
) -> Listing:
    """With several labels an image may have a row for each, and those become one entry."""
    listing = read_entries(file, options, finder, file_split)
    if not options.multilabel:
        return listing
    images: dict[tuple[str, str | None], ListedImage] = {}
    for entry in listing.entries:
        first = images.setdefault((entry.path, entry.split), entry._replace(shown={}))
        assert first.label_set and entry.label_set and first.shown is not None
        if entry.mask:
            first.shown.setdefault(Path(entry.mask), set()).update(present_names(entry.label_set))
        joined = first.label_set.joined(entry.label_set)
        if joined is None or first.group != entry.group:
            fault = "other labels" if joined is None else "another group"
            raise CapsxError(
                f"{entry.place}: {entry.path} has {fault} at {first.place}. Make them agree."
            )
        images[entry.path, entry.split] = first._replace(label_set=joined)
    note = listing.note
    if len(images) < len(listing.entries):
        note += f" Its {len(listing.entries):,} rows are joined, to give one for each image."
    return listing._replace(entries=list(images.values()), note=note)


def _multilabel_classes(
    entries: list[ListedImage], options: ListingOptions, notes: list[str]
) -> tuple[list[str], dict[str, str]]:
    sets = [entry.label_set for entry in entries if entry.label_set]
    classes, class_of = classes_of_sets(sets, options.class_names, notes)
    if not options.literal_labels:
        firsts: dict[str, ListedImage] = {}
        for entry, label_set in zip(entries, sets, strict=True):
            for name in label_set.marks:
                if name not in firsts:
                    firsts[name] = entry._replace(label=name)
        _check_spellings(list(firsts.values()), class_of if options.class_names else None)
    return classes, class_of


def _classes(
    entries: list[ListedImage], one_hot: list[str], options: ListingOptions
) -> tuple[list[str], dict[str, str]]:
    """The classes in their order, and the class of each label that is not left out."""
    labels = one_hot + ordered_classes({entry.label for entry in entries}.difference(one_hot))
    wanted = options.class_names
    class_of = chosen_classes(labels, wanted or labels)
    if not options.literal_labels:
        _check_spellings(entries, class_of if wanted else None)
    is_stated = labels == one_hot and options.zero_row is None
    return wanted or (StatedClasses(labels) if is_stated else labels), class_of


def _read_others(
    files: dict[str, Path],
    own: Path,
    options: ListingOptions,
    finder: ImageFinder,
    notes: list[str],
) -> dict[str, Listing]:
    """The other splits' listings. One that cannot be used, as for having no labels, is noted."""
    others = {}
    for split, file in files.items():
        if file != own:
            try:
                others[split] = _read_images(file, options, finder, split)
            except CapsxError as error:
                notes.append(f"{file.name} is not used: {error}")
    return others


def _check_split_column(entries: list[ListedImage], file_split: str | None) -> None:
    for entry in entries:
        if entry.split not in (None, file_split):
            raise CapsxError(
                f"{entry.place} is marked {entry.split} in the listing of the {file_split} split. "
                "Give that listing by its path to follow the column, or write split_column=false."
            )


def _check_repeats(entries: list[ListedImage]) -> list[str]:
    """Refuse an image with two labels or in two splits. Plain repeats are kept, with a note."""
    firsts: dict[str, ListedImage] = {}
    repeats = []
    for entry in entries:
        first = firsts.setdefault(entry.path, entry)
        if first is entry:
            continue
        advice = ""
        if first.label != entry.label:
            advice = f" {MULTILABEL_ADVICE}"
            fault = f"is labelled {entry.label!r} here and {first.label!r}"
        elif first.split != entry.split:
            fault = f"is in the {entry.split} split here and in the {first.split} split"
        else:
            repeats.append(entry)
            continue
        raise CapsxError(f"{entry.place}: {entry.path} {fault} at {first.place}. Keep one.{advice}")
    if not repeats:
        return []
    return [f"Rows that repeat an image are kept: {len(repeats):,}, first at {repeats[0].place}."]


def _warn_of_overlap(entries: list[ListedImage], related: list[ListedImage]) -> None:
    paths = {entry.path for entry in entries}
    shared = [entry for entry in related if entry.path in paths]
    if shared:
        message = (
            f"Images are listed in two splits: {len(shared):,}, such as {shared[0].path} at "
            f"{shared[0].place}."
        )
        warnings.warn(message, CapsxWarning, stacklevel=2)


def _check_spellings(entries: list[ListedImage], chosen: Collection[str] | None) -> None:
    """Refuse "Cat" beside "cat", and 01 beside 1. "A" and "a" may well be two letters.

    Where some labels are `chosen`, it only matters that no other spelling of one is left out.
    """
    spellings: dict[str, str] = {}
    for entry in entries:
        label = entry.label
        if label.isdecimal():
            key, difference = label.lstrip("0"), "leading zeros"
        elif len(label) > 1:
            key = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
            difference = "case, width or a full stop"
        else:
            continue
        first = spellings.setdefault(key, label)
        if first != label and (chosen is None or (first in chosen) != (label in chosen)):
            is_case = label.casefold() == first.casefold()
            advice = ", or list each class once with classes=" if is_case else ""
            raise CapsxError(
                f"{entry.place}: the label {label!r} differs from {first!r} only in "
                f"{difference}. Spell a class one way{advice}. {LITERAL_ADVICE}"
            )


def listings_per_split(folder: Path) -> dict[str, Path]:
    """The listings that stand for a folder: those named for a split, and for nothing else."""
    files = [path for path in sorted(folder.iterdir()) if path.is_file() and not is_hidden(path)]
    named = [path for path in files if split_named(path.stem)]
    tables = [path for path in named if path.suffix.lower() in (".csv", ".tsv")]
    if not tables and not _has_class_folders_per_split(folder):
        others = [path for path in named if has_labels(path)]
        tables = [path for path in others if path.suffix.lower() == ".txt"]
        tables = tables or [path for path in others if _may_stand_for_folder(path)]
    found: dict[str, Path] = {}
    for path in tables:
        split = split_named(path.stem) or ""
        if found.setdefault(split, path) != path:
            raise CapsxError(
                f"Both {found[split]} and {path.name} list the {split} split. Give one by its path."
            )
    return found


def sibling_listings(file: Path) -> dict[str, Path]:
    """By split, `file` and the listings whose names differ from its own only in the split."""
    own = split_mentioned(file.stem)
    if own is None:
        return {}
    found = {own: file}
    for path in sorted(file.parent.glob(f"*{file.suffix}")):
        split = split_mentioned(path.stem)
        is_alike = path.suffix == file.suffix and path.is_file()
        if split and is_alike and _other_words(path) == _other_words(file):
            found.setdefault(split, path)
    return found


def _other_words(file: Path) -> list[str]:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_]|^\.", file.stem)
    return [word for word in words if not split_named(word)]


def _has_class_folders_per_split(folder: Path) -> bool:
    splits = (path for path in folder.iterdir() if path.is_dir() and split_named(path.name))
    return any(path.is_dir() for split in splits for path in split.iterdir())


def _may_stand_for_folder(file: Path) -> bool:
    """A train.json or a train.py that mentions images is no table of them."""
    return file.suffix.lower() in WORKBOOK_SUFFIXES or (
        not is_document(file) and bool(images_named(file))
    )
