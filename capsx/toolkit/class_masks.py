"""The true mask of one class in an image, which may have several."""

from torch import Tensor

from capsx.core import Dataset, Task
from capsx.core.dataset import item_labels
from capsx.data.class_names import match_names
from capsx.data.views import View


def class_mask(data: Dataset, index: int, label: int, task: Task) -> Tensor | None:
    """The mask that a map of class `label` is scored against, at the size of `data[index]`.

    A data set with a mask for each class defines `class_mask(index, label)`, at the size of its
    originals. Otherwise it is the image's one mask, if the model's `task` says that this is the
    class's: with several labels, only where the image is known to have that class alone.

    Examples:
        >>> import capsx
        >>> data = capsx.dataset("planted:several=2", split="test", count=1)
        >>> int(data.mask(0).sum()), int(class_mask(data, 0, 1, data.task).sum())
        (72, 36)
    """
    original = original_class_mask(data, index, label, task)
    return None if original is None else data.preprocessing.reframe_mask(original)


def original_class_mask(data: Dataset, index: int, label: int, task: Task) -> Tensor | None:
    """`class_mask`, before any cropping or resizing."""
    whole, row = data, index
    while isinstance(whole, View):
        row = int(whole.indices[row])
        whole = whole.source
    class_count = max(len(data.classes), label + 1)  # unlabelled data has no classes
    if task.masked_classes(item_labels(data, [index]), class_count)[0, label]:
        return data.original_mask(index)
    if not hasattr(whole, "class_mask"):
        return None
    own = _own_number(whole, data, label)
    return None if own is None else whole.class_mask(row, own)


def _own_number(whole: Dataset, view: Dataset, label: int) -> int | None:
    """A view's class among those of the data set beneath it, which a model may order otherwise."""
    matched = match_names(whole.classes, view.classes)
    if len(matched) < len(whole.classes):  # then the view has kept the numbers
        return label if label < len(whole.classes) else None
    names = [matched[name] for name in whole.classes]
    return names.index(view.classes[label]) if view.classes[label] in names else None
