import csv
import io
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import noise, save_image

import capsx
from capsx.data.listing.text import read_text

NAMES = ["a.png", "b c.png", "d,e.png", "f;g.png", "café.png", "007.png"]
LABELS = ["cat", "café, big", 'the "best"', "a;b", "x|y", "Größe", "5 €", "12"]
#: Each encoding, and the byte-order mark that is written first, if any.
ENCODINGS = [
    ("utf-8", ""),
    ("utf-8", "\ufeff"),
    ("utf-16-le", "\ufeff"),
    ("utf-16-be", "\ufeff"),
    ("cp1252", ""),
]
ROWS = st.tuples(st.sampled_from(NAMES), st.sampled_from(LABELS))
DIALECTS = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t|"),
        "lineterminator": st.sampled_from(["\n", "\r\n", "\r"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    }
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("listed")
    for name in NAMES:
        save_image(folder / name, noise(1, 4, 4))
    return folder


@given(
    rows=st.lists(ROWS, min_size=2, unique_by=lambda row: row[0]),
    dialect=DIALECTS,
    encoding=st.sampled_from(ENCODINGS),
    headings=st.sampled_from([None, ("path", "label"), ("File Name", "Class")]),
    label_first=st.booleans(),
)
def test_every_dialect_gives_the_same_rows(folder, rows, dialect, encoding, headings, label_first):
    text = io.StringIO()
    writer = csv.writer(text, **dialect)
    for row in [headings, *rows] if headings else rows:
        writer.writerow(row[::-1] if label_first else row)
    codec, mark = encoding
    (folder / "list.csv").write_bytes((mark + text.getvalue()).encode(codec))

    data = capsx.dataset(folder / "list.csv")
    names = [Path(data.path(index)).name for index in range(len(data))]
    labels = [data.classes[label] for label in data.labels]
    assert list(zip(names, labels, strict=True)) == rows


@pytest.mark.parametrize(("codec", "mark"), ENCODINGS)
def test_a_lone_accent_survives_in_short_and_long_files(tmp_path, codec, mark):
    labels = ["é", "€", "Größe", "Œuf – l’été", "µ"]
    if codec != "cp1252":
        labels += ["кот", "猫"]
    for label in labels:
        for count in (0, 2, 700):
            plain = "".join(f"img/{index:04}.png,dog\n" for index in range(count))
            accented = f"a.png,{label}\n"
            for text in (f"path,label\n{accented}{plain}", f"path,label\n{plain}{accented}"):
                (tmp_path / "list.csv").write_bytes((mark + text).encode(codec))
                assert read_text(tmp_path / "list.csv") == text
