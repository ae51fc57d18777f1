"""Settling a data set's one pixel scale: the user's, else a model's, else what fits its values."""

import copy
import dataclasses
import statistics
import warnings
from collections.abc import Callable
from pathlib import Path

from capsx.core.architecture import Architecture
from capsx.core.dataset import Dataset
from capsx.core.errors import CapsxError, CapsxWarning
from capsx.data.file_values import are_ordinary, even_sample, file_values, range_for_files
from capsx.data.image_dataset import ImageFiles
from capsx.data.pixel_range import PLAIN_RANGES, PixelRange, Rescalable, range_note, written
from capsx.data.views import View

_GLANCE = 8
_ADVICE = "Say which values are black and white with pixel_range=LOW..HIGH."


def on_given_scale(data: Dataset, pixel_range: PixelRange) -> Dataset:
    if not isinstance(data, Rescalable):
        raise CapsxError(
            f"{data.name} scales its own pixels; pixel_range= is for image files and .npz files."
        )
    data = data.with_pixel_range(pixel_range)
    data.range_is_given = True
    notes = [note for note in data.notes if "pixel_range=" not in note]
    data.notes = [*notes, f"{written(pixel_range)} is read as black to white, as given."]
    if misfit := data.stored_values.misfit(pixel_range):
        data.notes.append(f"{misfit[0].upper()}{misfit[1:]}.")
    return data


def on_fitting_scale(data: Dataset, training: Callable[[], Dataset]) -> Dataset:
    """The data in the range that fits its training images, which no other split can change."""
    if not isinstance(data, Rescalable):
        return data
    if isinstance(data, ImageFiles):
        trained = training()
        assert isinstance(trained, ImageFiles)
        if are_ordinary(trained.paths):
            data.warns_of_dark_files = True
            return data
        pixel_range = range_for_files([Path(path) for path in trained.paths])
        values = file_values(data.paths)
        data = data.with_pixel_range(pixel_range)
        data.stored_values = values
        if pixel_range:
            data.notes = [*data.notes, range_note(values, pixel_range)]
        elif values.own not in PLAIN_RANGES:
            note = "Each file is read in its own range or window; pixel_range= gives one for all."
            data.notes = [*data.notes, note]
            return data
    if misfit := data.stored_values.misfit(data.preprocessing.pixel_range):
        _report_misfit(data, f"{data.name}: {misfit}. {_ADVICE}")
    return data


def on_models_scale(data: Dataset, model: Architecture) -> Dataset:
    """The data read as the model's training images were, unless the user gave it a range."""
    if isinstance(data, View):
        source = on_models_scale(data.source, model)
        if source is not data.source:
            data = copy.copy(data)
            data.source = source
            data.preprocessing = dataclasses.replace(
                data.preprocessing, pixel_range=source.preprocessing.pixel_range
            )
        return data
    if not isinstance(data, Rescalable) or data.range_is_given:
        return data
    ours = data.preprocessing.pixel_range
    models = getattr(model.preprocessing, "pixel_range", None)  # a user's callable has none
    if ours == models or (models is None and not model.history):  # wrapped, or not yet trained
        return data
    values = data.stored_values
    if models is None and not values.readable:
        assert ours is not None
        raise CapsxError(
            f"{model.name} has no pixel range of its own, and {written(ours)}, which fits "
            f"{data.name}, may not be how its training images were scaled. {_ADVICE}"
        )
    data = data.with_pixel_range(models)
    if misfit := values.misfit(models):
        message = (
            f"{data.name} is read as the model's training images were, but {misfit}. {_ADVICE}"
        )
        if not values.exceed(models):  # so they are nearly black, or blank
            raise CapsxError(message)
        _report_misfit(data, message)
    return data


def _report_misfit(data: Rescalable, message: str) -> None:
    """Refuse images that are mostly clipped to white. A few outliers only give a warning."""
    if data.stored_values.exceed(data.preprocessing.pixel_range):
        sample = [data.original(index) for index in even_sample(range(len(data)), _GLANCE)]
        if statistics.fmean(float((image == 1).float().mean()) for image in sample) > 0.5:
            raise CapsxError(message)
    warnings.warn(message, CapsxWarning, stacklevel=1)
