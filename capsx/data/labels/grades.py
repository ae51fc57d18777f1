"""The order of graded classes, where their names settle it."""

import re
from collections.abc import Sequence

import numpy as np

from capsx.core.errors import CapsxError
from capsx.data.listing.headings import words
from capsx.drawing.words import listed

_ROMAN = ("0", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x", "xi", "xii")
_NOTHING = "no|non|none|not|normal|healthy|absent|negative|nil|control"
#: Each runs from the lowest grade up. Words that are joined by a bar stand at one place.
_SCALES = (
    f"{_NOTHING}, doubtful|questionable, trace|minimal|very mild, slight|mild, moderate, "
    "moderately severe, marked|severe, very severe, proliferative|proliferate|profound|critical",
    f"{_NOTHING}, very low, low, medium|mid|intermediate|moderate, high, very high",
    f"{_NOTHING}, early, intermediate|moderate, advanced|late",
    f"{_NOTHING}, weak, moderate, strong",
    f"{_NOTHING}, benign, borderline|atypical|in situ, malignant|invasive",
    "tiny|very small, small, medium, large, huge|very large",
    "very poor|very bad, poor|bad, fair|average, good, very good, excellent",
    "zero, one, two, three, four, five, six, seven, eight, nine, ten",
)
#: After a number, a unit or a letter that bears on its order, as in 5 mm and 2 cm.
_QUALIFIER = re.compile(r"\s*[a-zµ]{1,3}$")
_NUMBER = re.compile(r"(?:^[-−](?=[\d.]+$))?\d+(?:\.\d+)?")


def order_of_names(classes: Sequence[str]) -> list[str]:
    """From the lowest grade up.

    >>> order_of_names(["Mild", "No_DR", "Severe"]), order_of_names(["stage IV", "stage III"])
    (['No_DR', 'Mild', 'Severe'], ['stage III', 'stage IV'])
    """
    # The one class that says "nothing" lies below numbered grades.
    lowest = [name for name in classes if re.fullmatch(_NOTHING, name.casefold())][:1]
    graded = [name for name in classes if name not in lowest]
    for places in (_numbers(graded), _numerals(graded)):
        if _are_distinct(places) and (not lowest or min(places, default=1) > 0):
            _check_steps(graded, places)
            return lowest + _sorted_by(places, graded)
    for scale in _SCALES:
        if _are_distinct(places := _places_on(scale, classes)):
            return _sorted_by(places, classes)
    raise CapsxError(
        f"The names of the classes {listed(map(repr, classes), 12)} do not settle their order. "
        "List them from the lowest grade up, as in classes=first+second+third."
    )


def _check_steps(names: Sequence[str], places: list[float]) -> None:
    """Neighbours count as one step apart, which is wrong for a gap or for a code such as 9 or -1."""
    if any(len(_NUMBER.findall(name)) > 1 for name in names):  # ranges, such as 18-25
        return
    steps = np.diff(sorted(places))
    if not np.allclose(steps, steps[:1]) or (min(places) == -1 and max(places) > 1):
        raise CapsxError(
            f"The grades {listed(_sorted_by(places, names), 12)} have a gap, or a code such as -1 "
            "that may mean unknown. List the true grades from the lowest up with classes=, also "
            "those that no image has. Any other is left out."
        )


def _are_distinct(places: list[float]) -> bool:
    return bool(places) and len(set(places)) == len(places)


def _sorted_by(places: list[float], names: Sequence[str]) -> list[str]:
    return [name for _, name in sorted(zip(places, names, strict=True))]


def _numbers(names: Sequence[str]) -> list[float]:
    """Of names that differ only in a number, or that all begin with one, as "2 - moderate"."""
    found = [match for name in names if (match := _NUMBER.search(name))]
    rests = {_NUMBER.sub("", name).casefold().strip() for name in names}
    if len(found) < len(names) or (len(rests) > 1 and any(match.start() for match in found)):
        return []
    if len(rests) > 1 and any(_QUALIFIER.match(match.string, match.end()) for match in found):
        return []
    if any("+" in name.rstrip("+") for name in names):  # Gleason's 3+5 is worse than 4+3
        return []
    return [float(match[0].replace("−", "-")) for match in found]


def _numerals(names: Sequence[str]) -> list[float]:
    """Of names that differ only in a Roman numeral at their end."""
    parts = [re.split(r"[\s_-]+", name.casefold()) for name in names]
    if len({tuple(each[:-1]) for each in parts}) > 1 or any(p[-1] not in _ROMAN for p in parts):
        return []
    return [_ROMAN.index(each[-1]) for each in parts]


def _places_on(scale: str, names: Sequence[str]) -> list[float]:
    """Each name's place, if all have one and are grades of the same thing."""
    place_of = {
        term: place for place, terms in enumerate(scale.split(", ")) for term in terms.split("|")
    }
    terms = re.compile(rf"\b(?:{'|'.join(sorted(place_of, key=len, reverse=True))})\b")
    places: list[float] = []
    subjects = set()
    for name in names:
        text = " ".join(words(name))
        if len(found := terms.findall(text)) != 1:
            return []
        places.append(place_of[found[0]])
        subject = terms.sub("", text).strip()
        if subject and 0 < place_of[found[0]] < max(place_of.values()):
            subjects.add(subject)
    return places if len(subjects) < 2 else []
