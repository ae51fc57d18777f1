"""Workbooks, odd suffixes, legends, renamed folders, and the options that choose classes."""

from pathlib import Path

import pytest
from PIL import Image
from support.workbooks import write_ods, write_xlsx

import capsx
from capsx.data.listing import images_named, is_listing, workbook

pytestmark = pytest.mark.filterwarnings("ignore:.*files are not used")
NAMES = ["s1.png", "s2.png", "s3.png", "007.png", "010.png", "0.png", "1.png"]
ROWS = [("image", "label"), ("s1", "nv"), ("s2", "mel")]
PAIRS = [("s1", "nv"), ("s2", "mel")]


def write_images(folder, names):
    for shade, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), 100 + shade).save(folder / name)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("scans"), NAMES)


def read(folder, text, name="list.csv", **options):
    (folder / name).write_text("\n".join(line.strip() for line in text.split(" / ")))
    return capsx.dataset(folder / name, **options)


def pairs(data):
    labels = [data.classes[label] for label in data.labels]
    return [(Path(data.path(index)).stem, label) for index, label in enumerate(labels)]


@pytest.mark.parametrize(
    ("write", "name"),
    [(write_xlsx, "a.xlsx"), (write_ods, "a.ods"), (write_xlsx, "a.csv"), (write_ods, "book")],
)
def test_a_workbook_with_a_title_numbers_and_a_legend(folder, write, name):
    table = [("Scans of 2020",), (), (None, "Case", "Grade"), (None, 7, 2), (None, 10, 10)]
    table += [(), (None, "Key"), (None, 2, "mild"), (None, 10, "severe")]
    file = write(folder / name, {"About": [("Ask us first",)], "Empty": [], "Data": table})
    assert pairs(capsx.dataset(file)) == [("007", "2"), ("010", "10")]


def test_sheets_are_chosen_or_are_the_splits(folder):
    other = [ROWS[0], ("s3", "mel")]
    file = write_xlsx(folder / "b.xlsx", {"Ann": ROWS, "Bob": other})
    with pytest.raises(capsx.CapsxError, match="'Ann' or 'Bob'.*sheet="):
        capsx.dataset(file)
    for sheet in ("bob", 2):
        assert pairs(capsx.dataset(f"{file}:sheet={sheet}")) == [("s3", "mel")]
    assert pairs(capsx.dataset(write_xlsx(file, {"Old": other, "New": ROWS}, ["Old"]))) == PAIRS
    write_xlsx(file, {"Test": other, "Training": ROWS})
    assert pairs(capsx.dataset(file)) == PAIRS
    assert pairs(capsx.dataset(file, split="test")) == [("s3", "mel")]


def test_a_merged_cell_labels_each_of_its_rows(folder):
    sheets = {"a": [*ROWS, ("s3",)]}
    file = write_xlsx(folder / "c.xlsx", sheets, merged=["B3:B4"])
    assert pairs(capsx.dataset(file)) == [*PAIRS, ("s3", "mel")]
    with pytest.raises(capsx.CapsxError, match="sheet 'a', row 4: the label is empty"):
        capsx.dataset(write_xlsx(file, sheets))


def test_broken_and_vast_workbooks_are_refused(folder, monkeypatch):
    file = write_xlsx(folder / "d.xlsx", {"a": '<row><c r="XFD1048576"><v>1</v></c></row>'})
    with pytest.raises(capsx.CapsxError, match="limit"):
        capsx.dataset(file)
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(capsx.CapsxError, match="as a workbook"):
        capsx.dataset(file)
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(capsx.CapsxError, match="unpacks to more"):
        capsx.dataset(write_xlsx(file, {"a": ROWS}))


@pytest.mark.parametrize("name", ["labels", "labels.lst", "labels.xls", "labels.csv.bak"])
def test_text_of_any_suffix(folder, name):
    assert pairs(read(folder, "s1\tnv / s2\tmel", name)) == PAIRS
    assert images_named(folder / name) == {folder / "s1.png", folder / "s2.png"}


def test_other_files_are_no_listings(folder):
    (folder / "a.svg").write_text('<svg width="1">\n<g id="a"/>\n</svg>')
    (folder / "weights.bin").write_bytes(bytes(range(256)))
    for name in ("a.svg", "weights.bin", "s1.png", "absent"):
        assert not is_listing(folder / name) and not images_named(folder / name)


def test_a_workbook_for_each_split(tmp_path):
    write_images(tmp_path, NAMES[:3])
    write_xlsx(tmp_path / "train.xlsx", {"a": ROWS})
    write_xlsx(tmp_path / "test.xlsx", {"a": [ROWS[0], ("s3", "nv")]})
    assert capsx.dataset(tmp_path).split_sizes == {"train": 2, "test": 1}


@pytest.mark.parametrize(
    "below",
    [
        " / Key / 0,benign / 1,malignant",
        ", / 0,benign / 1,malignant",
        " / Legend:, / benign,0 / malignant,1",
        " / Graded by Ann, Bob, and Cy, in 2020 / Left out: s9.png",
        "Source: the clinic",
        "Total,1",
    ],
)
@pytest.mark.parametrize("names", ["s1 s2", "s1.png s2.png", "007 010"])
def test_text_under_the_table_is_no_row(folder, names, below):
    first, second = names.split()
    data = read(folder, f"image,label / {first},0 /  / {second},1 / {below}")
    assert pairs(data) == [(Path(first).stem, "0"), (Path(second).stem, "1")]
    assert "taken for notes" in data.notes[0]


@pytest.mark.parametrize("below", ["s9,0", "s9,2", "s9", "gone,1", ",1", "x.png,2", "Rest / s3,1"])
def test_a_faulty_row_after_an_empty_one_is_not_dropped(folder, below):
    with pytest.raises(capsx.CapsxError, match="line 5"):
        read(folder, f"image,label / s1,0 / s2,1 /  / {below}")


@pytest.mark.parametrize(
    "text",
    [
        "rose.png 0 / iris.png 1 /  / Labels: 0 = benign, 1 = malignant",
        "name,label / rose,0 / iris,1 /  / Code,Meaning / 0,benign / 1,malignant",
    ],
)
def test_a_legend_that_looks_like_the_rows(tmp_path, text):
    write_images(tmp_path, ["rose.png", "iris.png"])
    assert pairs(read(tmp_path, text)) == [("rose", "0"), ("iris", "1")]


def test_numbered_images_after_an_empty_row_are_kept(folder):
    data = read(folder, "image,label / 007,0 / 010,1 /  / 0,2 / 1,2")
    assert pairs(data)[2:] == [("0", "2"), ("1", "2")]
    assert len(read(folder, "image,label,age / 007,nv,1 /  / 1,nv,unknown")) == 2


def test_ids_that_lost_their_leading_zeros_are_no_headings(folder):
    assert pairs(read(folder, "7,nv / 10.0,mel / s1,bcc")) == [
        ("007", "nv"),
        ("010", "mel"),
        ("s1", "bcc"),
    ]


@pytest.mark.parametrize("old", ["Set-v1/", "data\\Set-v1\\", "/home/me/Set-v1/", "../Set-v1/"])
@pytest.mark.parametrize("new", ["", "archive/", "download/Set (1)/"])
def test_a_renamed_top_folder(tmp_path, old, new):
    ends = ["p1/a.png", "p2/a.png"]
    write_images(tmp_path, [top + end for top in (new, "x_masks/") for end in ends])
    text = f"path,label / {old}{ends[0]},0 / {old}{ends[1]},1"
    data = read(tmp_path, text)
    assert list(data.paths) == [str(tmp_path / new / end) for end in ends]


def test_folders_name_the_patients(tmp_path):
    paths = [f"patient{patient}/study{study}/a.png" for patient in (1, 2) for study in (1, 2)]
    write_images(tmp_path, paths)
    text = " / ".join(f"Set-v1/{path},{{}}" for path in paths)
    assert read(tmp_path, text.format(*"xyxy")).groups == ["patient1"] * 2 + ["patient2"] * 2
    assert read(tmp_path, text.format(*"xyxy"), group_column=False).groups is None
    by_study = read(tmp_path, text.format(*"xyxy"), group_pattern=r"study(\d)")
    assert by_study.groups == list("1212")


@pytest.mark.parametrize(
    ("files", "paths", "message"),
    [
        ("x/a x/b y/a y/b", "old/a old/b", "could now be .*x or .*y.*images="),
        ("test/a test/b", "train/a train/b", "line 1: there is no file"),
        ("new/test/a new/test/b", "old/train/a old/train/b", "line 1: there is no file"),
        ("masks/a masks/b", "images/a images/b", "line 1: there is no file"),
        ("x/a x/b y/c", "old/a old/b old/c", "line 3: there is no file"),
        ("old/a x/a x/b", "old/a old/b", "line 2: there is no file"),
    ],
)
def test_no_other_file_stands_in_for_a_missing_one(tmp_path, files, paths, message):
    write_images(tmp_path, [f"{file}.png" for file in files.split()])
    with pytest.raises(capsx.CapsxError, match=message):
        read(tmp_path, " / ".join(f"{path}.png,{n}" for n, path in enumerate(paths.split())))


ONE_HOT = "image,MEL,NV,BCC / s1,1,0,0 / s2,0,1,0 / s3,0,0,1"
ZEROS = f"{ONE_HOT} / 007,0,0,0"


@pytest.mark.parametrize(
    ("text", "options", "classes", "labels"),
    [
        (ZEROS, "zero_row=well", "MEL NV BCC well", "s1:0 s2:1 s3:2 007:3"),
        (ZEROS, "zero_row=NV", "MEL NV BCC", "s1:0 s2:1 s3:2 007:1"),
        (ZEROS, "zero_row=well,classes=well+MEL", "well MEL", "s1:1 007:0"),
        (ZEROS, "zero_row=unknown,classes=NV+MEL", "NV MEL", "s1:1 s2:0"),
        (ONE_HOT, "label_column=NV,zero_row=other", "NV other", "s1:1 s2:0 s3:1"),
        (ONE_HOT, "classes=BCC+MEL", "BCC MEL", "s1:1 s3:0"),
        ("image,male,P,Q / s1,1,1,0 / s2,0,0,1", "classes=Q+P", "Q P", "s1:1 s2:0"),
        ("s1,cat / s2,dog / s3,eel", "classes=eel+cat", "eel cat", "s1:1 s3:0"),
        ("s1,cat / s2,dog", "classes=eel+dog+cat", "eel dog cat", "s1:2 s2:1"),
        ("s1,cat / s2,Cat / s3,dog", "classes=dog+cat", "dog cat", "s1:1 s2:1 s3:0"),
        ("s1,cat / s2,Cat", "classes=cat+Cat", "cat Cat", "s1:0 s2:1"),
        ("s1,None / s2,Mild", "classes=None+Mild", "None Mild", "s1:0 s2:1"),
        ("s1,1 / s2,１ / s3,0", "label_column=2", "0 1", "s1:1 s2:1 s3:0"),
        ("s1,1 / s2,0", "classes=well+ill", "well ill", "s1:1 s2:0"),
        ("s1,1 / s2,0 / s3,2", "classes=2+0", "2 0", "s2:1 s3:0"),
    ],
)
def test_options_choose_and_order_the_classes(folder, text, options, classes, labels):
    heading = "" if text.startswith("image") else "image,label\n"
    (folder / "list.csv").write_text(heading + text.replace(" / ", "\n"))
    data = capsx.dataset(f"{folder}/list.csv:{options}")
    assert data.classes == classes.split()
    assert [f"{name}:{data.classes.index(label)}" for name, label in pairs(data)] == labels.split()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (ZEROS, {}, "line 5 marks no class.*zero_row="),
        (ZEROS, {"classes": ["MEL", "NV"]}, "line 5 marks no class"),
        ("image,label / s1,0 / s2,1", {"zero_row": "well"}, "is for one-hot columns"),
        ("image,label / s1,cat / s2,dog", {"classes": ["cat", "dgo"]}, "dgo"),
        ("image,label / s1,1 / s2,2", {"classes": ["well", "ill"]}, "well"),
        ("image,label / s1,1 / s2,01 / s3,2", {"classes": [1, 2]}, "leading zeros"),
        ("image,label / s1,cat / s2,dog", {"sheet": 1}, "is for a workbook"),
    ],
)
def test_doubtful_classes_are_refused(folder, text, options, message):
    with pytest.raises(capsx.CapsxError, match=message):
        read(folder, text, **options)
