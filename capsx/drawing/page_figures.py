"""Pictures for a page: small ones, and figures that scroll sideways on a narrow screen."""

import io
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from capsx.drawing.figures import ShownFigure, data_uri, figure_bytes, show_image
from capsx.drawing.paper.vector_figures import being_collected
from capsx.drawing.pictures import Picture, show_map
from capsx.drawing.style import Style
from capsx.drawing.volumes.slices import middle_of, slice_picture

_LONGEST_THUMBNAIL = 256
_SIGNAL_THUMBNAIL = (1.6, 1.2)  # inches
_NAME_GAP = 0.03  # inches between a row's name and its first picture


@dataclass
class Strip:
    """A part of a figure, of its whole height."""

    source: str
    share: float  #: of the figure's width


@dataclass
class PageFigure:
    inches: float  #: its width
    #: The whole figure; or its row names, which stay in sight, and then the rest.
    strips: list[Strip]


def whole(figure: Figure) -> PageFigure:
    return PageFigure(figure.get_figwidth(), [Strip(data_uri(figure_bytes(figure)), 1)])


def with_row_names_apart(figure: Figure) -> PageFigure:
    """For a grid of pictures, whose rows are named to the left of its first axes."""
    png, inches = figure_bytes(figure), figure.get_figwidth()
    image = Image.open(io.BytesIO(png))
    cut = round(image.width * (figure.axes[0].get_position().x0 - _NAME_GAP / inches))
    strips = []
    for left, right in ((0, cut), (cut, image.width)):
        content = io.BytesIO()
        image.crop((left, 0, right, image.height)).save(content, "png")
        strips.append(Strip(data_uri(content.getvalue()), (right - left) / image.width))
    if (vectors := being_collected()) and (vector := vectors.of(png)):
        vectors.keep(content.getvalue(), vector)  # the last strip stands for the whole figure
    return PageFigure(inches, strips)


def reduced(image: Tensor, longest: int) -> Tensor:
    """A (C, H, W) image with at most this many pixels a side, which keeps a page small."""
    return Picture(image).within(longest).pixels


def show_heatmap(axes: Axes, image: Tensor, heatmap: Tensor) -> None:
    """A map, scaled to its own range, over a (C, H, W) image of any size, a signal or a volume."""
    show_map(axes, Picture(image), heatmap, False, Style(alpha=0.5))


def thumbnail(image: Tensor) -> str:
    """A (C, H, W) image in [0, 1], as the `src` of an `<img>`. Or a signal, or a volume."""
    if image.ndim == 2:
        figure = ShownFigure(figsize=_SIGNAL_THUMBNAIL, dpi=100)
        axes = figure.add_axes((0, 0, 1, 1))
        axes.set_axis_off()
        show_image(axes, image)
        drawn = io.BytesIO()
        figure.savefig(drawn, format="png", dpi="figure")
        return data_uri(drawn.getvalue())
    if image.ndim == 4:
        image = slice_picture(image, middle_of(image))
    image = reduced(image, _LONGEST_THUMBNAIL).clamp(0, 1)
    pixels = image.permute(1, 2, 0) if len(image) == 3 else image.mean(dim=0)
    content = io.BytesIO()
    Image.fromarray((255 * pixels).round().byte().numpy()).save(content, "png")
    return data_uri(content.getvalue())
