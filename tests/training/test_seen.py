"""A model knows which images it has seen, and no figure is made of those."""

import io
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from support.helpers import as_bytes, noise
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset

import capsx
from capsx.core import ArrayDataset, CapsxError, CapsxWarning
from capsx.data.splits import splitter
from capsx.data.splits.sampling import hold_out
from capsx.data.splits.seen import seen_flags, unseen_part
from capsx.runner.keys import model_key
from capsx.training.fold_checkpoints import fold_record
from capsx.training.model_training import train_models

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
NETWORK = "dr:channels=2,types=1,primary_dim=2,class_dim=2,decoder=false"
IMAGES = noise(40, 1, 17, 17)


def part(start, stop, groups=None):
    data = ArrayDataset(IMAGES[start:stop], torch.arange(stop - start) % 2, "ab")
    data.groups = groups
    return data


def trained(data, model=None, **keys):
    model = model or capsx.build(NETWORK, (1, 17, 17), 2, seed=0)
    capsx.train(model, data, 1, **keys)
    return model


def seen_indices(model):
    return np.flatnonzero(seen_flags(model, IMAGES)).tolist()


def through_pillow(images, change):
    pictures = [change(Image.fromarray(image[0].numpy())) for image in as_bytes(images)]
    return torch.from_numpy(np.stack(pictures))[:, None] / 255


def as_jpeg(picture):
    picture.save(stream := io.BytesIO(), "JPEG", quality=80)
    return Image.open(stream)


def resized_twice(picture):
    return picture.resize((70, 70), Image.LANCZOS).resize(picture.size, Image.BICUBIC)


def test_altered_copies_are_recognised_and_other_digits_are_not(model, digits):
    images = capsx.dataset("digits").batch(range(100))[0]
    for copies in (
        images.flip(0),
        images.flip(3),
        images.rot90(1, (2, 3)),
        images.mT,
        *(through_pillow(images, change) for change in (np.array, as_jpeg, resized_twice)),
    ):
        assert seen_flags(model, copies).all()
    assert not seen_flags(model, digits).any()


def test_faint_images_are_told_apart():
    faint = 0.5 + IMAGES / 50
    model = trained((faint[:20], torch.arange(20) % 2))
    assert seen_flags(model, faint).tolist() == [True] * 20 + [False] * 20


def test_what_counts_as_seen():
    assert seen_indices(trained(part(0, 8), validation=part(8, 12))) == list(range(8))
    model = trained(part(0, 8), validation=part(8, 12), keep_best=True)
    assert seen_indices(model) == list(range(12))
    assert seen_indices(trained(part(12, 20), model)) == list(range(20))
    with pytest.warns(CapsxWarning, match="4 of the 8 validation images"):
        trained(part(30, 34), model, validation=part(16, 24))


def test_groups_are_known_but_not_stored_and_ties_count(tmp_path):
    model = trained(part(0, 4, ["Ada Byron", "Ada Byron", "x", "y"]), out=tmp_path / "m")
    assert b"byron" not in (tmp_path / "m").read_bytes().lower()
    scored = part(3, 9, ["new", "new", "ADA  byron", "u", "v", "w"])
    for each in (model, capsx.load(tmp_path / "m")):
        assert unseen_part(each, scored).kept.tolist() == [3, 4, 5]


def test_a_second_study_whose_patients_have_the_same_numbers(tmp_path):
    def study(name, images, patients):
        arrays = {"images": as_bytes(images).numpy(), "labels": np.arange(len(images)) % 2}
        np.savez(tmp_path / name, groups=patients, **arrays)
        return tmp_path / name

    model = trained(capsx.dataset(study("first.npz", IMAGES[:4], [0, 1, 2, 3])))
    # Its first image is a copy of one of the first study's.
    second = study("second.npz", IMAGES[3:9], [0, 0, 1, 2, 4, 5])
    found = unseen_part(model, capsx.dataset(second))
    assert found.kept.tolist() == [4, 5]
    assert "For 2 images, only a group's name" in found.note and "group_prefix=" in found.note
    with pytest.raises(CapsxError, match="group_prefix="):
        unseen_part(model, part(10, 14, [0, 1, 2, 3]))

    for renamed in (
        capsx.dataset(second, group_prefix="b"),
        capsx.dataset(f"{second}:group_prefix=b"),
    ):
        found = unseen_part(model, renamed)
        assert found.kept.tolist() == [2, 3, 4, 5] and "group_prefix=" not in found.note
    with pytest.raises(CapsxError, match="has none"):
        capsx.dataset("digits", group_prefix="b")


def test_a_prefix_keeps_a_patient_of_two_splits_one_patient(tmp_path):
    images, labels = as_bytes(IMAGES).numpy(), np.arange(4) % 2
    training = {"x_train": images[:4], "y_train": labels, "train_groups": [0, 1, 2, 3]}
    test = {"x_test": images[4:8], "y_test": labels, "test_groups": [3, 4, 5, 6]}
    np.savez(tmp_path / "d.npz", **training, **test)
    model = trained(capsx.dataset(tmp_path / "d.npz", group_prefix="a"))
    assert seen_indices(model) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("verb", [partial(capsx.inspect, analyses=["classification"]), capsx.rank])
def test_a_study_is_searched_for_copies_once(verb, monkeypatch):
    model, searched = trained(part(0, 10)), []
    monkeypatch.setattr(splitter, "find_duplicates", lambda data: searched.append(len(data)) or [])
    verb(model, part(5, 20))
    assert searched == [15]


def test_the_record_changes_only_the_format(tmp_path):
    model, versions = trained(part(0, 4)), []
    key = model_key(model)
    for name in ("with", "without"):
        capsx.save(model, tmp_path / name)
        assert model_key(capsx.load(tmp_path / name)) == key
        with safe_open(tmp_path / name, "pt") as file:
            versions.append(file.metadata()["format_version"])
        model.seen_images = None
    assert versions == ["3", "2"]


def test_an_old_model_acts_on_what_it_can_prove():
    data = part(0, 20)
    model = trained(data, validation=0.2)
    model.seen_images = None
    assert unseen_part(model, data).kept.tolist() == hold_out(data, 0.2, 0)[1].indices.tolist()
    assert unseen_part(model, part(20, 40)).seen is None
    model.history["fold"] = fold_record(data, np.array([1, 4, 5]), 1, 2)
    assert unseen_part(model, data).kept.tolist() == [1, 4, 5]

    trained(part(20, 30), model)
    found = unseen_part(model, part(0, 40))
    assert found.seen == 10 and "cannot tell" in found.note
    assert unseen_part(model, data).seen is None


def test_calibration_uses_neither_seen_nor_ranked_images():
    model, ranked = trained(part(0, 10)), part(10, 20)
    expected = capsx.rank(model, ranked, calibrate=part(20, 40)).probabilities
    assert np.array_equal(capsx.rank(model, ranked, calibrate=part(0, 40)).probabilities, expected)
    with pytest.raises(CapsxError, match="needs held-out images"):
        capsx.rank(model, ranked, calibrate=part(0, 10))


def test_the_command_scores_no_training_image(cli, refused, tmp_path):
    images, labels = as_bytes(IMAGES).numpy(), np.arange(10) % 2
    command = ("train", "--architecture", NETWORK, "--epochs", 1, "--out", tmp_path / "m")
    for start in (0, 4):
        test = {"x_test": images[start : start + 10], "y_test": labels}
        np.savez(tmp_path / f"{start}.npz", x_train=images[:10], y_train=labels, **test)
    assert "gives the training images" in refused(*command, "--dataset", tmp_path / "0.npz")
    assert not (tmp_path / "m").exists()
    assert "on 4 test images" in cli(*command, "--dataset", tmp_path / "4.npz").out
    said = cli(*command, "--dataset", tmp_path / "4.npz", "--split", "test").out
    assert "%" not in said and "--validation" in said


def with_shifted_copies():
    """20 images and then 12, whose first two are the 19th and the 20th, shifted."""
    pictures = torch.nn.functional.interpolate(noise(30, 1, 24, 24), 68, mode="bilinear")
    return torch.cat([pictures[:20, :, :64, :64], pictures[18:, :, 2:66, 1:65]])


def seen_after_training(training, test, **keys):
    model = capsx.build(NETWORK, (1, 64, 64), 2, seed=0)
    capsx.train(model, training, 1, **keys)
    return np.flatnonzero(capsx.predict(model, test).seen).tolist()


@pytest.fixture
def opened_splits():
    """Registers the data set `shifted`, and lists each split that it opens."""
    images, opened = with_shifted_copies(), []

    class Shifted(ArrayDataset):
        def __init__(self, root=None, split="train"):
            opened.append(split)
            chosen = images[:20] if split == "train" else images[20:]
            super().__init__(chosen, torch.arange(len(chosen)) % 2, "ab")

    capsx.register("dataset", "shifted", Shifted)
    return opened


def test_a_shifted_copy_in_the_test_split_is_seen(tmp_path):
    training, test = with_shifted_copies()[:, 0].split(20)
    labels = {"y_train": np.arange(20) % 2, "y_test": np.arange(12) % 2}
    np.savez(tmp_path / "d.npz", x_train=training, x_test=test, **labels)
    model = capsx.build(NETWORK, (1, 32, 32), 2, seed=0)
    capsx.train(model, capsx.dataset(tmp_path / "d.npz", image_size=32), 1)
    seen = capsx.predict(model, capsx.dataset(tmp_path / "d.npz", split="test")).seen
    assert seen.tolist() == [True] * 2 + [False] * 10


def test_a_shifted_copy_in_a_registered_test_split_is_seen(opened_splits):
    training, test = capsx.dataset("shifted"), capsx.dataset("shifted", split="test")
    assert seen_after_training(training, test) == [0, 1]
    assert seen_after_training(Subset(training, range(19)), test) == [0]


def test_a_shifted_copy_in_what_the_user_split_off_is_seen():
    images, labels = with_shifted_copies(), torch.arange(32) % 2
    plain, ours = TensorDataset(images, labels), ArrayDataset(images, labels, "ab")
    for training in (
        Subset(plain, range(20)),
        ConcatDataset([Subset(plain, range(10)), Subset(plain, range(10, 20))]),
        DataLoader(ours, sampler=range(20)),
    ):
        assert seen_after_training(training, images[20:]) == [0, 1]


def test_a_shifted_copy_that_was_set_apart_from_validation_is_seen():
    training, other = (
        (each, torch.arange(len(each)) % 2) for each in with_shifted_copies().split(20)
    )
    assert seen_after_training(training, other[0], validation=other) == [0, 1]


def test_a_model_that_learnt_from_random_crops_cannot_tell():
    class RandomCrops(TensorDataset):
        def __getitem__(self, index):
            image, label = super().__getitem__(index)
            top, left = torch.randint(5, (2,))
            return image[:, top : top + 17, left : left + 17], label

    torch.manual_seed(0)
    labels = torch.arange(20) % 2
    assert not trained(RandomCrops(noise(20, 1, 21, 21), labels)).seen_images.is_complete
    assert trained(TensorDataset(IMAGES[:20], labels)).seen_images.is_complete


def test_groups_that_are_named_on_resuming_are_known(tmp_path):
    trained(part(0, 4), out=tmp_path / "m")
    model = trained(part(0, 4, list("abcd")), out=tmp_path / "m", resume=True)
    assert unseen_part(model, part(4, 8, list("defg"))).kept.tolist() == [1, 2, 3]


def test_folds_and_seeds_share_one_search_and_record_their_own_copies(opened_splits, tmp_path):
    list(train_models(NETWORK, "shifted", tmp_path / "m.safetensors", [0, 1], folds=2, epochs=1))
    assert opened_splits == ["train", "test"]
    checkpoints = list(tmp_path.glob("*.safetensors"))
    assert len(checkpoints) == 4
    for path in checkpoints:
        seen = seen_flags(capsx.load(path), with_shifted_copies()).tolist()
        assert seen[20:] == seen[18:20] + [False] * 10


def test_a_model_that_is_given_other_weights_cannot_tell_what_they_have_seen():
    model, other = trained(part(0, 20), keep_best=True), trained(part(20, 40))
    assert not seen_flags(model, IMAGES[20:]).any()
    model.load_state_dict(other.state_dict())
    assert seen_flags(model, IMAGES[20:]) is None
