"""Checks the normalisation and the grids of one small untrained member of each timm family.

    python benchmarks/timm_families.py            # every family
    python benchmarks/timm_families.py coat hiera # some families, or some of timm's networks

The pixels that reach the network are compared with timm's own configuration. Then a few small
spots are brightened, one at a time. The change in each of `trunk_grids`, enlarged as explainers
enlarge it, must lie within a cell of the spot. Nothing is downloaded. The exit status is 1 if any
family is wrong.
"""

import os
import sys
from collections import Counter

import timm
import torch
from torch.nn.modules.batchnorm import _BatchNorm

import capsx
from capsx.toolkit import TrunkTrace, trunk_grids, upsample

#: The first size is no multiple of any patch, so it is padded, or its border is dropped.
SIZES = [(148, 180), (180, 180), (128, 128)]
OWN_SIZES = {
    "deepseek_vit_412m": [(126, 168)],  # it takes multiples of 42, and is slow at its own size
    "pnasnet5large": [(404, 468)],  # a cell draws on the whole of a smaller image
}
#: As shares of the height and the width. No flip or transposition leaves them in place.
SPOTS = [(0.2, 0.7), (0.72, 0.3), (0.6, 0.78)]
#: A stride may step over a small spot, so a coarse grid is tried with a large one.
SMALL_SPOT, LARGE_SPOT, BRIGHTNESS = 8, 32, 3
#: In pixels. A map may be off by one cell, and by this much more.
SLACK = 4
SMALL_FIRST = [
    "test",
    "zepto",
    "atto",
    "femto",
    "pico",
    "nano",
    "xxs",
    "xxt",
    "tiny",
    "xs",
    "small",
    "base",
]
#: The families whose names do not tell which member is small.
MEMBERS = {
    "cspnet": "cs3darknet_focus_s",
    "efficientformer_v2": "efficientformerv2_s0",
    "fasternet": "fasternet_t0",
    "fastvit": "fastvit_t8",
    "iformer": "iformer_t",
    "metaformer": "poolformer_s12",
    "regnet": "regnetx_002",
    "senet": "legacy_seresnet18",
    "sequencer": "sequencer2d_s",
    "swin_transformer": "swin_tiny_patch4_window7_224",
    "tinynext": "tinynext_t",
    "tnt": "tnt_s_patch16_224",
    "tresnet": "tresnet_m",
    "vovnet": "ese_vovnet19b_slim_dw",
}


def small_member(family):
    def rank(name):
        return next((at for at, word in enumerate(SMALL_FIRST) if word in name), len(SMALL_FIRST))

    return MEMBERS.get(family) or min(timm.list_models(module=family), key=rank)


def build(name):
    """A model at the first size that the network takes, which may be the one it was made for."""
    *sizes, last = [*OWN_SIZES.get(name, SIZES), timm.get_pretrained_cfg(name).input_size[1:]]
    options = {"seed": 0, "trunk": name, "pretrained": False, "channels": 4}
    for size in sizes:
        try:
            return capsx.build("cnn", (3, *size), 2, **options).eval()
        except capsx.CapsxError:
            continue
    return capsx.build("cnn", (3, *last), 2, **options).eval()


def normalisation_faults(model):
    network, colour = model.trunk.network, torch.tensor([0.2, 0.5, 0.9])
    config = timm.data.resolve_model_data_config(network)
    wanted = (colour - torch.tensor(config["mean"])) / torch.tensor(config["std"])
    given, forward = [], network.forward_features
    network.forward_features = lambda images: given.append(images) or forward(images)
    with torch.no_grad():
        model(colour.view(1, 3, 1, 1).expand(1, *model.input_shape))
    del network.forward_features
    return [] if torch.allclose(given[0][0, :, 0, 0], wanted, atol=1e-5) else ["normalisation"]


def settle(model, images):
    """Untrained, a network may lose the spot, or spread it over all cells.

    So weaken what the layers add to their shortcuts and what kernels take from their rims, and give
    the batch norms their statistics. No cell is moved by that.
    """
    norms = [part for part in model.modules() if isinstance(part, _BatchNorm)]
    with torch.no_grad():
        for part in model.modules():
            weight = getattr(part, "weight", None)
            if hasattr(part, "attention_biases"):  # LeViT shrinks its grid with no shortcut
                part.attention_biases[:, 0] = 10  # each cell attends to its own place
                part.train()  # which empties its cache of them
                part.eval()
            if isinstance(part, torch.nn.Linear):
                weight.mul_(0.3)
            elif isinstance(part, torch.nn.Conv2d) and part.stride == (1, 1):
                rows, columns = part.kernel_size
                if rows % 2 and columns % 2:
                    weight.div_(50)[..., rows // 2, columns // 2] *= 50
            elif (
                isinstance(weight, torch.Tensor) and weight.ndim == 1
            ):  # a norm's, which may be zero
                weight.fill_(0.3 if weight.any() else 0.03)
        for norm in norms:
            norm.train().momentum = 1.0
        if norms:
            model(images)
    model.eval()


def grid_faults(model, grids, settled):
    size = torch.tensor(model.input_shape[1:])
    spots = (torch.tensor(SPOTS) * size).long()
    noise = torch.rand(4, *model.input_shape, generator=torch.Generator().manual_seed(0))
    if settled:
        settle(model, noise)
    small, large = (
        changes(model, grids, noise[0], spots, side) for side in (SMALL_SPOT, LARGE_SPOT)
    )
    faults, cell = [], torch.ones(2)
    for index, grid in enumerate(grids):
        cell = cell.maximum(size / torch.tensor(grid.size))  # enlarging a grid adds no detail
        maps = upsample((large if cell.min() > 20 else small)[index], model, layer=grid)[:, 0]
        found = torch.stack([middle_of_peak(each) for each in maps])
        error = (((found + 0.5 - spots).abs() - SLACK) / cell).max()
        if not error <= 1:
            faults.append(f"{grid} is off by {error:.1f} cells")
    return faults


def changes(model, grids, image, spots, side):
    """For each grid, (spots, 1, h, w): how much each cell changes when each spot is brightened."""
    images = image.repeat(1 + len(spots), 1, 1, 1)
    for brightened, (top, left) in zip(images[1:], spots - side // 2, strict=True):
        brightened[:, top : top + side, left : left + side] = BRIGHTNESS
    with torch.no_grad():
        [(_, tensors)] = TrunkTrace.of(model, images, grids).passes
    found = []
    for grid, tensor in zip(grids, tensors, strict=True):
        features = grid.arranged(tensor.detach()).double()
        change = features[1:] - features[:1]
        # Attention and squeezing add much the same to every cell.
        shared = change.flatten(2).median(dim=2).values[..., None, None]
        found.append((change - shared).norm(dim=1, keepdim=True))
    return found


def middle_of_peak(values):
    """The centre of mass of a map's upper half."""
    weights = (values - (values.max() + values.min()) / 2).relu()
    places = torch.cartesian_prod(*map(torch.arange, values.shape))
    return (weights.flatten()[:, None] * places).sum(dim=0) / weights.sum()


def check(name):
    """The verdict, and its grounds."""
    try:
        model = build(name)
    except capsx.CapsxError as error:
        return "refused" if name in str(error) else "wrong", str(error)
    grids = trunk_grids(model)
    if not grids or grids[-1].size != model.trunk.grid:
        return "wrong", "the grid that the head reads was not found"
    # A misplaced grid is wrong with any weights, but some weights blur a rightly placed one.
    misplaced = grid_faults(model, grids, settled=False) and grid_faults(model, grids, settled=True)
    if faults := normalisation_faults(model) + misplaced:
        return (
            "wrong",
            f"at {model.input_shape[1:]}, {len(faults)} faults: {'; '.join(faults[-3:])}",
        )
    sizes = list(dict.fromkeys(grid.size for grid in grids))
    return "right", f"at {model.input_shape[1:]}, {len(grids)} grids of {sizes}"


def main(names):
    verdicts = Counter()
    for family in names or timm.list_modules():
        name = small_member(family) if family in timm.list_modules() else family
        verdict, grounds = check(name)
        verdicts[verdict] += 1
        print(f"{verdict:8}{family}: {name}, {grounds}", flush=True)
    print(f"timm {timm.__version__}:", dict(verdicts))
    return int(verdicts["wrong"] > 0)


if __name__ == "__main__":
    os.environ["CAPSX_MAX_MEMORY_GB"] = "1000"  # the limit is for training, and nothing trains
    sys.exit(main(sys.argv[1:]))
