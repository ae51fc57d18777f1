"""Which images a training learns from, which it watches, and which it is scored on."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

from capsx.core import CapsxError, CapsxWarning, Dataset
from capsx.data.splits.names import split_named
from capsx.data.splits.sampling import hold_out

#: The share of the training images on which the best epoch is chosen, unless the user gives one.
INNER_SHARE = 0.1
OpenSplit = Callable[[str], Dataset]


class Splits(NamedTuple):
    training: Dataset
    #: Measured after each epoch.
    validation: Dataset | None
    #: Measured at the end.
    scored: Dataset
    description: str


def read_validation(
    validation: str | None, data: Dataset, split: str, keep_best: bool, open_split: OpenSplit
) -> Dataset | float:
    """The split that `validation` names, or the share that it gives."""
    if not validation:
        return 0.0
    if named := split_named(validation):
        if data.unsplit:
            raise CapsxError(f"{data.name} has no splits. Hold a share out with validation=0.1.")
        if keep_best and named in ("test", split_named(split)):
            raise CapsxError(
                f"With keep_best=True the epoch cannot be chosen on the {named} split, since a "
                "score on it would flatter the model. Hold a share out with validation=0.1."
            )
        return open_split(validation)
    try:
        share = float(validation)
    except ValueError:
        share = -1
    if not 0 <= share <= 0.9:
        raise CapsxError(
            f"The value of validation= is a share up to 0.9 or a split's name, got {validation!r}."
        )
    return share


def with_validation(
    data: Dataset, validation: Dataset | float, keep_best: bool
) -> tuple[Dataset, Dataset | None]:
    """The images to train on, and those to watch."""
    if isinstance(validation, Dataset):
        return data, validation
    share = validation or (INNER_SHARE if keep_best else 0)
    return hold_out(data, share, seed=0) if share else (data, None)


def divide(
    data: Dataset, validation: Dataset | float, keep_best: bool, open_split: OpenSplit
) -> Splits:
    """The parts of a training without folds. The best epoch is never chosen on what is scored."""
    test = _test_split(data, open_split)
    if test is not None:
        stands_in = isinstance(validation, Dataset) and test.split_name == "validation"
        watched = 0.0 if keep_best and stands_in else validation
        return Splits(
            *with_validation(data, watched, keep_best), test, f"{len(test):,} test images"
        )
    data, scored = with_validation(data, validation, keep_best=False)
    training, inner = with_validation(data, 0.0, keep_best)
    if scored is not None:
        description = f"{len(scored):,} validation images"
        return Splits(training, inner if keep_best else scored, scored, description)
    advice = "none were held out, so add validation=0.1 for a fair figure"
    return Splits(training, inner, training, f"the {len(training):,} training images; {advice}")


def _test_split(data: Dataset, open_split: OpenSplit) -> Dataset | None:
    if data.unsplit:
        return None
    try:
        return open_split("test")
    except CapsxError as error:
        warnings.warn(f"The test split cannot be used. {error}", CapsxWarning, stacklevel=1)
        return None
