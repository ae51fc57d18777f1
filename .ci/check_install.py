"""Check an installed capsx, from a folder in which `capsx demo --out demo` has run.

The arguments are the extras that were installed. Their features must work, and every other
extra's feature must give the command that installs it.
"""

import csv
import re
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import torch

import capsx
from capsx.toolkit import read_image


def check_demo() -> None:
    assert Path(capsx.__file__).is_relative_to(sys.prefix), capsx.__file__
    assert metadata.version("capsx") == capsx.__version__
    with open("demo/models.csv", encoding="utf-8") as stream:
        (model,) = csv.DictReader(stream)
    assert float(model["accuracy"]) >= 0.95, model
    assert "<img" in Path("demo/report.html").read_text(encoding="utf-8")


def use_backbones() -> None:
    model = capsx.build("backbone", (1, 96, 96), 3, preset="tiny")
    assert capsx.explain(model, torch.rand(1, 1, 96, 96), "auto").maps.shape == (1, 96, 96)


def use_dicom() -> None:
    if find_spec("pydicom"):
        write_dicom("scan.dcm")
    else:
        Path("scan.dcm").write_bytes(bytes(128) + b"DICM" + bytes(128))
    assert read_image("scan.dcm").tolist() == [[[0.0, 1.0]]]


def write_dicom(path: str) -> None:
    """A black pixel and a white one."""
    import pydicom

    scan = pydicom.Dataset()
    scan.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    scan.set_pixel_data(torch.tensor([[0, 255]], dtype=torch.uint8).numpy(), "MONOCHROME2", 8)
    scan.save_as(path, enforce_file_format=True)


def use_nifti() -> None:
    Path("scans").mkdir()
    if find_spec("nibabel"):
        import nibabel

        voxels = torch.rand(2, 3, 4).numpy()
        nibabel.save(nibabel.Nifti1Image(voxels, torch.eye(4).numpy()), "scans/a.nii")
    else:
        Path("scans/a.nii").write_bytes(bytes(352))
    assert capsx.dataset("scans", labelled=False)[0][0].shape == (1, 2, 3, 4)


def use_onnx() -> None:
    if not find_spec("onnx"):
        Path("network.onnx").write_bytes(bytes(8))
        capsx.load("network.onnx")
    import onnx.parser

    text = """<ir_version: 8, opset_import: ["" : 17]>
    network (float[N, 3, 4, 4] images) => (float[N, 3] scores) {
        means = ReduceMean <axes = [2, 3], keepdims = 0> (images)
        scores = Softmax(means)
    }"""
    onnx.save(onnx.parser.parse_model(text), "network.onnx")
    images = torch.rand(2, 3, 4, 4)
    scores = capsx.load("network.onnx", example=images)(images)
    assert torch.allclose(scores, images.mean(dim=(2, 3)).softmax(dim=1), atol=1e-6)


def use_ray() -> None:
    results = capsx.benchmark(
        out="on-ray",
        models=["demo/dr.safetensors"],
        explainers=["grad-cam"],
        metrics=["density"],
        limit=2,
        backend="ray",
    )
    assert results.rows and not results.failed, results.failed


FEATURES = {
    "backbones": use_backbones,
    "dicom": use_dicom,
    "nifti": use_nifti,
    "onnx": use_onnx,
    "ray": use_ray,
}


def refusal_of(extra: str) -> str:
    try:
        FEATURES[extra]()
    except capsx.CapsxError as error:
        return str(error)
    raise AssertionError(f"The feature of the extra {extra} ran, though it was not installed.")


def main(installed: list[str]) -> None:
    check_demo()
    for extra, use in FEATURES.items():
        if extra in installed:
            use()
            print(f"With {extra}: its feature works.")
        else:
            message = refusal_of(extra)
            assert re.search(rf'pip install "[\w.]+\[{extra}\]"', message), message
            print(f"Without {extra}: {message}")


if __name__ == "__main__":
    main(sys.argv[1:])
