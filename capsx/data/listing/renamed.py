"""Paths that begin with a folder which has since been renamed or left off."""

import os
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

from capsx.core.errors import CapsxError
from capsx.data.listing.finder import ImageFinder, Parts, path_parts
from capsx.data.listing.headings import mentions_masks
from capsx.data.splits.names import split_mentioned

_SAMPLE = 50


def under_renamed_folder(
    written: Sequence[str], finder: ImageFinder, is_mask: bool = False, is_one_class: bool = False
) -> dict[str, str]:
    """The file of each path, if all share a top folder that is gone and one other takes its place.

    The whole column decides, since the end of a single path may fit any file of that name.
    """
    paths = {cell: path_parts(cell) for cell in written if cell}
    if not paths or any(map(finder.knows, list(paths)[:_SAMPLE])):
        return {}
    levels = zip(*(parts[:-1] for parts in paths.values()), strict=False)
    shared = [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]
    for depth in range(1, len(shared) + 1):
        old = tuple(shared[:depth])
        if is_one_class and all(len(parts) == depth + 1 for parts in paths.values()):
            break  # the folder may be the class's, and other classes have files of these names
        found = {cell: finder.ending_with(parts[depth:]) for cell, parts in paths.items()}
        tops = {cell: _by_top(files, len(paths[cell]) - depth) for cell, files in found.items()}
        counts = Counter(top for by_top in tops.values() for top in by_top)
        fitting = [
            top
            for top, count in counts.items()
            if 2 * count > len(paths) and _may_replace(top, old, finder, is_mask)
        ]
        if len(fitting) > 1:
            first, second = (os.path.join(finder.root, *top) for top in fitting[:2])
            raise CapsxError(
                f"its paths begin with {'/'.join(old)}, which could now be {first} or {second}. "
                "Name the folder with images=."
            )
        if fitting:
            return {
                cell: os.path.join(finder.root, *by_top[fitting[0]])
                for cell, by_top in tops.items()
                if fitting[0] in by_top
            }
    return {}


def _by_top(files: list[Parts], length: int) -> dict[Parts, Parts]:
    """By what comes before their last `length` parts. An a.png beside an a.jpg settles nothing."""
    counts = Counter(file[:-length] for file in files)
    return {file[:-length]: file for file in files if counts[file[:-length]] == 1}


def _may_replace(new: Parts, old: Parts, finder: ImageFinder, is_mask: bool) -> bool:
    """A folder of masks, or of another split, has files of the same names that are not meant."""
    if os.path.isdir(os.path.join(finder.root, *old)):
        return False
    holds_masks = any(map(mentions_masks, new))
    if holds_masks != any(map(mentions_masks, old)) and holds_masks != is_mask:
        return False
    was, now = _splits(old), _splits(new or (os.path.basename(finder.root),))
    return was <= now or (finder.root_was_named and not now)


def _splits(folders: Parts) -> set[str | None]:
    return set(map(split_mentioned, folders)) - {None}
