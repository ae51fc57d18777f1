"""Folders of DICOM slices, each of which stands for one volume."""

from pathlib import Path

from capsx.data.folders.tree import Folder, list_folder
from capsx.data.formats.kinds import is_dicom
from capsx.data.volumes.scans import is_volume


def list_scans(path: Path, series: bool) -> Folder:
    """`list_folder`. With `series`, a folder of slices is one image, whose path is the folder's."""
    tree = list_folder(path)
    if series and _take_slices(tree):
        tree.entries.insert(0, tree.path)
    return tree


def is_slice(file: Path) -> bool:
    return is_dicom(file) and not is_volume(file)


def is_series(folder: Path) -> bool:
    return folder.is_dir() and any(map(is_slice, folder.iterdir()))


def _take_slices(folder: Folder) -> bool:
    """Join the series below it, and remove its own slices. Returns whether it had any."""
    has_slices = any(map(is_slice, folder.loose_images))
    entries: list[Path | Folder] = []
    for entry in folder.entries:
        if isinstance(entry, Path):
            if not has_slices:
                entries.append(entry)
            elif not is_dicom(entry):  # such as a preview, which is no second scan
                folder.others.append(entry)
        elif not _take_slices(entry):
            entries.append(entry)
        elif any(entry.images()):
            entries += [entry.path, entry]
        else:
            entries.append(entry.path)
            folder.others += entry.files()
    folder.entries = entries
    return has_slices
