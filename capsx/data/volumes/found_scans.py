"""The scans among the files that were named for a model of volumes."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from capsx.core.errors import CapsxError
from capsx.data.folders.file_finding import FoundFile
from capsx.data.volumes.scans import is_volume, scan_grid
from capsx.data.volumes.series import dicom_files
from capsx.data.volumes.series_folders import is_slice
from capsx.runtime.progress import tracked


def as_scans(files: Sequence[FoundFile]) -> list[FoundFile]:
    """In their order, with the slices of a folder as one. Each one's headers are checked."""
    slices: dict[Path, set[Path]] = defaultdict(set)
    for file in tracked(files, "Opening files"):
        if is_slice(file.absolute):
            slices[file.absolute.parent].add(file.absolute)
    scans, joined = [], set()
    for file in files:
        folder = file.absolute.parent
        if folder not in slices or is_volume(file.absolute):
            scans.append(file)
        elif folder not in joined:
            if any(is_slice(path) for path in set(dicom_files(folder)) - slices[folder]):
                raise CapsxError(
                    f"{file.path} is one slice, and the model takes volumes. Give the folder of "
                    f"its series, {folder}."
                )
            joined.add(folder)
            scans.append(FoundFile(file.path.parent, folder, []))
    for scan in tracked(scans, "Opening scans"):
        scan_grid(scan.absolute)
    return scans
