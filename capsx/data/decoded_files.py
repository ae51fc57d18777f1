"""What was made of image files, kept so that a command decodes each of them once.

An entry is found by the file's content. Its time and size would miss a quick rewrite.
"""

import hashlib
import os
from collections.abc import Callable, Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from capsx.data.formats.stored import StoredImage
from capsx.runtime.shelf import Shelf

_Value = TypeVar("_Value")
#: A file or a decoded image that is larger is read anew each time.
LARGEST_BYTES = 2**23

#: Images as they are stored, and masks at a bit for each pixel.
originals: Shelf[Any] = Shelf(384 * 2**20)
#: Images as a model's inputs.
inputs: Shelf[Any] = Shelf(256 * 2**20)


def content_key(file: Any) -> Hashable | None:
    """None for what is no file, or one that is large or unreadable. Reading it will say why."""
    if not isinstance(file, str | os.PathLike):
        return None
    path = Path(file)
    try:
        if not path.is_file() or path.stat().st_size > LARGEST_BYTES:
            return None
        return os.path.abspath(path), hashlib.sha256(path.read_bytes()).digest()
    except OSError:
        return None


def made_once(
    shelf: Shelf[Any],
    file: Any,
    how: Hashable,
    make: Callable[[], _Value],
    size_of: Callable[[_Value], int],
) -> _Value:
    """What `make` gives, which only the file and `how` may decide. Nobody may write in it."""
    if (content := content_key(file)) is None:
        return make()
    value: _Value | None = shelf.get((content, how))
    if value is None:
        value = make()
        # The file may have been rewritten while it was read.
        if size_of(value) <= LARGEST_BYTES and content_key(file) == content:
            shelf.put((content, how), value, size_of(value))
    return value


def compact(image: StoredImage) -> StoredImage:
    """A small image in read-only arrays of its own, with a grey picture's three channels as one."""
    values, alpha = image.values, image.alpha
    if values.nbytes > LARGEST_BYTES:
        return image
    first = values[..., 0]
    if all(np.array_equal(first, values[..., channel]) for channel in range(1, values.shape[2])):
        values = values[..., :1]
    return replace(
        image,
        values=np.broadcast_to(np.array(values), image.values.shape),
        alpha=None if alpha is None else np.broadcast_to(np.array(alpha), alpha.shape),
    )


def bytes_of(image: StoredImage) -> int:
    values = image.values[..., :1] if image.values.strides[2] == 0 else image.values
    return values.nbytes + (0 if image.alpha is None else image.alpha.nbytes)
