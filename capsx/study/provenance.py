"""What a page was made from, so that a printed or copied one can be traced."""

from collections.abc import Sequence

from capsx import __version__
from capsx.core import Architecture, Dataset, input_noun
from capsx.data.splits.sampling import Limited
from capsx.data.views import View
from capsx.study.methods.models import element_noun


def provenance(models: Sequence[Architecture], data: Dataset) -> dict[str, str]:
    """The `about` of a page on which these models scored this data."""
    files = checkpoints_of(models)
    in_memory = f"none ({models[0].name} was given in memory)"
    noun = input_noun(models[0].num_axes)
    images = _images(data) + ("" if data.labelled else ", with no labels")
    return {
        "Checkpoints" if files[1:] else "Checkpoint": ", ".join(files) or in_memory,
        "Data": data.name,
        "Split": data.split_name or f"all {noun}s",
        f"{noun.capitalize()}s": images,
        **terms([models[0].num_axes]),
        "capsx": __version__,
    }


def terms(kinds: Sequence[int]) -> dict[str, str]:
    """The line of a page's `about` that says what its words for images stand for.

    `kinds` are the numbers of spatial axes that the page's data has.
    """
    others = [num_axes for num_axes in kinds if num_axes != 2]
    if not others:
        return {}
    inputs, elements = (" or a ".join(map(noun, others)) for noun in (input_noun, element_noun))
    verb = "may be" if 2 in kinds else "is"
    return {"Terms": f"an “image” below {verb} a {inputs}, and a “pixel” a {elements}"}


def checkpoints_of(models: Sequence[Architecture]) -> list[str]:
    """The files that they were loaded from, with one for each fold of a set."""
    return [each.loaded_from for model in models for each in model.members if each.loaded_from]


def _images(data: Dataset) -> str:
    """How many there are, and why they are not as many as a limit asked for."""
    whole = data
    while isinstance(whole, View) and not isinstance(whole, Limited):
        whole = whole.source
    count = f"all {len(data):,}" if len(data) == len(whole) else f"{len(data):,} of {len(whole):,}"
    if not isinstance(whole, Limited):
        return count
    return f"{count} that the limit drew from {len(whole.source):,}"
