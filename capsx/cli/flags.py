"""The library's messages name Python arguments. A command shows its own flags in their place."""

import re

FLAGS = {
    "alpha": "--alpha",
    "analyses": "--analysis",
    "backend": "--backend",
    "batch_size": "--batch-size",
    "cmap": "--cmap",
    "count": "--count",
    "device": "--device",
    "folds": "--folds",
    "image_size": "--image-size",
    "include_seen": "--include-seen",
    "invert": "--invert",
    "keep_best": "--keep-best",
    "limit": "--limit",
    "lr": "--lr",
    "models": "--model",
    "out": "--out",
    "pixel_range": "--pixel-range",
    "ray_address": "--ray-address",
    "recompute": "--recompute",
    "resume": "--resume",
    "robustness_images": "--robustness-images",
    "root": "--data-root",
    "shortcut": "--shortcut",
    "shortcut_region": "--shortcut-region",
    "size": "--size",
    "split": "--split",
    "task": "--task",
    "tree_image": "--tree-image",
    "validation": "--validation",
    "weights": "--weights",
}
# An argument starts a word. Its value is a number, a word, or quoted text.
_ARGUMENT = re.compile(
    rf"""(?<!\S)(?P<name>{"|".join(FLAGS)})=(?P<value>\d+\.\d+|\w+|"[^"]*"|'[^']*')?"""
)


def with_flags(message: str) -> str:
    """Rewrite each Python argument that has a flag.

    >>> with_flags("Try with invert=True, image_size=28 or a lower lr=.")
    'Try with --invert, --image-size 28 or a lower --lr.'
    """
    return _ARGUMENT.sub(_as_flag, message)


def _as_flag(argument: re.Match[str]) -> str:
    flag, value = FLAGS[argument["name"]], argument["value"]
    return flag if value in (None, "True") else flag + " " + value.strip("\"'")
