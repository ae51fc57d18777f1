import gc
import tracemalloc
from unittest import mock

import numpy as np
import pytest
import torch
from skimage.metrics import structural_similarity
from sklearn.isotonic import IsotonicRegression
from support.helpers import close, noise, read_csv, save_image

import capsx
from capsx.api.passes import BATCH_SIZE
from capsx.core import ArrayDataset
from capsx.data.views import View
from capsx.stats.calibration import calibration_of, cross_fitted
from capsx.study.ranking.examples import close_up
from capsx.study.ranking.page import select
from capsx.study.ranking.rows import summary


@torch.no_grad()
def decoded(model, image, *classes):
    capsules = model.trace(image[None]).capsules
    masked = torch.zeros_like(capsules)
    masked[0, classes] = capsules[0, classes]
    return model.decoder(masked)[0]


def test_the_explainers_panels_are_the_three_decodings(model, images):
    result = capsx.explain(model, images, "squash-ranking", target=5)
    for index, image in enumerate(images):
        rival = max(set(range(10)) - {5}, key=lambda j: model(image[None])[0, j])
        for name, classes in {"own": [5], "rival": [rival], "joint": [5, rival]}.items():
            close(result.panels[name][index], decoded(model, image, *classes))
    close(result.raw, result.panels["own"][:, 0])


def test_the_study_equals_a_loop_over_images(model, digits):
    data = capsx.dataset("digits", split="test", limit=70)
    study, expected, runners_up = capsx.rank(model, data), [], np.zeros((10, 10))
    for image, label in data:
        lengths = model(image[None])[0].tolist()
        rival = max(set(range(10)) - {label}, key=lengths.__getitem__)
        ssim = structural_similarity(
            image[0].numpy(), decoded(model, image, label)[0].numpy(), data_range=1
        )
        expected.append((label, lengths[label], rival, lengths[rival], ssim))
        runners_up[label, rival] += 1
    for place, (row, (label, length, rival, rival_length, ssim)) in enumerate(
        zip(study.rows(), expected, strict=True)
    ):
        longer = sum(other[0] == label and other[1] > length for other in expected)
        assert (row["label"], row["rival"], row["rank"]) == (str(label), str(rival), longer + 1)
        assert [row["length"], row["rival_length"], row["ssim"]] == pytest.approx(
            [length, rival_length, ssim], abs=1e-4
        )
        assert torch.equal(digits[row["index"]][0], data[place][0])
    assert np.array_equal(study.runners_up, runners_up)
    threes = np.array([(row[1], row[4]) for row in expected if row[0] == 3])
    assert study.correlations["3"] == pytest.approx(np.corrcoef(threes.T)[0, 1], abs=1e-3)
    two_long = [index for index, row in enumerate(expected) if min(row[1], row[3]) >= 0.3]
    assert two_long and sorted(study.ambiguous) == two_long


def test_calibration_on_known_numbers():
    lengths = np.array([[0.95, 0.05]] * 3 + [[0.65, 0.25]])
    found = calibration_of(lengths, np.array([0, 0, 1, 0]), np.zeros(4, int))
    assert found.predicted == pytest.approx([0.05, 0.25, 0.65, 0.95])
    assert found.observed == pytest.approx([1 / 3, 0, 1, 2 / 3])
    assert found.ece == pytest.approx((3 * (0.95 - 2 / 3) + 0.35) / 4)
    assert found.ece_one_against_rest == pytest.approx((6 * (0.95 - 2 / 3) + 0.35 + 0.25) / 8)


def test_isotonic_calibration_is_fitted_on_other_images(model, digits):
    others = capsx.dataset("digits", limit=300)
    study = capsx.rank(model, digits, calibrate=others, include_seen=True)
    fitted = capsx.rank(model, others, include_seen=True)
    curve = IsotonicRegression(out_of_bounds="clip").fit(
        fitted.lengths.ravel(), np.eye(10)[fitted.labels].ravel()
    )
    close(study.probabilities.ravel(), curve.predict(study.lengths.ravel()))
    assert study.calibrated.ece < study.calibration.ece

    relabelled = study.labels.copy()
    relabelled[0] = (relabelled[0] + 1) % 10
    before, after = (
        cross_fitted(study.lengths, labels, 0) for labels in (study.labels, relabelled)
    )
    assert np.array_equal(before[0], after[0]) and not np.array_equal(before, after)


def test_no_image_is_calibrated_by_the_labels_of_its_own_group():
    lengths, labels = noise(60, 2).numpy(), np.arange(60) % 2
    patients = np.arange(60) // 10
    relabelled = np.where(patients == 0, 1 - labels, labels)
    before, after = (cross_fitted(lengths, each, 0, patients) for each in (labels, relabelled))
    assert np.array_equal(before[:10], after[:10]) and not np.array_equal(before, after)


def test_flipped_labels_head_the_suspects(model, digits):
    labels, flipped = digits.labels.clone(), torch.arange(0, 360, 18)
    labels[flipped] = (labels[flipped] + 1 + flipped % 7) % 10
    study = capsx.rank(model, ArrayDataset(digits.images, labels, digits.classes))
    assert np.isin(study.suspects[:20], flipped).mean() >= 0.8


def test_the_sweep_nudges_one_dimension(model, digits):
    found = close_up(model, digits, 7, int(digits.labels[7]))
    nudged = torch.zeros(1, 10, 6)
    nudged[0, found.label] = found.capsules[found.label]
    nudged[0, found.label, 2] -= 0.2
    close(found.sweep[2, 1], model.decoder(nudged)[0])


def test_a_drawn_morph_marks_its_jump(cli, checkpoint, model, digits, tmp_path):
    study = capsx.rank(model, digits)
    zero, one = (digits[study.typical(name)][0] for name in "01")
    for number, frame in zip((1, 2, 10, 11), (zero, zero, one, one), strict=True):
        save_image(tmp_path / f"frames/step{number}.png", 1 - frame)
    morph = ("--morph", tmp_path / "frames", "--invert")
    options = (*morph, "--limit", 20, "--class", "3", "--calibrate")
    assert cli("rank", checkpoint, *options, "--out", tmp_path / "out").status == 0
    jumps = [
        (row["frame"], row["class"])
        for row in read_csv(tmp_path / "out/morph.csv")
        if row["jump"] == "True"
    ]
    assert jumps == [("3", "0"), ("3", "1")]
    charts = ["capsules", "length-ssim", "correlations", "calibration", "runners-up"]
    for name in [*charts, "classes/3-3", "morph", "sweep"]:
        assert read_csv(tmp_path / f"out/{name}.csv") and (tmp_path / f"out/{name}.png").exists()

    faded = capsx.rank(model, digits, morph_between=("0", one)).morph
    close(faded.frames[5], (zero + one) / 2)
    close(faded.lengths, model(faded.frames)[:, :2])


def test_a_model_with_no_decoder_is_told_what_it_lacks(model, tmp_path):
    model.decoder = None
    with pytest.warns(capsx.CapsxWarning, match="no decodings, SSIM"):
        capsx.rank(
            model,
            capsx.dataset("digits", split="test", limit=30),
            tmp_path,
            classes="1",
            morph_between=(0, 1),
        )
    rows = read_csv(tmp_path / "ranking.csv")
    assert len(rows) == 30 and {row["ssim"] for row in rows} == {""}
    assert (tmp_path / "calibration.png").exists() and not (tmp_path / "sweep.png").exists()


@pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
def test_colour_and_classes_with_one_image_or_none(tmp_path):
    model = capsx.build("dr", (3, 18, 20), 3, seed=0, channels=4, types=2)
    images = noise(5, 3, 18, 20)
    data = ArrayDataset(images, torch.tensor([0, 0, 0, 0, 2]), "abc")
    study = capsx.rank(model, data, tmp_path, classes=["b", "c"])
    expected = structural_similarity(
        images[4].numpy(), decoded(model, images[4], 2).numpy(), data_range=1, channel_axis=0
    )
    assert study.ssim[4] == pytest.approx(expected, abs=1e-5) and study.rank[4] == 1
    defined = [bool(row["pearson_r"]) for row in read_csv(tmp_path / "correlations.csv")]
    assert defined == [True, False, False, True]


def test_the_summary_has_one_labelled_figure_on_each_line(model, digits):
    study = capsx.rank(model, digits)
    figures = dict(line.split(": ") for line in summary(study))
    right = model(digits.batch(range(len(digits)))[0]).argmax(dim=1) == digits.labels
    assert figures["Images"] == str(len(digits))
    assert figures["Accuracy"] == f"{right.double().mean():.2%}"
    assert figures["Likely label errors (a rival capsule is longer)"] == str(int((~right).sum()))


class Noise(torch.utils.data.Dataset):
    """Images that are made on demand and do not compress."""

    def __init__(self, count, shape, classes):
        self.count, self.shape, self.classes = count, shape, range(classes)

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return noise(*self.shape, seed=index), index % len(self.classes)


def bytes_in_tensors():
    """Of every tensor alive. tracemalloc sees NumPy's memory and Python's, but not torch's."""
    gc.collect()
    tensors = (item for item in gc.get_objects() if type(item) is torch.Tensor)
    dense = (item for item in tensors if item.layout == torch.strided and not item.is_meta)
    storages = [tensor.untyped_storage() for tensor in dense]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def tensor_bytes_at_last_batch(model, batches):
    trace, before, found = model.trace, bytes_in_tensors(), []

    def watched(*arguments, **keywords):
        found.append(bytes_in_tensors() if len(found) == batches - 1 else None)
        return trace(*arguments, **keywords)

    with mock.patch.object(model, "trace", watched):
        capsx.rank(model, Noise(batches * BATCH_SIZE, (1, 28, 28), 10))
    return found[-1] - before


def tensor_bytes_per_image(model):
    few, many = tensor_bytes_at_last_batch(model, 2), tensor_bytes_at_last_batch(model, 6)
    return (many - few) / (4 * BATCH_SIZE)


def other_bytes_per_image(model):
    def peak(count):
        tracemalloc.start()
        capsx.rank(model, Noise(count, (1, 28, 28), 10))
        _, highest = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return highest

    few, many = peak(100), peak(1000)
    return (many - few) / 900


@pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
def test_memory_grows_only_by_numbers(model, monkeypatch):
    assert other_bytes_per_image(model) < 1500  # with the search for copies, which units need
    monkeypatch.setattr("capsx.data.splits.splitter.find_duplicates", lambda data: [])
    assert tensor_bytes_per_image(model) < 300  # one image is 3,136
    assert other_bytes_per_image(model) < 500


@pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
def test_the_memory_measure_sees_images_that_are_kept(model, monkeypatch):
    kept, batch = [], View.batch

    def hoarding(self, indices):
        kept.append(batch(self, indices))
        return kept[-1]

    monkeypatch.setattr(View, "batch", hoarding)
    assert tensor_bytes_per_image(model) > 3000


@pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
def test_the_page_is_bounded(model, tmp_path):
    study = capsx.rank(model, Noise(1000, (1, 28, 28), 10))
    for room in (20, 150, 999):
        assert room / 2 < len(select(study, room).all) <= room

    colour = capsx.build(
        "dr", (3, 48, 48), 2, seed=0, channels=2, types=1, primary_dim=2, class_dim=2
    )
    colour.decoder[-3].weight.data *= 100
    capsx.rank(colour, Noise(700, (3, 48, 48), 2), tmp_path)
    assert 5e6 < (tmp_path / "report.html").stat().st_size < 20e6
