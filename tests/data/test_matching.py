import numpy as np
import pytest
import torch
from support.helpers import noise, save_image
from torch.utils.data import Subset, TensorDataset
from torchvision.datasets import ImageFolder

import capsx
from capsx.api.inputs import as_dataset
from capsx.core import Architecture
from capsx.data.matching import for_model

pytestmark = pytest.mark.filterwarnings("error::capsx.CapsxWarning")
NUMBERS = [str(number) for number in range(12)]


def folder_of(root, classes):
    for name in classes:
        save_image(root / name / "a.png", noise(1, 4, 4))
    return root


def model_with(classes):
    """`classes` is a count for a model with no names."""
    model = Architecture((1, 4, 4), classes if isinstance(classes, int) else len(classes))
    if not isinstance(classes, int):
        model.classes = list(classes)
    return model


def labels(data, classes):
    return for_model(as_dataset(data), model_with(classes)).labels.tolist()


def test_a_torch_datasets_indices_stay_unless_both_sides_have_names(tmp_path):
    folder = ImageFolder(folder_of(tmp_path, NUMBERS))
    assert labels(folder, 12) == labels(folder, 14) == folder.targets
    assert labels(Subset(folder, [2, 5]), 12) == [2, 5]
    unnamed = TensorDataset(noise(12, 1, 4, 4), torch.arange(12))
    assert labels(unnamed, sorted(NUMBERS)) == list(range(12))
    with pytest.warns(capsx.CapsxWarning, match="renumbered"):
        assert labels(folder, NUMBERS) == [int(name) for name in folder.classes]


def test_named_classes_are_matched_by_name_also_through_a_subset(tmp_path):
    folder = ImageFolder(folder_of(tmp_path, ["cat", "dog"]))
    assert (
        labels(folder, ["dog", "cat"]) == labels(Subset(folder, [0, 1]), ["dog", "cat"]) == [1, 0]
    )
    with pytest.raises(capsx.CapsxError, match="2 classes called 'cat'"):
        labels(folder, ["dog", "cat", "cat"])


@pytest.mark.parametrize("classes", [NUMBERS, ["apple", "Zebra"], ["type2", "type10"]])
def test_a_model_with_no_names_is_refused_where_torchvisions_order_differs(tmp_path, classes):
    data = capsx.dataset(folder_of(tmp_path, classes))
    theirs = ImageFolder(tmp_path).classes
    with pytest.raises(capsx.CapsxError, match=f"ImageFolder, they are {', '.join(theirs)}"):
        labels(data, len(classes))
    assert labels(data, theirs) == [theirs.index(data.classes[label]) for label in data.labels]


def test_an_order_that_torchvision_shares_is_not_warned_of(tmp_path):
    assert labels(capsx.dataset(folder_of(tmp_path, ["cat", "dog"])), 2) == [0, 1]


def test_labels_in_a_column_are_read_and_fractions_are_refused():
    assert labels([(noise(1, 4, 4), np.array([1]))], 2) == [1]
    for label, message in ((0.5, "label is 0.5"), (10**12, "the limit is")):
        with pytest.raises(capsx.CapsxError, match=message):
            labels([(noise(1, 4, 4), label)], 2)
