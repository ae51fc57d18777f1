"""The result of `capsx.similar`, with its table and its files."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from torch import Tensor

from capsx.api.figures.originals import picture_of
from capsx.api.inputs import Inputs
from capsx.api.marking import UNFINISHED
from capsx.core import CapsxError
from capsx.core.options import in_range
from capsx.core.source import Source
from capsx.drawing.csv_files import write_csv
from capsx.drawing.figure_files import check_format, free_name, image_name, numbered_stem
from capsx.drawing.figures import figure_bytes, save_figure
from capsx.drawing.fonts import can_draw, drawn_names
from capsx.drawing.large_images import free_if_large
from capsx.drawing.pictures import Picture
from capsx.drawing.style import Style
from capsx.runtime.output_folders import OutputFolder
from capsx.runtime.progress import progress_bar
from capsx.study.similarity.figure import MOST_DRAWN, Card, neighbours_figure
from capsx.study.similarity.nearest import digests_of

TABLE = "similar.csv"
OVERVIEW_ROWS = 16
_LONGEST_SIDE = 640


def similar_folder(out: str | os.PathLike[str], inputs: Iterable[str | Path]) -> OutputFolder:
    return OutputFolder(out, "similar", inputs).check([TABLE])


@dataclass(frozen=True)
class PassedImages:
    """Images that went through the model. They are read again when drawn, since they may be many."""

    inputs: Inputs
    digests: Tensor

    def source(self, index: int) -> Source:
        """Its index is its place among these images, unless it has one in a data set's split."""
        source = self.inputs.source(index)
        return replace(source, index=index) if source.index is None else source

    def picture(self, index: int) -> Picture:
        image, source = self.inputs[[index]], self.source(index)
        if digests_of(image)[0] != self.digests[index]:
            raise CapsxError(
                f"{source.file or f'Image {index}'} has changed since the search, so a figure would "
                "show another picture than the model saw. Search again, and leave out any random "
                "transform."
            )
        return picture_of(image[0], source, mask=False).within(_LONGEST_SIDE)


@dataclass(repr=False, eq=False)
class Neighbours:
    """For each of N images, its nearest in the data, nearest first. Every tensor is on the CPU."""

    #: (N, count), places in the data as it was given. Of equally near images, the first comes first.
    indices: Tensor
    distances: Tensor  #: (N, count), Euclidean, between the capsules of the target class
    #: (N, count) indices of `classes`, or (N, count, J) with several labels; None with no labels.
    labels: Tensor | None
    targets: Tensor  #: (N,), the class whose capsules were compared
    scores: Tensor  #: (N,), the model's score for each target
    classes: Sequence[str]  #: in the model's order, which may not be the data's
    same_picture: Tensor  #: (N, count) bool: the neighbour is the image itself, or a copy of it
    same_group: Tensor  #: (N, count) bool: it is known to be of the image's patient or other group
    #: (N, count) bool: the neighbour, or a copy of it, is in the model's record of its training
    #: images. None if it cannot tell.
    trained_on: Tensor | None
    #: (N,) bool: the model was trained on the given image or its group. None if it cannot tell.
    seen: Tensor | None
    #: How many images of the data the model was not trained on; None if it has no full record.
    untrained_count: int | None
    unfinished: bool  #: the model's training had not finished
    queries: PassedImages
    searched: PassedImages
    folds: int | None = None  #: for a set of folds, their number
    #: (N, count) bool: the neighbour is labelled as not having the target class.
    lacks_class: Tensor | None = None

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def files(self) -> list[list[str | None]]:
        """For each image, its neighbours' files; None for one that came from no file."""
        return [[self.searched.source(i).file for i in row] for row in self.indices.tolist()]

    @property
    def notes(self) -> list[str]:
        """Sentences on whether the neighbours are training images."""
        size, notes = len(self.searched.inputs), []
        if self.untrained_count is None:
            notes.append("capsx cannot tell whether the model was trained on all searched images.")
        elif self.untrained_count == size:
            notes.append("The model was trained on none of the searched images.")
        elif self.untrained_count:
            notes.append(
                f"The model was not trained on {self.untrained_count:,} of the {size:,} searched "
                "images. Such neighbours are marked."
            )
        if self.folds:
            notes.append(
                f"Scores are the mean of {self.folds} folds, and distances the root mean square of "
                "theirs. An image counts as trained on if any fold was."
            )
        return [*notes, UNFINISHED] if self.unfinished else notes

    def marks(self, row: int, place: int) -> list[str]:
        """What a reader must know of one neighbour, such as `same picture`."""
        marks = []
        if self.same_picture[row, place]:
            marks.append("same picture")
        elif self.same_group[row, place]:
            marks.append("same group")
        if self._was_trained_on(row, place) is False:
            marks.append("not trained on")
        return marks

    def rows(self) -> Iterator[dict[str, Any]]:
        """Those of `similar.csv`: one for each neighbour of each image."""
        for row, indices in enumerate(self.indices.tolist()):
            query = self.queries.source(row)
            for place, index in enumerate(indices):
                source, trained_on = self.searched.source(index), self._was_trained_on(row, place)
                cells = {
                    "image_index": query.index,
                    "image_path": query.file,
                    "image_label": query.label,
                    "class": self.classes[int(self.targets[row])],
                    "score": float(self.scores[row]),
                    "rank": place + 1,
                    "distance": float(self.distances[row, place]),
                    "neighbour_index": source.index,
                    "neighbour_path": source.file,
                    "neighbour_label": source.label,
                    "same_picture": int(self.same_picture[row, place]),
                    "same_group": int(self.same_group[row, place]),
                    "trained_on": "unknown" if trained_on is None else int(trained_on),
                }
                if self.folds:
                    cells["scored_by"] = f"mean of {self.folds} folds"
                yield cells | {"training": "unfinished"} if self.unfinished else cells

    def plot(self, limit: int = OVERVIEW_ROWS, *, size: float | None = None) -> Figure:
        """The first `limit` images, each beside its nearest 10 at most.

        `size` is each picture's width in inches.
        """
        return self._figure(
            range(min(in_range("limit", limit, 1, 100), len(self))), Style(size=size)
        )

    def save(
        self, out: str | os.PathLike[str], *, format: str = "png", size: float | None = None
    ) -> Path:
        """Write what `capsx similar` does: a figure for each image, an overview and similar.csv.

        `out` is a folder, which is returned. `format` is png, pdf or svg.
        """
        check_format(format)
        sources = [*self.queries.inputs.sources(), *self.searched.inputs.sources()]
        folder = similar_folder(out, [source.file for source in sources if source.file])
        figures = self._figures(Style(size=size))
        with folder.writing() as staging:
            write_csv(staging / TABLE, self.rows())
            for stem, figure in figures:
                save_figure(figure, staging / free_name(folder, stem, format, "-similar"))
                free_if_large(figure)
        return folder.path

    def _figures(self, style: Style) -> Iterator[tuple[str, Figure]]:
        with progress_bar("Drawing", len(self)) as update:
            for row in range(len(self)):
                stem = numbered_stem(self.queries.source(row), row, len(self))
                yield stem, self._figure([row], style)
                update(row + 1)
        yield "overview", self._figure(range(min(OVERVIEW_ROWS, len(self))), style)

    def _figure(self, rows: Sequence[int], style: Style) -> Figure:
        names = dict(zip(self.classes, drawn_names(self.classes), strict=True))
        places = range(min(MOST_DRAWN, self.indices.shape[1]))
        cards = [
            [
                self._query_card(row, names),
                *(self._neighbour_card(row, place, names) for place in places),
            ]
            for row in rows
        ]
        are_trained = all(self._was_trained_on(row, place) for row in rows for place in places)
        return neighbours_figure(cards, are_trained, style)

    def _query_card(self, row: int, names: dict[str, str]) -> Card:
        source, target = self.queries.source(row), self.classes[int(self.targets[row])]
        lines = [f"class {names[target]}", f"score {self.scores[row]:.2f}", _drawn_name(source)]
        if source.label is not None:
            lines.append(f"true {names.get(source.label, source.label)}")
        marks = ["seen in training"] if self.seen is not None and self.seen[row] else []
        lines += [f"mean of {self.folds} folds"] if self.folds else []
        marks += ["unfinished model"] if self.unfinished else []
        return Card(self.queries.picture(row), lines, marks)

    def _neighbour_card(self, row: int, place: int, names: dict[str, str]) -> Card:
        index = int(self.indices[row, place])
        source = self.searched.source(index)
        lines = [f"distance {self.distances[row, place]:.3g}", _drawn_name(source)]
        if source.label is not None:
            lines.insert(0, f"true {names.get(source.label, source.label)}")
        differs = self.lacks_class is not None and bool(self.lacks_class[row, place])
        return Card(self.searched.picture(index), lines, self.marks(row, place), differs)

    def _was_trained_on(self, row: int, place: int) -> bool | None:
        """A record with gaps can say yes, but never no."""
        if self.trained_on is not None and self.trained_on[row, place]:
            return True
        return None if self.untrained_count is None else False

    def _repr_png_(self) -> bytes:
        return figure_bytes(self.plot())

    def __repr__(self) -> str:
        return f"Neighbours(indices of shape {tuple(self.indices.shape)})"


def _drawn_name(source: Source) -> str:
    return image_name(source) if can_draw(image_name(source)) else f"index {source.index}"
