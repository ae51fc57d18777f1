"""MSTAR."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from capsx.core import CapsxError, MissingData, Preprocessing
from capsx.plugins.datasets.sources import default_root, search_folders
from capsx.toolkit import (
    ImageFiles,
    files_in_class_folders,
    folders_by_split,
    image_files_under,
    in_range,
    is_phoenix_file,
    read_phoenix_header,
)

#: The standard protocol trains on chips taken at 17° of depression and tests on those at 15°.
_SPLIT_AT_DEPRESSION = {"17": "train", "15": "test"}
#: The ten classes, with the serial number that the standard protocol asks for, if it names one.
_STANDARD_SERIALS = {
    **{"bmp2": "9563", "btr70": "c71", "t72": "132"},
    **dict.fromkeys(("2s1", "brdm2", "btr60", "d7", "t62", "zil131", "zsu234")),
}


class MSTAR(ImageFiles):
    """Radar chips of ten vehicles (DARPA and AFRL), as image folders or Phoenix files.

    Chips differ in size by class, so resizing alone would leak the label. They are cropped to the
    central `crop` pixels first, then resized to `size`. Of loose Phoenix chips, the standard ten
    vehicles are used; `variants` keeps other types and serial numbers too.

    Source: <https://www.sdms.afrl.af.mil>

    Raises:
        MissingData: the chips are not under `root`. They have to be fetched by hand.
        CapsxError: a Phoenix file's header does not name its class.
    """

    #: The Caps-CAM paper augments this data set and no other.
    recipe_changes = {"caps-cam": {"augment": "shift,crop"}}

    def __init__(
        self,
        root: Path | None = None,
        split: Literal["train", "test"] = "train",
        crop: int = 64,
        size: int = 32,
        variants: bool = False,
    ) -> None:
        root = root or default_root()
        in_range("crop", crop, 1, 128)  # the smallest chips have 128 pixels
        in_range("size", size, 1, 4096)
        preprocessing = Preprocessing(1, (size, size), crop)
        folder = next(filter(Path.is_dir, search_folders(root, "mstar")), None)
        if folder and split in folders_by_split(folder):
            files, classes, unsplit = files_in_class_folders(folder, split)
        elif folder and (chips := list(filter(is_phoenix_file, image_files_under(folder)))):
            files, classes, unsplit = self._choose_chips(_sort_chips(chips, variants), split)
        else:
            raise MissingData(
                f"MSTAR is not in {root}, and it has to be fetched by hand: register at AFRL's "
                "Sensor Data Management System, https://www.sdms.afrl.af.mil, and download the "
                "MSTAR public targets. Then point root= at the Phoenix chips, or at train/ "
                "and test/ folders with a folder per class."
            )
        super().__init__(files, classes, preprocessing)
        self.unsplit = unsplit

    def _choose_chips(
        self, chips: "_Chips", split: str
    ) -> tuple[list[tuple[Path, str]], list[str], bool]:
        unsplit = "all" in chips.by_split
        notes = []
        if unsplit:
            notes.append("The chips are not from both 17 and 15 degrees, so there are no splits.")
        else:
            self.split_sizes = {name: len(chips.by_split[name]) for name in ("train", "test")}
        if chips.left_out:
            notes.append(f"Outside the standard protocol: {_counted(chips.left_out.values())}.")
        self.notes, self.passed_over = notes, [str(chip) for chip in chips.left_out]
        classes = {label for files in chips.by_split.values() for _, label in files}
        return chips.by_split["all" if unsplit else split], sorted(classes), unsplit


class _Chips(NamedTuple):
    """Loose chips, labelled and split by what their headers say."""

    by_split: dict[str, list[tuple[Path, str]]]
    left_out: dict[Path, str]


def _sort_chips(chips: list[Path], variants: bool) -> _Chips:
    """Without both standard angles there are no splits, and all chips are under "all"."""
    headers = {chip: read_phoenix_header(chip) for chip in chips}
    left_out = {}
    for chip, header in headers.items():
        if not header.get("TargetType"):
            raise CapsxError(f"{chip} has no TargetType in its header, so its class is unknown.")
        if not variants and not _is_standard(header):
            left_out[chip] = f"{header['TargetType']} {header.get('TargetSerNum', '')}".strip()
    angles = {
        chip: header.get("DesiredDepression", "an unknown")
        for chip, header in headers.items()
        if chip not in left_out
    }
    if not angles:
        raise CapsxError(
            f"No chip is of the ten standard vehicles: {_counted(left_out.values())}. To use them, "
            "write mstar:variants=true."
        )
    has_splits = set(angles.values()).issuperset(_SPLIT_AT_DEPRESSION)
    by_split = defaultdict(list)
    for chip, angle in angles.items():
        split = _SPLIT_AT_DEPRESSION.get(angle) if has_splits else "all"
        if split:
            by_split[split].append((chip, headers[chip]["TargetType"]))
        else:
            left_out[chip] = f"{angle} degrees of depression"
    return _Chips(dict(by_split), left_out)


def _is_standard(header: dict[str, str]) -> bool:
    vehicle = header["TargetType"].lower().partition("_")[0].replace("-", "")
    serial = header.get("TargetSerNum", "").lower()
    if vehicle not in _STANDARD_SERIALS:
        return False
    return not serial or _STANDARD_SERIALS[vehicle] in (None, serial)


def _counted(reasons: Iterable[str]) -> str:
    return ", ".join(f"{reason} ({count:,})" for reason, count in sorted(Counter(reasons).items()))
