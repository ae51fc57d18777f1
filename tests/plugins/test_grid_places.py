"""A grid's cells are drawn on the pixels that they stand for."""

import pytest
import torch
from support.helpers import close, noise
from torch import nn
from torch.nn import functional as F

import capsx
from capsx.core import Architecture, Trace
from capsx.toolkit import Trunk, trunk_grids, upsample

CAMS = ["grad-cam", "grad-cam++", "score-cam", "caps-cam:top_z=1", "type-map", "routing-map"]


def on_trunk(name, size):
    return capsx.build("backbone", (1, *size), 2, "tiny", seed=0, trunk=name).eval()


@pytest.mark.parametrize("method", ["vote-cam", "layer-grad-cam", *CAMS])
def test_the_map_of_a_padded_image_is_a_corner_of_the_whole_ones(method):
    padded, whole = on_trunk("test_vit", (100, 116)), on_trunk("test_vit", (112, 128))
    whole.load_state_dict(padded.state_dict())
    image = noise(1, 1, 100, 116)
    filled = F.pad(image, (0, 12, 0, 12), value=0.5)  # which this trunk normalises to zero
    if method in ("score-cam", "caps-cam:top_z=1"):  # these would mask the filling too
        explainer = capsx.registry.load("explainer", method.partition(":")[0])()
        grid = noise(1, 1, 7, 8)
        found, wanted = explainer.upsample(padded, grid)[0], explainer.upsample(whole, grid)[0]
    else:
        found = capsx.explain(padded, image, method, 0).raw
        wanted = capsx.explain(whole, filled, method, 0).raw
    corner = wanted[:, :100, :116]
    assert corner.std() > 0
    close(found / found.abs().max(), corner / corner.abs().max(), 1e-3)


@pytest.mark.parametrize(
    ("name", "side", "covered"),
    [
        ("test_vit", 50, 56),  # enlarged twice, then padded
        ("test_convnext", 127, 96),  # drops a border
        ("test_convnext", 128, 128),
        ("test_resnet", 100, 100),  # its overlapping windows cover any size
    ],
)
def test_a_grid_is_stretched_over_what_it_covers(name, side, covered):
    model = on_trunk(name, (side, side))
    grid, shared = noise(1, 1, *model.trunk.grid), min(side, covered)
    wanted = F.interpolate(grid, covered, mode="bilinear")
    close(upsample(grid, model)[..., :shared, :shared], wanted[..., :shared, :shared], 1e-5)


def test_coats_class_token_is_no_patch():
    with torch.device("meta"):
        assert Trunk("coat_lite_tiny", (1, 96, 128), False).grid == (3, 4)


class OnTokens(Architecture):
    """Patches of 8 pixels as tokens, in some order, among some other tokens."""

    def __init__(self, before=0, after=0, order=slice(None)):
        super().__init__((1, 32, 48), 2)
        torch.manual_seed(0)
        self.embed, self.norm = nn.Conv2d(1, 8, 8, 8), nn.LayerNorm(8)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True)
        self.others = nn.Parameter(torch.randn(1, before + after, 8))
        self.head, self.before, self.order = nn.Linear(8, 2), before, order

    def trace(self, images, frozen=False):
        patches = self.embed(images).flatten(2).transpose(1, 2)[:, self.order]
        others = self.others.expand(len(images), -1, -1)
        tokens = torch.cat([others[:, : self.before], patches, others[:, self.before :]], dim=1)
        return Trace(self.head(self.block(self.norm(tokens)).mean(dim=1)).softmax(dim=1))


def grad_cam(model, images, layer, as_cells):
    """`as_cells` makes (B, h, w, C) of the layer's output."""
    seen = []
    with model.get_submodule(layer).register_forward_hook(lambda *call: seen.append(call[2])):
        score = model(images)[:, 1].sum()
    weights = as_cells(torch.autograd.grad(score, seen[0])[0]).mean(dim=(1, 2), keepdim=True)
    cells = (as_cells(seen[0]) * weights).sum(dim=-1).relu().detach()
    assert cells.any()
    return F.interpolate(cells[:, None], images.shape[2:], mode="bilinear")[:, 0]


@pytest.mark.parametrize(("before", "after"), [(0, 0), (1, 0), (2, 0), (0, 1), (0, 5), (1, 4)])
def test_other_tokens_come_before_or_after_the_patches(before, after):
    model, images = OnTokens(before, after).eval(), noise(2, 1, 32, 48)
    last = trunk_grids(model)[-1]
    numbers = torch.arange(before + 24 + after).view(1, -1, 1)
    assert last.name == "block"
    assert last.arranged(numbers).equal(before + torch.arange(24).view(1, 1, 4, 6))

    def as_cells(tokens):
        return tokens[:, before : before + 24].unflatten(1, (4, 6))

    for layer in ("norm", "block.linear1", "block"):
        found = capsx.explain(model, images, "layer-grad-cam", 1, layer=layer).raw
        close(found, grad_cam(model, images, layer, as_cells), 1e-4)


@pytest.mark.parametrize(
    "order", [torch.arange(24).view(4, 6).T.flatten(), noise(24).argsort()], ids=["columns", "any"]
)
def test_tokens_in_another_order_are_put_back(order):
    model, images = OnTokens(1, order=order).eval(), noise(2, 1, 32, 48)
    assert trunk_grids(model)[-1].name == "block"
    for method in ("layer-grad-cam:layer=block", "vote-cam"):
        wanted = capsx.explain(OnTokens(1).eval(), images, method, 1).maps
        close(capsx.explain(model, images, method, 1).maps, wanted, 1e-3)


@pytest.mark.parametrize(
    ("name", "layer", "size"),
    [
        ("test_mambaout", "stages.3", (96, 128)),
        ("test_mambaout", "stages.1", (256, 256)),  # as many channels as rows and columns
        ("test_convnext", "stages.2.blocks.0.mlp.fc1", (96, 128)),  # inside a block
    ],
)
def test_layer_grad_cam_on_channels_last(name, layer, size):
    model, images, layer = on_trunk(name, size), noise(2, 1, *size), f"trunk.network.{layer}"
    found = capsx.explain(model, images, "layer-grad-cam", 1, layer=layer).raw
    wanted = grad_cam(model, images, layer, lambda output: output)
    close(found / wanted.max(), wanted / wanted.max(), 1e-3)
