"""The names that people give to masks, and to folders of them."""

import re
import unicodedata
from pathlib import Path

from capsx.data.folders.tree import only_says_images
from capsx.data.splits.names import split_named

_WORD = (
    r"(?:masks?|segmentations?|segm?|segs|gts?|ground[\s_-]?truths?|labels?|labelst[rs]|annotations?|anno"
    r"|trimaps?)"
)
_MASK_WORD = re.compile(rf"(?:(?<![a-z]){_WORD}|(?-i:(?<=[a-z])Masks?))(?![a-z])", re.IGNORECASE)
_IMAGE_WORD = re.compile(r"(?<![a-z])(?:images?|imgs?|png|jpe?g|tiff?|bmp)(?![a-z])")
_SEPARATORS = re.compile(r"[\s_.-]+")


def mentions_masks(name: str) -> bool:
    return bool(_MASK_WORD.search(name))


def only_says_masks(name: str) -> bool:
    """True of "masks" and "ground_truth", but not of "with_mask"."""
    return bool(_MASK_WORD.fullmatch(name))


def plain_name(name: str) -> str:
    """What an image's name shares with its mask's: "Img-07" gives "07"."""
    words = _IMAGE_WORD.sub("", unicodedata.normalize("NFC", name).casefold())
    return _SEPARATORS.sub("_", words).strip("_")


def plain_place(folder: Path, top: Path) -> tuple[str, ...]:
    """The way down to a folder, as it would read in a mirror: "Training/images" gives "train"."""
    parts = folder.relative_to(top).parts
    telling = (part for part in parts if not (only_says_images(part) or only_says_masks(part)))
    return tuple(split_named(part) or plain_name(part) for part in telling)


def owner_names(mask_name: str) -> list[str]:
    """The plain names of what a mask may belong to, likeliest first; none if it is not so named.

    >>> owner_names("scan_mask_1"), owner_names("mask_07"), owner_names("07_lung_seg")
    (['scan', 'scan_1'], ['07'], ['07_lung', '07'])
    """
    names = []
    for word in reversed(list(_MASK_WORD.finditer(mask_name))):
        before, after = plain_name(mask_name[: word.start()]), plain_name(mask_name[word.end() :])
        shorter, _, last_word = before.rpartition("_")
        whole = f"{before}_{after}".strip("_")
        names += [before or whole, whole]
        if shorter and last_word.isalpha():
            names.append(shorter)
    return list(dict.fromkeys(names))
