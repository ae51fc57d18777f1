"""MSTAR."""

from pathlib import Path
from typing import Literal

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
_DEPRESSION = {"train": "17", "test": "15"}


class MSTAR(ImageFiles):
    """Radar chips of ten vehicles (DARPA and AFRL), as image folders or Phoenix files.

    Chips differ in size by class, so resizing alone would leak the label. They are cropped to the
    central `crop` pixels first, then resized to `size`.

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
    ) -> None:
        root = root or default_root()
        in_range("crop", crop, 1, 128)  # the smallest chips have 128 pixels
        in_range("size", size, 1, 4096)
        preprocessing = Preprocessing(1, (size, size), crop)
        folder = next(filter(Path.is_dir, search_folders(root, "mstar")), None)
        if folder and split in folders_by_split(folder):
            files, classes, unsplit = files_in_class_folders(folder, split)
        elif folder and any(map(is_phoenix_file, image_files_under(folder))):
            chips = [file for file in image_files_under(folder) if is_phoenix_file(file)]
            files, classes, unsplit = _by_header(chips, split)
        else:
            raise MissingData(
                f"MSTAR is not in {root}, and it has to be fetched by hand: register at AFRL's "
                "Sensor Data Management System, https://www.sdms.afrl.af.mil, and download the "
                "MSTAR public targets. Then point root= at the Phoenix chips, or at train/ "
                "and test/ folders with a folder per class."
            )
        super().__init__(files, classes, preprocessing)
        self.unsplit = unsplit


def _by_header(chips: list[Path], split: str) -> tuple[list[tuple[Path, str]], list[str], bool]:
    """Loose chips, labelled and split by what their headers say."""
    headers = {chip: read_phoenix_header(chip) for chip in chips}
    for chip, header in headers.items():
        if "TargetType" not in header:
            raise CapsxError(f"{chip} has no TargetType in its header, so its class is unknown.")
    angles = {header.get("DesiredDepression") for header in headers.values()}
    unsplit = not angles.issuperset(_DEPRESSION.values())
    files = [
        (chip, header["TargetType"])
        for chip, header in headers.items()
        if unsplit or header.get("DesiredDepression") == _DEPRESSION[split]
    ]
    return files, sorted({header["TargetType"] for header in headers.values()}), unsplit
