"""The software that a run used."""

from collections.abc import Mapping

from capsx.drawing.paper.methods import Words, cite, cited_list

_LIBRARIES = {
    "capsx": "capsx",
    "torch": "PyTorch",
    "torchvision": "torchvision",
    "numpy": "NumPy",
    "python": "Python",
}


def software_words(versions: Mapping[str, str]) -> Words:
    used = [
        (f"{title} {versions[name]}", cite(f"library {name}"))
        for name, title in _LIBRARIES.items()
        if name in versions
    ]
    return ["The analysis was run with ", *cited_list(used), "."] if used else []
