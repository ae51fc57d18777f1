from pathlib import Path

import pytest

import capsx
from capsx.data.splits.names import choose_split, split_mentioned, split_named, split_notes

NAMES = {
    "train": ["train", " Training ", "training_set", "trainset", "seg_train", "Train Images"],
    "validation": ["val", "Valid", "eval", "dev", "validation-data"],
    "test": ["TEST", "Testing", "test_set", "seg_test", "TestData"],
    None: ["", "set", "strain", "contest", "bullet_train", "train_test", "invalid", "seg_pred"],
}


@pytest.mark.parametrize("split", NAMES)
def test_names_of_splits(split):
    assert {split_named(name) for name in NAMES[split]} == {split}


def test_a_longer_name_may_mention_a_split():
    names = ["asl_alphabet_train", "val2017", "ChestTest", "train_test", "strain_2"]
    assert [split_mentioned(name) for name in names] == ["train", "validation", "test", None, None]


@pytest.mark.parametrize(
    ("present", "chosen", "note"),
    [
        ([], None, "used whole"),
        (["train"], "train", "used whole"),
        (["train", "validation"], "validation", "stands in"),
        (["validation"], "validation", "stands in"),
    ],
)
def test_whatever_stands_in_for_a_test_split_is_announced(present, chosen, note):
    assert choose_split(present, "test", Path("data")) == chosen
    assert note in split_notes(present, "test")[0]


def test_a_split_that_is_present_needs_no_note():
    assert choose_split(["train", "validation", "test"], "Testing", Path("data")) == "test"
    assert split_notes(["train", "validation", "test"], "test") == []


@pytest.mark.parametrize(
    ("present", "wanted"),
    [(["test"], "train"), (["validation"], "train"), (["train", "test"], "validation")],
)
def test_no_other_split_is_substituted(present, wanted):
    with pytest.raises(capsx.CapsxError, match=f"has no {wanted} split"):
        choose_split(present, wanted, Path("data"))
