"""The data set that suits some files: one of images, or one of volumes."""

from collections.abc import Sequence
from pathlib import Path

from capsx.data.file_dataset import FileDataset
from capsx.data.file_values import usual_shape
from capsx.data.image_dataset import ImageFiles
from capsx.data.volumes.dataset import VolumeFiles, median_shape
from capsx.data.volumes.scans import is_volume


def open_files(
    files: Sequence[tuple[Path, str]],
    classes: Sequence[str],
    training: Sequence[Path],
    masks: Sequence[Sequence[Path]] | None,
) -> FileDataset:
    """All splits take their kind, size and colour from the `training` files."""
    if is_volume(training[0]):
        return VolumeFiles(files, classes, median_shape(training), masks)
    return ImageFiles(files, classes, usual_shape(training), masks)
