"""Folders as public data sets come: with tables, versions, patients and capsx's own outputs."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from support.helpers import noise, save_image

import capsx
from capsx.core import Architecture, ArrayDataset
from capsx.data.folders.file_finding import FileFinder
from capsx.data.matching import for_model
from capsx.data.splits.folds import assign_folds

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
PETS = ["cat/a", "cat/b", "dog/c", "dog/d"]
PICTURES = noise(16, 1, 20, 20)


def write(root, names, **tables):
    for name, picture in zip(names, PICTURES, strict=False):
        save_image(root / f"{name}.png", picture)
    for name, text in tables.items():
        file = root / f"{name.replace('__', '/')}.csv"
        file.parent.mkdir(exist_ok=True)
        file.write_text(text.replace(" ", "\n"))
    return root


def labels(data):
    return [data.classes[label] for label in data.labels]


DX = "image_id,dx a,nv b,mel c,mel d,nv"
ONE_HOT = "image,mel,nv a,0.0,1.0 b,1.0,0.0 c,1.0,0.0 d,0.0,1.0"
AGES = "image,age,sex a,50,m b,60,f c,70,m d,55,f"
SUBMISSION = "id,label e,0 f,0"


@pytest.mark.parametrize(
    ("names", "tables"),
    [
        ("x_images_part_1/a x_images_part_1/b x_images_part_2/c x_images_part_2/d", {"meta": DX}),
        ("part_1/a part_1/b part_2/c part_2/d", {"meta": DX}),
        ("patient1/a patient2/b patient2/c patient3/d", {"meta": DX}),
        ("a b c d", {"labels": DX}),
        ("images/a images/b images/c images/d", {"labels": "id,kind" + DX[11:]}),
        ("ISIC_In/a ISIC_In/b ISIC_In/c ISIC_In/d", {"Truth__Truth": ONE_HOT, "Metadata": AGES}),
        ("train/a train/b train/c train/d test/e test/f", {"labels": DX, "submission": SUBMISSION}),
        ("train/a train/b train/c train/d test/e test/f", {"train": DX, "test": "id e f"}),
        ("all/images/a all/images/b all/images/c all/images/d", {"all__labels": DX}),
    ],
)
def test_a_listing_beside_the_images_gives_the_labels(tmp_path, names, tables):
    data = capsx.dataset(write(tmp_path, names.split(), **tables))
    assert labels(data) == ["nv", "mel", "mel", "nv"]


def test_a_listing_in_each_splits_folder(tmp_path):
    names = ["train/a", "train/b", "train/c", "train/d", "test/a"]
    write(tmp_path, names, train__metadata=DX, test__metadata="file_name,label a.png,mel")
    data = capsx.dataset(tmp_path, split="test")
    assert (labels(data), data.path(0)) == (["mel"], str(tmp_path / "test/a.png"))
    assert data.split_sizes == {"train": 4, "test": 1} and not data.unsplit


@pytest.mark.parametrize(
    "tables",
    [
        {"meta": AGES},
        {"train": "image,width,height a,20,20 b,20,20 c,20,20 d,20,20"},
        {"meta": "file,scanner a.png,x b.png,y c.png,x d.png,y"},
        {"meta": "id,label a,0 b,0 c,1 d,1 gone,1"},
        {"meta": "id,label a,siamese b,persian c,pug d,pug"},
        {"meta": "path,label,predicted cat/a.png,dog,cat dog/c.png,dog,dog"},
    ],
)
def test_class_folders_stand_beside_a_table_that_does_not_contradict_them(tmp_path, tables):
    assert labels(capsx.dataset(write(tmp_path, PETS, **tables))) == ["cat", "cat", "dog", "dog"]


def test_a_table_that_contradicts_the_folders_is_asked_about(tmp_path):
    write(tmp_path, PETS, meta="id,label,patient_id a,cat,1 b,dog,1 c,dog,2 d,dog,3")
    with pytest.raises(capsx.CapsxError, match="meta.csv.*listing=false"):
        capsx.dataset(tmp_path)
    data = capsx.dataset(f"{tmp_path}:listing=false")
    assert (labels(data), data.groups) == (["cat", "cat", "dog", "dog"], list("1123"))
    assert labels(capsx.dataset(tmp_path, label_column="label")) == ["cat", "dog", "dog", "dog"]


@pytest.mark.parametrize(
    ("names", "remedy"),
    [
        ("images/a images/b", {"splits": False}),
        ("images_001/a images_002/b", {"splits": False}),
        ("cat/a dog/b images/c", {"classes": "cat+dog"}),
        ("cat/a dog/b cat_augmented/c", {"classes": "cat+dog"}),
        ("cat/a dog/b pets/cat/c pets/dog/d", {"classes": "cat+dog"}),
        ("original/cat/a original/dog/b resized/cat/a figures/c", {"train_folder": "original"}),
        (
            "train/raw/cat/a train/raw/dog/b train/resized/cat/a train/resized/dog/b test/cat/c",
            {"train_folder": "train/raw"},
        ),
    ],
)
def test_folders_that_may_be_no_classes_are_refused_with_a_remedy(tmp_path, names, remedy):
    write(tmp_path, names.split())
    with pytest.raises(capsx.CapsxError, match=f"{next(iter(remedy))}="):
        capsx.dataset(tmp_path)
    data = capsx.dataset(tmp_path, **remedy)
    assert len(data) == 2 and ("splits" in remedy or data.classes == ["cat", "dog"])


@pytest.mark.parametrize("level", ["", "train/"])
def test_a_set_that_is_nested_in_itself_is_read_once(tmp_path, level):
    write(tmp_path / "pets", [level + name for name in PETS])
    shutil.copytree(shutil.copytree(tmp_path / "pets", tmp_path / "copy"), tmp_path / "pets/pets")
    if level:
        write(tmp_path / "pets", ["test/cat/e"])
    assert labels(capsx.dataset(tmp_path / "pets")) == ["cat", "cat", "dog", "dog"]


def test_own_outputs_are_never_data(tmp_path, cli):
    root, model = write(tmp_path / "pets", PETS), tmp_path / "m.safetensors"
    capsx.save(capsx.build("dr:types=2,channels=8,decoder=false", (1, 20, 20), 2), model)
    assert cli("explain", model, root / "cat/a.png", "--out", root / "runs/maps").status == 0
    assert cli("predict", model, root, "--out", root / "tables/found.csv").status == 0
    (root / "models/first").mkdir(parents=True)
    figure = next((root / "runs/maps").glob("*.png"))
    shutil.copy(figure, root / "cat/moved.png")
    shutil.copytree(figure.parent, root / "sent", ignore=shutil.ignore_patterns(".*"))
    Image.new("L", (9, 9)).save(figure)  # as an editor would, which drops the signature
    data = capsx.dataset(root)
    assert (labels(data), data.passed_over) == (["cat", "cat", "dog", "dog"], [])
    assert [file.path.stem for file in FileFinder().find(root)] == list("abcd")


def three_forms(root, names):
    write(root / "folders", [f"{name}/{index}" for index, name in enumerate(names)])
    rows = (f"folders/{name}/{index}.png,{name}" for index, name in enumerate(names))
    write(root, [], listed=" ".join(["path,label", *rows]))
    values = [int(name) if name.isdecimal() else name for name in names]
    np.savez(root / "a.npz", x=PICTURES[: len(names)], y=values, groups=range(len(names)))
    return root / "folders", root / "a.npz", root / "listed.csv"


@pytest.mark.parametrize(
    ("names", "classes", "expected"),
    [
        ("ant bee cow", "cow+ant", "ant cow"),
        ("ant bee", "bee+cow+ant", "ant bee"),
        ("Ant ant bee", "bee+ant", "ant ant bee"),
        ("Ant ant", "ant+Ant", "Ant ant"),
        ("0 1 2", "2+0", "0 2"),
        ("0 1", "well+ill", "well ill"),
    ],
)
@pytest.mark.parametrize("form", range(3))
def test_classes_chooses_orders_or_names(tmp_path, form, names, classes, expected):
    data = capsx.dataset(f"{three_forms(tmp_path, names.split())[form]}:classes={classes}")
    assert (data.classes, labels(data)) == (classes.split("+"), expected.split())


@pytest.mark.parametrize("form", range(3))
def test_a_misspelt_class_and_two_spellings_are_refused(tmp_path, form):
    path = three_forms(tmp_path, ["Ant", "ant", "bee"])[form]
    with pytest.raises(capsx.CapsxError, match="only in case"):
        capsx.dataset(path)
    with pytest.raises(capsx.CapsxError, match="'be'"):
        capsx.dataset(path, classes="ant+be")


@pytest.mark.parametrize("form", range(3))
def test_the_order_for_a_model_with_no_names_is_stated_or_refused(tmp_path, form):
    path, model = three_forms(tmp_path, ["cancer", "Normal"])[form], Architecture((1, 20, 20), 2)
    with pytest.raises(capsx.CapsxError, match="classes="):
        for_model(capsx.dataset(path), model)
    assert for_model(capsx.dataset(path, classes="Normal+cancer"), model).labels.tolist() == [1, 0]
    model.classes = ["NORMAL", "CANCER"]
    assert for_model(capsx.dataset(path), model).labels.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("folders", "pattern", "expected"),
    [
        ("a/patient1 a/patient2 b/patient1 b/patient2", None, [0, 1, 0, 1]),
        ("a/10253/left a/10253/right a/10254/left b/10260 b/10261", None, [0, 0, 1, 2, 3]),
        ("a/ann a/bob a/cy b/di b/ed b/flo", None, [0, 1, 2, 3, 4, 5]),
        ("a/part_1 a/part_2 b/part_3 b/part_4", None, None),
        ("a/2019 b/2020", None, None),
        ("a/x1 a/x2 b/y1", r"^[xy](\d)", [0, 1, 0]),
        ("a/x a/y b/z", "^([^/]+)/", [0, 0, 1]),
        ("a/x_1 b/y_1", "^[^_]+", [0, 0]),  # the file's name comes first
    ],
)
def test_patients_that_folders_name(tmp_path, folders, pattern, expected):
    root = write(
        tmp_path / "x9", [f"{folder}/scan_{n}" for folder in folders.split() for n in "12"]
    )
    groups = capsx.dataset(root, group_pattern=pattern).groups
    numbers = groups and [list(dict.fromkeys(groups)).index(group) for group in groups]
    assert numbers == (expected and [number for number in expected for _ in "12"])
    assert capsx.dataset(root, group_column=False).groups is None


def test_classes_inside_patients(tmp_path):
    write(tmp_path, ["10253/0/a", "10253/1/b", "10254/0/c"])
    with pytest.raises(capsx.CapsxError, match=r"classes=0\+1"):
        capsx.dataset(tmp_path)
    data = capsx.dataset(tmp_path, classes="0+1")
    assert (labels(data), data.groups) == (list("001"), ["10253", "10254", "10253"])


def test_patients_in_a_listings_paths(tmp_path):
    text = "path,label patient1/a.png,x patient1/b.png,y patient2/a.png,x"
    write(tmp_path, ["patient1/a", "patient1/b", "patient2/a"], listed=text)
    for pattern in (None, r"patient\d"):
        data = capsx.dataset(tmp_path / "listed.csv", group_pattern=pattern)
        assert data.groups == ["patient1", "patient1", "patient2"]


@pytest.mark.parametrize("count", [2, 3, 4])
def test_few_groups_fill_every_fold(count):
    data = ArrayDataset(PICTURES[:10], torch.tensor([0, 0, 1, 1, 2, 2, 2, 0, 1, 1]), "abc")
    data.groups = list("wwwwwwxyyz")
    folds = assign_folds(data, count).tolist()
    assert set(folds) == set(range(count)) and len(set(zip(data.groups, folds, strict=True))) == 4


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
def test_a_figure_that_a_user_saves_among_the_images_is_not_one_of_them(model, tmp_path, suffix):
    figure = capsx.explain(model, noise(1, *model.input_shape), "saliency").plot()
    figure.savefig(write(tmp_path, PETS) / f"cat/map.{suffix}")
    assert labels(capsx.dataset(tmp_path)) == ["cat", "cat", "dog", "dog"]


def test_a_table_whose_top_folder_was_renamed_still_labels_the_parts(tmp_path):
    table = "path,label v1/part_0/a.png,x v1/part_0/b.png,y v1/part_1/c.png,y v1/part_1/d.png,x"
    write(tmp_path, ["part_0/a", "part_0/b", "part_1/c", "part_1/d"], meta=table)
    assert labels(capsx.dataset(tmp_path)) == ["x", "y", "y", "x"]
