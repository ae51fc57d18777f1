from collections import Counter

import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from capsx.core import ArrayDataset
from capsx.data.splits.sampling import hold_out, stratified_order, subset

LABELS = st.lists(st.sampled_from([0, 0, 0, 0, 1, 1, 2, 4]), min_size=2, max_size=80)
SEEDS = st.integers(0, 2**31)


def numbered_images(labels):
    """Each image's only pixel is its index, in hundredths."""
    images = torch.arange(len(labels)).view(-1, 1, 1, 1) / 100
    return ArrayDataset(images, torch.tensor(labels), "abcde")


@given(LABELS, SEEDS, st.integers(1, 80))
def test_a_subset_has_each_class_in_proportion(labels, seed, limit):
    data = numbered_images(labels)
    chosen = subset(data, limit, seed)
    indices = chosen.source_indices.tolist()
    assert indices == sorted(set(indices)) and len(indices) == min(limit, len(labels))
    assert indices == subset(data, limit, seed).source_indices.tolist()
    for place, index in enumerate(indices):
        image, label = chosen[place]
        assert (round(100 * float(image)), label) == (index, labels[index])

    available, taken = Counter(labels), Counter(chosen.labels.tolist())
    assert len(taken) == min(limit, len(available))
    # No class gets a further image while another has a smaller share of its own.
    smallest_share = min(taken[label] / available[label] for label in available)
    assert all((taken[label] - 1) / available[label] <= smallest_share for label in available)


@given(LABELS, SEEDS, st.integers(1, 80))
def test_a_balanced_order_takes_the_classes_in_turn(labels, seed, count):
    order = stratified_order(torch.tensor(labels), seed, balanced=True).tolist()
    assert sorted(order) == list(range(len(labels)))
    taken = Counter(labels[index] for index in order[:count])
    for label, available in Counter(labels).items():
        assert taken[label] >= min(available, max(taken.values()) - 1)


@given(LABELS, SEEDS, st.floats(0.01, 0.9))
def test_holding_out_loses_no_image_and_no_class(labels, seed, share):
    assume(len(set(labels)) < len(labels))
    rest, held = hold_out(numbered_images(labels), share, seed)
    together = rest.source_indices.tolist() + held.source_indices.tolist()
    assert sorted(together) == list(range(len(labels)))
    assert set(rest.labels.tolist()) == set(labels)
    spare = len(labels) - len(set(labels))
    assert len(held) == min(spare, max(1, round(share * len(labels))))


def test_the_seed_changes_a_subset():
    data = numbered_images([0, 1] * 40)
    assert (
        subset(data, 10, 0).source_indices.tolist() != subset(data, 10, 1).source_indices.tolist()
    )
