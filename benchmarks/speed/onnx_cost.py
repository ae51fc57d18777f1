"""Print what a forward pass of a Keras network costs through ONNX, beside the same one in torch.

The folder `keras` in CAPSX_DATA_ROOT holds each network as NAME.onnx, with `inputs` and
TensorFlow's `scores` in NAME.npz. The networks written here take their weights from those files,
and both versions must give those scores before they are timed. They compute the scores alone.
"""

import os
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
from measuring import hardware, median_seconds, parser
from torch import Tensor, nn

import capsx
from capsx.runtime.devices import choose_device

CLASSES, CLASS_DIMENSIONS = 10, 12
BATCH_SIZES = (1, 32, 256)


def squash(capsules: Tensor) -> Tensor:
    squared = capsules.square().sum(dim=-1, keepdim=True)
    return capsules * (squared / (1 + squared) / (squared + 1e-8).sqrt())


def scores_by_routing(votes: Tensor) -> Tensor:
    """Three iterations on votes of shape (batch, classes, capsules, dimensions)."""
    logits = votes.new_zeros(votes.shape[:3])
    for iteration in range(3):
        classes = squash(logits.softmax(dim=1).unsqueeze(2) @ votes)
        if iteration < 2:
            logits = logits + (votes @ classes.mT).squeeze(3)
    return classes.squeeze(2).norm(dim=-1)


class CapsuleNetwork(nn.Module):
    """`weights` has the shape (capsules, their dimensions, votes); one matrix may serve all."""

    def __init__(self, layers: list[nn.Module], weights: Tensor, squashes: bool) -> None:
        super().__init__()
        self.trunk = nn.Sequential(*layers)
        self.weights = nn.Parameter(weights.contiguous())
        self.squashes = squashes

    def forward(self, images: Tensor) -> Tensor:
        features = self.trunk(images).permute(0, 2, 3, 1)
        capsules = features.reshape(len(images), -1, self.weights.shape[1])
        if self.squashes:
            capsules = squash(capsules)
        votes = torch.einsum("bik,ikv->biv", capsules, self.weights)
        votes = votes.unflatten(2, (CLASSES, CLASS_DIMENSIONS)).transpose(1, 2)
        return scores_by_routing(votes.contiguous())


def weights_of(graph: onnx.GraphProto, operator: str) -> list[list[Tensor]]:
    """The stored inputs of each node of one kind, in the graph's order."""
    stored = {
        each.name: torch.tensor(onnx.numpy_helper.to_array(each)) for each in graph.initializer
    }
    nodes = (node for node in graph.node if node.op_type == operator)
    return [[stored[name] for name in node.input if name in stored] for node in nodes]


def convolution(weight: Tensor, bias: Tensor, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(weight.shape[1], len(weight), weight.shape[2], stride)
    layer.load_state_dict({"weight": weight, "bias": bias})
    return layer


def map_fn(graph: onnx.GraphProto) -> nn.Module:
    first, second = weights_of(graph, "Conv")
    weights = weights_of(graph, "Loop")[0][-1].permute(1, 3, 0, 2).flatten(2)
    layers = [convolution(*first), nn.ReLU(), convolution(*second, stride=2)]
    return CapsuleNetwork(layers, weights, squashes=True)


def norm_and_decoder(graph: onnx.GraphProto) -> nn.Module:
    first, second = weights_of(graph, "Conv")
    (statistics,) = weights_of(graph, "BatchNormalization")
    norm = nn.BatchNorm2d(len(statistics[0]), eps=1e-3)
    norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var = statistics
    layers = [convolution(*first), nn.ReLU(), norm, convolution(*second, stride=2)]
    return CapsuleNetwork(layers, weights_of(graph, "MatMul")[0][0], squashes=True)


def shared_votes(graph: onnx.GraphProto) -> nn.Module:
    first, second, (weights,) = weights_of(graph, "Conv")
    layers = [convolution(*first), nn.ReLU(), convolution(*second, stride=3), nn.ReLU()]
    return CapsuleNetwork(layers, weights.flatten(1).T.unsqueeze(0), squashes=False)


@torch.no_grad()
def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--rounds", type=int, default=30)
    options = arguments.parse_args()
    device = choose_device(options.device)
    folder = Path(os.environ["CAPSX_DATA_ROOT"]) / "keras"
    print(hardware(device))
    print("| Network | Batch | In torch, ms | Converted, ms | Ratio |")
    print("| --- | --- | --- | --- | --- |")
    for write in (map_fn, norm_and_decoder, shared_votes):
        path = folder / f"{write.__name__}.onnx"
        stored = np.load(path.with_suffix(".npz"))
        images = torch.from_numpy(stored["inputs"]).movedim(-1, 1)
        networks = {
            "written": write(onnx.load(path).graph).eval().to(device),
            "converted": capsx.load(path, example=images[:4]).to(device),
        }
        for network in networks.values():
            scores = network(images.to(device)).cpu()
            np.testing.assert_allclose(scores, stored["scores"], atol=1e-5, rtol=0)
        for size in BATCH_SIZES:
            batch = images[torch.arange(size) % len(images)].to(device)
            works = {name: partial(network, batch) for name, network in networks.items()}
            written, converted = median_seconds(works, device, options.rounds).values()
            print(
                f"| {path.stem} | {size} | {written * 1e3:.2f} | {converted * 1e3:.2f} "
                f"| {converted / written:.2f} |"
            )


if __name__ == "__main__":
    main()
