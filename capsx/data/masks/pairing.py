"""Telling a folder's masks from its images, and finding the image of each."""

import os
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from capsx.core.errors import CapsxError, CapsxWarning
from capsx.data.folders.tree import Folder, is_hidden, list_folder, only_says_images
from capsx.data.formats.kinds import is_image, stem_of
from capsx.data.masks.names import (
    mentions_masks,
    only_says_masks,
    owner_names,
    plain_name,
    plain_place,
)
from capsx.data.masks.numbering import (
    Pairs,
    UnclearMatch,
    check_start,
    names_below,
    pairs_by_number,
)
from capsx.data.masks.reading import looks_like_mask

_SAMPLE = 5


@dataclass
class Masks:
    """Each image's masks, the files among them that have no image, and what to tell the user."""

    of_image: dict[Path, list[Path]] = field(default_factory=dict)
    unused: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: Why some masks were not paired. It is an error for whoever needs an image that has none.
    doubt: str | None = None

    def add(self, pairs: Pairs, files: Iterable[Path]) -> None:
        for image, mask in pairs:
            self.of_image.setdefault(image, []).append(mask)
        paired = {mask for _, mask in pairs}
        self.unused += [file for file in files if file not in paired]

    def of_each(self, images: Sequence[Path]) -> list[list[Path]]:
        if self.doubt and not all(image in self.of_image for image in images):
            raise CapsxError(
                f"It is unclear which mask is whose: {self.doubt}. Name each mask after its image, "
                "in folders that mirror the images', and move away any that has no image."
            )
        return [self.of_image.get(image, []) for image in images]


def take_masks(tree: Folder, given: Path | None = None) -> Masks:
    """Remove the masks from the tree. If a folder of them is given, images get only its masks."""
    if given and not given.is_dir():
        raise CapsxError(f"There is no folder of masks at {given}.")
    masks = Masks()
    for folder in tree.walk():
        for inner in folder.subfolders:
            if given and inner.path.resolve() == given.resolve():
                folder.entries.remove(inner)
        _take_mask_folders(folder, masks)
    _take_named_masks(tree, masks)
    _take_twins(tree, masks)
    if given:
        others = [*masks.unused, *(mask for files in masks.of_image.values() for mask in files)]
        masks = _masks_given(given, tree, list(tree.walk()))
        masks.unused += _not_below(given, others)
        return masks
    for place in _neighbours(tree.path):
        outside = list_folder(place)
        if pairs := _Images(tree, tree.walk()).pair(outside, by_name_alone=True):
            masks.add(pairs, outside.files())
            masks.notes.append(f"The masks are in {place}.")
            break
    return _unless_shifted(masks, tree)


def masks_in(folder: Path, images: Sequence[Path]) -> Masks:
    """The masks in a folder, for images that may be from anywhere and have absolute paths."""
    if not folder.is_dir():
        raise CapsxError(f"There is no folder of masks at {folder}.")
    known = set(images)
    homes = []
    for home in dict.fromkeys(image.parent for image in images):
        # With its neighbours known, an image does not get the masks of one that is named like it.
        files = (
            file
            for file in sorted(home.iterdir())
            if file in known or (is_image(file) and not is_hidden(file))
        )
        entries = [file for file in files if file in known or not mentions_masks(stem_of(file))]
        homes.append(Folder(home, [*entries], []))
    common = Path(os.path.commonpath([home.path for home in homes]))
    top = Folder(Path(common.anchor), [], [])
    return _masks_given(Path(os.path.abspath(folder)), top, homes, common)


def masks_of(images: list[Path], found: Masks, place: Path | bool) -> list[list[Path]] | None:
    """Each image's mask files; None if there are none. `place` is their folder, if it was given."""
    files = found.of_each(images)
    bare = [image for image, masks in zip(images, files, strict=True) if not masks]
    if len(bare) == len(images) and isinstance(place, Path):
        raise CapsxError(f"{place} has no mask for any of the images, such as {bare[0]}.")
    if bare and found.of_image:
        warnings.warn(
            f"{len(bare):,} of {len(images):,} images have no mask, such as {bare[0]}. "
            "Localisation leaves them out.",
            CapsxWarning,
            stacklevel=2,
        )
    return None if len(bare) == len(images) else files


def _masks_given(
    place: Path, top: Folder, homes: Sequence[Folder], common: Path | None = None
) -> Masks:
    """By name, or else by number. Numbers are read in the paths below `common`, or else `top`."""
    outside, common = list_folder(place), common or top.path
    images = [image for home in homes for image in home.loose_images]
    # The images may lie in the masks' folder too.
    own = {home.path.resolve(): {image.name for image in home.loose_images} for home in homes}
    for folder in outside.walk():
        names = own.get(folder.path.resolve(), ())
        folder.entries = [entry for entry in folder.entries if not _is_among(entry, names)]
    files = list(outside.images())
    by_name = _Images(top, homes).pair(outside, by_name_alone=True)
    image_names, mask_names = names_below(common, images), names_below(place, files)
    is_complete = len({image for image, _ in by_name}) == len(images)
    pairs: Pairs = []  # none is kept if all may be off by one
    masks = Masks(notes=[f"The masks are in {place}."])
    try:
        are_bare_numbers = not all(mask_names[mask].words for _, mask in by_name)
        check_start(image_names, mask_names, in_a_tie=are_bare_numbers and not is_complete)
        pairs = by_name
        if not is_complete and len(pairs) < len(files):
            by_number = pairs_by_number(image_names, mask_names)
            if disputed := set(by_name).difference(by_number):
                raise UnclearMatch(f"{min(disputed)[1]} fits by its name, but not by its numbers")
            pairs = by_number
            image, mask = pairs[-1]
            masks.notes.append(f"They are matched by number, as {mask.name} is to {image.name}.")
    except UnclearMatch as doubt:
        masks.doubt = str(doubt)
    masks.add(pairs, outside.files())
    return masks


def _is_among(entry: Path | Folder, names: Collection[str]) -> bool:
    return isinstance(entry, Path) and entry.name in names


def _not_below(place: Path, files: Iterable[Path]) -> list[Path]:
    real = place.resolve()
    return [file for file in files if not file.parent.resolve().is_relative_to(real)]


def _unless_shifted(masks: Masks, tree: Folder) -> Masks:
    """Masks that are left over may show that the others are paired with their images' neighbours."""
    if not masks.unused or not masks.of_image:
        return masks
    files = [*masks.unused, *(mask for each in masks.of_image.values() for mask in each)]
    top = Path(os.path.commonpath([os.path.abspath(file.parent) for file in files]))
    mask_names = names_below(top, (Path(os.path.abspath(file)) for file in files))
    try:
        check_start(names_below(tree.path, tree.images()), mask_names, in_a_tie=False)
    except UnclearMatch as doubt:
        return Masks(unused=files, doubt=str(doubt))
    return masks


def _neighbours(root: Path) -> list[Path]:
    """Folders of masks beside the data set's own."""
    root = root.absolute()
    places = [root.parent / f"{root.name}{end}" for end in ("_masks", "-masks")]
    if only_says_images(root.name):
        places += [path for path in sorted(root.parent.iterdir()) if only_says_masks(path.name)]
    return [place for place in places if place.is_dir()]


class _Images:
    """Images, found by their place below `top` and their name."""

    def __init__(self, top: Folder, folders: Iterable[Folder]) -> None:
        self.by_place: dict[tuple[tuple[str, ...], str], list[Path]] = defaultdict(list)
        self.by_end: dict[tuple[tuple[str, ...], str], list[Path]] = defaultdict(list)
        for folder in folders:
            place = plain_place(folder.path, top.path)
            for image in folder.loose_images:
                name = plain_name(stem_of(image))
                self.by_place[place, name].append(image)
                for start in range(1, len(place) + 1):
                    self.by_end[place[start:], name].append(image)

    def pair(self, masks: Folder, within: tuple[str, ...] = (), *, by_name_alone: bool) -> Pairs:
        """(image, mask) where the folders mirror each other, or else where one image fits."""
        pairs = []
        for folder in masks.walk():
            place = within + plain_place(folder.path, masks.path)
            for mask in folder.loose_images:
                for name in (plain_name(stem_of(mask)), *owner_names(stem_of(mask))):
                    images = self.by_place.get((place, name), [])
                    if not images and by_name_alone:
                        images = self.by_end.get((place, name), [])
                    if len(images) > 1:
                        images = [image for image in images if stem_of(image) == stem_of(mask)]
                    if len(images) == 1:
                        pairs.append((images[0], mask))
                        break
        return pairs


def _take_mask_folders(parent: Folder, masks: Masks) -> None:
    for folder in parent.image_folders:
        if mentions_masks(folder.name) and (pairs := _pairs_in(folder, parent)) is not None:
            masks.add(pairs, folder.files())
            parent.entries.remove(folder)
            if not masks.notes:
                masks.notes.append(f"Masks are in folders such as {folder.path}.")


def _pairs_in(folder: Folder, parent: Folder) -> Pairs | None:
    """None if the folder holds no masks, as with a class called "mask" or "with_mask"."""
    siblings = [
        other
        for other in parent.image_folders
        if other is not folder and not only_says_masks(other.name)
    ]
    beside_images = any(only_says_images(other.name) for other in siblings)
    if beside_images:
        siblings = [other for other in siblings if not mentions_masks(other.name)]
    images = _Images(parent, [parent, *(inner for other in siblings for inner in other.walk())])
    for name in filter(None, owner_names(folder.name)):  # train_masks mirrors train
        pairs = images.pair(folder, plain_place(Path(name), Path()), by_name_alone=True)
        if pairs and (folder.subfolders or _masks_of_photographs(pairs)):
            return pairs

    pairs = images.pair(folder, by_name_alone=beside_images)
    mirrors = {inner.name for inner in folder.subfolders} & {other.name for other in siblings}
    if only_says_masks(folder.name) and (beside_images or mirrors):
        return pairs
    if 2 * len(pairs) >= len(list(folder.images())):
        return pairs
    # Names prove nothing here, since two classes may both number their files from 1.
    pairs = images.pair(folder, by_name_alone=True)
    if pairs and _masks_of_photographs(pairs):
        return pairs
    photographs = (image for other in siblings for image in other.images())
    if only_says_masks(folder.name) and are_masks(folder.images(), photographs):
        raise CapsxError(
            f"{folder.path} seems to hold masks, but their names do not tell whose. Make it mirror "
            "the images' folders, or give masks=false if it is a class."
        )
    return None


def are_masks(files: Iterable[Path], images: Iterable[Path]) -> bool:
    """By their pixels, which tell only if the images do not look like masks too."""
    return all(map(looks_like_mask, islice(files, _SAMPLE))) and not all(
        map(looks_like_mask, islice(images, _SAMPLE))
    )


def _masks_of_photographs(pairs: Pairs) -> bool:
    return are_masks((mask for _, mask in pairs), (image for image, _ in pairs))


def _take_named_masks(tree: Folder, masks: Masks) -> None:
    """Such as x_mask.png beside x.png."""
    pairs, alone = [], []
    for folder in tree.walk():
        found, unpaired = _named_pairs(folder.loose_images)
        pairs += found
        alone += unpaired
    named = {*alone, *(mask for _, mask in pairs)}
    photographs = (image for image in tree.images() if image not in named)
    if len(alone) > len(pairs) and not are_masks(alone, photographs):
        masks.notes.append(
            f"Files named like masks that have no image beside them are read as images "
            f"({len(alone):,}, such as {alone[0].name})."
        )
        alone = []
    if pairs:
        masks.notes.append(f"Masks lie beside their images, as {pairs[0][1].name} does.")
    _remove(tree, masks, pairs, alone)


def _named_pairs(files: list[Path]) -> tuple[Pairs, list[Path]]:
    """Among one folder's files: (image, mask), and those named like masks that have no image."""
    named = [file for file in files if mentions_masks(stem_of(file))]
    if not named:
        return [], []
    by_name: dict[str, list[Path]] = defaultdict(list)
    for file in files:
        by_name[plain_name(stem_of(file))].append(file)
    owners: dict[Path, Path] = {}
    for mask in sorted(named, key=lambda file: len(file.name)):  # an owner is settled first
        fitting = (file for name in owner_names(stem_of(mask)) for file in by_name.get(name, ()))
        if owner := next((file for file in fitting if file not in owners), None):
            owners[mask] = owner
    images = set(owners.values())
    alone = [file for file in named if file not in owners and file not in images]
    return [(owners[mask], mask) for mask in named if mask in owners], alone


def _take_twins(tree: Folder, masks: Masks) -> None:
    """Such as x.png beside x.jpg, where the first looks like a mask."""
    pairs = []
    for folder in tree.walk():
        files = folder.loose_images
        jpegs = {stem_of(file): file for file in files if file.suffix.lower() in (".jpg", ".jpeg")}
        pairs += [
            (jpegs[stem_of(file)], file) for file in files if jpegs.get(stem_of(file), file) != file
        ]
    if pairs and _masks_of_photographs(pairs):
        masks.notes.append(f"{pairs[0][1].name} is the mask of {pairs[0][0].name}, and so on.")
        _remove(tree, masks, pairs, [])


def _remove(tree: Folder, masks: Masks, pairs: Pairs, orphans: list[Path]) -> None:
    masks.add(pairs, orphans)
    taken = {*orphans, *(mask for _, mask in pairs)}
    for folder in tree.walk() if taken else ():
        folder.entries = [entry for entry in folder.entries if entry not in taken]
