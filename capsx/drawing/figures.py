"""What every figure shares."""

import base64
import functools
import io
import math
import os
import textwrap
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import matplotlib
import torch
from einops import rearrange
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import ExifTags, Image
from torch import Tensor

from capsx.drawing.fonts import choose_fonts
from capsx.drawing.large_images import has_large_images, show_in_bands, write_png_in_strips
from capsx.drawing.paper.vector_figures import being_collected
from capsx.drawing.signals.lines import show_lines
from capsx.drawing.volumes.slices import middle_of, slice_picture
from capsx.runtime.atomic_files import write_file
from capsx.runtime.own_files import SOFTWARE

P = ParamSpec("P")
T = TypeVar("T")

_STYLE: Any = {
    "text.parse_math": False,  # a class may be called $5 or $x_1$
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "savefig.dpi": "figure",
}
#: By default Matplotlib writes Type 3 fonts, which journals refuse, and outlines in an SVG.
#: The salt gives an SVG's parts the same names in every run.
_REAL_TEXT: Any = {
    "pdf.fonttype": 42,
    "ps.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "capsx",
}
TALLEST_CELL = 2.0  #: height over width
_SIGNAL_ASPECT = 0.5
_LEAST_DPI = 130
_MOST_FIGURE_PIXELS, _LONGEST_FIGURE_SIDE = 80_000_000, 60_000


def styled(draw: Callable[P, T]) -> Callable[P, T]:
    """Draw in our style, leaving the user's matplotlib settings alone."""

    @functools.wraps(draw)
    def within_style(*arguments: P.args, **keywords: P.kwargs) -> T:
        with matplotlib.rc_context(_STYLE):
            drawn = draw(*arguments, **keywords)
            if isinstance(drawn, Figure):
                choose_fonts(drawn)
            return drawn

    return within_style


class ShownFigure(Figure):
    """A notebook shows it even if pyplot was never imported."""

    def savefig(self, fname: Any, **keywords: Any) -> None:
        suffix = Path(fname).suffix[1:] if isinstance(fname, str | os.PathLike) else ""
        form = keywords.get("format") or suffix or matplotlib.rcParams["savefig.format"]
        with matplotlib.rc_context(_REAL_TEXT):
            super().savefig(fname, **_signed(form.lower(), keywords))

    def _repr_png_(self) -> bytes:
        return figure_bytes(self)


def _signed(form: str, keywords: dict[str, Any]) -> dict[str, Any]:
    """The keywords of `savefig`, with capsx named as the picture's software."""
    if form == "png":
        return keywords | {"metadata": {"Software": SOFTWARE, **(keywords.get("metadata") or {})}}
    if form in ("pdf", "svg"):  # with no date, so that the same figure is the same file
        signature = {"Creator": SOFTWARE, "CreationDate" if form == "pdf" else "Date": None}
        return keywords | {"metadata": signature | (keywords.get("metadata") or {})}
    if form in ("jpg", "jpeg", "tif", "tiff", "webp"):
        exif = Image.Exif()
        exif[ExifTags.Base.Software] = SOFTWARE
        return keywords | {"pil_kwargs": {"exif": exif, **(keywords.get("pil_kwargs") or {})}}
    return keywords


def new_figure(width: float, height: float) -> Figure:
    return ShownFigure(figsize=(width, height), dpi=_LEAST_DPI, layout="constrained")


def wrapped(text: str, width: int, lines: int = 3) -> str:
    """Each line of `text` folded to `width` characters, and cut after `lines`."""
    folded = (
        textwrap.fill(line, width, max_lines=lines, placeholder="…") for line in text.split("\n")
    )
    return "\n".join(folded)


def show_image(axes: Axes, image: Tensor) -> None:
    """A (C, H, W) image in [0, 1], or a large one of 1 or 3 channels in bytes, pixel for pixel.

    A (C, N) signal is drawn as lines, and a (C, D, H, W) volume as its middle slice.
    """
    if image.ndim == 2:
        show_lines(axes, image)
        return
    if image.ndim == 4:
        image = slice_picture(image, middle_of(image))
    if image.dtype == torch.uint8:
        values = rearrange(image, "c h w -> h w c") if len(image) == 3 else image[0]
        show_in_bands(axes, values.cpu().numpy(), cmap="gray", limits=(0, 255))
        return
    image = image.detach().cpu().clamp(0, 1)
    pixels = rearrange(image, "c h w -> h w c") if len(image) == 3 else image.mean(dim=0)
    # With no interpolation, a PDF or an SVG holds the pixels themselves.
    axes.imshow(pixels.numpy(), cmap="gray", vmin=0, vmax=1, interpolation="none")


def aspect_of(size: Sequence[int]) -> float:
    """Height over width of what `show_image` draws for an input of this size, without channels."""
    return _SIGNAL_ASPECT if len(size) == 1 else size[-2] / size[-1]


class PictureGrid:
    """Equal pictures in rows and columns, laid out by hand, which is far quicker for hundreds."""

    def __init__(
        self,
        rows: int,
        columns: int,
        aspect: float = 1.0,
        *,
        left: float = 1.1,
        top: float = 0.5,
        right: float = 0.08,
        caption: float = 0.0,
        side: float = 1.0,
        bottom: float = 0.04,
        least_height: float = 0.42,
        pixels: float | None = None,
    ) -> None:
        """Sizes are in inches; `aspect` is height over width; `caption` is room under each row.

        A cell is drawn `pixels` wide, or a whole multiple of that.
        """
        self._cell = (side, side * min(TALLEST_CELL, aspect))
        self._step = (self._cell[0] + 0.06, max(least_height, self._cell[1]) + 0.06 + caption)
        self._size = (left + columns * self._step[0] + right, top + rows * self._step[1] + bottom)
        self._left, self._top = left, top
        self.figure = ShownFigure(figsize=self._size, dpi=self._dpi(pixels))

    def _dpi(self, pixels: float | None) -> float:
        if pixels is None:
            return _LEAST_DPI
        one_to_one = pixels / self._cell[0]
        return min(
            one_to_one * math.ceil(_LEAST_DPI / one_to_one),
            math.sqrt(_MOST_FIGURE_PIXELS / math.prod(self._size)),
            _LONGEST_FIGURE_SIDE / max(self._size),
        )

    def box(self, row: float, column: float) -> tuple[float, float, float, float]:
        (width, height), (across, down) = self._size, self._step
        x, y = self._left + column * across, height - self._top - row * down - self._cell[1]
        return x / width, y / height, self._cell[0] / width, self._cell[1] / height

    def cell(self, row: int, column: int, caption: str = "") -> Axes:
        axes = self.figure.add_axes(self.box(row, column))
        axes.set_axis_off()
        axes.text(0.5, -0.04, caption, transform=axes.transAxes, ha="center", va="top", size=8)
        return axes

    def title(self, title: str) -> None:
        place = (self._left / self._size[0], 1 - 0.08 / self._size[1])
        self.figure.text(*place, wrapped(title, 70, lines=1), va="top")

    def title_column(self, column: int, title: str) -> None:
        x, y, width, height = self.box(0, column)
        text = wrapped(title.replace(":", ":\n", 1), round(15 * self._cell[0]), lines=2)
        self.figure.text(
            x + width / 2, y + height + 0.05 / self._size[1], text, ha="center", va="bottom", size=8
        )

    def title_row(self, row: int, title: str) -> None:
        x, y, _, height = self.box(row, 0)
        text = wrapped(title, round(14 * self._left), lines=2)
        self.figure.text(
            x - 0.06 / self._size[0], y + height / 2, text, ha="right", va="center", size=8
        )


@styled
def figure_bytes(figure: Figure, form: str = "png") -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings(), matplotlib.rc_context(_REAL_TEXT):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a control character, such as a tab
        if form == "png" and has_large_images(figure):
            write_png_in_strips(figure, buffer, SOFTWARE)
        else:
            figure.savefig(buffer, format=form, **_signed(form, {}))
    if form == "png" and (vectors := being_collected()):
        vectors.keep(buffer.getvalue(), figure_bytes(figure, vectors.form))
    return buffer.getvalue()


def for_paper(name: str, draw: Callable[[], Figure]) -> None:
    """Add a figure to `paper/figures/`, for something that a section shows as HTML.

    Call it in an analysis's `section`. `draw` is called only if the run asks for PDF or SVG.
    """
    if vectors := being_collected():
        vectors.named[name] = figure_bytes(draw(), vectors.form)


def save_figure(figure: Figure, path: Path) -> Path:
    return write_file(path, figure_bytes(figure, path.suffix[1:]))


def data_uri(content: bytes, form: str = "png") -> str:
    return f"data:image/{form};base64,{base64.b64encode(content).decode()}"
