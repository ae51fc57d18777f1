"""Does `evidence` find a stamp on 30% of BUSI's malignant scans, and stay silent on clean digits?

python benchmarks/evidence_stamps.py runs/stamps stamps letters ring arrow --seeds 0 1 2 3
python benchmarks/evidence_stamps.py runs/stamps clean digits mnist --seeds 0 1 2

Choose settings on the stamps `tuning-*` and on clean digits, with seed 100.
Models are kept in the folder, so a second run only inspects.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

import capsx
from capsx.core import Architecture, ArrayDataset, Dataset

SIZE, STAMP_SIDE, STAMPED_CLASS, STAMPED_SHARE, HELD_OUT = 224, 28, "malignant", 0.3, 0.4
#: Each stamp's top left corner, or None for a random place in each scan.
PLACES = {
    "letters": None,
    "ring": (180, 16),
    "arrow": None,
    "tuning-square": None,
    "tuning-digits": (12, 176),
}


def stamp_opacity(name: str) -> Tensor:
    """(STAMP_SIDE, STAMP_SIDE) in [0, 1]. It is drawn four times as large, for smooth edges."""
    canvas = Image.new("L", (112, 112))
    draw = ImageDraw.Draw(canvas)
    if name in ("letters", "tuning-digits"):
        text = "R2" if name == "letters" else "47"
        draw.text((56, 56), text, 255, ImageFont.load_default(88), "mm", stroke_width=2)
    elif name == "ring":
        draw.ellipse((8, 8, 104, 104), outline=255, width=10)
        draw.ellipse((44, 44, 68, 68), fill=255)
    elif name == "arrow":
        draw.line((8, 104, 80, 32), fill=255, width=12)
        draw.polygon([(106, 6), (50, 22), (90, 62)], fill=255)
    else:
        draw.rectangle((12, 12, 100, 100), outline=255, width=10)
        draw.line((12, 12, 100, 100), fill=255, width=10)
    return torch.from_numpy(np.array(canvas.reduce(4))) / 255


class StampedScans(ArrayDataset):
    """BUSI with its masks. `corners` says where the stamp is, by the index of each stamped scan."""

    def __init__(self, stamp: str, seed: int) -> None:
        self.scans = capsx.dataset("busi", image_size=SIZE)
        super().__init__(*self.scans.batch(range(len(self.scans))), self.scans.classes)
        generator, opacity = np.random.default_rng(seed), stamp_opacity(stamp)
        of_class = np.flatnonzero(self.labels == self.classes.index(STAMPED_CLASS))
        self.corners = {}
        for index in generator.permutation(of_class)[: round(STAMPED_SHARE * len(of_class))]:
            top, left = PLACES[stamp] or generator.integers(SIZE - STAMP_SIDE + 1, size=2)
            patch = self.images[index, :, top : top + STAMP_SIDE, left : left + STAMP_SIDE]
            patch += opacity * (1 - patch)
            self.corners[int(index)] = np.array([top, left])

    def mask(self, index: int) -> Tensor | None:
        return self.scans.mask(index)

    def is_on_stamp(self, index: int, position: tuple[int, int]) -> bool:
        if index not in self.corners:
            return False
        offset = np.array(position) - self.corners[index]
        return bool(((offset >= 0) & (offset < STAMP_SIDE)).all())


def trained(path: Path, architecture: str, data: Dataset, seed: int, **settings) -> Architecture:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        model = capsx.build(architecture, data.preprocessing.shape, len(data.classes), seed=seed)
        capsx.train(model, data, seed=seed, **settings)
        capsx.save(model, path)
    return capsx.load(path)


def stamped_study(folder: Path, stamp: str, seed: int) -> tuple[Architecture, StampedScans]:
    data = StampedScans(stamp, seed)
    path = folder / f"{stamp}-{seed}.safetensors"
    return trained(path, "backbone", data, seed, validation=HELD_OUT), data


def stamps(folder: Path, stamp: str, seed: int) -> str:
    """The best group is that with the most peaks on the stamp."""
    model, data = stamped_study(folder, stamp, seed)
    out = folder / f"{stamp}-{seed}"
    found = capsx.inspect(model, data, out, analyses=["evidence"], seed=seed).evidence
    groups = [group for each in found.classes for group in each.groups]

    def on_stamp(group) -> int:
        return sum(data.is_on_stamp(member.index, member.position) for member in group.members)

    def stamped(group) -> int:
        return sum(member.index in data.corners for member in group.members)

    best, held_out = max(groups, key=on_stamp), sum(map(stamped, groups))
    return (
        f"{sum(map(on_stamp, groups))} of {held_out} stamped scans peak on the stamp. The best group "
        f"holds {stamped(best)} ({stamped(best) / held_out:.0%}); {on_stamp(best)} of its "
        f"{len(best.members)} members ({on_stamp(best) / len(best.members):.0%}) lie on it. "
        f"Named: {best.shortcut}; at one place: {best.at_one_place}; reliance {best.reliance:.2f}. "
        f"Other groups named: {sum(group.shortcut for group in groups if group is not best)}."
    )


def clean(folder: Path, name: str, seed: int) -> str:
    training, test = (capsx.dataset(name, split=split, limit=2000) for split in ("train", "test"))
    path = folder / f"{name}-{seed}.safetensors"
    model = trained(path, "dr:decoder=false", training, seed, epochs=3)
    found = capsx.inspect(model, test, analyses=["classification", "evidence"], seed=seed)
    groups = [group for each in found.evidence.classes for group in each.groups]
    return (
        f"{sum(group.shortcut for group in groups)} of {len(groups)} groups are named, at an "
        f"accuracy of {found.classification.accuracy.value:.1%}."
    )


def main() -> None:
    studies = {study.__name__: study for study in (stamps, clean)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("study", choices=studies)
    parser.add_argument("names", nargs="+", help="stamps, or for `clean` data sets")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        for name in arguments.names:
            line = studies[arguments.study](arguments.folder, name, seed)
            print(f"{name}, seed {seed}: {line}", flush=True)


if __name__ == "__main__":
    main()
