from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support.workbooks import write_xlsx
from torch.utils.data import DataLoader, TensorDataset

import capsx
from capsx.api.inputs import as_dataset, as_inputs
from capsx.data.matching import for_model
from capsx.data.summary import summary
from capsx.runner.plan.grid import Grid
from capsx.runner.plan.sources import open_sources
from capsx.study.opening import open_study
from capsx.toolkit import class_mask

pytestmark = pytest.mark.filterwarnings("ignore:.*files are not used")
CLASSES = ["sea", "sun", "tree"]
ROWS = [[1, 0, 0], [1, 1, 0], [0, 1, 1], [0, 1, 0]]
COLUMNS = "file,sea,sun,tree / a.png,1,0,0 / b.png,1,1,0 / c.png,0,1,1 / d.png,0,1,0"


def lists(*cells, heading="labels"):
    rows = [f'{name}.png,"{cell}"' for name, cell in zip("abcd", cells, strict=False)]
    return " / ".join([f"file,{heading}", *rows])


@pytest.fixture
def listing(tmp_path):
    for shade, name in enumerate("abcd"):
        Image.new("L", (28, 28), 50 * shade + 50).save(tmp_path / f"{name}.png")

    def write(text, name="list.csv"):
        (tmp_path / name).write_text(text.replace(" / ", "\n"))
        return tmp_path / name

    return write


def opened(path, **options):
    data = capsx.dataset(path, task="multilabel", **options)
    assert data.task.name == "multilabel"
    assert torch.equal(data.batch(range(len(data)))[1], data.labels)
    assert torch.equal(data[1][1], data.labels[1])
    return list(data.classes), data.labels.tolist()


def multilabel_model(classes):
    model = capsx.build("cnn", (1, 28, 28), len(classes), preset="tiny")
    model.classes = classes
    model.task = capsx.core.Multilabel().for_model(len(classes))
    return model


SAME = [
    COLUMNS,
    COLUMNS.replace(",1", ",1.0").replace(",0", ",0.0"),
    COLUMNS.replace(",1", ",1.000e+00").replace(",0", ",0.000e+00"),
    COLUMNS.replace(",1", ",Yes").replace(",0", ",no"),
    COLUMNS.replace(",1", ",TRUE").replace(",0", ",FALSE").replace(",", ";"),
    "file,age,sex,patient_id,sea,sun,tree / a.png,61,1,p1,1,0,0 / b.png,7,0,p1,1,1,0 / "
    "c.png,33,1,p2,0,1,1 / d.png,40,0,p3,0,1,0",
    lists("sea", "sea,sun", "sun, tree", "sun"),
    lists("sea", "sun|sea", "sun|tree", "sun", heading="Finding Labels"),
    lists("sea", "sea; sun", "sun;tree;", "sun"),
    lists("sea", "sea sun", "sun tree", "sun", heading="tags"),
    lists("sea", "sea + sun", "sun + tree", "sun"),
    lists("['sea']", "['sea', 'sun']", "['sun' 'tree']", "['sun']"),
    "file,label / a.png,sea / b.png,sea / c.png,sun / d.png,sun / b.png,sun / c.png,tree",
    "file,label1,label2 / a.png,sea, / b.png,sea,sun / c.png,sun,tree / d.png,sun,",
]


@pytest.mark.parametrize(
    "text", [*SAME, COLUMNS.replace(",0", ",-1"), COLUMNS.replace(",0", ",0E+00")]
)
def test_every_form_gives_the_same_labels(listing, text):
    assert opened(listing(text)) == (CLASSES, ROWS)


@pytest.mark.parametrize(
    "text", [*SAME, lists("7 1", "1"), lists("haze primary", "cloudy", heading="tags")]
)
def test_with_no_task_the_message_names_it(listing, text):
    with pytest.raises(capsx.CapsxError, match="task=multilabel"):
        capsx.dataset(listing(text))


@pytest.mark.parametrize(
    "text",
    [
        lists("0", "0 1", "1 2", "1"),
        lists("[0]", "[0, 1]", "[1 2]", "[1]"),
        lists("[1, 0, 0]", "[1, 1, 0]", "[0. 1. 1.]", "[0.0, 1.0, 0.0]"),
        "a.png 1 0 0 / b.png 1 1 0 / c.png 0 1 1 / d.png 0 1 0",
    ],
)
def test_numbered_classes_can_be_named(listing, text):
    assert opened(listing(text)) == (["0", "1", "2"], ROWS)
    assert opened(listing(text), classes=CLASSES) == (CLASSES, ROWS)


GAPS = "file,P,Q / a.png,1.0, / b.png,-1.0,0.0"


@pytest.mark.parametrize(
    ("text", "options", "classes", "rows"),
    [
        (GAPS, {}, "PQ", [[1, -1], [-1, 0]]),
        (GAPS, {"blank": "absent"}, "PQ", [[1, 0], [-1, 0]]),
        (GAPS, {"minus_one": "present"}, "PQ", [[1, -1], [1, 0]]),
        ("file,P,Q / a.png,x, / b.png,x,x", {"blank": "absent"}, "PQ", [[1, 0], [1, 1]]),
        ("file,P,Q,R / a.png,1,,0 / b.png,0,,1", {}, "PQR", [[1, -1, 0], [0, -1, 1]]),
        (lists("P|Q", "No Finding", "", "[]"), {}, "PQ", [[1, 1], [0, 0], [-1, -1], [0, 0]]),
        (lists("P", "None"), {"classes": "None+P"}, ["None", "P"], [[0, 1], [1, 0]]),
        (lists("big cat", "dog"), {"separator": "comma"}, ["big cat", "dog"], [[1, 0], [0, 1]]),
        (lists("P Q", "R"), {"separator": "space"}, "PQR", [[1, 1, 0], [0, 0, 1]]),
        (COLUMNS, {"classes": "tree+sea"}, ["tree", "sea"], [[0, 1], [0, 1], [1, 0], [0, 0]]),
        (
            lists("sea", "sea,sun", "sun,tree", "sun"),
            {"classes": "tree+sea"},
            ["tree", "sea"],
            [[0, 1], [0, 1], [1, 0], [0, 0]],
        ),
        (COLUMNS, {"label_column": "sun..tree"}, CLASSES[1:], [row[1:] for row in ROWS]),
        (
            "file,car,train / a.png,1,1 / b.png,0,1",
            {"split_column": False},
            ["car", "train"],
            [[1, 1], [0, 1]],
        ),
    ],
)
def test_unknowns_and_options(listing, text, options, classes, rows):
    assert opened(listing(text), **options) == (list(classes), rows)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,P,Q / a.png,1, / b.png,1,1", "blank=absent"),
        ("file,P,Q / a.png,1, / b.png,-1,1", "minus_one="),
        ("file,male,P,Q / a.png,1,1,0 / b.png,0,1,1", "'male' is in doubt.*label_column="),
        ("file,old,town,P / a.png,1,Rome,0 / b.png,0,Oslo,1", "'town' is in doubt"),
        (COLUMNS.replace("c.png,0,1", "c.png,0,2"), "line 4: 'sun' is '2'"),
        (COLUMNS + " / a.png,0,0,0", "line 6.*other labels at .*line 2"),
        ("file,label,confidence / a.png,sea,1 / a.png,sun,0", "label_column="),
        ("file,car,train / a.png,1,1 / b.png,0,1", "split_column=false"),
        (lists("big cat", "dog"), "separator=space"),
        (lists("sea", "sun", "sea|sun", "sea,sun"), "one separator"),
        (lists("sea,sun", "Sea"), "line 3.*differs from 'sea' only in case"),
    ],
)
def test_doubts_are_refused(listing, text, message):
    with pytest.raises(capsx.CapsxError, match=message):
        opened(listing(text))


def test_columns_of_other_numbers_are_not_lists(listing):
    with pytest.raises(capsx.CapsxError, match="line 2: 'P' is '2'"):
        opened(listing("file,P,Q / a.png,2,3 / b.png,3,2"), label_column="P+Q")


def test_listings_of_splits_share_their_classes(listing):
    listing(lists("sea", "sea,sun"), "train.csv")
    folder = listing("file,labels / c.png,tree / d.png,sun", "test.csv").parent
    assert opened(folder, split="test") == (CLASSES, [[0, 0, 1], [0, 1, 0]])


def test_a_row_for_each_label_gives_a_mask_for_each_class(listing):
    rows = "a.png,P,1.png / a.png,Q,2.png / b.png,P,3.png / b.png,Q,3.png"
    file = listing(f"file,label,mask / {rows}")
    for width in (1, 2, 3):
        pixels = np.zeros((28, 28), np.uint8)
        pixels[4 * width, :width] = 255
        Image.fromarray(pixels).save(file.parent / f"{width}.png")

    def areas(data, index):
        masks = [class_mask(data, index, label, data.task) for label in range(len(data.classes))]
        return [None if mask is None else int(mask.sum()) for mask in [*masks, data.mask(index)]]

    data = capsx.dataset(file, task="multilabel")
    assert (areas(data, 0), areas(data, 1)) == ([1, 2, 3], [None, None, 3])
    data = capsx.dataset(file, task="multilabel", classes="Q")
    assert (areas(data, 0), areas(data, 1)) == ([2, 2], [None, None])


def test_a_workbook(listing):
    rows = [["file", "P", "Q"], ["a.png", 1, ""], ["b.png", 0, 1.0]]
    file = write_xlsx(listing("", "list.xlsx"), {"Labels": rows})
    assert opened(file) == (["P", "Q"], [[1, -1], [0, 1]])


def test_the_summary_counts_only_what_is_present(listing):
    first, second = summary(capsx.dataset(f"{listing(GAPS)}:task=multilabel"), "train")
    assert "P (1), Q (0)" in first and "Unknown: 2 of 4" in second


@pytest.mark.parametrize(
    ("shape", "options"),
    [((4, 8, 8), {}), ((4, 10), {"spatial_axes": 1}), ((4, 5, 5, 5), {"spatial_axes": 3})],
)
def test_archives(tmp_path, shape, options):
    file, rows = tmp_path / "set.npz", np.array(ROWS, float)
    rows[0, 1] = np.nan
    np.savez(file, x=np.full(shape, 200, np.uint8), y=rows, classes=CLASSES)
    assert opened(file, **options) == (CLASSES, [[1, -1, 0], *ROWS[1:]])
    assert opened(file, classes="tree", **options) == (["tree"], [[0], [0], [1], [0]])
    with pytest.raises(capsx.CapsxError, match="task=multilabel"):
        capsx.dataset(file, **options)


def test_an_archive_with_lists_or_one_label(tmp_path):
    file, images = tmp_path / "set.npz", np.full((4, 8, 8), 200, np.uint8)
    np.savez(file, x=images, y=["sea", "sea|sun", "sun|tree", "sun"])
    assert opened(file) == (CLASSES, ROWS)
    np.savez(file, x=images, y=[0, 1, 1, 0])
    assert opened(file) == (["0", "1"], [[1, 0], [0, 1], [0, 1], [1, 0]])


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("sea,sun,tree", [",".join(map(str, row)) for row in ROWS]),
        ("labels", ["sea", "sea|sun", "sun|tree", "sun"]),
    ],
)
def test_a_table_of_signals(tmp_path, headings, cells):
    values = np.random.default_rng(0).normal(size=(4, 20)).round(2)
    lines = [",".join([*(f"s{n}" for n in range(20)), headings])]
    lines += [",".join([*map(str, row), cell]) for row, cell in zip(values, cells, strict=True)]
    (file := tmp_path / "beats.csv").write_text("\n".join(lines))
    assert opened(file) == (CLASSES, ROWS)
    signals = capsx.dataset(file, task="multilabel").batch(range(4))[0]
    assert np.allclose(signals[:, 0], values)
    with pytest.raises(capsx.CapsxError, match="task=multilabel"):
        capsx.dataset(file)


def test_torch_data_sets_loaders_and_pairs():
    images, labels = torch.zeros(4, 1, 8, 8), torch.tensor(ROWS).float()
    items = TensorDataset(images, labels)
    for given in (items, DataLoader(items, 2), (images, labels), (images.numpy(), ROWS)):
        data = as_dataset(given)
        assert (data.task.name, data.batch(range(4))[1].tolist()) == ("multilabel", ROWS)
    with pytest.raises(capsx.CapsxError, match="A label is 0.5"):
        as_dataset(TensorDataset(images, labels / 2))


def test_columns_are_matched_to_a_model_by_name(listing):
    model, file = multilabel_model(["tree", "moon", "sea", "sun"]), listing(COLUMNS)
    expected = [[tree, -1, sea, sun] for sea, sun, tree in ROWS]
    # Neither is told the task.
    assert as_inputs(file, model).data.labels.tolist() == expected
    assert open_study(model, str(file))[1].labels.tolist() == expected
    unnamed = as_dataset((torch.zeros(4, 1, 28, 28), torch.tensor(ROWS)))
    assert for_model(unnamed, model).labels.tolist() == [[*row, -1] for row in ROWS]


@pytest.mark.realdata
def test_both_miml_listings_are_one_data_set(data_root):
    files = [Path(data_root) / "miml" / f"miml_labels_{number}.csv" for number in (1, 2)]
    if not files[0].exists():
        pytest.skip("needs MIML")
    first, second = (capsx.dataset(file, task="multilabel") for file in files)
    assert (first.classes, first.paths) == (second.classes, second.paths)
    assert torch.equal(first.labels, second.labels)


def test_a_grid_reads_with_its_task_or_its_models(listing):
    file = str(listing(COLUMNS))
    for grid in (
        Grid(datasets=[file], task="multilabel"),
        Grid(datasets=[{"name": file, "task": "multilabel"}], task="ordinal"),
        Grid(datasets=[file], models=[multilabel_model(CLASSES)]),
    ):
        assert open_sources(grid, False)[0].scored.labels.tolist() == ROWS
