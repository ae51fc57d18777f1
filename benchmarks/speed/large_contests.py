"""The work behind each row of the table at 224 pixels: capsules on a ResNet-18, in float32."""

import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch
from captum.attr import InputXGradient
from contests import Contest, grad_cam_package, imported
from torch import Tensor, nn
from torchvision.transforms.functional import to_pil_image
from trunk_network import TRUNKS, CapsulesOnTrunk

import capsx
from capsx.core import Architecture

SIDE, CLASSES = 224, 10
#: Quantus wants a step that divides the pixels of one channel, which ten steps do not give.
DELETION_STEPS = 12


@dataclass(frozen=True)
class Experiment:
    """One network, as capsx has it and as the rivals do. Its weights are random."""

    model: Architecture
    #: What the rivals explain. Its forward pass is the unit of cost.
    module: nn.Module
    primary: nn.Module
    last_stages: list[nn.Module]
    images: Tensor


def speckled_digits(count: int, side: int = SIDE) -> tuple[Tensor, Tensor]:
    """Large colour images, with a texture that is as slow to compress and to sort as a scan's."""
    digits, labels = capsx.dataset("digits", image_size=side).batch(range(count))
    speckle = torch.rand(count, 3, side, side, generator=torch.Generator().manual_seed(0))
    return 0.8 * digits + 0.2 * speckle, labels


def wrapped(device: torch.device, batch: int) -> Experiment:
    torch.manual_seed(0)
    module = CapsulesOnTrunk(TRUNKS["resnet18"]()).to(device).eval()
    images = speckled_digits(batch)[0].to(device)
    model = capsx.wrap(module, images[:1], verbose=False)
    return Experiment(model, module, module.primary, list(module.trunk[-3:]), images)


def backbone(device: torch.device, batch: int) -> Experiment:
    imported("timm")
    model = capsx.build("backbone", (3, SIDE, SIDE), CLASSES, seed=0, pretrained=False)
    network = model.to(device).eval().trunk.network
    stages = [network.layer2, network.layer3, network.layer4]
    return Experiment(model, model, model.primary, stages, speckled_digits(batch)[0].to(device))


@torch.no_grad()
def forward_pass(experiment: Experiment) -> Tensor:
    return experiment.module(experiment.images)


def _against_cam(
    experiment: Experiment, method: str, rival: str, layers: list[nn.Module]
) -> Contest:
    make = getattr(grad_cam_package(), rival)

    def theirs() -> None:
        with make(experiment.module, layers) as cam:
            cam(experiment.images, targets=None)

    return {
        "capsx": lambda: capsx.explain(experiment.model, experiment.images, method),
        "rival": theirs,
    }


def grad_cam(experiment: Experiment) -> Contest:
    return _against_cam(experiment, "grad-cam", "GradCAM", [experiment.primary])


def vote_cam(experiment: Experiment) -> Contest:
    return _against_cam(experiment, "vote-cam", "LayerCAM", experiment.last_stages)


def vote_map(experiment: Experiment) -> Contest:
    """Captum is told the classes, so it too makes one pass each way."""
    rival, targets = InputXGradient(experiment.module), forward_pass(experiment).argmax(dim=1)
    return {
        "capsx": lambda: capsx.explain(experiment.model, experiment.images, "vote-map"),
        "rival": lambda: rival.attribute(
            experiment.images.clone().requires_grad_(), target=targets
        ),
    }


def deletion(experiment: Experiment) -> Contest:
    """Both turn the same pixels black in as many steps, and both need a pass for each step."""
    model, images = experiment.model, experiment.images
    result = capsx.explain(model, images, "random")
    rival = imported("quantus").PixelFlipping(
        features_in_step=images[0].numel() // DELETION_STEPS, disable_warnings=True
    )
    metric = f"deletion:steps={DELETION_STEPS},baseline=0.0"
    arrays = [values.cpu().numpy() for values in (images, result.targets, result.raw[:, None])]
    settings = {"channel_first": True, "softmax": False, "device": str(images.device)}
    return {
        "capsx": lambda: capsx.evaluate(model, images, result, metric),
        "rival": lambda: rival(experiment.module, *arrays, **settings),
    }


def rank(experiment: Experiment, count: int) -> Contest:
    """From a folder of PNG files to the page, on which every image has a card with a map."""
    folder = tempfile.TemporaryDirectory()
    for index, (image, label) in enumerate(zip(*speckled_digits(count, 256), strict=True)):
        file = Path(folder.name, "images", str(int(label)), f"{index}.png")
        file.parent.mkdir(parents=True, exist_ok=True)
        to_pil_image(image).save(file, compress_level=1)

    def ranking() -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", capsx.CapsxWarning)  # random weights are at chance
            data = capsx.dataset(Path(folder.name, "images"), image_size=SIDE)
            capsx.rank(experiment.model, data, Path(folder.name, "ranking"))

    return {"capsx": ranking}
