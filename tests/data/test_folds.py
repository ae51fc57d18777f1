import numpy as np
import pytest
import torch
from support.helpers import as_bytes, noise, save_image
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset, default_collate

import capsx
from capsx.api.inputs import as_dataset
from capsx.core import ArrayDataset, CapsxError
from capsx.data.splits import duplicates
from capsx.data.splits.folds import assign_folds
from capsx.data.splits.sampling import hold_out
from capsx.data.splits.splitter import grouped, overlap


def patients():
    """Sixty images, a third of class b, three to a patient."""
    data = ArrayDataset(noise(60, 1, 16, 16), (torch.arange(60) >= 40).long(), "ab")
    data.groups = [f"p{index // 3}" for index in range(60)]
    return data


def test_folds_are_stratified_and_seeded():
    data = patients()
    data.groups = None
    folds = assign_folds(data, 5)
    assert [data.labels[folds == fold].bincount().tolist() for fold in range(5)] == [[8, 4]] * 5
    assert folds.equal(assign_folds(data, 5)) and not folds.equal(assign_folds(data, 5, seed=1))


@pytest.mark.parametrize("seed", range(3))
def test_groups_and_duplicates_stay_in_one_fold(seed):
    data = patients()
    data.images[50] = 0.9 * data.images[0]
    folds = assign_folds(data, 4, seed)
    assert (folds.view(20, 3) == folds[::3, None]).all() and folds[50] == folds[0]
    assert all(3 <= data.labels[folds == fold].sum() <= 7 for fold in range(4))


def test_too_many_folds_are_refused():
    with pytest.raises(CapsxError, match="21 folds need 21 groups"):
        assign_folds(patients(), 21)


@pytest.mark.parametrize("share", [0.01, 0.3, 0.9])
def test_a_held_out_share_divides_no_group(share):
    rest, held = hold_out(patients(), share, seed=0)
    assert not set(rest.groups) & set(held.groups) and len(rest) + len(held) == 60
    assert len(held) and abs(len(held) - 60 * share) <= 4 and len(rest.labels.unique()) == 2


@pytest.mark.parametrize("brightness", [0.9, 1.0])
def test_a_held_out_share_divides_no_picture(brightness):
    images = noise(30, 1, 16, 16)
    data = ArrayDataset(torch.cat([images, brightness * images]), torch.arange(60) % 2, "ab")
    rest, held = hold_out(data, 0.2, seed=0)
    inner = hold_out(rest, 0.25, seed=0)[1]
    for part in (held, inner):
        first, second = part.source_indices.view(2, 6)
        assert torch.equal(first + 30, second) and part.groups is None


def test_data_too_large_to_search_is_not_divided(monkeypatch):
    monkeypatch.setattr(duplicates, "MAX_IMAGES", 59)
    with pytest.raises(CapsxError, match="limit="):
        hold_out(patients(), 0.2, seed=0)


def named(images, groups):
    data = ArrayDataset(images, torch.zeros(len(images)), "ab")
    data.groups = groups
    return data


def test_spellings_of_one_group_are_one():
    data = named(noise(6, 1, 16, 16), ["P 1", "p2", "p1 ", torch.tensor(7), 7.0, "7"])
    assert grouped(data).group_ids.tolist() == [0, 1, 0, 2, 2, 2]


@pytest.mark.parametrize("blank", [" ", None, float("nan"), "N/A"])
def test_a_blank_group_is_refused(blank):
    with pytest.raises(CapsxError, match="image 1 .* names nobody"):
        grouped(named(noise(3, 1, 16, 16), ["a", blank, blank]))


def test_overlap_follows_groups_and_copies():
    images = noise(16, 1, 16, 16)
    images[11] = 0.9 * images[3].flip(2)
    training = named(images[:10], list("abcdefghij"))
    other = named(images[10:], ["A ", "x", "x", "y", "y", "z"])
    assert overlap(training, other).tolist() == [True, True, True, False, False, False]
    assert overlap(training, named(images[10:], None)).nonzero()[0].tolist() == [1]


def test_groups_are_read_from_names_a_column_and_an_array(tmp_path):
    names, images = ["a/p1_x.png", "a/p2_x.png", "b/p1_y.png"], noise(3, 1, 8, 8)
    for name, image in zip(names, images, strict=True):
        save_image(tmp_path / "scans" / name, image)
    listing = tmp_path / "list.csv"
    listing.write_text("path,label,who\n" + "".join(f"scans/{n},{n[0]},{n[2:4]}\n" for n in names))
    groups = ["p1", "p2", "p1"]
    np.savez(tmp_path / "a.npz", images=as_bytes(images).numpy(), labels=[0, 0, 1], groups=groups)
    for source in ("scans:group_pattern=^[^_]+", "list.csv:group_column=who", "a.npz"):
        assert capsx.dataset(f"{tmp_path}/{source}", image_size=4).groups == groups
    with pytest.raises(CapsxError, match="finds no group"):
        capsx.dataset(tmp_path / "scans", group_pattern="patient")


def test_groups_survive_torchs_wrappers():
    plain = TensorDataset(noise(3, 1, 8, 8), torch.arange(3))
    plain.groups = torch.tensor([5, 5, 6])
    both = ConcatDataset([Subset(plain, [2, 0]), named(noise(2, 1, 8, 8), ["a", "b"])])
    collated = DataLoader(both, sampler=[0, 3], collate_fn=lambda items: default_collate(items))
    assert as_dataset(DataLoader(both, shuffle=True)).groups == [6, 5, "a", "b"]
    assert as_dataset(collated).groups == [6, "b"]
    with pytest.raises(CapsxError, match="names nobody"):
        grouped(as_dataset(ConcatDataset([plain, named(noise(2, 1, 8, 8), None)])))


@pytest.mark.parametrize("name", ["planted", "pairs"])
def test_made_images_keep_their_sources_patients(tmp_path, name):
    patients = np.arange(40) // 2
    images = as_bytes(noise(40, 1, 16, 16)).numpy()
    np.savez(tmp_path / "a.npz", images=images, labels=patients % 2, patient_id=patients)
    train, test = (
        capsx.dataset(name, split=split, source=tmp_path / "a.npz", count=60)
        for split in ("train", "test")
    )
    assert len(set(test.groups)) == 4 and not set(train.groups) & set(test.groups)


def test_pairs_of_one_digit_are_a_group():
    data = capsx.dataset("pairs", count=200)
    sums = data.batch(range(200))[0].double().sum((1, 2, 3)).numpy().round(6)
    assert len(set(data.groups)) == len(set(zip(data.groups, sums, strict=True))) == len(set(sums))
