import contextlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import capsx
from capsx.data.splits.splitter import overlap

pytestmark = pytest.mark.filterwarnings("ignore:.*files are not used")
FILES = ["images/a.png", "images/b.png", "images/c.png", "images/my d.png", "images/e.png"]


def write_images(folder, names):
    for shade, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), 100 + shade).save(folder / name)


def write(file, text):
    file.write_text(text.replace(" / ", "\n"))
    return file


def pairs(data):
    labels = [data.classes[label] for label in data.labels]
    return [(Path(data.path(index)).stem, label) for index, label in enumerate(labels)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("top") / "pets"
    write_images(folder, FILES)
    return folder


def read(folder, text, **options):
    return capsx.dataset(write(folder / "list.csv", text), **options)


@pytest.mark.parametrize(
    "text",
    [
        "lesion_id,image_id,dx,dx_type,age / L1,a,nv,histo,80.0 / L1,b,mel,histo,",
        "id,kind / a,nv / b,mel",
        "Bild;Art / a;nv / b;mel",
        "a,nv / b,mel",
        ",file,kind / 0,a.png,nv / 1,b.png,mel",
        ",0,1 / 0,a.png,nv / 1,b.png,mel",
        "image,nv,mel,unk / a,1.0,0.0,0.0 / b,0.0,1.0,0.0",
        "image,age,nv,mel,train / a,30,1,0,0 / b,40,0,1,0",
        "file,x,y,diagnosis / a.png,1,2,nv / b.png,3,4,mel",
        "file,class_id,class_name / a.png,0,nv / b.png,1,mel",
        "Path,Label / pets/images/a.png,nv / pets/images/b.png,mel",
        r"path,label / C:\Users\me\Images\A.PNG,nv / .\images\b.png,mel",
        "images/a.png nv / images/b.png   mel",
        "a nv / b mel",
        "image,nv,mel / a,1.000e+00,0.000e+00 / b,False,True",
        "nv a.png / mel b.png",
    ],
)
def test_published_forms(folder, text):
    assert pairs(read(folder, text)) == [("a", "nv"), ("b", "mel")]


def test_spaces_in_paths_and_labels(folder):
    data = read(folder, "images/my d.png great dane train / a.png pug train / b.png pug test")
    assert pairs(data) == [("my d", "great dane"), ("a", "pug")]


def test_one_hot_columns_keep_their_order_and_can_be_chosen(folder):
    text = "image,site,NV,MEL / a,arm,0,1 / b,leg,1,0"
    data = read(folder, text, label_column="NV+MEL")
    assert (data.classes, data.labels.tolist()) == (["NV", "MEL"], [1, 0])
    assert "one-hot columns 'NV' to 'MEL'" in data.notes[0]


@pytest.mark.parametrize(
    ("heading", "train", "test"),
    [
        ("phase", "Training", "test_set"),
        ("is_train", 1, 0),
        ("isTest", False, True),
        ("train", 1, 0),
    ],
)
def test_a_split_column_is_known_by_its_values(folder, heading, train, test):
    text = f"file,label,{heading} / a,1,{train} / b,1.0,{train} / c,2,{test}"
    data = read(folder, text)
    assert pairs(data) == [("a", "1"), ("b", "1")] and data.classes == ["1", "2"]
    assert data.split_sizes == {"train": 2, "test": 1} and heading in data.notes[0]
    assert pairs(read(folder, text, split="test")) == [("c", "2")]
    assert len(read(folder, text, split_column=False)) == 3


def test_a_train_may_be_a_vehicle(folder):
    assert read(folder, "file,vehicle / a,train / b,bus").classes == ["bus", "train"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *[
            (f"file,label / a,0 / b,{missing}", "line 3.*missing value")
            for missing in ("NA", "nan", "#N/A", "null", "?", "None")
        ],
        ("file,label,use / a,0,train / b,1,holdout", "line 3: the split is 'holdout'"),
        ("file,label,is_train / a,0,1 / b,1,2", "line 3: 'is_train' is '2'"),
        ("file,label,p,q / a,0,train,test / b,1,test,train", "splits: 'p'.*'q'.*split_column="),
        ("file,label / a,0 / a.png,1", "line 3.*labelled '1' here and '0' at .*line 2"),
        ("file,label,set / a,0,train / a,0,test", "line 3.*test split here.*line 2"),
        ("file,label,Label / a,0,1", "2 columns headed 'label'"),
        ("file,label / a,nv / b,NV", "only in case"),
        ("file,label / a,01 / b,1", "leading zeros"),
        ("file,label / a,nv / b,nv.", "full stop"),
        ("file,lesion / a,L1 / b,L2 / c,L3 / my d,L4 / e,L5", "label_column="),
        ("file,age / a,30 / b,30", "label_column="),
        ("file,x,y / a,1,2 / b,3,4", "label_column="),
        ("file,patient_id / a,1 / b,1", "label_column="),
        ("a.png 0.5 / b.png 0.7", "label_column="),
        ("1 a.png / 2 b.png / 3 c.png / 4 my d.png / 5 e.png", "label_column="),
        ("file,class,category / a,x,p / b,y,p", "label_column="),
        ("left,right,label / a.png,b.png,0", "path_column="),
        ("image,P,Q / a,1,0 / b,1,1", "line 3 marks 'P' and 'Q'"),
        ("image,P,Q / a,1,0 / b,0,0", "line 3 marks no class"),
        ("Image Index,Finding Labels / a.png,Mass / b.png,Edema|Mass", "line 3.*several classes"),
        ("file,label / dogs/a.png,0", "line 2: there is no file"),
        ("gone,cat / a,cat / b,dog", "line 1: there is no file 'gone'"),
    ],
)
def test_faults_and_doubts_are_named(folder, text, message):
    with pytest.raises(capsx.CapsxError, match=message):
        read(folder, text)


def test_options_of_a_listing_are_not_ignored_for_a_folder(folder):
    with pytest.raises(capsx.CapsxError, match="Give the listing"):
        capsx.dataset(folder, label_column="dx")


def test_a_class_called_none(folder):
    data = read(folder, "file,label / a,None / b,Mild", literal_labels=True)
    assert data.classes == ["Mild", "None"]


def test_unlisted_images_are_counted(folder):
    with pytest.warns(capsx.CapsxWarning, match="3 .png files"):
        data = read(folder, "a.png,0 / b.png,1")
    assert [Path(file).stem for file in data.passed_over] == ["c", "e", "my d"]


def test_an_ambiguous_id_is_named_and_a_folder_settles_it(tmp_path):
    write_images(tmp_path, ["old/a.png", "new/a.jpg", "masks/a.png"])
    with pytest.raises(capsx.CapsxError, match="could be .*a.jpg or .*old.*images="):
        read(tmp_path, "id,label / a,0")
    assert read(tmp_path, "id,label / a,0", images="old").path(0) == str(tmp_path / "old/a.png")


def test_pandas_index_is_not_taken_for_numbered_images(tmp_path):
    write_images(tmp_path, ["0.png", "1.png"])
    assert pairs(read(tmp_path, ",id,label / 0,1,0 / 1,0,1")) == [("1", "0"), ("0", "1")]


@pytest.mark.parametrize("suffix", [".csv", ".txt"])
def test_listings_per_split_share_their_classes(tmp_path, suffix):
    write_images(tmp_path, ["train_images/1.png", "train_images/2.png", "test_images/1.png"])
    write(tmp_path / f"train{suffix}", "1.png ant / 2.png bee")
    test = write(tmp_path / f"test{suffix}", "1.png bee")
    for data in (capsx.dataset(tmp_path, split="test"), capsx.dataset(test)):
        assert (data.classes, data.labels.tolist()) == (["ant", "bee"], [1])
        assert data.path(0) == str(tmp_path / "test_images/1.png") and not data.passed_over
    assert capsx.dataset(tmp_path).split_sizes == {"train": 2, "test": 1}
    write(test, "train_images/2.png bee")
    with pytest.raises(capsx.CapsxError, match="test split here and in the train split"):
        capsx.dataset(tmp_path)


def test_a_test_listing_without_labels_does_not_stop_training(tmp_path):
    write_images(tmp_path, ["a.png", "b.png"])
    write(tmp_path / "train.csv", "id_code,diagnosis / a,2")
    write(tmp_path / "test.csv", "id_code / b")
    assert "test.csv is not used" in " ".join(capsx.dataset(tmp_path).notes)
    with pytest.raises(capsx.CapsxError, match="test.csv has one column"):
        capsx.dataset(tmp_path, split="test")


def test_cub_files_are_joined_by_id(tmp_path):
    write_images(tmp_path, ["images/x/a.png", "images/y/b.png"])
    write(tmp_path / "image_class_labels.txt", "2 1 / 1 2")
    write(tmp_path / "classes.txt", "1 001.Tern / 2 002.Wren")
    write(tmp_path / "train_test_split.txt", "1 0 / 2 1")
    file = write(tmp_path / "images.txt", "1 x/a.png / 2 y/b.png")
    assert pairs(capsx.dataset(file)) == [("b", "001.Tern")]
    assert pairs(capsx.dataset(file, split="test")) == [("a", "002.Wren")]


SOUND = [
    b"path,label,split\nimages/a.png,cat,train\nimages/b.png,dog,test\n",
    b",image,P,Q,is_train\n0,a,1,0,1\n1,b,0,1,0\n",
    b"images/my d.png 0\nimages/a.png 1\n",
]
SCRAPS = st.binary(max_size=3) | st.sampled_from([bytes([mark]) for mark in b',;"\n #\\/~\t'])
EDITS = st.tuples(st.integers(0, 60), st.integers(0, 12), SCRAPS)


@pytest.mark.parametrize("content", SOUND, ids=["paths", "one-hot", "spaced"])
@given(edits=st.lists(EDITS, min_size=1, max_size=4))
def test_a_damaged_listing_is_read_or_refused(folder, content, edits):
    for start, length, scrap in edits:
        content = content[:start] + scrap + content[start + length :]
    (folder / "damaged.csv").write_bytes(content)
    with contextlib.suppress(capsx.CapsxError):
        data = capsx.dataset(folder / "damaged.csv")
        assert all(Path(data.path(index)).is_file() for index in range(len(data)))


@pytest.mark.parametrize(
    ("headings", "cells", "groups"),
    [
        *[(name, "p1 p1 p2", "p1 p1 p2") for name in ("patient", "PatientID", "Subject", "case")],
        ("lesion_id,patient_id", "1,x 2,x 1,y", "x x y"),
        ("slide_id,case_id", "s1,c1 s2,c1 s3,c2", "c1 c1 c2"),
        ("Patient Age", "40 40 50", None),
        ("lesion_id", "1 2 3", None),
    ],
)
def test_a_patient_column_gives_the_groups(folder, headings, cells, groups):
    rows = [f"{name},0,{cell}" for name, cell in zip("abc", cells.split(), strict=True)]
    text = " / ".join([f"file,label,{headings}", *rows])
    assert read(folder, text).groups == (groups and groups.split())
    assert read(folder, text, group_column=False).groups is None
    assert read(folder, text, group_pattern="^.").groups == list("abc")


@pytest.mark.parametrize(
    "text",
    [
        "file,label,case / a,0,upper / b,1,upper / c,0,lower",
        "file,label,patient_id,subject_id / a,0,1,1 / b,1,1,2 / c,0,2,2",
        "file,label,patient_id / a,0,1 / b,1,1 / c,0,",
        "file,label,patient_id / a,0,1 / b,1,1 / c,0,unknown",
    ],
)
def test_unclear_patients_are_asked_about(folder, text):
    with pytest.raises(capsx.CapsxError, match="group_column=false"):
        read(folder, text)


def test_a_patient_may_occur_once_in_each_listing(tmp_path):
    write_images(tmp_path, ["a.png", "b.png", "c.png"])
    write(tmp_path / "train.csv", "file,label,case_id / a,0,C 1")
    write(tmp_path / "test.csv", "file,label,case_id / b,0,c1 / c,0,c2")
    splits = [capsx.dataset(tmp_path, split=split) for split in ("train", "test")]
    assert overlap(*splits).tolist() == [True, False]
