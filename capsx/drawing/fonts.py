"""Text in any script: drawn with an installed font that has it, and never as empty boxes."""

import functools
import logging
import re
import warnings
from collections.abc import Iterator, Sequence

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from capsx.core import CapsxWarning
from capsx.drawing.words import listed
from capsx.runtime.text_output import readable

#: Matplotlib's placeholder font, which has a box for everything, and its TeX symbol fonts.
_NOT_FOR_TEXT = ("Last Resort", "LastResort", ".", "cm", "STIXNonUnicode", "STIXSize")
_REGULAR_WEIGHT = 400
#: The families that have lent characters to a figure.
_borrowed: set[str] = set()


def can_draw(text: str) -> bool:
    return all(_family_with(character) for character in text if not character.isascii())


def drawn_names(classes: Sequence[str]) -> list[str]:
    """The classes as a figure names them: by index, as `#3`, where no font has the name."""
    names = [readable(name) for name in classes]
    missing = [index for index, name in enumerate(names) if not can_draw(name)]
    if missing:
        key = listed((f"#{index} is {names[index]}" for index in missing), 10)
        warnings.warn(
            "No installed font can draw some class names, so figures show their indices: "
            f"{key}. Install a font for their script, such as Noto Sans.",
            CapsxWarning,
            stacklevel=1,
        )
    for index in missing:
        names[index] = f"#{index}"
    return names


def choose_fonts(figure: Figure) -> None:
    """Give each text the fonts that it needs. A character that none has becomes its escape."""
    for text in _texts(figure):
        content = readable(text.get_text())
        if not can_draw(content):
            content = "".join(c if can_draw(c) else readable(c, "ascii") for c in content)
        # An SVG cannot hold a control character.
        content = re.sub(r"[\x00-\x08\x0b-\x1f]", lambda found: ascii(found[0])[1:-1], content)
        text.set_text(content)
        needed = list(filter(None, (_family_with(c) for c in content if not c.isascii())))
        _accept_any_weight(set(needed) - {"DejaVu Sans"})
        text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *needed])))


def _accept_any_weight(families: set[str]) -> None:
    """Some fonts have one weight only, and Matplotlib would log that for every size it draws."""
    _borrowed.update(families)
    logging.getLogger(font_manager.__name__).addFilter(_is_not_about_a_borrowed_weight)


def _is_not_about_a_borrowed_weight(record: logging.LogRecord) -> bool:
    if not str(record.msg).startswith("findfont: Failed to find font weight"):
        return True
    return not any(f" for {family}," in record.getMessage() for family in _borrowed)


def _texts(figure: Figure) -> Iterator[Text]:
    yield from figure.texts
    for legend in figure.legends:
        yield from legend.get_texts()
    for axes in figure.axes:
        # Searching hidden axes would make their ticks, which is slow for hundreds of pictures.
        yield from axes.findobj(Text) if axes.axison else axes.texts


def _family_with(character: str) -> str | None:
    return _families_by_code(len(font_manager.fontManager.ttflist)).get(ord(character))


@functools.lru_cache(maxsize=1)
def _families_by_code(font_count: int) -> dict[int, str]:
    """A font family for each character. `font_count` renews this when a font is added."""
    upright = _plainest_weights()
    families: dict[int, str] = {}
    for name in sorted(upright, key=lambda name: (name != "DejaVu Sans", "Sans" not in name, name)):
        if name.startswith(_NOT_FOR_TEXT):
            continue
        try:
            file = font_manager.findfont(
                font_manager.FontProperties(family=[name], weight=upright[name]),
                fallback_to_default=False,
            )
            codes = font_manager.get_font(file).get_charmap()
        except (OSError, RuntimeError, ValueError):
            continue  # removed or damaged since Matplotlib listed it
        families.update(dict.fromkeys(codes.keys() - families.keys(), name))
    return families


def _plainest_weights() -> dict[str, int]:
    """Each upright family's weight nearest to regular. Asking for one that it lacks is logged."""
    weights: dict[str, list[int]] = {}
    for font in font_manager.fontManager.ttflist:
        if font.style == "normal":
            weight = font_manager.weight_dict.get(str(font.weight), font.weight)
            weights.setdefault(font.name, []).append(int(weight))
    return {
        name: min(found, key=lambda weight: abs(weight - _REGULAR_WEIGHT))
        for name, found in weights.items()
    }
