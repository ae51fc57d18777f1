"""Which of a mask's stored values mark the evidence."""

import numpy as np
from PIL import Image

from capsx.core.errors import CapsxError

#: Among small class numbers, this value says "ignore", as in Pascal VOC and Cityscapes.
_IGNORED, _HIGHEST_CLASS = 255, 63
#: With so many ignored pixels for each labelled one, the labels may be mere specks.
_MOST_IGNORED = 20


def marked_pixels(levels: np.ndarray, name: str) -> np.ndarray:
    """Bool, from one mask's values. `name` begins a sentence, as "The mask a.png" does."""
    marked: np.ndarray = np.nan_to_num(levels) != 0 if levels.dtype.kind == "f" else levels != 0
    if marked.all():
        raise CapsxError(
            f"{name} has no zero for the background, so it would mark every pixel. Save the "
            "background as 0, or use no masks with masks=false or mask_column=false."
        )
    if (levels > 0).any():
        marked &= levels > 0  # beside class numbers, -1 and -100 say "ignore"
    ignored = levels == _IGNORED
    if not ignored.any():
        return marked
    labelled = marked & ~ignored
    if not labelled.any() or levels.max(where=labelled, initial=0) > _HIGHEST_CLASS:
        return marked
    if ignored.sum() > _MOST_IGNORED * labelled.sum():
        raise CapsxError(
            f"{name} has small class numbers and far more pixels of {_IGNORED}, which may be the "
            "object or may mean 'ignore'. Save it with 0 and one other value."
        )
    return labelled


def without_ringing(levels: np.ndarray) -> np.ndarray:
    """Lossy compression leaves faint specks around the object."""
    return np.where(levels > levels.max() / 2, levels, 0)


def has_ringing(levels: np.ndarray) -> bool:
    """Whether its bytes are spread near black and near white, with none half way between."""
    if levels.dtype != np.uint8:
        return False
    present = np.array(Image.fromarray(levels).histogram()) > 0
    return bool(present[1:4].all() and present[252:].all() and not present[112:144].any())
