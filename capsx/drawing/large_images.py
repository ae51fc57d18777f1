"""Drawing large pictures in little memory, a band of rows at a time.

Matplotlib colours and resamples a whole image in doubles, which takes about 100 bytes for each
pixel, and then needs a canvas for the whole figure.
"""

import gc
import io
import struct
import zlib
from typing import IO, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.transforms import Bbox
from PIL.PngImagePlugin import putchunk

BAND_ROWS = 64
#: The most pixels of a PNG that are drawn at once.
STRIP_PIXELS = 2**21
_INCHES_PER_METRE = 1 / 0.0254


class _BandedImage(AxesImage):
    """An image that is shown pixel for pixel, on linear axes."""

    def to_rgba(self, x: Any, alpha: Any = None, bytes: bool = False, norm: bool = True) -> Any:
        """PDF and SVG ask for all the colours at once."""
        is_grey = x.ndim == 2 and x.dtype == np.uint8 and self.get_cmap().name == "gray"
        if is_grey and bytes and self.axes.figure.canvas.get_default_filetype() == "pdf":
            # Given three channels, the PDF writer needs 30 bytes a pixel to find them grey.
            shades = super().to_rgba(np.arange(256)[None], bytes=True)[0, :, :1]
            return shades[x]
        colours = np.empty((*x.shape[:2], 4), np.uint8 if bytes else float)
        for top in range(0, len(x), BAND_ROWS):
            band = slice(top, top + BAND_ROWS)
            colours[band] = super().to_rgba(x[band], alpha, bytes, norm)
        return colours

    def draw(self, renderer: RendererBase) -> None:
        if renderer.option_scale_image() or not self.get_visible():
            super().draw(renderer)
            self.changed()  # which drops Matplotlib's copy of the colours
            return
        values = np.asarray(self.get_array())
        left, right, bottom, top = self.get_extent()
        whole = Bbox(self.get_transform().transform([(left, top), (right, bottom)]))
        canvas = Bbox.from_bounds(0, 0, *renderer.get_canvas_width_height())
        shown = Bbox.intersection(whole, canvas)
        if shown is None:
            return
        x0, y0, x1, y1 = np.round(shown.extents).astype(int).tolist()
        columns = _nearest(x0, x1, whole.x0, whole.x1, values.shape[1])
        context = renderer.new_gc()
        context.set_clip_rectangle(self.axes.bbox)
        for y in range(y0, y1, BAND_ROWS) if x1 > x0 else ():
            rows = _nearest(y, min(y + BAND_ROWS, y1), whole.y0, whole.y1, len(values))
            colours = super().to_rgba(values[rows][:, columns], bytes=True)
            if (alpha := self.get_alpha()) is not None:
                colours[..., 3] = colours[..., 3] * alpha
            renderer.draw_image(context, x0, y, colours)
        context.restore()


def _nearest(start: int, stop: int, first_edge: float, last_edge: float, count: int) -> np.ndarray:
    """Which of an image's `count` rows or columns lies under each of the canvas's pixels."""
    shares = (np.arange(start, stop) + 0.5 - first_edge) / (last_edge - first_edge)
    return np.clip((shares * count).astype(int), 0, count - 1)


def show_in_bands(
    axes: Axes,
    values: np.ndarray,
    cmap: str | Colormap,
    limits: tuple[float, float],
    alpha: float | None = None,
    extent: tuple[float, float, float, float] | None = None,
) -> None:
    """As `axes.imshow` with no interpolation."""
    image = _BandedImage(axes, cmap=cmap, interpolation="none", origin="upper", extent=extent)
    image.set_data(values)
    image.set(clim=limits, alpha=alpha, clip_path=axes.patch)
    image.set_extent(image.get_extent())  # which sets the axes' limits
    axes.set_aspect("equal")
    axes.add_image(image)


def has_large_images(figure: Figure) -> bool:
    return any(isinstance(image, _BandedImage) for axes in figure.axes for image in axes.images)


def free_if_large(figure: Figure) -> None:
    """Empty a saved figure. Its parts refer to each other, so they would be collected late."""
    if has_large_images(figure):
        figure.clear()
        gc.collect()


def write_png_in_strips(figure: Figure, stream: IO[bytes], software: str) -> None:
    """The PNG that `savefig` writes. Pillow cannot encode one without holding all of it."""
    width, height = int(figure.bbox.width), int(figure.bbox.height)
    density = round(figure.dpi * _INCHES_PER_METRE)
    stream.write(b"\x89PNG\r\n\x1a\n")
    putchunk(stream, b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0))  # 8-bit RGBA
    putchunk(stream, b"tEXt", b"Software\0", software.encode())
    putchunk(stream, b"pHYs", struct.pack(">IIB", density, density, 1))
    compressor, step = zlib.compressobj(), max(1, STRIP_PIXELS // width)
    for top in range(height, 0, -step):
        strip = _strip(figure, width, max(0, top - step), top)
        # Each row begins with its filter, 1, which stores a pixel's difference from the last.
        rows = np.insert(strip, 0, 1, axis=1)
        rows[:, 5:] -= strip[:, :-4]
        putchunk(stream, b"IDAT", compressor.compress(rows.data))
    putchunk(stream, b"IDAT", compressor.flush())
    putchunk(stream, b"IEND")


def _strip(figure: Figure, width: int, bottom: int, top: int) -> np.ndarray:
    """The figure's rows between these heights, from the top, as (rows, 4 * width) bytes."""
    spare = 1e-6  # or rounding might cost the canvas a row
    box = Bbox(np.array([[0, bottom], [width + spare, top + spare]]) / figure.dpi)
    content = io.BytesIO()
    # Matplotlib would resample the images of the other strips too.
    others = [axes for axes in figure.axes if axes.bbox.y1 < bottom or axes.bbox.y0 > top]
    hidden = [image for axes in others for image in axes.images if image.get_visible()]
    for image in hidden:
        image.set_visible(False)
    figure.savefig(content, format="rgba", bbox_inches=box)
    for image in hidden:
        image.set_visible(True)
    return np.frombuffer(content.getbuffer(), np.uint8).reshape(top - bottom, 4 * width)
