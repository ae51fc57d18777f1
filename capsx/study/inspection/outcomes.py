"""Running the chosen analyses, so that one that fails does not lose the others."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from capsx import registry
from capsx.core import Analysis, CapsxError, Headline, NotApplicable
from capsx.core.errors import describe
from capsx.core.options import Spec, check_options
from capsx.study.inspection.report import DrawnSection, draw_section, headlines_of
from capsx.study.inspection.result import RESERVED_NAMES, as_json
from capsx.study.inspection.run import StreamingRun


@dataclass
class Outcomes:
    """Each analysis ends in `results`, `not_measured` or `failed`, under its name."""

    run: StreamingRun
    #: With the seen images too, since the copies that set an image apart must still be listed.
    whole_run: StreamingRun
    results: dict[str, Any] = field(default_factory=dict)
    not_measured: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    sections: dict[str, DrawnSection] = field(default_factory=dict)
    headlines: dict[str, list[Headline]] = field(default_factory=dict)
    printed_lines: list[str] = field(default_factory=list)

    def prepare(self, chosen: Mapping[str, Spec | Analysis]) -> dict[str, Analysis]:
        """Those that can run. Bad options that the user gave are raised, before any model runs."""
        ready = {}
        for name, each in chosen.items():
            with self._noting(name, raised=CapsxError if isinstance(each, Analysis) else ()):
                if name in RESERVED_NAMES:
                    raise CapsxError(
                        f"An analysis cannot be called {name!r}, a key of inspect.json."
                    )
                analysis = each if isinstance(each, Analysis) else _create_unasked(each)
                takes = {2, self.run.models[0].num_axes} & set(analysis.spatial_axes)
                if analysis is not each and not takes:
                    continue  # nobody misses an analysis of signals on a page about images
                self.run.require_data_for(analysis)
                analysis.check(self.run)
                ready[name] = analysis
        return ready

    def measure(self, name: str, analysis: Analysis, draw: bool) -> None:
        self.run.earlier = dict(self.results)
        with self._noting(name):
            result = (self.whole_run if name == "duplicates" else self.run).measure(name, analysis)
            as_json(result)  # so that a result that cannot be stored fails alone
            lines = list(analysis.printed_lines(result))
            headlines = headlines_of(analysis, result)
            if draw:
                self.sections[name] = draw_section(analysis, result)
            self.results[name], self.headlines[name] = result, headlines
            self.printed_lines += lines

    @contextmanager
    def _noting(self, name: str, raised: type[Exception] | tuple[()] = ()) -> Iterator[None]:
        """A built-in's error is raised, since it is about the user's model, data or options."""
        try:
            yield
        except NotApplicable as reason:
            self.not_measured[name] = str(reason)
        except (Exception, SystemExit) as error:
            claims = [each for each in registry.plugins("analysis") if each.name == name]
            if isinstance(error, raised) or (claims and claims[0].package == registry.BUILT_IN):
                raise
            whose = claims[0] if claims else f"analysis {name!r}"
            self.failed[name] = f"The {whose} failed, so it has no section: {describe(error)}"


def _create_unasked(spec: Spec) -> Analysis:
    """One that cannot do without an option does not apply until the user gives that."""
    analysis_class = registry.load("analysis", spec.name)
    if not spec.options:
        try:
            check_options(analysis_class, {}, spec.name)
        except CapsxError as error:
            raise NotApplicable(str(error)) from error
    return registry.create("analysis", spec)
