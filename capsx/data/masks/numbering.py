"""Matching masks to images by the numbers in their names, as mask_3.png to Test_Image_3.png."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

from capsx.data.formats.kinds import stem_of
from capsx.data.masks.names import only_says_masks, plain_name, plain_place
from capsx.data.splits.names import split_named

#: (image, mask)
Pairs = list[tuple[Path, Path]]
#: More numbers in a name, as in a DICOM identifier, are compared only as a whole.
_MOST_NUMBERS = 8


class UnclearMatch(Exception):
    """Says why the names do not tell which mask is whose."""


class Name(NamedTuple):
    """What a file's path says, from the top of its folder down."""

    words: frozenset[str]
    numbers: tuple[int, ...]
    #: The word before each number, as "slice" in slice_3; empty where there is none.
    tags: tuple[str, ...]


Names = Mapping[Path, Name]


def names_below(top: Path, files: Iterable[Path]) -> dict[Path, Name]:
    return {file: _name(file, top) for file in files}


def _name(file: Path, top: Path) -> Name:
    stem = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", stem_of(file))  # as in TestImage3
    text = "/".join([*plain_place(file.parent, top), plain_name(stem)])
    words = re.findall(r"[^\W\d_]+", text)
    numbered = re.findall(r"([^\W\d_]*)[_(]*(\d+)", text)
    return Name(
        frozenset(split_named(word) or word for word in words if not only_says_masks(word)),
        tuple(int(number) for _, number in numbered),
        tuple("" if only_says_masks(tag) else tag for tag, _ in numbered),
    )


def pairs_by_number(images: Names, masks: Names) -> Pairs:
    """One mask to one image: they agree in their numbers, and in the words that both sides use.

    Raises:
        UnclearMatch: unless one side is used up, and no other reading fits as well.
    """
    images, masks = _with_equal_counts(images, masks)
    shared = _words_of(images) & _words_of(masks)
    of_images, of_masks = _by_key(images, shared), _by_key(masks, shared)
    pairs = []
    for key, its_masks in of_masks.items():
        if owners := of_images.get(key):
            if len(owners) > 1:
                raise UnclearMatch(f"{its_masks[0]} fits both {owners[0]} and {owners[1]}")
            if len(its_masks) > 1:
                raise UnclearMatch(f"both {its_masks[0]} and {its_masks[1]} fit {owners[0]}")
            pairs.append((owners[0], its_masks[0]))
    check_start(images, masks, in_a_tie=True)
    bare = images.keys() - {image for image, _ in pairs}
    orphans = masks.keys() - {mask for _, mask in pairs}
    if bare and orphans:
        raise UnclearMatch(f"{min(bare)} has no mask, while {min(orphans)} has no image")
    for image, mask in pairs:
        if not _may_agree(images[image], masks[mask]):
            raise UnclearMatch(f"{mask} has the numbers of {image}, but its words say otherwise")
        if masks[mask].words - shared != masks[pairs[0][1]].words - shared:
            raise UnclearMatch(f"{pairs[0][1]} and {mask} are not named alike")
    return pairs


def check_start(images: Names, masks: Names, in_a_tie: bool) -> None:
    """Refuse where only one side counts from 0, and moving it by one would pair more files.

    With `in_a_tie`, it is enough that as many would be paired.
    """
    shared = _words_of(images) & _words_of(masks)
    of_images, of_masks = _series(images, shared), _series(masks, shared)
    for key in (key for key in of_images if key in of_masks):
        for early, late in ((of_images[key], of_masks[key]), (of_masks[key], of_images[key])):
            if 0 in early and 0 not in late:
                gain = sum((number + 1 in late) - (number in late) for number in early)
                if gain > 0 or (in_a_tie and gain == 0):
                    raise UnclearMatch(
                        f"one side counts from 0 ({early[0]}) and the other from {min(late)} "
                        f"({late[min(late)]}), so every pair may be off by one. If they are right, "
                        "give number 0 both an image and a mask, which may be black"
                    )


def _series(names: Names, shared: frozenset[str]) -> dict[object, dict[int, Path]]:
    """The files that differ in only one number, by that number."""
    series: dict[object, dict[int, Path]] = defaultdict(dict)
    for file, (words, numbers, _) in names.items():
        for place, number in enumerate(numbers):
            series[words & shared, numbers[:place], numbers[place + 1 :]][number] = file
    return series


def _words_of(names: Names) -> frozenset[str]:
    return frozenset(word for name in names.values() for word in name.words)


def _by_key(names: Names, shared: frozenset[str]) -> dict[object, list[Path]]:
    files: dict[object, list[Path]] = defaultdict(list)
    for file, name in names.items():
        if name.numbers:
            files[name.words & shared, name.numbers].append(file)
    return files


def _may_agree(image: Name, mask: Name) -> bool:
    """False if they name other splits, or give their numbers in another order."""
    splits = [set(filter(split_named, name.words)) for name in (image, mask)]
    if all(splits) and splits[0] != splits[1]:
        return False
    tags = zip(image.tags, mask.tags, strict=True)
    return not any(tag and tag != own and tag in mask.tags for tag, own in tags)


def _with_equal_counts(images: Names, masks: Names) -> tuple[Names, Names]:
    """Where one side's names have more numbers, such as a date, only those that the other has."""
    counts = [
        {len(name.numbers) for name in side.values() if name.numbers} for side in (images, masks)
    ]
    if any(len(each) != 1 for each in counts) or counts[0] == counts[1]:
        return images, masks
    if min(counts[0]) > min(counts[1]):
        return _shortened(images, masks), masks
    return images, _shortened(masks, images)


def _shortened(longer: Names, shorter: Names) -> Names:
    """A number that never changes is dropped. Others go only if the rest then fit exactly."""
    rows = [name.numbers for name in longer.values() if name.numbers]
    wanted = [name.numbers for name in shorter.values() if name.numbers]
    if len(rows[0]) > _MOST_NUMBERS:
        return longer
    varying = {place for place, column in enumerate(zip(*rows, strict=True)) if len({*column}) > 1}
    choices = [
        places
        for places in combinations(range(len(rows[0])), len(wanted[0]))
        if varying <= set(places) or sorted(_taken(rows, places)) == sorted(wanted)
    ]
    choices = [places for places in choices if set(_taken(rows, places)) & set(wanted)]
    readings = {tuple(_taken(rows, places)) for places in choices}
    if len(readings) > 1:
        raise UnclearMatch(f"several of the numbers in names such as {min(longer)} would fit")
    if not readings:
        return longer
    return {
        file: Name(name.words, *_taken([name.numbers, name.tags], choices[0]))
        if name.numbers
        else name
        for file, name in longer.items()
    }


def _taken(rows: Collection[tuple[Any, ...]], places: Sequence[int]) -> list[tuple[Any, ...]]:
    return [tuple(row[place] for place in places) for row in rows]
