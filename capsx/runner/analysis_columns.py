"""The numbers that an analysis adds to a benchmark's models.csv."""

from collections.abc import Mapping
from numbers import Real

from torch import Tensor

from capsx import registry
from capsx.api.fold_models import FoldModels
from capsx.core import Analysis, Architecture, Dataset, PluginError
from capsx.core.options import Spec
from capsx.core.origins import origin
from capsx.study.inspection.run import StreamingRun


def has_columns(analysis: type[Analysis]) -> bool:
    return analysis.columns is not Analysis.columns


def measure_columns(
    spec: Spec, model: Architecture, data: Dataset, seed: int, batch_size: int
) -> dict[str, float | None]:
    analysis = registry.create("analysis", spec)
    run = StreamingRun(FoldModels.single(model, len(data)), data, seed, batch_size)
    columns = analysis.columns(run.measure(spec.name, analysis))
    plugin = origin(type(analysis))
    if not isinstance(columns, Mapping):
        raise PluginError(f"The {plugin} gave a {type(columns).__name__} as columns, not a dict.")
    checked = {}
    for name, given in columns.items():
        value = given.item() if isinstance(given, Tensor) and given.numel() == 1 else given
        if not (isinstance(name, str) and name.strip() and isinstance(value, Real | None)):
            raise PluginError(
                f"The {plugin} gave a {type(value).__name__} as the column {name!r}. A column's "
                "name is text, and its value is one number or None."
            )
        checked[name] = None if value is None else float(value)
    return checked
