"""The same images, in every form, give the same result in every verb."""

import numpy as np
import pytest
import torch
from PIL import Image
from support.helpers import SMALL, as_bytes, close, save_image
from torch.utils.data import DataLoader, IterableDataset, SubsetRandomSampler, TensorDataset

import capsx
from capsx.api.inputs import as_inputs
from capsx.core import ArrayDataset, CapsxError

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
    return folder


def halved(items):
    images, labels = torch.utils.data.default_collate(items)
    return images / 2, labels


LABELLED = {
    "folder": lambda x, y, folder: folder,
    "folder as text": lambda x, y, folder: str(folder),
    "npz": lambda x, y, folder: folder.with_suffix(".npz"),
    "data set": lambda x, y, folder: capsx.dataset(folder),
    "array data set": lambda x, y, folder: ArrayDataset(x, y, CLASSES),
    "torch data set": lambda x, y, folder: TensorDataset(x, y),
    "pairs": lambda x, y, folder: list(zip(x, y, strict=True)),
    "images and labels": lambda x, y, folder: (x, y),
    "arrays of images and labels": lambda x, y, folder: (x.numpy(), y.numpy()),
    "loader": lambda x, y, folder: DataLoader(capsx.dataset(folder), batch_size=3, drop_last=True),
    "shuffled loader": lambda x, y, folder: DataLoader(TensorDataset(x, y), 4, shuffle=True),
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
    "list of tensors": lambda x, y, folder: list(x),
    "files": lambda x, y, folder: sorted(folder.glob("*/*.png")),
    "pillow": lambda x, y, folder: list(map(Image.open, sorted(folder.glob("*/*.png")))),
    "mixed": lambda x, y, folder: [x[:7], [folder / "7", x[8].numpy()], folder / "9/scan.png"],
    "data set of images": lambda x, y, folder: TensorDataset(x),
    "loader of a tensor": lambda x, y, folder: DataLoader(x, batch_size=4),
}
FORMS = LABELLED | UNLABELLED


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


@pytest.mark.parametrize("form", LABELLED)
def test_verbs_that_need_labels(form, model, truth, folder):
    (pixels, labels), given = truth, LABELLED[form](*truth, folder)
    close(capsx.rank(model, given).length, model(pixels)[range(10), labels])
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
