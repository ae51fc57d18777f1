import pytest
import torch
from PIL import Image
from support.helpers import as_bytes, close, read_csv, save_image

import capsx
from capsx.core import ArrayDataset


@pytest.fixture
def pixels(digits):
    return as_bytes(digits.batch(range(5))[0]) / 255


@pytest.fixture
def files(pixels, tmp_path):
    return [save_image(tmp_path / "scans" / f"{row}.png", each) for row, each in enumerate(pixels)]


def test_every_kind_of_input_gives_the_models_scores(model, pixels, files):
    save_image(files[0].with_name("0_mask.png"), (pixels[0] > 0.5).float())
    pairs = [(image, 3) for image in pixels]
    mixed = [pixels[0], Image.open(files[1]), pixels[2:4], str(files[4])]
    as_torch = torch.utils.data.TensorDataset(pixels, torch.arange(5))
    for given in (pixels, pixels.numpy(), files, files[0].parent, mixed, pairs, as_torch):
        found = capsx.predict(model, given, batch_size=2)
        close(found.scores, model(pixels))
        assert found.predicted.tolist() == model(pixels).argmax(dim=1).tolist()
    assert capsx.predict(model, mixed).paths == [None] * 4 + [str(files[4])]
    close(capsx.predict(model, 1 - pixels[0], invert=True).scores, model(pixels[:1]))


def test_files_are_read_a_batch_at_a_time(model, files):
    files[4].write_bytes(b"no image")
    sizes = []
    model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    with pytest.raises(capsx.CapsxError, match="4.png"):
        capsx.predict(model, files, batch_size=2)
    assert sizes == [2, 2]


def test_a_data_sets_labels_are_matched_by_name_and_stay_text(model, pixels, tmp_path):
    model.classes = ["=1+1", 'a,"b"', *"cdefghij"]
    data = ArrayDataset(pixels[:2], torch.tensor([0, 1]), ['a,"b"', "=1+1"])
    found = capsx.predict(model, data)
    rows = read_csv(found.save(tmp_path / "found.csv"))
    assert found.labels.tolist() == [1, 0]
    assert [row["label"] for row in rows] == ['a,"b"', "'=1+1"]
    close([float(row["score_c"]) for row in rows], model(pixels[:2])[:, 2])


def test_only_earlier_predictions_are_replaced(model, files, tmp_path):
    found, out = capsx.predict(model, files), tmp_path / "found.csv"
    found.save(out)
    capsx.predict(model, files[:2]).save(out)
    assert len(read_csv(out)) == 2
    out.write_text(out.read_text().replace("\n", ",notes\n", 1))
    for file in (out, files[0]):
        before = file.read_bytes()
        with pytest.raises(capsx.CapsxError, match="not an earlier file"):
            found.save(file)
        assert file.read_bytes() == before


@pytest.mark.parametrize(
    "edit", [lambda text: text + "9,mine\n", lambda text: text.replace("0.png", "x")]
)
def test_an_added_row_or_a_changed_cell_is_kept(model, files, tmp_path, edit):
    found, out = capsx.predict(model, files), tmp_path / "found.csv"
    out.write_text(edited := edit(found.save(out).read_text()))
    found.save(out)
    capsx.predict(model, files[:2]).save(out)
    assert [file.read_text() for file in tmp_path.glob("*.csv") if file != out] == [edited]


def test_the_command_on_files(cli, checkpoint, model, pixels, files, tmp_path):
    assert cli("predict", checkpoint, files[0].parent, "--out", tmp_path / "a.csv").status == 0
    rows = read_csv(tmp_path / "a.csv")
    assert [row["path"] for row in rows] == list(map(str, files))
    assert [int(row["predicted"]) for row in rows] == model(pixels).argmax(dim=1).tolist()
    assert "label" not in rows[0]


def test_the_command_on_a_data_set(cli, checkpoint, digits, tmp_path):
    out = tmp_path / "a.csv"
    result = cli("predict", checkpoint, "--dataset", "digits", "--limit", 20, "--out", out)
    rows = read_csv(out)
    assert all(int(row["label"]) == digits.labels[int(row["index"])] for row in rows)
    right = sum(row["label"] == row["predicted"] for row in rows)
    assert f"Accuracy: {right / 20:.2%} (balanced accuracy" in result.out


def test_the_commands_refusals(refused, checkpoint, files, tmp_path):
    out = ["--out", tmp_path / "a.csv"]
    assert "either" in refused("predict", checkpoint, *out)
    assert "either" in refused("predict", checkpoint, files[0], "--dataset", "digits", *out)
    assert "an input" in refused("predict", checkpoint, files[0], "--out", files[0])
    (tmp_path / "empty").mkdir()
    assert "no images" in refused("predict", checkpoint, tmp_path / "empty", *out)
    assert not (tmp_path / "a.csv").exists()
