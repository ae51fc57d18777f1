"""The explainers and metrics on signals and volumes."""

import itertools

import pytest
import torch
from scipy import ndimage
from torch import nn
from torch.nn import functional as F

import capsx
from capsx.core import Architecture, CapsxError, CellCentres, NotApplicable, per_channel
from capsx.toolkit import blur, upsample

SHAPES = {"signal": (2, 90), "volume": (2, 9, 12, 10)}


def close(actual, expected, tolerance=1e-4):
    assert actual.shape == expected.shape
    assert (actual - expected).abs().max() <= tolerance * expected.abs().max() + 1e-12


def seeded_randn(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(len(shape)))


def network(name, shape):
    return capsx.build(name, shape, 3, seed=0, channels=4, types=2).eval().requires_grad_(False)


@pytest.fixture(params=SHAPES)
def case(request):
    """A model, and inputs that are signed and far outside [0, 1], as is its baseline."""
    model = network(request.param, SHAPES[request.param])
    model.baseline.copy_(torch.tensor([-1.5, 2.0]))
    return model, 3 * seeded_randn(2, *model.input_shape) + baseline_of(model)


def baseline_of(model):
    return per_channel(model.baseline, model.num_axes)


def score(model, one):
    return model(one[None])[0, 1]


def raw(model, inputs, method, **options):
    return capsx.explain(model, inputs, method, 1, **options).raw


def gradient_at(model, inputs, frozen=False):
    inputs = inputs.clone().requires_grad_()
    return torch.autograd.grad(model.trace(inputs, frozen).scores[:, 1].sum(), inputs)[0]


def scipy_blur(maps, sigma):
    mode = "reflect" if maps.ndim == 2 else "nearest"
    blurred = [ndimage.gaussian_filter(one.numpy(), sigma, mode=mode, truncate=3) for one in maps]
    return torch.stack([torch.from_numpy(one) for one in blurred])


@pytest.mark.parametrize("size", [(50,), (3,), (5, 9, 7)])
def test_blur_equals_scipys(size):
    maps = seeded_randn(2, *size)
    close(blur(maps, 2.0), scipy_blur(maps, 2.0))
    close(blur(maps), scipy_blur(maps, 1.0))


def test_a_long_signal_is_blurred_in_proportion():
    maps = seeded_randn(2, 1024)
    close(blur(maps), scipy_blur(maps, 4.0))


@pytest.mark.parametrize(("size", "mode"), [((23,), "linear"), ((7, 12, 9), "trilinear")])
def test_upsample_equals_torchs(size, mode):
    grids = seeded_randn(2, 3, *[4, 1, 3][: len(size)])
    close(upsample(grids, size), F.interpolate(grids, size, mode=mode))


def test_cells_are_put_on_their_centres():
    found = upsample(torch.tensor([[[0.0, 4.0]]]), (5,), CellCentres((1.0,), (2.0,)))
    assert found.tolist() == [[[0, 0, 2, 4, 4]]]


def test_the_gradient_methods_equal_their_formulas(case):
    model, inputs = case
    change, gradient = inputs - baseline_of(model), gradient_at(model, inputs)
    held = gradient_at(model, inputs, frozen=True)
    close(raw(model, inputs, "auto"), scipy_blur((held * change).sum(1), 1.0))
    close(raw(model, inputs, "vote-map", sigma=0, baseline=-4), (held * (inputs + 4)).sum(1))
    close(raw(model, inputs, "ink"), scipy_blur(change.norm(dim=1), 1.0))
    close(raw(model, inputs, "saliency"), gradient.abs().sum(1))
    close(raw(model, inputs, "smoothgrad", noise=0, samples=2), gradient.abs().sum(1))
    close(raw(model, inputs, "input-x-gradient"), (gradient * inputs).sum(1))
    gain = model(inputs)[:, 1] - model(baseline_of(model).expand_as(inputs))[:, 1]
    close(raw(model, inputs, "integrated-gradients", steps=64).flatten(1).sum(1), gain, 0.02)


def test_the_voters_add_up_to_the_score(case):
    found = capsx.voters(*case)
    close(found.terms.flatten(1).sum(1), found.scores)


def test_occlusion_equals_hiding_each_block(case):
    model, inputs = case
    one, expected = inputs[0], torch.zeros(inputs.shape[2:])
    for corner in itertools.product(*(range(0, side, 6) for side in expected.shape)):
        block, hidden = tuple(slice(start, start + 6) for start in corner), one.clone()
        hidden[:, *block] = baseline_of(model)[0]
        expected[block] = len(one) * (score(model, one) - score(model, hidden))  # by channel
    close(raw(model, one, "occlusion", window=6, stride=6)[0], expected, 1e-3)


def test_score_cam_fades_to_the_baseline(case):
    model, inputs = case
    one, baseline = inputs[0], baseline_of(model)[0]
    expected = 0
    for of_type in model.trace(one[None]).layers["primary"][0].unbind(1):
        fused = ((of_type - of_type.min()) / (of_type.max() - of_type.min())).mean(0)
        mask = capsx.core.resized(fused[None, None], one.shape[1:])[0, 0]
        expected += score(model, baseline + mask * (one - baseline)) * mask
    close(raw(model, one, "score-cam")[0], expected)


@pytest.fixture(scope="module")
def flat_models():
    """One small network, as a model of signals, of images of one row, and of such volumes."""
    return [Tiny(shape) for shape in [(1, 40), (1, 1, 40), (1, 1, 1, 40)]]


class Tiny(Architecture):
    def __init__(self, shape):
        super().__init__(shape, 3)
        ones = [1] * (self.num_axes - 1)
        kind = [nn.Conv1d, nn.Conv2d, nn.Conv3d][len(ones)]
        self.convolution = kind(1, 6, (*ones, 4), (*ones, 4), bias=False)
        self.convolution.weight.data = seeded_randn(6, 4).reshape(6, 1, *ones, 4)
        self.head = nn.Parameter(seeded_randn(60, 3) / 8)

    def trace(self, images, frozen=False):
        primary = F.leaky_relu(self.convolution(images), 0.1).unflatten(1, (3, 2))
        return capsx.core.Trace((primary.flatten(1) @ self.head).sigmoid(), {"primary": primary})


@pytest.mark.parametrize(
    "method",
    [
        *("caps-cam", "caps-cam:normalise=global", "grad-cam", "grad-cam++", "layer-grad-cam"),
        *("score-cam:fuse=false", "type-map", "guided-backprop", "deconvolution", "centre"),
    ],
)
def test_an_axis_of_length_one_changes_no_map(flat_models, method):
    values = seeded_randn(2, 40).sigmoid()
    signal, image, volume = (
        raw(model, values.reshape(2, *model.input_shape), method).flatten(1)
        for model in flat_models
    )
    assert image.any()
    close(signal, image)
    close(volume, image)


@pytest.mark.parametrize(
    "metric",
    [
        *("relevance-gain", "deletion", "insertion", "aopc:baseline=0.5,steps=4", "localisation"),
        *("average-drop", "average-increase", "density", "sparseness", "class-sensitivity"),
    ],
)
def test_an_axis_of_length_one_changes_no_value(flat_models, metric):
    def value(model):
        inputs = seeded_randn(2, 40).sigmoid().reshape(2, *model.input_shape)
        result = capsx.explain(model, inputs, "input-x-gradient")
        return capsx.evaluate(model, inputs, result, metric, masks=inputs[:, 0] > 0.5)

    signal, image, volume = map(value, flat_models)
    close(signal, image)
    close(volume, image)


class OnePlace(Architecture):
    """Its second class's score is the mean of one block of the input."""

    provides = frozenset()

    def __init__(self, size):
        super().__init__((1, *size), 2)
        self.block = torch.zeros(size, dtype=torch.bool)
        self.block[tuple(slice(side // 5, side // 5 + 5) for side in size)] = True

    def trace(self, images, frozen=False):
        mean = images[:, 0, self.block].mean(dim=1)
        return capsx.core.Trace(torch.stack([torch.zeros_like(mean), mean], dim=1))


@pytest.mark.parametrize("size", [(100,), (15, 12, 14)])
def test_the_check_passes_the_true_place_and_fails_another(size):
    model, inputs = OnePlace(size), 50 + seeded_randn(2, 1, *size)
    assert capsx.explain(model, inputs, "saliency", 1, check=True).passed.all()
    right, wrong = (
        capsx.evaluate(model, inputs, maps.float().expand(2, *size), "shift-test", target=1)
        for maps in (model.block, model.block.roll(7, 0))
    )
    assert (right > 40).all() and (wrong <= 0).all()


@pytest.mark.parametrize("size", [(30,), (15, 12, 14)])
def test_rise_finds_the_true_place(size):
    model = OnePlace(size)
    found = raw(model, torch.ones(1, 1, *size), "rise", samples=2000, cells=4)
    assert model.block.flatten()[found.argmax()]


@pytest.mark.parametrize("metric", ["deletion:baseline=noise", "max-sensitivity:samples=1"])
def test_noise_keeps_to_the_inputs_own_range(case, metric):
    model, inputs = case
    inputs, shown = inputs + 100, []
    result = capsx.explain(model, inputs, "ink")
    with model.features.register_forward_pre_hook(lambda _, given: shown.append(given[0])):
        capsx.evaluate(model, inputs, result, metric)
    assert any(not each[: len(inputs)].equal(inputs) for each in shown)
    assert all(inputs.min() - 1 < each.min() and each.max() < inputs.max() + 1 for each in shown)


def test_the_sanity_check_tells_a_method_from_a_control(case):
    model, inputs = case
    method, control = (
        capsx.evaluate(model, inputs, capsx.explain(model, inputs, name), "model-sensitivity")
        for name in ("vote-map", "ink")
    )
    assert (method < 0.8).all() and (control > 0.999).all()


def test_faint_inputs_are_not_taken_for_one_another(case):
    model, inputs = case
    result = capsx.explain(model, inputs * 1e-8, "ink")
    with pytest.raises(CapsxError, match="not those that were explained"):
        capsx.evaluate(model, inputs.flip(0) * 1e-8, result, "density")


def test_arrays_integers_and_labelled_items_are_taken_as_they_are(case):
    model, inputs = case
    whole, labels = (100 * inputs).to(torch.int16), torch.tensor([2, 0])
    items = torch.utils.data.TensorDataset(whole, labels)
    for given in (whole.numpy(), list(whole), (whole, labels), items):
        close(capsx.predict(model, given).scores, model(whole.float()))


def test_masks_may_be_an_array_of_numbers(case):
    model, inputs = case
    masks, even = (inputs[:, 0] > 0).float(), torch.ones_like(inputs[:, 0])
    found = capsx.evaluate(model, inputs, even, "localisation", masks=masks.numpy())
    close(found, masks.flatten(1).mean(1))


def test_each_of_two_inputs_borrows_the_others_map(case):
    close(raw(*case, "borrowed"), raw(*case, "auto").flip(0))


def test_a_level_for_images_is_a_grey():
    with pytest.raises(CapsxError, match=r"baseline must be a number from 0\.0 to 1\.0"):
        raw(network("dr", (1, 28, 28)), torch.zeros(1, 28, 28), "vote-map", baseline=-4)


def test_what_does_not_fit_is_refused(case):
    model, inputs = case
    with pytest.raises(CapsxError, match="channels seem to be last"):
        capsx.explain(model, inputs.movedim(1, -1))
    with pytest.raises(CapsxError, match="must be finite"):
        capsx.predict(model, inputs / 0)
    with pytest.raises(CapsxError, match="invert="):
        capsx.predict(model, inputs, invert=True)
    with pytest.raises(NotApplicable, match="it is for images"):
        capsx.explain(model, inputs, "lime")
