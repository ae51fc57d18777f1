"""Maps follow what a model does to its image and its grids: crops, padding, flips and warps."""

import pytest
import torch
from support.helpers import close, noise
from torch import nn
from torch.nn import functional as F

import capsx
from capsx.core import Architecture, Trace
from capsx.toolkit import trunk_grids, upsample, upsample_as_measured

SIDE = 48
METHODS = ["grad-cam", "type-map", "layer-grad-cam", "vote-cam"]


def same(values):
    return values


class Blobs(Architecture):
    """Class 0 grows with brightness. `first` is done to the image, and `halfway` to a grid."""

    provides = frozenset({"capsule-layers"})

    def __init__(self, first=same, halfway=same, side=SIDE, **convolution):
        super().__init__((1, side, side), 2)
        self.first, self.halfway = first, halfway
        options = {"kernel_size": 3, "stride": 2, "padding": 1, "bias": False} | convolution
        self.fine, self.coarse = nn.Conv2d(1, 4, **options), nn.Conv2d(4, 4, **options)
        for layer in (self.fine, self.coarse):
            nn.init.constant_(layer.weight, 1 / layer.weight[0].numel())

    def trace(self, images, frozen=False):
        grid = self.coarse(self.halfway(self.fine(self.first(images)).relu())).relu()
        primary = grid.unflatten(1, (2, 2))
        brightness = primary.flatten(1).mean(dim=1)
        return Trace(torch.stack([brightness, -brightness], 1).softmax(1), {"primary": primary})


def spots(*places):
    axis = torch.arange(SIDE)
    squares = [(axis[:, None] - row) ** 2 + (axis - column) ** 2 for row, column in places]
    return (-torch.stack(squares)[:, None] / 12).exp()


def peaks(maps):
    return torch.stack(torch.unravel_index(maps.flatten(1).argmax(dim=1), maps.shape[1:]), dim=1)


def warp(values, matrices):
    matrices = torch.as_tensor(matrices).expand(len(values), 2, 3)
    grid = F.affine_grid(matrices, values.shape, align_corners=False)
    return F.grid_sample(values, grid, align_corners=False)


def on_a_canvas(values):
    canvas = values.new_zeros(*values.shape[:2], values.shape[2] + 12, values.shape[3] + 8)
    canvas[..., 12:, :-8] = values
    return canvas


def shuffled(values):
    order = torch.randperm(values[0, 0].numel(), generator=torch.Generator().manual_seed(0))
    return values.flatten(2)[..., order].view_as(values)


MOVES = {
    "crop": lambda x: x[..., x.shape[2] // 6 :, x.shape[3] // 3 :],
    "crop by padding": lambda x: F.pad(x, (-8, 0, -2, -4)),
    "crop and resize": lambda x: F.interpolate(x[..., 4:, 8:], x.shape[2:], mode="bilinear"),
    "zeros": lambda x: F.pad(x, (12, 0, 2, 10)),
    "reflection": lambda x: F.pad(x, (4, 0, 0, 4), mode="reflect"),
    "canvas": on_a_canvas,
    "flip": lambda x: x.flip(-1),
    "flip by index": lambda x: x[:, :, torch.arange(x.shape[2] - 1, -1, -1)],
    "transpose": lambda x: x.mT,
    "quarter turn": lambda x: x.rot90(1, (2, 3)),
    "roll": lambda x: x.roll((7, -10), (2, 3)),
    "zoom": lambda x: warp(x, [[0.7, 0.0, 0.2], [0.0, -0.8, 0.0]]),
    "rotation": lambda x: warp(x, [[0.8, -0.5, 0.1], [0.5, 0.8, 0.0]]),
}


@pytest.mark.parametrize("where", ["first", "halfway"])
@pytest.mark.parametrize("move", MOVES)
def test_the_peak_is_on_the_spot(move, where):
    model, places = Blobs(**{where: MOVES[move]}), torch.tensor([[15, 31], [30, 24]])
    for method in METHODS:
        found = peaks(capsx.explain(model, spots(*places), method, 0).maps)
        assert (found - places).abs().max() <= (2 if method == "vote-cam" else 4), (method, found)


@pytest.mark.parametrize("method", [*METHODS, "caps-cam"])
def test_a_cropped_and_mirrored_map_is_the_inner_networks(method):
    def kept(values):
        return values[..., 4:36, 10:42].flip(-1)

    images = noise(2, 1, SIDE, SIDE)
    maps = capsx.explain(Blobs(kept), images, method, 0).maps
    close(kept(maps), capsx.explain(Blobs(side=32), kept(images), method, 0).maps, 1e-4)
    close(maps.sum(), kept(maps).sum())


@pytest.mark.parametrize(
    "options",
    [
        {"padding": 0, "kernel_size": 5},
        {"padding_mode": "reflect"},
        {"padding_mode": "circular"},
        {"padding": 0, "first": nn.ZeroPad2d((0, 1, 0, 1))},
        {"halfway": nn.MaxPool2d(5)},
        {"halfway": nn.UpsamplingBilinear2d(31)},
        {"halfway": lambda x: x.unfold(2, 3, 2).unfold(3, 3, 2).mean(dim=(4, 5))},
        {"halfway": lambda x: x * x.mean(dim=(2, 3), keepdim=True).sigmoid()},
    ],
)
def test_windows_and_their_own_padding_are_no_crop(options):
    model = Blobs(**options)
    grids = model.trace(noise(1, 1, SIDE, SIDE)).layers["primary"][:, 0].detach()
    assert upsample(grids, model).equal(upsample(grids, (SIDE, SIDE)))


@pytest.mark.parametrize(
    "move",
    [
        shuffled,
        lambda x: x + x.flip(-1),
        lambda x: torch.fft.fft2(x).abs(),
        lambda x: x.sort().values,
        lambda x: (x.flatten(2) @ noise(SIDE**2, SIDE**2)).view_as(x),
    ],
)
def test_cells_with_no_place_are_refused(move):
    for method in METHODS:
        with pytest.raises(capsx.NotApplicable):
            capsx.explain(Blobs(move), spots((15, 31)), method, 0)


def centred_on_the_light(images):
    """A spatial transformer, whose warp depends on the image."""
    light, axis = (
        images[:, 0] / images.sum(dim=(2, 3), keepdim=True)[:, 0],
        torch.linspace(-1, 1, SIDE),
    )
    middle = torch.stack([light.sum(dim=1) @ axis, light.sum(dim=2) @ axis], dim=1)
    zoom = 0.5 * torch.eye(2).expand(len(images), 2, 2)
    return warp(images, torch.cat([zoom, middle[..., None]], dim=2))


@pytest.mark.parametrize("method", METHODS)
def test_a_warp_that_depends_on_the_image_is_followed_for_each(method):
    model, places = Blobs(centred_on_the_light), torch.tensor([[12, 36], [35, 14]])
    maps = capsx.explain(model, spots(*places), method, 0).maps
    assert (peaks(maps) - places).abs().max() <= 2
    close(maps[1:], capsx.explain(model, spots(places[1]), method, 0).maps)


def test_such_a_warp_is_refused_without_the_images():
    with pytest.raises(capsx.NotApplicable, match=r"images=batch\.images"):
        upsample(noise(1, 1, 12, 12), Blobs(centred_on_the_light))


def test_new_weights_move_the_cells():
    model, image = Blobs(lambda images: warp(images, model.matrix)), spots((15, 31))
    model.matrix = nn.Parameter(torch.eye(2, 3))
    before = capsx.explain(model, image, "vote-cam", 0).maps
    model.matrix.data[0, 0] = -1
    after = capsx.explain(model, image, "vote-cam", 0).maps
    assert (peaks(torch.cat([before, after])) - torch.tensor([15, 31])).abs().max() <= 2


def test_vote_cams_peaks_have_no_shift_and_keep_to_no_lattice():
    model = Blobs(halfway=nn.AvgPool2d(3, 2, 1))
    places = torch.randint(12, 36, (32, 2), generator=torch.Generator().manual_seed(0))
    found = peaks(capsx.explain(model, spots(*places), "vote-cam", 0).maps)
    assert (found - places).float().mean(dim=0).abs().max() < 0.5
    assert (found % 2).float().mean() > 0.3


def test_vote_cam_follows_cells_that_learn_to_look_aside():
    model, places = Blobs(kernel_size=7, padding=3), torch.tensor([[15, 31], [30, 24]])
    capsx.explain(model, spots(*places), "vote-cam", 0)
    model.fine.weight.data[..., :4, :] = 0  # which leaves the rows 1 to 3 below the middle
    maps = capsx.explain(model, spots(*places), "vote-cam", 0).maps
    pixels = torch.cartesian_prod(torch.arange(SIDE), torch.arange(SIDE)).float()
    middles = maps.flatten(1) @ pixels / maps.sum(dim=(1, 2))[:, None]
    assert (middles - places).abs().max() < 0.5


def test_evidence_against_a_class_leaves_no_ripples_for_it():
    model = Blobs()
    grid, cells = trunk_grids(model)[-1], torch.zeros(1, 1, 12, 12)
    cells[..., 5, 6] = -1
    assert upsample_as_measured([cells], model, [grid])[0].max() == 0


class OnClassToken(Architecture):
    def __init__(self):
        super().__init__((1, SIDE, SIDE), 2)
        torch.manual_seed(0)
        self.embed, self.token = nn.Conv2d(1, 8, 8, 8), nn.Parameter(torch.randn(1, 1, 8))
        self.first, self.last = (
            nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.head = nn.Linear(8, 2)

    def trace(self, images, frozen=False):
        tokens = [self.token.expand(len(images), 1, 8), self.embed(images).flatten(2).mT]
        return Trace(self.head(self.last(self.first(torch.cat(tokens, dim=1)))[:, 0]).softmax(1))


def test_a_head_on_the_class_token_is_explained_one_block_earlier():
    model = OnClassToken().eval()
    assert trunk_grids(model)[-1].name == "first"
    found = peaks(capsx.explain(model, spots((12, 36)), "vote-cam").maps)
    assert (found - torch.tensor([12, 36])).abs().max() <= 1
