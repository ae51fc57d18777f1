"""Telling a folder's masks from its images, and finding the image of each."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from capsx.core.errors import CapsxError
from capsx.data.folders.tree import Folder, list_folder, only_says_images
from capsx.data.formats.kinds import is_image
from capsx.data.masks.names import (
    mentions_masks,
    only_says_masks,
    owner_names,
    plain_name,
    plain_place,
)
from capsx.data.masks.reading import looks_like_mask

_SAMPLE = 5
Pairs = list[tuple[Path, Path]]


@dataclass
class Masks:
    """Each image's masks, the files among them that have no image, and what to tell the user."""

    of_image: dict[Path, list[Path]] = field(default_factory=dict)
    unused: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, pairs: Pairs, files: Iterable[Path]) -> None:
        for image, mask in pairs:
            self.of_image.setdefault(image, []).append(mask)
        paired = {mask for _, mask in pairs}
        self.unused += [file for file in files if file not in paired]


def take_masks(tree: Folder, given: Path | None = None) -> Masks:
    """Remove the masks from the tree. If a folder of them is given, images get only its masks."""
    masks = Masks()
    for folder in tree.walk():
        for inner in folder.subfolders:
            if given and inner.path.resolve() == given.resolve():
                folder.entries.remove(inner)
        _take_mask_folders(folder, masks)
    _take_named_masks(tree, masks)
    _take_twins(tree, masks)
    if given:
        if not given.is_dir():
            raise CapsxError(f"There is no folder of masks at {given}.")
        others = [mask for files in masks.of_image.values() for mask in files]
        masks = Masks(unused=masks.unused + others)
    for place in [given] if given else _neighbours(tree.path):
        outside = list_folder(place)
        pairs = _Images(tree, tree.walk()).pair(outside, by_name_alone=True)
        if pairs or given:
            masks.add(pairs, outside.files())
            masks.notes.append(f"The masks are in {place}.")
            break
    return masks


def masks_in(folder: Path, images: Sequence[Path]) -> list[list[Path]]:
    """Each image's masks in a folder, by their names. The images may be from anywhere."""
    wanted = [Path(os.path.abspath(image)) for image in images]
    known = set(wanted)
    homes = []
    for home in dict.fromkeys(image.parent for image in wanted):
        # With its neighbours known, an image does not get the masks of one that is named like it.
        files = (file for file in sorted(home.iterdir()) if is_image(file))
        entries = [file for file in files if file in known or not mentions_masks(file.stem)]
        homes.append(Folder(home, [*entries], []))
    found = _Images(Folder(Path(wanted[0].anchor), [], []), homes)
    pairs = found.pair(list_folder(Path(os.path.abspath(folder))), by_name_alone=True)
    masks = Masks()
    masks.add([(image, mask) for image, mask in pairs if mask not in known], [])
    return [masks.of_image.get(image, []) for image in wanted]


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
                name = plain_name(image.stem)
                self.by_place[place, name].append(image)
                for start in range(1, len(place) + 1):
                    self.by_end[place[start:], name].append(image)

    def pair(self, masks: Folder, within: tuple[str, ...] = (), *, by_name_alone: bool) -> Pairs:
        """(image, mask) where the folders mirror each other, or else where one image fits."""
        pairs = []
        for folder in masks.walk():
            place = within + plain_place(folder.path, masks.path)
            for mask in folder.loose_images:
                for name in (plain_name(mask.stem), *owner_names(mask.stem)):
                    images = self.by_place.get((place, name), [])
                    if not images and by_name_alone:
                        images = self.by_end.get((place, name), [])
                    if len(images) > 1:
                        images = [image for image in images if image.stem == mask.stem]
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
    named = [file for file in files if mentions_masks(file.stem)]
    if not named:
        return [], []
    by_name: dict[str, list[Path]] = defaultdict(list)
    for file in files:
        by_name[plain_name(file.stem)].append(file)
    owners: dict[Path, Path] = {}
    for mask in sorted(named, key=lambda file: len(file.name)):  # an owner is settled first
        fitting = (file for name in owner_names(mask.stem) for file in by_name.get(name, ()))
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
        jpegs = {file.stem: file for file in files if file.suffix.lower() in (".jpg", ".jpeg")}
        pairs += [(jpegs[file.stem], file) for file in files if jpegs.get(file.stem, file) != file]
    if pairs and _masks_of_photographs(pairs):
        masks.notes.append(f"{pairs[0][1].name} is the mask of {pairs[0][0].name}, and so on.")
        _remove(tree, masks, pairs, [])


def _remove(tree: Folder, masks: Masks, pairs: Pairs, orphans: list[Path]) -> None:
    masks.add(pairs, orphans)
    taken = {*orphans, *(mask for _, mask in pairs)}
    for folder in tree.walk() if taken else ():
        folder.entries = [entry for entry in folder.entries if entry not in taken]
