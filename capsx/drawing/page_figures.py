"""Figures for a page that stay legible on a narrow screen, where they scroll sideways."""

import io
from dataclasses import dataclass

from matplotlib.figure import Figure
from PIL import Image

from capsx.drawing.figures import data_uri, figure_bytes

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
    image, inches = Image.open(io.BytesIO(figure_bytes(figure))), figure.get_figwidth()
    cut = round(image.width * (figure.axes[0].get_position().x0 - _NAME_GAP / inches))
    strips = []
    for left, right in ((0, cut), (cut, image.width)):
        content = io.BytesIO()
        image.crop((left, 0, right, image.height)).save(content, "png")
        strips.append(Strip(data_uri(content.getvalue()), (right - left) / image.width))
    return PageFigure(inches, strips)
