"""An analysis: a section of `capsx inspect`, and a column of a benchmark."""

import html
from dataclasses import dataclass

from torch import Tensor

from capsx.core import Analysis, AnalysisRun, Architecture, ImageBatch, Section
from capsx.toolkit import Estimate, share_of


@dataclass
class Mirrored:
    changed: Estimate  # the share of predictions that change
    most_changed_class: str | None


class Mirror(Analysis):
    """How many predictions change when the images are mirrored."""

    def measure(self, run: AnalysisRun) -> Mirrored:
        def predict(model: Architecture, batch: ImageBatch) -> Tensor:
            return model(batch.images.flip(-1)).argmax(dim=1)

        is_changed = run.stream(predict) != run.scores.argmax(dim=1)
        labels = run.data.labels[is_changed]
        name = run.data.classes[int(labels.mode().values)] if len(labels) else None
        return Mirrored(share_of(is_changed.numpy()), name)

    def section(self, result: Mirrored) -> Section:
        text = f"Mirroring changes {result.changed.describe()} of the predictions."
        if result.most_changed_class is not None:
            text += f" The class with the most changes is {result.most_changed_class!r}."
        return Section("Mirror", f"<p>{html.escape(text)}</p>")

    def columns(self, result: Mirrored) -> dict[str, float]:
        return {"mirror_changed": result.changed.value}
