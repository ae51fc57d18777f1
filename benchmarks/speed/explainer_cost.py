"""Print every explainer's time and peak memory per image, as images and class counts grow."""

from functools import partial

import torch
from measuring import hardware, parser, peak_megabytes, seconds
from tabulate import tabulate

import capsx
from capsx.core import Architecture
from capsx.runtime.devices import choose_device

#: Preset, side in pixels, classes.
SIZES = [
    ("paper", 28, 10),
    ("compact", 28, 10),
    ("compact", 64, 10),
    ("compact", 128, 10),
    ("compact", 28, 100),
]
#: The timed batch has as many images as would take this long one by one, and at most 64.
BATCH_SECONDS = 1.5


def cost(model: Architecture, images: torch.Tensor, method: str) -> str:
    """Milliseconds per image in a batch, and megabytes to explain one image."""
    explain, device = partial(capsx.explain, model, method=method), model.device
    memory = peak_megabytes(partial(explain, images[:1]), device)  # this also warms up
    time = seconds(partial(explain, images[:1]), device)
    if (count := min(len(images), int(BATCH_SECONDS / time))) > 1:
        time = seconds(partial(explain, images[:count]), device) / count
    return f"{_short(1000 * time)} / {_short(memory)}"


def _short(value: float) -> str:
    return f"{value:.1f}" if value < 10 else f"{value:,.0f}"


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--explainer", action="append", help="by default all; may be repeated")
    arguments = options.parse_args()
    device = choose_device(arguments.device)
    # A borrowed map needs several images, and costs what auto's does.
    methods = [name for name in capsx.available("explainer") if name != "borrowed"]
    rows = {method: [f"`{method}`"] for method in arguments.explainer or methods}
    for preset, side, classes in SIZES:
        model = capsx.build("dr", (1, side, side), classes, preset, seed=0).to(device).eval()
        images = capsx.dataset("digits", image_size=side).batch(range(64))[0].to(device)
        for method, row in rows.items():
            row.append(cost(model, images, method))
    print(hardware(device), end="\n\n")
    headers = [f"`{preset}`, {side} px, {classes} classes" for preset, side, classes in SIZES]
    print(tabulate(rows.values(), ["ms / MB", *headers], "github"))


if __name__ == "__main__":
    main()
