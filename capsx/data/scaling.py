"""Settling a data set's one pixel scale: the user's, else a model's, else what fits its values."""

import copy
import dataclasses
import statistics
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from capsx.core.architecture import Architecture
from capsx.core.dataset import Dataset
from capsx.core.errors import CapsxError, CapsxWarning
from capsx.core.preprocessing import DicomWindow
from capsx.data.depths import StoredRange, misreading
from capsx.data.file_values import (
    are_readable,
    check_depths,
    check_not_all_dark,
    check_scale,
    even_sample,
    file_values,
    fit_files,
    need_one_scale,
)
from capsx.data.image_dataset import ImageFiles
from capsx.data.images import Readable
from capsx.data.pixel_range import PLAIN_RANGES, PixelRange, Rescalable, range_note, written
from capsx.data.views import View, rows_in_underlying, underlying
from capsx.data.volumes.dataset import OWN_SCALE_NOTE, VolumeFiles, check_takes_scaled_scans

_Data = TypeVar("_Data", bound=Rescalable)
_GLANCE, _SAMPLE = 8, 64
_ADVICE = "Say which values are black and white with pixel_range=LOW..HIGH."


def on_given_scale(data: Dataset, pixel_range: PixelRange) -> Dataset:
    if not isinstance(data, Rescalable | VolumeFiles):
        raise CapsxError(
            f"{data.name} scales its own pixels; pixel_range= is for image files and .npz files."
        )
    data = data.with_pixel_range(pixel_range)
    data.range_is_given = True
    if isinstance(data, ImageFiles):
        data.refuses_dark_files = False
    notes = [note for note in data.notes if "pixel_range=" not in note]
    data.notes = [*notes, f"{written(pixel_range)} is read as black to white, as given."]
    if isinstance(data, VolumeFiles):
        data.notes = [*data.notes, *data.size_notes()]
        return data
    # Giving a range is the way to open a large set without reading it, and this is only a note.
    values = (
        file_values(even_sample(data.paths, _SAMPLE))
        if isinstance(data, ImageFiles)
        else data.stored_values
    )
    if misfit := values.misfit(pixel_range):
        data.notes.append(f"{misfit[0].upper()}{misfit[1:]}.")
    return data


def on_fitting_scale(data: Dataset, training: Callable[[], Dataset]) -> Dataset:
    """The data in the range that fits its training images, which no other split can change."""
    if isinstance(data, VolumeFiles):
        data.notes = [*data.notes, OWN_SCALE_NOTE, *data.size_notes()]
    if not isinstance(data, Rescalable):
        return data
    if isinstance(data, ImageFiles):
        trained, data.range_is_fitted = training(), True
        assert isinstance(trained, ImageFiles)
        fitted, pixel_range = fit_files(trained.paths)
        check_depths(trained.paths)
        if data is not trained:
            check_depths(data.paths)
        data = _rescaled(data, pixel_range, fitted.window)
        check_scale(data.paths, data.preprocessing)
        values, data.refuses_dark_files = data.stored_values, fitted.are_bytes
        if pixel_range:
            data.notes = [*data.notes, range_note(values, pixel_range)]
        elif values.own not in PLAIN_RANGES:
            data.notes = [*data.notes, _note_on_own_ranges(fitted.window)]
            return data
    if misfit := data.stored_values.misfit(data.preprocessing.pixel_range):
        _report_misfit(data, f"{data.name}: {misfit}. {_ADVICE}")
    return data


def _note_on_own_ranges(window: DicomWindow | None) -> str:
    note = "Each file is read in its own range or window"
    if window and window.replaces_own:
        note = f"Most files have no window, so a DICOM file's is {written(window[:2])}"
    elif window:
        note += f", and a DICOM file with none in {written(window[:2])}"
    return f"{note}; pixel_range= gives one for all."


def _rescaled(data: _Data, pixel_range: PixelRange | None, window: DicomWindow | None) -> _Data:
    data = data.with_pixel_range(pixel_range)
    data.preprocessing = dataclasses.replace(data.preprocessing, window=window)
    return data


def on_own_scale(training: Dataset) -> Dataset:
    """A part of a data set, in the range that it would get if there were no other images."""
    whole = underlying(training)
    if not isinstance(whole, Rescalable) or whole.range_is_given or not whole.range_is_fitted:
        return training
    values, pixel_range = whole.fit(rows_in_underlying(training))
    has_one_range = pixel_range or values.own in PLAIN_RANGES
    # Only rare bright pixels lie outside a fitted range, and opening the set has warned of them.
    if has_one_range and not values.exceed(pixel_range) and (misfit := values.misfit(pixel_range)):
        raise CapsxError(f"Cannot train on {whole.name}: {misfit}. {_ADVICE}")
    if (pixel_range, values.window) == (
        whole.preprocessing.pixel_range,
        whole.preprocessing.window,
    ):
        return training
    refitted = copy.copy(whole)
    refitted.stored_values = values
    refitted.other_splits = {
        name: partial(_opened_in, open_split, pixel_range)
        for name, open_split in whole.other_splits.items()
    }
    return _seen_through(training, _rescaled(refitted, pixel_range, values.window))


def in_pixel_range(data: Dataset, pixel_range: PixelRange | None) -> Dataset:
    """`data` in the range of other images, if they have one, so that its copies of them match."""
    whole = underlying(data)
    if not isinstance(whole, Rescalable | VolumeFiles):
        return data
    if pixel_range in (None, whole.preprocessing.pixel_range):
        return data
    return _seen_through(data, whole.with_pixel_range(pixel_range))


def _opened_in(open_split: Callable[[], Dataset], pixel_range: PixelRange | None) -> Dataset:
    return in_pixel_range(open_split(), pixel_range)


def on_trained_scale(data: Dataset, training: Dataset) -> Dataset:
    """`data` as a model will read it, once it has learnt from the part `training`."""
    whole, learnt = underlying(data), underlying(training)
    if learnt is whole or not isinstance(whole, Rescalable):
        return data
    assert isinstance(learnt, Rescalable)
    pixel_range, window = learnt.preprocessing.pixel_range, learnt.preprocessing.window
    plain = None if window or whole.stored_values.readable else learnt.stored_values.own
    return _seen_through(data, _rescaled(whole, pixel_range or plain, window))


def _seen_through(data: Dataset, rescaled: Dataset) -> Dataset:
    """`data`, with `rescaled` in place of the data set at the bottom of its views."""
    if not isinstance(data, View):
        return rescaled
    view = copy.copy(data)
    view.source = _seen_through(data.source, rescaled)
    scale = rescaled.preprocessing
    view.preprocessing = dataclasses.replace(
        data.preprocessing, pixel_range=scale.pixel_range, window=scale.window
    )
    return view


def on_models_scale(data: Dataset, model: Architecture) -> Dataset:
    """The data read as the model's training images were, unless the user gave it a range."""
    if isinstance(data, View):
        whole = underlying(data)
        rescaled = on_models_scale(whole, model)
        return data if rescaled is whole else _seen_through(data, rescaled)
    if isinstance(data, VolumeFiles):
        check_takes_scaled_scans(model)
        if not data.range_is_given:
            return data.with_pixel_range(model.preprocessing.pixel_range)
    if not isinstance(data, Rescalable) or data.range_is_given:
        return data
    ours = data.preprocessing.pixel_range
    models = getattr(model.preprocessing, "pixel_range", None)  # a user's callable has none
    window = getattr(model.preprocessing, "window", None)
    if (ours, data.preprocessing.window) == (models, window):
        return data
    if models is None and not model.history:  # wrapped, or not yet trained
        return data
    values = data.stored_values
    if models is None and not _are_readable(data, model, window):
        models = _plain_range_of_most(data)
        if models is None:
            raise CapsxError(
                f"{model.name} has no pixel range of its own, and the one that fits {data.name} "
                f"may not be how its training images were scaled. {_ADVICE}"
            )
    data = _rescaled(data, models, window)
    if isinstance(data, ImageFiles):
        check_scale(data.paths, data.preprocessing)
        if models is None and values.own not in PLAIN_RANGES:
            return data  # a window clips on purpose
    elif values.high:
        high = min(values.high, ours[1]) if ours else values.high  # without rare bright pixels
        if fault := misreading(StoredRange(values.low, high, values.own), models):
            raise CapsxError(f"The array of {data.name} {fault}. {_ADVICE}")
    if misfit := values.misfit(models):
        message = (
            f"{data.name} is read as the model's training images were, but {misfit}. {_ADVICE}"
        )
        _report_misfit(data, message)
    return data


def check_unlabelled(images: Sequence[Readable], model: Architecture) -> None:
    """Refuse what shows in no single image. Each is also checked by itself as it is read."""
    if pixel_range := getattr(model.preprocessing, "pixel_range", None):
        check_not_all_dark(images, pixel_range)
    elif len(images) > 1 and _would_lose_slopes(
        [str(each) for each in images if isinstance(each, Path)], model
    ):
        raise CapsxError(
            f"These DICOM files have a slope each, and {model.name} has no pixel range in which "
            f"to read them all. {_ADVICE}"
        )


def _are_readable(data: Rescalable, model: Architecture, window: DicomWindow | None) -> bool:
    """Whether this model, which has no range, can read each image as one of its kind."""
    if not isinstance(data, ImageFiles):
        return data.stored_values.readable
    return are_readable(data.paths, window) and not _would_lose_slopes(data.paths, model)


def _would_lose_slopes(paths: Sequence[str], model: Architecture) -> bool:
    """Whether a model with no range would read slices that need one scale each in its own."""
    # The models of checkpoints 1 and 2 were trained on slices that were read in just that way.
    if (model.history and model.seen_images is None) or getattr(
        model.preprocessing, "window", None
    ):
        return False
    return need_one_scale(paths)


def _plain_range_of_most(data: Rescalable) -> PixelRange | None:
    """The range of their kind, if most images need no other: the rest are then outliers."""
    fits = [data.fit([index]) for index in even_sample(range(len(data)), _SAMPLE)]
    kinds = Counter(values.own for values, fitting in fits if not fitting and values.high > 0)
    return next((own for own in PLAIN_RANGES if kinds[own] > len(fits) / 2), None)


def _report_misfit(data: Rescalable, message: str) -> None:
    """Refuse images that are nearly black, blank or mostly white. A few outliers give a warning."""
    if not data.stored_values.exceed(data.preprocessing.pixel_range):
        raise CapsxError(message)
    sample = map(data.original, even_sample(range(len(data)), _GLANCE))
    if statistics.fmean(float((image == 1).float().mean()) for image in sample) > 0.5:
        raise CapsxError(message)
    warnings.warn(message, CapsxWarning, stacklevel=1)
