"""`capsx.similar` against a search by brute force, and its command."""

import shutil
from dataclasses import replace

import pytest
import torch
from support import foreign
from support.helpers import SMALL, as_bytes, close, noise, read_csv, save_image
from torch.nn import functional as F
from torch.utils.data import DataLoader, Subset, TensorDataset

import capsx
from capsx.core.dataset import ArrayDataset
from capsx.data.folders.file_finding import FileFinder
from capsx.study.similarity.nearest import NearestCapsules


def brute_force(query_capsules, data_capsules, targets, count):
    indices, distances = [], []
    for capsules, target in zip(query_capsules, targets, strict=True):
        pairs = sorted(
            (float(torch.dist(capsules[target], other[target])), index)
            for index, other in enumerate(data_capsules)
        )
        indices.append([index for _, index in pairs[:count]])
        distances.append([distance for distance, _ in pairs[:count]])
    return indices, distances


def texts_of(figure):
    return [text.get_text() for text in figure.texts]


@pytest.fixture(scope="module")
def pool(digits):
    """Images that the shared model was not trained on."""
    pixels, labels = digits.batch(range(10, 50))
    return ArrayDataset(as_bytes(pixels), labels, digits.classes)


@pytest.fixture
def folder(pool, tmp_path):
    for index, (image, label) in enumerate(pool):
        save_image(tmp_path / "scans" / str(label) / f"{index}.png", image)
    return tmp_path / "scans"


@pytest.mark.parametrize("target", [None, "3", [7, 0, 2]])
@torch.no_grad()
def test_it_equals_brute_force(model, images, pool, target):
    found = capsx.similar(model, images, pool, count=9, target=target, batch_size=2)
    trace = model.trace(images)
    targets = {"None": trace.scores.argmax(1).tolist(), "3": [3] * 3}.get(str(target), target)
    others = model.trace(pool.images / 255).capsules
    indices, distances = brute_force(trace.capsules, others, targets, 9)
    assert found.indices.tolist() == indices and found.targets.tolist() == targets
    close(found.distances, distances)
    close(found.scores, trace.scores[range(3), targets])
    assert found.labels.equal(pool.labels[torch.tensor(indices)])
    assert not found.same_picture.any() and not found.same_group.any()


def test_copies_tie_at_zero_though_the_model_rounds_them_differently():
    search = NearestCapsules(torch.ones(2, 1), torch.tensor([0, 0]), torch.tensor([10, 99]), 4)
    batches = [([1.001, 3.0], [10, 20]), ([2.999, -1.0], [20, 30]), ([1.0], [10]), ([3.0], [40])]
    indices = torch.arange(6).split([2, 2, 1, 1])
    for rows, (poses, digests) in zip(indices, batches, strict=True):
        search.add(torch.tensor(poses)[:, None, None], rows, torch.tensor(digests))
    indices, distances = search.found()
    assert indices.tolist() == [[0, 4, 1, 2]] * 2
    assert distances[0].tolist() == [0, 0, 2, 2]
    assert distances[1, 0] == distances[1, 1] > 0


def test_every_form_of_input_finds_itself(model, pool, folder):
    pixels, labels = pool.images / 255, pool.labels
    expected = capsx.similar(model, pixels[[4, 31]], pool)
    assert expected.indices[:, 0].tolist() == [4, 31]
    assert expected.distances[:, 0].tolist() == [0, 0]
    assert expected.same_picture.tolist() == [[True] + [False] * 4] * 2
    files = [next(folder.glob(f"*/{index}.png")) for index in range(len(pool))]
    pairs = TensorDataset(pixels, labels)
    for images, data in [
        ([files[4], files[31]], (pixels, labels)),
        (Subset(pairs, [4, 31]), DataLoader(pairs, batch_size=7, shuffle=True)),
        (pool.images[[4, 31]].numpy(), files),
        (DataLoader(Subset(TensorDataset(pixels), [4, 31])), pixels),
    ]:
        found = capsx.similar(model, images, data)
        assert found.indices.equal(expected.indices)
        assert found.same_picture.equal(expected.same_picture)
        close(found.distances, expected.distances)
    assert found.labels is None
    found = capsx.similar(model, files[4], folder)
    assert found.files == [[str(files[index]) for index in expected.indices[0]]]
    assert found.labels.equal(expected.labels[:1])
    loose = capsx.similar(model, files[4], files[4].parent, count=1)
    assert loose.files == [[str(files[4])]] and loose.labels is None


def test_indices_are_places_in_a_subset_and_labels_follow_the_models_order(model, pool):
    expected = capsx.similar(model, pool[25][0], Subset(pool, range(20, 40)))
    assert expected.indices[0, 0] == 5
    backwards = ArrayDataset(pool.images[20:], 9 - pool.labels[20:], pool.classes[::-1])
    found = capsx.similar(model, pool[25][0], backwards)
    assert found.indices.equal(expected.indices) and found.labels.equal(expected.labels)
    names = [str(int(pool.labels[20 + index])) for index in found.indices[0]]
    assert [row["neighbour_label"] for row in found.rows()] == names


def test_a_changed_copy_and_its_patient_are_marked():
    scans = F.interpolate(noise(24, 1, 20, 20), 40, mode="bilinear")
    data = ArrayDataset(scans, torch.arange(24) % 2, ["a", "b"])
    data.groups = [f"P{index // 3}" for index in range(24)]
    model = capsx.build("dr", (1, 40, 40), 2, seed=0, **SMALL)
    found = capsx.similar(model, scans[7] * 0.9, data, count=24)
    assert found.indices[found.same_picture].tolist() == [7]
    assert sorted(found.indices[found.same_group].tolist()) == [6, 7, 8]
    later = ArrayDataset(noise(1, 1, 40, 40, seed=1), torch.tensor([0]), ["a", "b"])
    later.groups = ["p 1"]
    found = capsx.similar(model, later, data, count=24)
    assert sorted(found.indices[found.same_group].tolist()) == [3, 4, 5]
    assert not found.same_picture.any()


def test_the_copies_of_a_copy_are_the_same_picture(model, pool, monkeypatch):
    monkeypatch.setattr("capsx.study.similarity.relatives.find_duplicates", lambda _: [[4, 9]])
    found = capsx.similar(model, pool[4][0], pool, count=40)
    assert found.indices[found.same_picture].tolist() == [4, 9]


def test_only_what_the_model_was_trained_on_is_called_training_images(model, images, pool):
    trained = capsx.dataset("digits").batch(range(6))[0]
    found = capsx.similar(model, [images[0], trained[0]], [trained, pool.images[:4]], count=10)
    assert found.trained_on.equal(found.indices < 6) and found.seen.tolist() == [False, True]
    assert "not trained on 4 of the 10" in found.notes[0]
    texts = texts_of(found.plot(1))
    assert texts.count("not trained on") == 4 and "training images" not in str(texts)
    found = capsx.similar(model, images[0], trained)
    assert not found.notes and "training images" in str(texts_of(found.plot()))

    model.seen_images = replace(model.seen_images, is_complete=False)
    found = capsx.similar(model, images[0], [trained[:1], pool.images[:1]], count=2)
    assert {row["neighbour_index"]: row["trained_on"] for row in found.rows()} == {
        0: 1,
        1: "unknown",
    }


@pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
def test_a_wrapped_network():
    network, pixels = foreign.make("Base"), noise(12, 1, foreign.SIDE, foreign.SIDE) ** 3
    found = capsx.similar(capsx.wrap(network, foreign.IMAGES), pixels[:2], pixels[2:])
    with torch.no_grad():
        targets = network(pixels).argmax(1)
    indices, distances = brute_force(network.v[:2], network.v[2:], targets[:2], 5)
    assert found.indices.tolist() == indices and found.trained_on is None
    close(found.distances, distances)
    with pytest.raises(capsx.NotApplicable, match="class capsules"):
        capsx.similar(capsx.wrap(foreign.make("cnn"), foreign.IMAGES), pixels[:2], pixels)


@pytest.mark.parametrize(("count", "message"), [(41, "count=40 or less"), (0, "at least 1")])
def test_a_count_that_cannot_be_met(model, images, pool, count, message):
    with pytest.raises(capsx.CapsxError, match=message):
        capsx.similar(model, images, pool, count)


def test_an_image_that_has_changed_is_not_drawn(model, images, pool):
    pixels = pool.images / 255
    found = capsx.similar(model, images, pixels)
    pixels[found.indices[0, 2]] = 0.5
    with pytest.raises(capsx.CapsxError, match="has changed"):
        found.plot()


def test_a_fold_marks_what_it_held_out(cli, folder, tmp_path):
    out, path = tmp_path / "out", tmp_path / "dr.safetensors"
    training = ["train", "--architecture", "dr:channels=4,types=2", "--epochs", 1, "--folds", 2]
    assert cli(*training, "--dataset", folder, "--out", path).status == 0
    arguments = ["--dataset", folder, "--index", 0, "--count", 10, "--out", out]
    for name in (path, tmp_path / "dr-out-of-fold.csv"):
        assert cli("similar", name, *arguments).status == 0
        assert {row["trained_on"] for row in read_csv(out / "similar.csv")} == {"1"}
    fold = tmp_path / "dr-fold2.safetensors"
    assert cli("similar", fold, *arguments).status == 0
    held_out, rows = capsx.load(fold).history["fold"]["held_out"], read_csv(out / "similar.csv")
    expected = [str(int(int(row["neighbour_index"]) not in held_out)) for row in rows]
    assert [row["trained_on"] for row in rows] == expected and set(expected) == {"0", "1"}


def test_the_command_searches_the_training_split(cli, checkpoint, model, digits, tmp_path):
    arguments = ["--dataset", "digits", "--index", 8, 3, "--count", 2, "--format", "svg"]
    assert cli("similar", checkpoint, *arguments, "--out", tmp_path).status == 0
    expected = capsx.similar(model, digits.batch([8, 3])[0], "digits", 2)
    rows = read_csv(tmp_path / "similar.csv")
    assert [int(row["image_index"]) for row in rows] == [8, 8, 3, 3]
    assert [int(row["neighbour_index"]) for row in rows] == expected.indices.flatten().tolist()
    close([float(row["distance"]) for row in rows], expected.distances.flatten())
    assert {row["trained_on"] for row in rows} == {"1"}
    assert len(list(tmp_path.glob("*.svg"))) == 3


def test_outputs_keep_edits_and_are_never_data(cli, checkpoint, pool, folder, tmp_path):
    negative = save_image(tmp_path / "$x_1$.png", 1 - pool[4][0])
    out = folder / "near"
    arguments = ["similar", checkpoint, negative, "--invert", "--dataset", folder, "--out", out]
    assert cli(*arguments).status == 0
    first = read_csv(out / "similar.csv")
    assert first[0]["neighbour_path"].endswith("/4.png") and first[0]["same_picture"] == "1"
    (out / "similar.csv").write_text("my notes")
    assert cli(*arguments).status == 0
    assert read_csv(out / "similar.csv") == first
    assert (out / "similar.edited-1.csv").read_text() == "my notes"
    shutil.rmtree(out / ".capsx")
    assert len(capsx.dataset(folder)) == len(FileFinder().find(folder)) == len(pool)


def test_class_names_stay_text(model, images, pool, tmp_path):
    model.classes = [f"=$\\bad{{{digit}$" for digit in range(10)]
    found = capsx.similar(model, images[0], ArrayDataset(pool.images, pool.labels, model.classes))
    assert read_csv(found.save(tmp_path) / "similar.csv")[0]["class"].startswith("'=$")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Give image files"),
        ("a.png --index 0", "not both"),
        ("a.png --split test", "--among test"),
        ("--index 360", "no image 360"),
        ("--index 0 --count 2000", "--count 1437 or less"),
        ("--index 0 --target eleven", "eleven"),
        ("--index 0 --size 0", "--size"),
    ],
)
def test_bad_input_writes_nothing(refused, checkpoint, tmp_path, arguments, message):
    command = ["similar", checkpoint, "--dataset", "digits", "--out", tmp_path / "out"]
    assert message in refused(*command, *arguments.split())
    assert not (tmp_path / "out").exists()


@pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
def test_images_with_no_labels_give_the_same_neighbours(model, digits, folder):
    queries, _ = digits.batch(range(2))
    labelled, bare = (capsx.dataset(folder, labelled=each) for each in (True, False))
    expected, found = (capsx.similar(model, queries, data) for data in (labelled, bare))
    assert found.labels is None
    close(found.distances, expected.distances)
