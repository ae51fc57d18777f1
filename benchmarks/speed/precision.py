"""Print how far a `dr` checkpoint's scores and maps move under each kind of arithmetic.

The reference is its convolutions in float64. Routing is in float32 throughout.
"""

import copy
from collections.abc import Callable

import torch
from measuring import hardware, parser
from tabulate import tabulate
from torch import Tensor, nn

import capsx
from capsx.core import Architecture
from capsx.runtime.devices import choose_device

METHODS = ("caps-cam", "score-cam", "vote-map")
Convolve = Callable[[nn.Conv2d, Tensor], Tensor]


def rounded_to(dtype: torch.dtype) -> Convolve:
    """As autocast does for bfloat16: operands and result are rounded, and the sum is not."""
    summed_in = torch.promote_types(dtype, torch.float32)

    def convolve(layer: nn.Conv2d, features: Tensor) -> Tensor:
        operands = (t.to(dtype).to(summed_in) for t in (features, layer.weight, layer.bias))
        return torch.conv2d(*operands, layer.stride, layer.padding).to(dtype).float()

    return convolve


def as_in_training(layer: nn.Conv2d, features: Tensor) -> Tensor:
    return type(layer).forward(layer.train(), features)


ARITHMETIC: dict[str, Convolve] = {
    "ordinary float32 convolutions": rounded_to(torch.float32),
    "explaining and scoring": lambda layer, features: type(layer).forward(layer, features),
    "training in float32": as_in_training,
    "training in bf16": rounded_to(torch.bfloat16),
}


def outputs(
    model: Architecture, convolve: Convolve, images: Tensor, labels: Tensor
) -> list[Tensor]:
    model = copy.deepcopy(model)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            layer.forward = convolve.__get__(layer)
    with torch.no_grad():
        scores = model(images)
    return [scores, *(capsx.explain(model, images, method, labels).maps for method in METHODS)]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("checkpoint")
    options.add_argument("dataset")
    options.add_argument("--limit", type=int, default=16, help="test images")
    arguments = options.parse_args()
    model = capsx.load(arguments.checkpoint, choose_device(arguments.device))
    data = capsx.dataset(arguments.dataset, split="test", limit=arguments.limit)
    batch = [tensor.to(model.device) for tensor in data.batch(range(len(data)))]
    exact = outputs(model, rounded_to(torch.float64), *batch)
    rows = []
    for name, convolve in ARITHMETIC.items():
        pairs = zip(outputs(model, convolve, *batch), exact, strict=True)
        rows.append([name, *(float((found - wanted).abs().max()) for found, wanted in pairs)])
    print(hardware(model.device), end="\n\n")
    headers = ["Largest change, on a scale of 0 to 1", "scores", *(f"`{m}`" for m in METHODS)]
    print(tabulate(rows, headers, "github", floatfmt=".0e"))


if __name__ == "__main__":
    main()
