"""The same images in every form give the same result in every verb."""

import tracemalloc

import numpy as np
import pytest
import torch
from PIL import Image
from support.helpers import close, noise
from torch.utils.data import DataLoader, StackDataset, default_collate

import capsx
from capsx.api.inputs import as_dataset, as_inputs
from capsx.api.passes import stream
from capsx.core import ArrayDataset, Preprocessing
from capsx.data.matching import for_model

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
BYTES = (noise(6, 1, 28, 28) * 255).byte()
IMAGES, LABELS = BYTES / 255, torch.tensor([0, 0, 0, 1, 1, 1])
ORIGINALS = ("folder", "files", "pillow", "opened", "pillow pairs")


@pytest.fixture
def small():
    return capsx.build("dr", (1, 28, 28), 2, seed=0, channels=4, types=2)


@pytest.fixture
def forms(tmp_path):
    """Those with labels, and those without."""
    folder = tmp_path / "scans"
    pictures = [Image.fromarray(image[0].numpy()) for image in BYTES]
    files = [folder / f"{label}/{index}.png" for index, label in enumerate(LABELS.tolist())]
    for picture, file in zip(pictures, files, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        picture.save(file)
    np.save(tmp_path / "images.npy", BYTES.numpy())
    np.savez(tmp_path / "all.npz", images=BYTES.numpy(), labels=LABELS.numpy())
    mapped, pairs = np.load(tmp_path / "images.npy", mmap_mode="r"), StackDataset(IMAGES, LABELS)
    labelled = {
        "folder": folder,
        "opened": capsx.dataset(folder),
        "npz": tmp_path / "all.npz",
        "pair": (IMAGES, LABELS),
        "mapped pair": (mapped, LABELS.numpy()),
        "grey pair": (mapped[:, 0], LABELS.tolist()),
        "array data set": ArrayDataset(BYTES, LABELS, ["0", "1"]),
        "torch data set": pairs,
        "pillow pairs": list(zip(pictures, LABELS.tolist(), strict=True)),
        "loader": DataLoader(pairs, 4, shuffle=True, drop_last=True),
        "collated": DataLoader(pairs, 4, collate_fn=lambda items: default_collate(items)),
    }
    unlabelled = {
        "tensor": IMAGES,
        "array": IMAGES.double().numpy(),
        "mapped": mapped,
        "tensors": list(IMAGES),
        "pillow": pictures,
        "files": files,
        "loader of images": DataLoader(IMAGES, 4),
    }
    return labelled, unlabelled


def test_every_form_gives_the_same_result(small, forms):
    labelled, unlabelled = forms
    scores, maps = small(IMAGES).detach(), capsx.explain(small, IMAGES).raw
    values = capsx.evaluate(small, IMAGES, maps, "average-drop")
    for given in (labelled | unlabelled).values():
        close(capsx.predict(small, given, batch_size=4).scores, scores)
        close(capsx.explain(small, given).raw, maps)
        close(capsx.evaluate(small, given, maps.double().numpy(), "average-drop"), values)
    for given in labelled.values():
        study = capsx.rank(small, given)
        close(study.lengths, scores)
        assert study.labels.tolist() == LABELS.tolist()


def test_originals_of_the_final_size_are_cropped_and_inputs_are_not(small, forms):
    small.preprocessing = Preprocessing(1, (28, 28), crop=14)
    cropped = torch.nn.functional.interpolate(IMAGES[..., 7:21, 7:21], 28, mode="bilinear")
    for name, given in (forms[0] | forms[1]).items():
        inputs = as_inputs(given, small)
        expected = cropped if name in ORIGINALS else IMAGES
        close(inputs.read_all(), expected)
        if inputs.data:
            close(inputs.data[1][0], expected[1])
        if steps := inputs.source(0).preprocessing:
            box = (0.25, 0.25, 0.5, 0.5) if name in ORIGINALS else (0, 0, 1, 1)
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


def test_a_collated_loader_keeps_the_groups():
    data = ArrayDataset(IMAGES, LABELS, ["a", "b"])
    data.groups = list("ppqrrs")
    loader = DataLoader(data, sampler=[5, 0, 3], collate_fn=lambda items: default_collate(items))
    assert as_dataset(loader).groups == list("prs")


def test_bad_input_is_refused_before_anything_is_read(small, forms):
    for given, message in [
        ([*forms[1]["files"], "missing.png"], "missing.png: No such file"),
        (DataLoader(forms[0]["opened"], sampler=[]), "no images"),
        ((IMAGES, LABELS[:5]), "6 images but 5 labels"),
        ((IMAGES, LABELS + 0.5), "its label is 0.5"),
        (iter(IMAGES), "must be a tensor"),
    ]:
        with pytest.raises(capsx.CapsxError, match=message):
            as_inputs(given, small)


def test_a_path_never_calibrates_on_the_ranked_images(small, forms):
    for path in (forms[0]["folder"], forms[0]["npz"]):
        with pytest.raises(capsx.CapsxError, match="being ranked"):
            capsx.rank(small, forms[0]["folder"], calibrate=path)
    ranked, rest = (IMAGES[::2], LABELS[::2]), (IMAGES[1::2], LABELS[1::2])
    by_path = capsx.rank(small, ranked, calibrate=forms[0]["folder"])
    close(by_path.probabilities, capsx.rank(small, ranked, calibrate=rest).probabilities)


def test_a_pass_refuses_a_result_with_no_row_for_each_image(small):
    with pytest.raises(capsx.CapsxError, match="a row for each image"):
        stream(small, IMAGES, lambda _, batch: batch.images.mean(dim=0, keepdim=True))
