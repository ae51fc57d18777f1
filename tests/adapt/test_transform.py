"""`wrap(..., transform=)`: files get the user's own scores, and maps and masks their geometry."""

import pickle
import random

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps
from torch import nn
from torch.utils.data import TensorDataset
from torchvision import transforms as v1
from torchvision.transforms import v2

import capsx
from capsx import CapsxError
from capsx.api.figures.originals import picture_of
from capsx.data.transforms.measuring import readings_of
from capsx.runner.execute.ray_backend import _own_modules
from capsx.runner.keys import model_key

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CROP = [v1.Resize(20), v1.CenterCrop(16)]
USUAL = v1.Compose([*CROP, v1.ToTensor(), v1.Normalize(MEAN, STD)])


def network(channels=3):
    torch.manual_seed(0)
    layers = [nn.Conv2d(channels, 4, 3, 2), nn.Tanh(), nn.Flatten(), nn.Linear(196, 2)]
    return nn.Sequential(*layers)


def picture(height, width, mode="RGB", seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.NEAREST).convert(mode)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    kinds = [(40, 70, "RGB"), (61, 33, "L"), (16, 16, "RGB"), (30, 50, "P")] * 2
    for number, kind in enumerate(kinds):
        (root / "ab"[number // 4]).mkdir(exist_ok=True)
        picture(*kind, seed=number).save(root / "ab"[number // 4] / f"{number}.png")
    return root


@pytest.fixture(scope="module")
def files(folder):
    return sorted(folder.glob("*/*.png"))


@pytest.fixture(scope="module")
def model(files):
    return capsx.wrap(network(), files[0], transform=USUAL, verbose=False)


def own_scores(module, transform, files, mode="RGB"):
    images = torch.stack([transform(Image.open(file).convert(mode)) for file in files])
    return module(images).softmax(1).detach()


def caffe(image):
    pixels = np.asarray(image.resize((16, 16)), np.float32)[..., ::-1] - (104, 117, 123)
    return torch.from_numpy(pixels).permute(2, 0, 1).float()


def timms(image):
    from timm.data import create_transform

    return create_transform(16, crop_pct=0.8, interpolation="bicubic")(image)


def letterbox(image):
    return ImageOps.pad(image, (16, 16), color="grey")


def then_tensor(*steps):
    return v1.Compose([*steps, v1.ToTensor()])


FLOATS = v2.ToDtype(torch.float32, scale=True)
TRANSFORMS = {
    "v1": (USUAL, 3, "RGB"),
    "v2": (v2.Compose([v2.ToImage(), v2.Resize((16, 16)), FLOATS, v2.Normalize(MEAN, STD)]), 3, "RGB"),
    "timm": (timms, 3, "RGB"),
    "bgr": (caffe, 3, "RGB"),
    "rolled": (lambda image: USUAL(image).roll(1, 0), 3, "RGB"),
    "grayscale": (v1.Compose([v1.Grayscale(), *CROP, v1.ToTensor(), v1.Normalize(0.1, 0.3)]), 1, "RGB"),
    "grey loader": (v1.Compose([*CROP, v1.ToTensor(), v1.Normalize(0.1, 0.3)]), 1, "L"),
    "colour loader": (then_tensor(*CROP), 3, "RGB"),
    "inverted": (then_tensor(letterbox, v1.RandomInvert(p=1)), 3, "RGB"),
    "equalised": (then_tensor(*CROP, ImageOps.equalize), 3, "RGB"),
    "min-max": (v1.Compose([then_tensor(*CROP), lambda x: (x - x.min()) / (x.max() - x.min())]), 3, "RGB"),
    "mirrored": (then_tensor(*CROP, ImageOps.mirror), 3, "RGB"),
}  # fmt: skip


@pytest.mark.parametrize("name", TRANSFORMS)
def test_files_get_the_users_own_scores(name, files):
    transform, channels, mode = TRANSFORMS[name]
    module = network(channels)
    model = capsx.wrap(module, files[1], transform=transform, verbose=False)
    expected = own_scores(module, transform, files, mode)
    torch.testing.assert_close(capsx.predict(model, files).scores, expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize(
    ("transform", "first_step"),
    [
        (nn.Sequential(*CROP, v1.Normalize(MEAN, STD)), v1.ToTensor()),
        (v2.Compose([*CROP, FLOATS, v2.Normalize(MEAN, STD)]), v1.PILToTensor()),
    ],
)
def test_a_transform_of_tensors_is_given_tensors(transform, first_step, files):
    model = capsx.wrap(network(), files[0], transform=transform, verbose=False)
    expected = own_scores(network(), v1.Compose([first_step, transform]), files)
    torch.testing.assert_close(capsx.predict(model, files).scores, expected, atol=2e-5, rtol=0)


def test_inputs_are_rgb_in_the_unit_range_whatever_the_network_takes(files):
    model = capsx.wrap(network(), files[2], transform=caffe, verbose=False)
    result = capsx.explain(model, files[2], "grad-cam")
    torch.testing.assert_close(result.images[0], v1.ToTensor()(Image.open(files[2])))


def test_a_map_of_a_bgr_network_is_that_of_one_that_swaps_its_own_channels(files):
    swapping = network()
    swapping[0].weight.data = swapping[0].weight.flip(1)
    plain = then_tensor(*CROP)
    models = [
        capsx.wrap(network(), files, transform=lambda image: plain(image).flip(0), verbose=False),
        capsx.wrap(swapping, files, transform=plain, verbose=False),
    ]
    for method in ("auto", "grad-cam", "integrated-gradients"):
        found, expected = (capsx.explain(each, files[:2], method).raw for each in models)
        torch.testing.assert_close(found, expected)


def test_every_way_of_giving_files_agrees(model, folder, files):
    from torchvision.datasets import ImageFolder

    expected = own_scores(network(), USUAL, files)
    opened = [Image.open(file).copy() for file in files]
    copied = pickle.loads(pickle.dumps(model))
    for given in (folder, capsx.dataset(folder), ImageFolder(folder), opened):
        torch.testing.assert_close(capsx.predict(copied, given).scores, expected)


def test_alpha_is_dropped_as_by_the_users_loader(model, tmp_path):
    image = picture(40, 70)
    image.putalpha(picture(40, 70, "L", seed=1))
    image.save(file := tmp_path / "clear.png")
    expected = own_scores(network(), USUAL, [file])
    torch.testing.assert_close(capsx.predict(model, file).scores, expected)


def test_a_turned_photograph_needs_a_transform_that_turns_it(model, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    picture(40, 70).save(file := tmp_path / "turned.jpg", exif=exif)
    for given in (file, [(Image.open(file).convert("RGB"), 0)] * 3):
        with pytest.raises(CapsxError, match="exif_transpose"):
            capsx.predict(model, given)
    turning = v1.Compose([ImageOps.exif_transpose, USUAL])
    model = capsx.wrap(network(), file, transform=turning, verbose=False)
    expected = own_scores(network(), turning, [file])
    torch.testing.assert_close(capsx.predict(model, file).scores, expected)


def test_an_archive_of_the_inputs_size_holds_originals(model, tmp_path):
    images = [picture(16, 16, seed=seed) for seed in range(4)]
    np.savez(tmp_path / "a.npz", images=np.stack(images), labels=[0, 1, 0, 1])
    expected = network()(torch.stack([USUAL(image) for image in images])).softmax(1)
    torch.testing.assert_close(capsx.predict(model, tmp_path / "a.npz").scores, expected)


def test_prepared_tensors_are_not_prepared_twice(model, files):
    images = torch.stack([then_tensor(*CROP)(Image.open(file).convert("RGB")) for file in files])
    labels, expected = torch.arange(8) % 2, own_scores(network(), USUAL, files)
    for given in (images, (images, labels), TensorDataset(images), TensorDataset(images, labels)):
        torch.testing.assert_close(capsx.predict(model, given).scores, expected)
    of_tensors = capsx.wrap(network(), images, transform=USUAL, verbose=False)
    torch.testing.assert_close(of_tensors.baseline, images.mean((0, 2, 3)))
    torch.testing.assert_close(capsx.predict(of_tensors, files).scores, expected)


def test_mean_and_std_follow_a_transform_that_does_not_normalise(files):
    model = capsx.wrap(
        network(), files, transform=v1.Compose(CROP), mean=MEAN, std=STD, verbose=False
    )
    expected = own_scores(network(), USUAL, files)
    torch.testing.assert_close(capsx.predict(model, files).scores, expected)


def sometimes_mirrored(image):
    return ImageOps.mirror(image) if random.random() < 0.1 else image


@pytest.mark.parametrize(
    ("transform", "hints", "cause"),
    [
        (then_tensor(v1.RandomResizedCrop(16)), {}, "is random"),
        (then_tensor(*CROP, v2.RandomHorizontalFlip(0.05)), {}, "is random"),
        (then_tensor(*CROP, sometimes_mirrored), {}, "is random"),
        (USUAL, {"mean": MEAN, "std": STD}, "normalises already, with mean 0.485, 0.456, 0.406"),
        (v1.Compose([USUAL, lambda x: (x - x.mean()) / x.std()]), {}, "its own mean or spread"),
        (v1.Compose([*CROP, lambda x: x.float() / 255]), {}, "both of bytes and of floats"),
        (v1.FiveCrop(16), {}, "must give one image"),
        (then_tensor(v1.Resize(16)), {}, "fixes the size"),
        ("crop", {}, "must be a function"),
    ],
)
def test_what_cannot_be_followed_is_refused(transform, hints, cause, files):
    with pytest.raises(CapsxError, match=cause):
        capsx.wrap(network(), files, transform=transform, verbose=False, **hints)


def reading(*steps, size):
    return next(readings_of(then_tensor(*steps), torch.zeros(1, *size)))


@pytest.mark.parametrize(
    ("steps", "size", "expected"),
    [
        ([v1.Resize(40), v1.CenterCrop(32)], (80, 160), (8, 48, 64, 64)),
        ([v1.Resize(256), v1.CenterCrop(224)], (512, 768), (32, 160, 448, 448)),
        ([v1.Resize(64), v1.CenterCrop(56)], (16, 16), (1, 1, 14, 14)),
        ([v1.Resize((28, 28))], (333, 517), (0, 0, 333, 517)),
        ([v1.CenterCrop(16)], (300, 500), (142, 242, 16, 16)),
        ([v1.CenterCrop(32)], (20, 50), (-6, 9, 32, 32)),
        ([v1.Pad(6, padding_mode="reflect")], (28, 28), (-6, -6, 40, 40)),
        ([v1.Pad((0, 30), padding_mode="edge"), v1.Resize(40)], (20, 80), (-30, 0, 80, 80)),
        ([lambda image: ImageOps.pad(image, (32, 32), color=255)], (64, 128), (-32, 0, 128, 128)),
        ([lambda image: image.crop((5, 9, 65, 39)).resize((30, 30))], (50, 90), (9, 5, 30, 60)),
        ([*CROP, ImageOps.equalize, ImageOps.invert], (40, 80), (4, 24, 32, 32)),
    ],
)
def test_the_kept_part_is_measured_to_half_a_pixel(steps, size, expected):
    preprocessing = reading(*steps, size=size)
    found = np.array(preprocessing.input_box(*size)) * (*size, *size)
    pixel = np.maximum(1, np.array(expected[2:]) / preprocessing.size)
    assert (np.abs(found - expected) <= 0.5 * np.tile(pixel, 2)).all(), found


@pytest.mark.parametrize(
    "step",
    [
        ImageOps.mirror,
        lambda image: image.rotate(90),
        lambda image: image.rotate(10),
        lambda image: image.crop(image.getbbox()),
        lambda image: Image.fromarray(np.roll(np.asarray(image), 12, 1)),
    ],
)
def test_other_geometry_is_refused(step):
    with pytest.raises(CapsxError, match="cannot follow"):
        reading(step, v1.Resize((32, 32)), size=(64, 64)).input_box(64, 64)


def test_a_map_is_not_drawn_where_its_place_is_unknown(files):
    model = capsx.wrap(network(), files[0], transform=TRANSFORMS["mirrored"][0], verbose=False)
    with pytest.raises(CapsxError, match="cannot follow"):
        capsx.explain(model, files[0], "grad-cam").plot()


@pytest.mark.parametrize("steps", [CROP, [v1.Pad((0, 20)), v1.Resize(16)], [v1.CenterCrop(48)]])
def test_masks_get_the_images_geometry(steps):
    mask = torch.zeros(40, 80, dtype=torch.bool)
    mask[10:30, 10:50] = True
    expected = then_tensor(*steps)(Image.fromarray(mask.numpy()).convert("L"))[0]
    found = reading(*steps, size=(40, 80)).reframe_mask(mask)
    is_clear = (expected - 0.5).abs() > 0.15
    assert found[is_clear].equal(expected[is_clear] > 0.5)


def test_a_map_is_drawn_on_the_kept_part_of_the_original(model):
    result = capsx.explain(model, picture(40, 80), "grad-cam")
    drawn = picture_of(result.images[0], result.sources[0])
    assert drawn.pixels.shape == (3, 40, 80)
    assert drawn.extent(drawn.seen) == pytest.approx((23.5, 55.5, 35.5, 3.5), abs=1)


def test_stretching_needs_a_yes(folder, files):
    example = torch.rand(2, 3, 16, 16)
    asking = capsx.wrap(network(), example, verbose=False)
    stretching = capsx.wrap(network(), example, transform="stretch", verbose=False)
    for given in (files[0], picture(600, 900), folder, capsx.dataset(folder)):
        with pytest.raises(CapsxError, match='transform="stretch"'):
            capsx.predict(asking, given)
    square = picture(50, 50)
    assert capsx.predict(asking, square).scores.equal(capsx.predict(stretching, square).scores)
    resized = capsx.predict(asking, capsx.dataset(folder, image_size=16))
    assert resized.scores.equal(capsx.predict(stretching, folder).scores)
    for each in (asking, stretching):  # run folders are keyed by this text
        assert repr(each.preprocessing) == "Preprocessing(channels=3, size=(16, 16), crop=None)"


def test_ray_is_sent_the_users_files_that_define_a_transform(files):
    transform = then_tensor(v1.Lambda(letterbox))
    model = capsx.wrap(network(), files[0], transform=transform, verbose=False)
    assert [module.__name__ for module in _own_modules(model)] == [__name__]


def test_a_run_key_follows_what_the_transform_does(model, files):
    def key(*steps):
        transform = v1.Compose([*steps, v1.ToTensor(), v1.Normalize(MEAN, STD)])
        wrapped = capsx.wrap(network(), files[0], transform=transform, verbose=False)
        wrapped.baseline = model.baseline
        return model_key(wrapped)

    assert key(lambda image: image, *CROP) == model_key(model)
    assert key(v1.Resize(18), v1.CenterCrop(16)) != model_key(model)
