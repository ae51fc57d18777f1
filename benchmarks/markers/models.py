"""The models on which explainers are tested against planted markers."""

from pathlib import Path
from typing import Any, NamedTuple

import dinov2_capsules

import capsx
from capsx.core import Architecture, Dataset


class Experiment(NamedTuple):
    #: None for the model that is written in plain torch and wrapped.
    architecture: str | None
    source: str
    image_size: int
    training_images: int
    settings: dict[str, Any]
    coarse: bool = False


EXPERIMENTS = {
    "resnet18": Experiment("backbone", "busi", 224, 1000, {}),
    "resnet18-coarse": Experiment("backbone", "busi", 224, 4000, {"epochs": 8}, coarse=True),
    "dr": Experiment("dr:decoder=false", "digits", 28, 8000, {"epochs": 2}),
    "dr-defaults": Experiment("dr", "digits", 28, 16_000, {}),
    "em": Experiment("em", "digits", 28, 8000, {"epochs": 2}),
    "em-defaults": Experiment("em", "digits", 28, 16_000, {}),
    "dinov2": Experiment(None, "busi", 224, 600, {"epochs": 10}),
    "resnet50": Experiment("backbone:trunk=resnet50.a1_in1k", "busi", 224, 600, {}),
}
#: Settings are chosen at the stage `validation`, and figures are reported from the stage `test`.
MARKERS = {"validation": "validation", "test": "default"}


def planted(name: str, stage: str, split: str, count: int) -> Dataset:
    experiment = EXPERIMENTS[name]
    return capsx.dataset(
        "planted",
        split=split,
        source=experiment.source,
        markers=MARKERS[stage],
        count=count,
        coarse=experiment.coarse,
        image_size=experiment.image_size,
    )


def weights_file(folder: Path, stage: str, name: str) -> Path:
    return folder / stage / f"{name}.safetensors"


def load(folder: Path, stage: str, name: str) -> Architecture:
    path = weights_file(folder, stage, name)
    return capsx.load(path) if EXPERIMENTS[name].architecture else dinov2_capsules.load(path)
