import numpy as np
import pytest
import torch

import capsx
from capsx import CapsxError

VALUES = np.random.default_rng(0).normal(size=(6, 10)).round(4).astype(np.float32)
LABELS = [1, 2, 10, 1, 2, 10]
SAMPLES = [f"s{number}" for number in range(10)]


def write(path, rows, delimiter=",", above=""):
    path.write_text(above + "".join(delimiter.join(map(str, row)) + "\n" for row in rows))
    return path


def first(labels=LABELS, values=VALUES):
    return [[label, *row] for label, row in zip(labels, values, strict=True)]


def last():
    return [[*row, label] for label, row in zip(LABELS, VALUES, strict=True)]


def assert_is_the_sample(data):
    assert torch.equal(data.images, torch.from_numpy(VALUES)[:, None])
    assert list(data.classes) == ["1", "2", "10"]
    assert data.labels.tolist() == [0, 1, 2, 0, 1, 2]


@pytest.mark.parametrize(
    ("rows", "delimiter", "above"),
    [
        (first(), "\t", ""),
        (first([f"{label:.7e}" for label in LABELS]), "   ", ""),
        (last(), ",", ""),
        ([[*range(11)], *last()], ",", ""),
        ([[*SAMPLES, "Label"], *last()], ",", "Export of 2024\n\n"),
        ([["", "class", *range(10)], *([n, *row] for n, row in enumerate(first()))], ",", ""),
        ([[str(cell).replace(".", ",") for cell in row] for row in first()], ";", ""),
    ],
)
def test_a_table_is_read_however_it_was_saved(tmp_path, rows, delimiter, above):
    assert_is_the_sample(capsx.dataset(write(tmp_path / "beats.csv", rows, delimiter, above)))


def test_splits_share_their_classes_and_their_length(tmp_path):
    short = np.where(np.arange(10) < 8, VALUES, np.nan)
    write(tmp_path / "Beats_TRAIN.txt", first(values=short), "  ")
    write(tmp_path / "Beats_TEST.tsv", first()[1:3], "\t")
    train, test = (capsx.dataset(tmp_path, split=split) for split in ("train", "test"))
    assert np.array_equal(train.images[:, 0], np.nan_to_num(short))
    assert test.labels.tolist() == [1, 2]
    assert not train.unsplit


def test_labels_among_whole_samples_are_asked_for(tmp_path):
    file = write(tmp_path / "counts.csv", first(values=(VALUES * 2).astype(int)))
    with pytest.raises(CapsxError, match="label_column="):
        capsx.dataset(file)
    assert capsx.dataset(f"{file}:label_column=first").labels.tolist() == [0, 1, 2, 0, 1, 2]


def test_headings_give_channels_groups_and_splits(tmp_path):
    titles = ["label", *(f"{axis}{n}" for axis in "xy" for n in range(5)), "subject", "split"]
    rows = [[*row, n // 2, "test" if n > 3 else "train"] for n, row in enumerate(first())]
    file = write(tmp_path / "motions.csv", [titles, *rows])
    with pytest.raises(CapsxError, match=r"columns=x\+y"):
        capsx.dataset(file)
    data = capsx.dataset(file, columns="x+y")
    assert np.array_equal(data.images, VALUES[:4].reshape(4, 2, 5))
    assert data.groups == ["0", "0", "1", "1"]


def test_gaps_and_slips_are_refused_by_their_line(tmp_path):
    rows = first()
    rows[2][3] = ""
    with pytest.raises(CapsxError, match=r"line 3 .*missing=interpolate"):
        capsx.dataset(write(tmp_path / "gap.csv", rows))
    filled = capsx.dataset(tmp_path / "gap.csv", missing="interpolate").images[2, 0, 2]
    assert filled == pytest.approx((VALUES[2, 1] + VALUES[2, 3]) / 2)
    rows[0][3] = "1.2.3"
    with pytest.raises(CapsxError, match=r"line 1 has '1\.2\.3'"):
        capsx.dataset(write(tmp_path / "slip.csv", rows))


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([["label", *SAMPLES[::-1]], *first()], "columns=s9..s0"),
        ([["label", *SAMPLES], *first(), ["Total", *VALUES.sum(0)]], "line 8 is a total"),
        ([*last(), ["#DIV/0!", *last()[0][1:]]], "line 7 has '#DIV/0!'"),
    ],
)
def test_what_a_spreadsheet_did_is_not_misread(tmp_path, rows, cause):
    with pytest.raises(CapsxError, match=cause):
        capsx.dataset(
            write(tmp_path / "sheet.csv", rows),
            label_column="label" if rows[0][0] == "label" else "last",
        )


def test_ts_signals_are_padded_and_never_stretched(tmp_path):
    file = tmp_path / "vowels.ts"
    file.write_text("# A\n@classLabel true a b\n@data\n1,2,3:4,5,6:b\n-1,-2:-3,-4:a\n")
    data = capsx.dataset(file)
    assert data.images.tolist() == [[[1, 2, 3], [4, 5, 6]], [[-1, -2, 0], [-3, -4, 0]]]
    assert data.labels.tolist() == [1, 0]
    model = capsx.build("signal", (2, 64), 2, seed=0)
    model.classes = ["a", "b"]
    padded = torch.nn.functional.pad(data.images, (0, 61))
    assert torch.equal(capsx.predict(model, file).scores, capsx.predict(model, padded).scores)
    with pytest.raises(CapsxError, match="length=64"):
        capsx.predict(model, capsx.dataset(file, length=3))


def test_an_archive_holds_signals_or_volumes(tmp_path):
    file, labels = tmp_path / "arrays.npz", np.array(["1", "2", "10"] * 2)
    np.savez(file, x=VALUES, y=labels)
    assert_is_the_sample(capsx.dataset(file))
    np.savez(file, x=VALUES.reshape(6, 5, 2), y=labels)
    with pytest.raises(CapsxError, match="channels=first"):
        capsx.dataset(file, spatial_axes=1)
    data = capsx.dataset(file, sample_rate=50, channels="last")
    assert np.array_equal(data.images, VALUES.reshape(6, 5, 2).transpose(0, 2, 1))
    volumes = np.random.default_rng(0).integers(0, 256, (6, 18, 19, 20), dtype=np.uint8)
    np.savez(file, images=volumes, labels=labels, masks=volumes > 128)
    with pytest.raises(CapsxError, match="spatial_axes=3"):
        capsx.dataset(file)
    data = capsx.dataset(file, spatial_axes=3)
    assert torch.equal(data[1][0], torch.from_numpy(volumes[1:2]) / 255)
    assert np.array_equal(data.mask(1), volumes[1] > 128)
    small = capsx.dataset(file, spatial_axes=3, image_size="3x4x5")[0][0]
    assert small.shape == (1, 3, 4, 5)
    assert small.std() < 0.05  # noise averages out, where mere sampling would keep it
