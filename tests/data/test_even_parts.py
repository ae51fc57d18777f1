import numpy as np
import pytest
import torch
from support.helpers import noise

from capsx.core import ArrayDataset, CapsxError
from capsx.data.splits.duplicate_report import find_conflicts
from capsx.data.splits.folds import assign_folds
from capsx.data.splits.sampling import hold_out
from capsx.data.splits.splitter import grouped


def divisible(labels, groups=None):
    labels = torch.as_tensor(labels)
    data = ArrayDataset(torch.zeros(len(labels), 1, 2, 2), labels, "abcdef"[: labels.shape[1]])
    data.groups = groups
    return grouped(data, duplicates=[])


def random_labels(seed, count=300):
    random = np.random.default_rng(seed)
    labels = (random.random((count, 6)) < [0.02, 0.05, 0.1, 0.2, 0.3, 0.6]).astype(int)
    labels[:5, 0] = 1
    labels[5:, 3][random.random(count - 5) < 0.3] = -1
    return labels


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("group_size", "slack"), [(1, 2), (3, 4)])
def test_folds_are_even_in_every_class_and_keep_groups(seed, group_size, slack):
    labels, groups = random_labels(seed), np.arange(300) // group_size
    labels[:, 0] = (np.arange(300) % 50 == 0).astype(int)
    data = divisible(labels, groups.tolist())
    folds = assign_folds(data, 5, seed).numpy()
    assert (folds.reshape(-1, group_size).std(axis=1) == 0).all()
    positives = np.array([(labels[folds == fold] == 1).sum(axis=0) for fold in range(5)])
    assert np.abs(positives - positives.mean(axis=0)).max() <= slack
    assert sorted(positives[:, 0]) == [1, 1, 1, 1, 2]
    assert np.abs(np.bincount(folds) - 60).max() <= slack
    assert np.array_equal(folds, assign_folds(data, 5, seed))
    assert not np.array_equal(folds, assign_folds(data, 5, seed + 1))


@pytest.mark.parametrize("seed", range(3))
def test_a_held_out_share_has_every_class_in_proportion(seed):
    labels = random_labels(seed)
    rest, held = hold_out(divisible(labels), 0.1, seed)
    positives = (held.labels == 1).sum(dim=0).numpy()
    assert positives.min() >= 1 and abs(len(held) - 30) <= 2 and len(rest) + len(held) == 300
    assert np.abs(positives - 0.1 * (labels == 1).sum(axis=0)).max() <= 1.5


def test_a_class_of_one_group_is_learnt_and_cannot_be_folded():
    data = divisible([[1, 1], [1, 0], [0, 1], [0, 0], [0, 1]], list("ppqrs"))
    assert (hold_out(data, 0.9, 0)[0].labels == 1).any(dim=0).all()
    with pytest.raises(CapsxError, match="'a' has one"):
        assign_folds(data, 2)
    with pytest.raises(CapsxError, match="none can be held out"):
        hold_out(divisible([[1, 1, 0], [0, 1, 1]]), 0.5, 0)


def test_an_unknown_label_contradicts_no_copy():
    labels = torch.tensor([[1, 1], [1, 1], [0, 0], [1, -1], [1, 0], [0, 0]])
    found = find_conflicts(ArrayDataset(noise(3, 1, 16, 16).repeat(2, 1, 1, 1), labels, "ab"))
    assert found.repeated_pictures == 3
    assert [[copy.label for copy in each.copies] for each in found.conflicts] == [["a + b", "a"]]
