"""A data set of scans, each read only when it is asked for."""

import statistics
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from torch import Tensor

from capsx.core.architecture import Architecture
from capsx.core.dataset import Item, item_label
from capsx.core.errors import CapsxError
from capsx.core.preprocessing import Preprocessing
from capsx.data.file_dataset import FileDataset
from capsx.data.volumes.grid import written_size
from capsx.data.volumes.masks import check_on_grid
from capsx.data.volumes.scans import PERCENTILES, read_volume, scan_grid
from capsx.runtime.progress import tracked

OWN_SCALE_NOTE = (
    f"Each volume's percentiles {PERCENTILES[0]} and {PERCENTILES[1]} become 0 and 1; "
    "pixel_range= gives one range for all."
)
#: No mean or standard deviation of scans that were scaled so is as large.
_SURELY_UNSCALED = 10


def check_takes_scaled_scans(model: Architecture) -> None:
    """Refuse scans for a model that learnt from arrays in the scanner's own units."""
    statistics = model.baseline if model.input_statistics is None else model.input_statistics
    if (largest := float(statistics.abs().max())) > _SURELY_UNSCALED:
        raise CapsxError(
            f"{model.name} is for volumes with values of about {largest:.3g}, but scans from files "
            "are scaled to about 0 to 1. Give it arrays that are scaled as its training data was."
        )


class VolumeFiles(FileDataset):
    """Items are (1, X, Y, Z), with axes that run to the patient's right, to the front and up."""

    def set_masks(self, masks: Sequence[Sequence[Path]] | None) -> None:
        super().set_masks(masks)
        for scan, files in zip(tracked(self._paths, "Checking masks"), self._masks, strict=False):
            for file in files:
                check_on_grid(file, Path(scan))

    def __getitem__(self, index: int) -> Item:
        return self.preprocessing(self.original(index)), item_label(self, index)

    @cached_property
    def thread_safe(self) -> bool:
        return True

    def original(self, index: int) -> Tensor:
        return read_volume(Path(self._paths[index]), self.preprocessing.pixel_range)

    def size_notes(self) -> list[str]:
        """Every header is read for these, so a faulty scan is refused before any work is done."""
        extents = [scan_grid(Path(path)).extent for path in tracked(self._paths, "Opening scans")]
        sides = list(zip(*extents, strict=True))
        least, most = (written_size(tuple(map(end, sides))) for end in (min, max))
        if least == most:
            return [f"The volumes are turned to RAS, and span {most} mm."]
        return [
            f"The volumes are turned to RAS. They span from {least} to {most} mm, and each is "
            "stretched to the one size, so their voxels differ in millimetres."
        ]


def median_shape(paths: Sequence[Path]) -> Preprocessing:
    """The median number of voxels along each axis, since scans seldom share one size."""
    shapes = [scan_grid(path).upright_shape for path in tracked(paths, "Opening scans")]
    return Preprocessing(1, tuple(map(statistics.median_low, zip(*shapes, strict=True))))
