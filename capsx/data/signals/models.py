"""Signals as a model needs them. Stretching one would change its frequencies, so it is refused."""

import copy

from capsx.core.architecture import Architecture
from capsx.core.dataset import Dataset
from capsx.core.errors import CapsxError
from capsx.data.signals.dataset import SignalData
from capsx.data.signals.signal import are_same_rate, hertz
from capsx.data.views import View, underlying
from capsx.drawing.words import counted


def signals_for(data: Dataset, model: Architecture) -> Dataset:
    """The data, padded to the model's length if capsx chose its own."""
    whole, ours, wanted = underlying(data), data.preprocessing, model.preprocessing
    _check_rate(data, model)
    if ours.channels != wanted.channels:
        raise CapsxError(
            f"{model.name} takes signals of {counted(wanted.channels, 'channel')}, and those of "
            f"{data.name} have {ours.channels}. variable= or columns= chooses a file's channels."
        )
    if ours.size == wanted.size:
        return data
    (length,) = wanted.size
    if isinstance(whole, SignalData) and whole.longest and whole.longest <= length:
        return _over(data, whole.padded_to(length))
    raise CapsxError(
        f"{model.name} takes signals of {length:,} samples, and those of {data.name} have "
        f"{ours.size[0]:,}. Cut recordings with window={length}, or pad or cut each signal with "
        f"length={length}."
    )


def _over(data: Dataset, padded: SignalData) -> Dataset:
    """`data`, with `padded` at the bottom of its views."""
    if not isinstance(data, View):
        return padded
    view = copy.copy(data)
    view.source, view.preprocessing = _over(data.source, padded), padded.preprocessing
    return view


def _check_rate(data: Dataset, model: Architecture) -> None:
    ours, wanted = data.preprocessing.sample_rate, model.preprocessing.sample_rate
    if wanted and ours and not are_same_rate(ours, wanted):
        raise CapsxError(
            f"{model.name} is for signals at {hertz(wanted)}, and {data.name} is at {hertz(ours)}. "
            f"Convert it with resample={wanted:.10g}."
        )
    if wanted and not ours and isinstance(underlying(data), SignalData):
        raise CapsxError(
            f"{model.name} is for signals at {hertz(wanted)}, and {data.name} states no rate. Give "
            f"its own, as sample_rate={wanted:.10g}."
        )
