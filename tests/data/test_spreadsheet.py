import pytest
import torch
from support.helpers import as_bytes, noise, save_image

import capsx

IMAGES = as_bytes(noise(4, 3, 20, 24)) / 255
LABELS = ["cat", "café, big", "cat", "café, big"]


def contents(data):
    return data.batch(range(len(data)))[0], [data.classes[label] for label in data.labels]


@pytest.fixture
def folder(tmp_path):
    for index, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        save_image(tmp_path / "pets" / label / f"{index}.png", image)
    (tmp_path / "pets/.DS_Store").write_text("junk")
    (tmp_path / "pets/cat/Thumbs.db").write_text("junk")
    return tmp_path / "pets"


ROWS = [(f"pets/{label}/{index}.png", label) for index, label in enumerate(LABELS)]


def table(line, top="", bottom=""):
    return (
        top
        + "".join(line.format(path=p, label=c, windows=p.replace("/", "\\")) for p, c in ROWS)
        + bottom
    )


@pytest.mark.parametrize(
    "content",
    [
        table('"{path}","{label}"\n', "path,label\n").encode(),
        table('"{path}","{label}"\n').encode(),
        table("{label};{windows};\r\n", "\ufeffClass;File Name;\r\n", ";;\r\n").encode(),
        table("{path};{label}\r\n", "sep=;\r\nBild;Art\r\n").encode("cp1252"),
        table("{path}\t{label}\r", "My pets\r\rimage\tlabel\r").encode("utf-16"),
        table('7, "{path}", "{label} "\n\n', "id, image , label\n").encode(),
    ],
    ids=["clean", "no headings", "excel", "german excel", "unicode text", "typed"],
)
def test_a_csv_as_spreadsheets_save_it(folder, tmp_path, content):
    (tmp_path / "list.csv").write_bytes(content)
    images, labels = contents(capsx.dataset(tmp_path / "list.csv"))
    assert torch.equal(images, IMAGES) and labels == LABELS


def test_a_csv_with_splits_and_numbers(folder, tmp_path):
    lines = ["file,grade,split,note", "pets/cat/0.png,10,train,a", "pets/cat/2.png,2.0,Test,b"]
    (tmp_path / "list.csv").write_text("\n".join(lines))
    data = capsx.dataset(f"{tmp_path}/list.csv:label_column=grade", split="test")
    assert (data.classes, data.labels.tolist()) == (["2", "10"], [0])
    with pytest.raises(capsx.CapsxError, match="label_column"):
        capsx.dataset(tmp_path / "list.csv")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("pets/cat/9.png,cat", r"line 3: there is no file 'pets/cat/9.png'"),
        ("pets/cat/2.png,", "line 3: the label is empty"),
        ("pets/cat/2.png,Cat", "line 3.*only in case"),
        ("pets/cat/2.png,cat,big", "line 3 has more cells"),
    ],
)
def test_faults_in_a_csv_are_named(folder, tmp_path, row, message):
    (tmp_path / "list.csv").write_text(f"path,label\npets/cat/0.png,cat\n{row}\n")
    with pytest.raises(capsx.CapsxError, match=message):
        capsx.dataset(tmp_path / "list.csv")
