"""Which analyses an inspection runs, and with which options."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from capsx import registry
from capsx.core import Analysis, CapsxError
from capsx.core.options import Spec
from capsx.study.inspection.result import ATTRIBUTES

#: A name with any options, as in `viewpoint:images=50`, or an instance.
Analyses = str | Analysis | Sequence[str | Analysis]


def choose_analyses(
    given: Analyses | None, left_out: Collection[str], options: Mapping[str, Mapping[str, Any]]
) -> dict[str, Spec | Analysis]:
    """By name, in the order of the page. One that the user named is made now, to check it.

    `left_out` and `options` come from `inspect`'s keywords. An option of None is not passed on.
    """

    def with_options(spec: Spec) -> Spec:
        passed = options.get(spec.name, {})
        defaults = {key: value for key, value in passed.items() if value is not None}
        return Spec(spec.name, {**defaults, **spec.options})

    if given is None:
        installed = registry.available("analysis")
        first = ["classification", "frequencies", *ATTRIBUTES]
        names = dict.fromkeys([*(name for name in first if name in installed), *installed])
        return {name: with_options(Spec(name)) for name in names if name not in left_out}

    chosen: dict[str, Spec | Analysis] = {}
    for each in given if isinstance(given, list | tuple) else [given]:
        if isinstance(each, Analysis):
            name, analysis = _name_of(type(each)), each
        else:
            spec = with_options(Spec.parse(each))  # type: ignore[arg-type]
            name, analysis = spec.name, registry.create("analysis", spec)
        if name in chosen:
            raise CapsxError(
                f"The analysis {name!r} is chosen twice, and can have only one result."
            )
        if name in left_out:
            raise CapsxError(f"The analysis {name!r} is both chosen and switched off.")
        chosen[name] = analysis
    if not chosen:
        raise CapsxError("analyses= names none. Leave it out to run all that apply.")
    return chosen


def _name_of(analysis_class: type) -> str:
    """Its registered name, or else its own."""
    path = f"{analysis_class.__module__}:{analysis_class.__qualname__}"
    for plugin in registry.plugins("analysis"):
        if plugin.loaded is analysis_class or (
            plugin.entry_point and plugin.entry_point.value == path
        ):
            return plugin.name
    return analysis_class.__name__
