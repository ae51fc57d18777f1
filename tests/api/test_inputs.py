"""The same images, in every form, give the same result in every verb."""

import tracemalloc

import numpy as np
import pytest
import torch
from PIL import Image
from support.helpers import SMALL, as_bytes, close, noise, save_image
from torch.utils.data import (
    DataLoader,
    IterableDataset,
    SubsetRandomSampler,
    TensorDataset,
    default_collate,
)

import capsx
from capsx.api.inputs import as_dataset, as_inputs
from capsx.api.passes import stream
from capsx.core import ArrayDataset, CapsxError, Preprocessing
from capsx.data.matching import for_model

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
CLASSES = list("0123456789")


@pytest.fixture(scope="module")
def truth(digits):
    """One image of each class, as a PNG file holds it."""
    images, labels = digits.batch([int((digits.labels == k).nonzero()[0]) for k in range(10)])
    return as_bytes(images) / 255, labels


@pytest.fixture(scope="module")
def folder(truth, tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms") / "scans"
    for image, label in zip(*truth, strict=True):
        save_image(folder / str(int(label)) / "scan.png", image)
    np.savez(folder.with_suffix(".npz"), images=as_bytes(truth[0][:, 0]), labels=truth[1])
    np.save(folder.with_suffix(".npy"), as_bytes(truth[0]))
    return folder


@pytest.fixture
def small():
    return capsx.build("dr", (1, 28, 28), 10, seed=0, channels=4, types=2)


def mapped(folder):
    return np.load(folder.with_suffix(".npy"), mmap_mode="r")


def pictures(folder):
    return [Image.fromarray(np.array(image[0])) for image in mapped(folder)]


def halved(items):
    images, labels = default_collate(items)
    return images / 2, labels


LABELLED = {
    "folder": lambda x, y, folder: folder,
    "folder as text": lambda x, y, folder: str(folder),
    "npz": lambda x, y, folder: folder.with_suffix(".npz"),
    "data set": lambda x, y, folder: capsx.dataset(folder),
    "array data set": lambda x, y, folder: ArrayDataset(x, y, CLASSES),
    "data set of bytes": lambda x, y, folder: ArrayDataset(as_bytes(x), y, CLASSES),
    "mapped pair": lambda x, y, folder: (mapped(folder), y.numpy()),
    "grey pair": lambda x, y, folder: (mapped(folder)[:, 0], y.tolist()),
    "pillow pairs": lambda x, y, folder: list(zip(pictures(folder), y.tolist(), strict=True)),
    "torch data set": lambda x, y, folder: TensorDataset(x, y),
    "pairs": lambda x, y, folder: list(zip(x, y, strict=True)),
    "images and labels": lambda x, y, folder: (x, y),
    "arrays of images and labels": lambda x, y, folder: (x.numpy(), y.numpy()),
    "loader": lambda x, y, folder: DataLoader(capsx.dataset(folder), batch_size=3, drop_last=True),
    "shuffled loader": lambda x, y, folder: DataLoader(
        TensorDataset(x, y), 4, shuffle=True, drop_last=True
    ),
    "collated": lambda x, y, folder: DataLoader(TensorDataset(2 * x, y), 4, collate_fn=halved),
    "sampled loader": lambda x, y, folder: DataLoader(
        TensorDataset(torch.cat([1 - x, x]), y.repeat(2)),
        sampler=SubsetRandomSampler(range(10, 20)),
    ),
}
UNLABELLED = {
    "tensor": lambda x, y, folder: x,
    "bytes": lambda x, y, folder: as_bytes(x),
    "array": lambda x, y, folder: x.numpy(),
    "array of doubles": lambda x, y, folder: x.double().numpy(),
    "mapped": lambda x, y, folder: mapped(folder),
    "list of tensors": lambda x, y, folder: list(x),
    "files": lambda x, y, folder: sorted(folder.glob("*/*.png")),
    "pillow": lambda x, y, folder: list(map(Image.open, sorted(folder.glob("*/*.png")))),
    "mixed": lambda x, y, folder: [x[:7], [folder / "7", x[8].numpy()], folder / "9/scan.png"],
    "data set of images": lambda x, y, folder: TensorDataset(x),
    "loader of a tensor": lambda x, y, folder: DataLoader(x, batch_size=4),
}
FORMS = LABELLED | UNLABELLED
ORIGINALS = ("folder", "folder as text", "data set", "loader", "pillow pairs", "files", "pillow")


@pytest.mark.parametrize("form", FORMS)
def test_verbs_that_need_no_labels(form, model, truth, folder):
    pixels, given = truth[0], FORMS[form](*truth, folder)
    close(capsx.predict(model, given, batch_size=3).scores, model(pixels))
    wanted = capsx.explain(model, pixels, "saliency")
    found = capsx.explain(model, given, "saliency")
    assert torch.equal(found.images, pixels)
    close(found.raw, wanted.raw)
    close(capsx.voters(model, given).terms, capsx.voters(model, pixels).terms)
    values = capsx.evaluate(model, given, wanted, "average-drop", batch_size=3)
    close(values, capsx.evaluate(model, pixels, wanted, "average-drop"))
    maps = capsx.explain(model, pixels).raw
    close(capsx.explain(model, given).raw, maps)
    values = capsx.evaluate(model, given, maps.double().numpy(), "average-drop")
    close(values, capsx.evaluate(model, pixels, maps, "average-drop"))


@pytest.mark.parametrize("form", LABELLED)
def test_verbs_that_need_labels(form, model, truth, folder):
    (pixels, labels), given = truth, LABELLED[form](*truth, folder)
    study = capsx.rank(model, given)
    close(study.lengths, model(pixels))
    close(study.length, model(pixels)[range(10), labels])
    assert study.labels.tolist() == labels.tolist()
    brief = {"routing": False, "robustness": False, "capsule_types": False, "duplicates": False}
    accuracy = capsx.inspect(model, given, **brief).classification.accuracy.value
    assert accuracy == pytest.approx(float((model(pixels).argmax(1) == labels).float().mean()))
    trained, wanted = (capsx.build("dr", (1, 28, 28), 10, seed=0, **SMALL) for _ in range(2))
    capsx.train(trained, given, epochs=1, precision="float32")
    capsx.train(wanted, ArrayDataset(pixels, labels, CLASSES), epochs=1, precision="float32")
    close(trained(pixels), wanted(pixels))


@pytest.mark.parametrize("form", UNLABELLED)
def test_a_verb_that_needs_labels_asks_for_them(form, model, truth, folder):
    with pytest.raises(CapsxError, match="has no labels"):
        capsx.rank(model, UNLABELLED[form](*truth, folder))


def test_nothing_is_decoded_or_converted_before_it_is_asked_for(model, truth, folder, tmp_path):
    (tmp_path / "damaged.png").write_bytes(b"no image")
    inputs = as_inputs([tmp_path / "damaged.png", 5 * truth[0], folder], model)
    assert len(inputs) == 21
    assert torch.equal(inputs[[20, 11]], truth[0][[9, 0]])


def test_a_loader_that_cannot_be_indexed_is_refused(model, truth):
    class Endless(IterableDataset):
        def __iter__(self):
            while True:
                yield truth[0][0]

    with pytest.raises(CapsxError, match="map-style"):
        capsx.predict(model, DataLoader(Endless()))


def test_evaluate_takes_the_masks_that_lie_beside_the_images(model, truth, tmp_path):
    masks = truth[0][:2] > 0.5
    for index, mask in enumerate(masks):
        save_image(tmp_path / f"{index}.png", truth[0][index])
        save_image(tmp_path / f"{index}_mask.png", mask.float())
    result = capsx.explain(model, tmp_path, "saliency")
    wanted = capsx.evaluate(model, result.images, result, "localisation", masks=masks)
    assert torch.equal(capsx.evaluate(model, tmp_path, result, "localisation"), wanted)


@pytest.mark.parametrize("form", [form for form in FORMS if form != "mixed"])
def test_originals_of_the_final_size_are_cropped_and_inputs_are_not(form, small, truth, folder):
    small.preprocessing = Preprocessing(1, (28, 28), crop=14)
    cropped = torch.nn.functional.interpolate(truth[0][..., 7:21, 7:21], 28, mode="bilinear")
    inputs = as_inputs(FORMS[form](*truth, folder), small)
    expected = cropped if form in ORIGINALS else truth[0]
    close(inputs.read_all(), expected)
    if inputs.data:
        close(inputs.data[1][0], expected[1])
    if steps := inputs.source(0).preprocessing:
        box = (0.25, 0.25, 0.5, 0.5) if form in ORIGINALS else (0, 0, 1, 1)
        assert steps.kept_box(28, 28) == box
    middle = torch.nn.functional.pad(torch.ones(14, 14), (7, 7, 7, 7)) > 0
    assert small.preprocessing.reframe_mask(middle).all()


def test_tensors_of_several_sizes_are_all_originals(small):
    small.preprocessing = Preprocessing(1, (28, 28), crop=14)
    large = noise(1, 40, 40)
    data = for_model(as_dataset([(large[:, 6:34, 6:34], 0), (large, 1)]), small)
    assert torch.equal(*data.batch([0, 1])[0])


def test_a_mapped_file_is_not_copied(small, tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.float64, (1000, 1, 28, 28))
    tracemalloc.start()
    try:
        as_dataset((mapped, np.arange(1000) % 2))
        capsx.evaluate(small, mapped, mapped, "sparseness")
        assert tracemalloc.get_traced_memory()[1] < mapped.nbytes / 3
    finally:
        tracemalloc.stop()


def test_a_collated_loader_keeps_the_groups(truth):
    data = ArrayDataset(*truth, CLASSES)
    data.groups = list("ppqrrstttt")
    loader = DataLoader(data, sampler=[5, 0, 3], collate_fn=lambda items: default_collate(items))
    assert as_dataset(loader).groups == list("prs")


def test_bad_input_is_refused_before_anything_is_read(small, truth, folder):
    images, labels = truth
    for given, message in [
        ([*folder.glob("*/*.png"), "missing.png"], "missing.png: No such file"),
        (DataLoader(capsx.dataset(folder), sampler=[]), "no images"),
        ((images, labels[:5]), "10 images but 5 labels"),
        ((images, labels + 0.5), "its label is 0.5"),
        (iter(images), "must be a tensor"),
    ]:
        with pytest.raises(capsx.CapsxError, match=message):
            as_inputs(given, small)


def test_a_path_never_calibrates_on_the_ranked_images(small, truth, folder):
    for path in (folder, folder.with_suffix(".npz")):
        with pytest.raises(capsx.CapsxError, match="being ranked"):
            capsx.rank(small, folder, calibrate=path)
    images, labels = truth
    ranked, rest = (images[::2], labels[::2]), (images[1::2], labels[1::2])
    by_path = capsx.rank(small, ranked, calibrate=folder)
    close(by_path.probabilities, capsx.rank(small, ranked, calibrate=rest).probabilities)


def test_a_pass_refuses_a_result_with_no_row_for_each_image(small, truth):
    with pytest.raises(capsx.CapsxError, match="a row for each image"):
        stream(small, truth[0], lambda _, batch: batch.images.mean(dim=0, keepdim=True))
