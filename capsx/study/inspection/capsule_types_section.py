"""The section of an inspection that shows what excites each type of capsule."""

from typing import Any

from matplotlib.figure import Figure

from capsx.drawing.figures import PictureGrid, show_image, styled, wrapped
from capsx.drawing.fonts import drawn_names
from capsx.drawing.pages import embedded
from capsx.drawing.pictures import Picture, show_map
from capsx.drawing.style import Style
from capsx.study.inspection.capsule_type_values import CapsuleType, CapsuleTypes, TypePictures

_LONGEST_PICTURE = 112  # pixels, which keeps the page small
_NEARLY_FULL = 0.95


def capsule_types_conclusion(found: CapsuleTypes) -> list[str]:
    if found.not_applicable:
        return [f"There are no capsule types to show: {found.not_applicable}."]
    count, noun = len(found.types), "channel" if found.are_channels else "type"
    sentences = [f"The layer {found.layer!r} has {count:,} {noun}{'' if count == 1 else 's'}."]
    if found.are_channels:
        sentences.insert(0, "This model has no capsules, so its channels stand for their types.")
    varying = [each for each in found.types if not each.is_constant]
    if varying:
        sentences += _preferences(found, varying)
    if len(varying) < count:
        sentences.append(f"For {count - len(varying):,} of them, every image is equally exciting.")
    return sentences


def _preferences(found: CapsuleTypes, varying: list[CapsuleType]) -> list[str]:
    listed = len(varying[0].strongest)
    of_one_label = sum(len({image.label for image in each.strongest}) == 1 for each in varying)
    sentences = [f"None has its {listed} most exciting images all in one class."]
    if of_one_label:
        sentences = [
            f"For {of_one_label:,} of them, the {listed} most exciting images are all of one class. "
            f"By chance that would hold for {found.chance_of_one_label * len(varying):.1f}."
        ]
    different = len({image.index for each in varying for image in each.strongest})
    if 3 * different <= min(listed * len(varying), found.images):
        sentences.append(
            f"They mostly prefer the same images: their lists hold {different:,} different ones."
        )
    saturated = sum(_NEARLY_FULL < each.mean <= 1 for each in varying)
    if saturated and not found.are_channels:
        sentences.append(
            f"For {saturated:,} of them the mean excitation is above {_NEARLY_FULL}, so the "
            "choice of images says little."
        )
    return sentences


def capsule_types_section(found: CapsuleTypes) -> dict[str, Any]:
    names, noun = drawn_names(found.classes), "Channel" if found.are_channels else "Type"
    return {
        "conclusion": " ".join(capsule_types_conclusion(found)),
        "found": found,
        "noun": noun.lower(),
        "varying": sum(not each.is_constant for each in found.types),
        "figures": {
            number: embedded(type_figure(noun, found.types[number], pictures, names))
            for number, pictures in found.pictures.items()
        },
    }


@styled
def type_figure(noun: str, found: CapsuleType, pictures: TypePictures, names: list[str]) -> Figure:
    """A type's most exciting images over their labels and excitations, and its maps under those."""
    shown = [Picture(image).within(_LONGEST_PICTURE) for image in pictures.images]
    height, width = shown[0].pixels.shape[1:]
    last_row = 0 if pictures.maps is None else 1
    grid = PictureGrid(
        last_row + 1,
        max(len(shown), 4),  # room for the title
        height / width,
        left=0.06,
        top=0.28,
        right=0,
        bottom=0.34,
        side=0.72,
        pixels=width,
    )
    grid.title(f"{noun} {found.number}: {found.mean:.3f} ± {found.deviation:.3f} over all images")
    for column, (image, picture) in enumerate(zip(found.strongest, shown, strict=True)):
        caption = f"{_short(names[image.label], image.label)}\n{image.excitation:.3f}"
        show_image(grid.cell(0, column, "" if last_row else caption), picture.pixels)
        if pictures.maps is not None:
            axes = grid.cell(1, column, caption)
            show_map(axes, picture, pictures.maps[column], signed=False, look=Style(alpha=0.5))
    return grid.figure


def _short(name: str, label: int) -> str:
    """A name that is cut gets its number, since long names often begin alike."""
    return name if len(name) <= 11 else f"#{label} {wrapped(name[:6], 6, lines=1)}…"
