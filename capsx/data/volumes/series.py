"""A DICOM volume: a folder of slices, or one file of many frames."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from capsx.data.folders.tree import is_hidden
from capsx.data.formats import dicom
from capsx.data.formats.dicom.grey import functional_group
from capsx.data.formats.kinds import is_dicom
from capsx.data.formats.stored import Refusal
from capsx.data.volumes.grid import Grid

#: DICOM counts towards the left and the back.
_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
#: Headers round positions. A slice may be this share of a step away from its even place.
_UNEVEN = 0.1


class _Slice(NamedTuple):
    file: Path
    frame: int
    name: str
    series: str
    position: np.ndarray
    #: (2, 3), the millimetres from one column to the next, and from one row to the next.
    steps: np.ndarray
    size: tuple[int, int]  #: columns, rows
    inverted: bool


@dataclass(frozen=True)
class Series:
    """Its axes are column, row and slice, and its slices are in order along their normal."""

    slices: list[_Slice]
    grid: Grid

    @property
    def inverted(self) -> bool:
        return self.slices[0].inverted

    def read(self) -> np.ndarray:
        """In the modality's units, such as Hounsfield's. No window is applied."""
        places = {(each.file, each.frame): place for place, each in enumerate(self.slices)}
        values = np.empty(self.grid.shape[::-1], np.float32)
        for file in dict.fromkeys(each.file for each in self.slices):
            for frame, image in enumerate(dicom.grey_frames(file)):
                values[places[file, frame]] = image.values[..., 0]
        return values.T


def dicom_files(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if not is_hidden(path) and is_dicom(path)]


def open_series(path: Path) -> Series:
    """From the headers alone."""
    files = dicom_files(path) if path.is_dir() else [path]
    slices = [each for file in files for each in _slices_in(file)]
    if len(slices) < 2:
        raise Refusal("it has fewer than two DICOM slices. Give the folder of a whole series")
    _check_alike(slices)
    first = slices[0]
    normal = np.cross(*first.steps)
    slices.sort(key=lambda each: float(each.position @ normal))
    affine = np.eye(4)
    affine[:3] = np.column_stack([*first.steps, _even_step(slices, normal), slices[0].position])
    return Series(slices, Grid((*first.size, len(slices)), _TO_RAS @ affine))


def _slices_in(file: Path) -> list[_Slice]:
    tags = dicom.read_tags(file)
    if "Rows" not in tags:  # a report or a set of contours, unless it is damaged
        if "SOPClassUID" not in tags or "Image" in tags.SOPClassUID.name:
            raise Refusal(f"{file.name} is cut short, or is no DICOM file")
        return []
    if not str(tags.get("PhotometricInterpretation")).startswith("MONOCHROME"):
        raise Refusal(f"{file.name} has colour, and a volume is grey")
    count = dicom.frame_count(tags)
    if count > 1 and len(tags.get("PerFrameFunctionalGroupsSequence") or ()) != count:
        raise Refusal(
            f"{file.name} gives no position for each of its {count} frames, so they may be moments "
            "of a film. If they are slices, convert it to NIfTI"
        )
    return [_slice(file, tags, frame, count) for frame in range(count)]


def _slice(file: Path, tags: Any, frame: int, count: int) -> _Slice:
    name = f"frame {frame + 1} of {file.name}" if count > 1 else file.name

    def numbers(group: str, tag: str) -> np.ndarray:
        found = functional_group(tags, group, frame).get(tag)
        if not found:
            raise Refusal(f"{name} has no {tag}, so its place in the volume is unknown")
        return np.array(found, dtype=float)

    position = numbers("PlanePositionSequence", "ImagePositionPatient")
    directions = numbers("PlaneOrientationSequence", "ImageOrientationPatient").reshape(2, 3)
    # PixelSpacing has the distance between rows first.
    steps = directions * numbers("PixelMeasuresSequence", "PixelSpacing")[::-1, None]
    series, size = str(tags.get("SeriesInstanceUID")), (int(tags.Columns), int(tags.Rows))
    inverted = tags.PhotometricInterpretation == "MONOCHROME1"
    return _Slice(file, frame, name, series, position, steps, size, inverted)


def _check_alike(slices: list[_Slice]) -> None:
    first = slices[0]
    for each in slices:
        if each.series != first.series:
            raise Refusal(
                f"it mixes {len({one.series for one in slices})} series, as in {first.name} and "
                f"{each.name}. Put each series in a folder of its own"
            )
        has_same_steps = np.allclose(each.steps, first.steps, atol=1e-3 * abs(first.steps).max())
        if (each.size, each.inverted) != (first.size, first.inverted) or not has_same_steps:
            raise Refusal(
                f"{first.name} and {each.name} differ in size, spacing, orientation or polarity. "
                "Move away what is no slice of the volume, such as a localiser"
            )


def _even_step(slices: list[_Slice], normal: np.ndarray) -> np.ndarray:
    """From one slice to the next. Under a tilted gantry that is not along the normal."""
    positions = np.stack([each.position for each in slices])
    gaps = np.diff(positions @ normal) / np.linalg.norm(normal)
    usual = float(np.sort(gaps)[(len(gaps) - 1) // 2])

    def pair(place: np.intp) -> str:
        return f"{slices[place].name} and {slices[place + 1].name}"

    if gaps.min() <= max(1e-4, 0.01 * usual):
        raise Refusal(
            f"{pair(gaps.argmin())} lie at the same position. Remove the copy or, if the series "
            "has several time points or echoes, keep one of them"
        )
    step = (positions[-1] - positions[0]) / len(gaps)
    even = positions[0] + np.arange(len(slices))[:, None] * step
    if abs(gaps - usual).max() > 2 * _UNEVEN * usual:
        worst = abs(gaps - usual).argmax()
        raise Refusal(
            f"{pair(worst)} are {gaps[worst]:.4g} mm apart, and others {usual:.4g} mm. Add the "
            "slices that are missing, or resample the series and save it as NIfTI"
        )
    if np.linalg.norm(positions - even, axis=1).max() > _UNEVEN * usual:
        raise Refusal(
            "its slices are not evenly spaced on a line. Resample it and save it as NIfTI"
        )
    return step
