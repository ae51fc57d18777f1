"""The section that shows what excites each type of capsule."""

from pathlib import Path

from matplotlib.figure import Figure

from capsx.core import ANY_AXES, Analysis, AnalysisRun, Section, Task
from capsx.plugins.analyses.capsule_types.searching import (
    CapsuleType,
    CapsuleTypes,
    TypePictures,
    search_types,
)
from capsx.plugins.analyses.image_classes import short_names
from capsx.toolkit import (
    PictureGrid,
    aspect_of,
    counted,
    drawn_names,
    peak_of,
    reduced,
    render_section,
    show_heatmap,
    show_image,
    slice_picture,
    styled,
)

_LONGEST_PICTURE = 112  # pixels, which keeps the page small
_NEARLY_FULL = 0.95


class CapsuleTypesAnalysis(Analysis):
    """The images that excite each type of the first capsule layer most."""

    needs_labels = False
    spatial_axes = ANY_AXES
    takes_several_labels = True

    def measure(self, run: AnalysisRun) -> CapsuleTypes:
        return search_types(run)

    def section(self, result: CapsuleTypes) -> Section:
        return render_section(
            "Capsule types",
            conclusion(result),
            Path(__file__).with_name("capsule_types.html"),
            found=result,
            varying=sum(not each.is_constant for each in result.types),
        )

    def figures(self, result: CapsuleTypes) -> dict[str, Figure]:
        noun, names = result.noun, drawn_names(result.classes)
        return {
            f"The images that excite {noun} {number} most": type_figure(
                noun, result.types[number], pictures, names, result.task
            )
            for number, pictures in result.pictures.items()
        }


def conclusion(found: CapsuleTypes) -> list[str]:
    if found.not_applicable:
        return [f"There are no capsule types to show: {found.not_applicable}."]
    count = len(found.types)
    sentences = [f"The layer {found.layer!r} has {counted(count, found.noun)}."]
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
    of_one_label = sum(
        all(image.label == each.strongest[0].label for image in each.strongest) for each in varying
    )
    sentences = [f"None has its {listed} most exciting images all labelled alike."]
    if found.chance_of_one_label is None:
        sentences = []
    elif of_one_label:
        sentences = [
            f"For {of_one_label:,} of them, the {listed} most exciting images are all labelled alike. "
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


@styled
def type_figure(
    noun: str,
    found: CapsuleType,
    pictures: TypePictures,
    names: list[str],
    task: Task | None = None,
) -> Figure:
    """A type's most exciting images over their labels and excitations, and its maps under those."""
    shown = [reduced(image, _LONGEST_PICTURE) for image in pictures.images]
    size = shown[0].shape[1:]
    last_row = 0 if pictures.maps is None else 1
    labels = [
        [] if task is None or image.label is None else short_names(task, image.label, names, 11)
        for image in found.strongest
    ]
    grid = PictureGrid(
        last_row + 1,
        max(len(shown), 4),  # room for the title
        aspect_of(size),
        left=0.06,
        top=0.28,
        right=0,
        bottom=0.34 + 0.14 * max(0, max(map(len, labels)) - 1),
        side=1.2 if len(size) == 1 else 0.72,
        pixels=None if len(size) == 1 else size[-1],
    )
    title = f"{noun} {found.number}: {found.mean:.3f} ± {found.deviation:.3f} over all images"
    grid.title(title.capitalize())
    for column, (image, picture) in enumerate(zip(found.strongest, shown, strict=True)):
        caption = "\n".join([*labels[column], f"{image.excitation:.3f}"])
        plain = picture
        if picture.ndim == 4 and pictures.maps is not None:  # the slice that its map is drawn on
            plain = slice_picture(picture, peak_of(pictures.maps[column]))
        show_image(grid.cell(0, column, "" if last_row else caption), plain)
        if pictures.maps is not None:
            show_heatmap(grid.cell(1, column, caption), picture, pictures.maps[column])
    return grid.figure
