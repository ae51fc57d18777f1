"""Settling a data set's one pixel scale: the user's, else a model's, else what fits its values."""

import copy
import dataclasses
import statistics
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial

from capsx.core.architecture import Architecture
from capsx.core.dataset import Dataset
from capsx.core.errors import CapsxError, CapsxWarning
from capsx.data.file_values import are_ordinary, even_sample, file_values, range_for_files
from capsx.data.image_dataset import ImageFiles
from capsx.data.pixel_range import PLAIN_RANGES, PixelRange, Rescalable, range_note, written
from capsx.data.views import View, rows_in_underlying, underlying

_GLANCE, _SAMPLE = 8, 64
_ADVICE = "Say which values are black and white with pixel_range=LOW..HIGH."


def on_given_scale(data: Dataset, pixel_range: PixelRange) -> Dataset:
    if not isinstance(data, Rescalable):
        raise CapsxError(
            f"{data.name} scales its own pixels; pixel_range= is for image files and .npz files."
        )
    data = data.with_pixel_range(pixel_range)
    data.range_is_given = True
    if isinstance(data, ImageFiles):
        data.refuses_dark_files = False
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
        trained, data.range_is_fitted = training(), True
        assert isinstance(trained, ImageFiles)
        if are_ordinary(trained.paths):
            data.refuses_dark_files = True
            return data
        pixel_range = range_for_files(trained.paths)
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


def on_own_scale(training: Dataset) -> Dataset:
    """A part of a data set, in the range that it would get if there were no other images."""
    whole = underlying(training)
    if not isinstance(whole, Rescalable) or whole.range_is_given or not whole.range_is_fitted:
        return training
    values, pixel_range = whole.fit(rows_in_underlying(training))
    has_one_range = pixel_range or values.own in PLAIN_RANGES
    if has_one_range and (misfit := values.misfit(pixel_range)):
        raise CapsxError(f"Cannot train on {whole.name}: {misfit}. {_ADVICE}")
    if pixel_range == whole.preprocessing.pixel_range:
        return training
    refitted = copy.copy(whole)
    refitted.stored_values = values
    refitted.other_splits = {
        name: partial(_opened_in, open_split, pixel_range)
        for name, open_split in whole.other_splits.items()
    }
    return _seen_through(training, refitted.with_pixel_range(pixel_range))


def in_pixel_range(data: Dataset, pixel_range: PixelRange | None) -> Dataset:
    """`data` in the range of other images, if they have one, so that its copies of them match."""
    whole = underlying(data)
    if not isinstance(whole, Rescalable) or pixel_range in (None, whole.preprocessing.pixel_range):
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
    plain = None if whole.stored_values.readable else learnt.stored_values.own
    return _seen_through(data, whole.with_pixel_range(learnt.preprocessing.pixel_range or plain))


def _seen_through(data: Dataset, rescaled: Dataset) -> Dataset:
    """`data`, with `rescaled` in place of the data set at the bottom of its views."""
    if not isinstance(data, View):
        return rescaled
    view = copy.copy(data)
    view.source = _seen_through(data.source, rescaled)
    pixel_range = rescaled.preprocessing.pixel_range
    view.preprocessing = dataclasses.replace(data.preprocessing, pixel_range=pixel_range)
    return view


def on_models_scale(data: Dataset, model: Architecture) -> Dataset:
    """The data read as the model's training images were, unless the user gave it a range."""
    if isinstance(data, View):
        whole = underlying(data)
        rescaled = on_models_scale(whole, model)
        return data if rescaled is whole else _seen_through(data, rescaled)
    if not isinstance(data, Rescalable) or data.range_is_given:
        return data
    ours = data.preprocessing.pixel_range
    models = getattr(model.preprocessing, "pixel_range", None)  # a user's callable has none
    if ours == models or (models is None and not model.history):  # wrapped, or not yet trained
        return data
    values = data.stored_values
    if models is None and not values.readable and not (models := _plain_range_of_most(data)):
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
        _report_misfit(data, message)
    return data


def _plain_range_of_most(data: Rescalable) -> PixelRange | None:
    """The range of their kind, if most images need no other: the rest are then outliers."""
    fits = [data.fit([index]) for index in even_sample(range(len(data)), _SAMPLE)]
    kinds = Counter(values.own for values, fitting in fits if not fitting and values.high > 0)
    return next((own for own in PLAIN_RANGES if kinds[own] > len(fits) / 2), None)


def _report_misfit(data: Rescalable, message: str) -> None:
    """Refuse images that are nearly black, blank or mostly white. A few outliers give a warning."""
    if not data.stored_values.exceed(data.preprocessing.pixel_range):
        raise CapsxError(message)
    sample = [data.original(index) for index in even_sample(range(len(data)), _GLANCE)]
    if statistics.fmean(float((image == 1).float().mean()) for image in sample) > 0.5:
        raise CapsxError(message)
    warnings.warn(message, CapsxWarning, stacklevel=1)
