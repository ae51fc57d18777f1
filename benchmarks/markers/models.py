"""The models on which explainers are tested against planted markers."""

from pathlib import Path
from typing import Any, NamedTuple

import dinov2_capsules

import capsx
from capsx.core import Architecture, Dataset


class Subject(NamedTuple):
    #: None for the model that is written in plain torch and wrapped.
    architecture: str | None
    source: str
    image_size: int
    training_images: int
    settings: dict[str, Any]
    coarse: bool = False


SUBJECTS = {
    "resnet18": Subject("backbone", "busi", 224, 1000, {}),
    "resnet18-coarse": Subject("backbone", "busi", 224, 4000, {"epochs": 8}, coarse=True),
    "dr": Subject("dr:decoder=false", "digits", 28, 8000, {"epochs": 2}),
    "dr-defaults": Subject("dr", "digits", 28, 16_000, {}),
    "em": Subject("em", "digits", 28, 8000, {"epochs": 2}),
    "em-defaults": Subject("em", "digits", 28, 16_000, {}),
    "dinov2": Subject(None, "busi", 224, 600, {"epochs": 10}),
    "resnet50": Subject("backbone:trunk=resnet50.a1_in1k", "busi", 224, 600, {}),
}
#: Settings are chosen at the stage `validation`, and figures are reported from the stage `test`.
MARKERS = {"validation": "validation", "test": "default"}


def planted(name: str, stage: str, split: str, count: int) -> Dataset:
    subject = SUBJECTS[name]
    return capsx.dataset(
        "planted",
        split=split,
        source=subject.source,
        markers=MARKERS[stage],
        count=count,
        coarse=subject.coarse,
        image_size=subject.image_size,
    )


def weights_file(folder: Path, stage: str, name: str) -> Path:
    return folder / stage / f"{name}.safetensors"


def load(folder: Path, stage: str, name: str) -> Architecture:
    path = weights_file(folder, stage, name)
    return capsx.load(path) if SUBJECTS[name].architecture else dinov2_capsules.load(path)
