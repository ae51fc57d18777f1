"""Safetensors files that carry a kind, a format version and a JSON description."""

import hashlib
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from capsx.core.errors import CapsxError

_OWN_WEIGHTS = "For weights of your own network, use file.py:factory with weights=, or capsx.wrap."


def checksum(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, value in sorted(tensors.items()):
        digest.update(f"{name}{value.dtype}{tuple(value.shape)}".encode())
        flat = value.detach().cpu().reshape(-1).clone(memory_format=torch.contiguous_format)
        digest.update(flat.view(torch.uint8).numpy().data)
    return digest.hexdigest()


def pack(kind: str, version: int, tensors: Mapping[str, Tensor], about: Mapping[str, Any]) -> bytes:
    owned = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    try:
        description = json.dumps(about)
    except TypeError as error:
        raise CapsxError(
            f"Options must be numbers, text or lists to be stored: {error}."
        ) from error
    header = {"format": f"capsx-{kind}", "format_version": str(version), "capsx": description}
    return safetensors.torch.save(owned, {**header, "checksum": checksum(owned)})


def read(
    file: str | os.PathLike[str], kind: str, version: int, name: str | None = None
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and description in a file, whose version may not be newer than `version`."""
    path = Path(file).expanduser()
    name = name or str(path)
    try:
        with path.open("rb") as stream:
            start = stream.read(9)
    except OSError as error:
        raise CapsxError(f"Cannot read the {kind} {name}: {error.strerror}.") from error
    # A safetensors file starts with its header's length, which may look like a pickle's mark.
    if start.startswith(b"PK\x03\x04") or (start.startswith(b"\x80") and start[8:] != b"{"):
        raise CapsxError(f"{name} is a PyTorch pickle or a zip, not a capsx {kind}. {_OWN_WEIGHTS}")
    try:
        with safetensors.safe_open(path, "pt") as stored:
            header = stored.metadata() or {}
            _check_header(header, kind, version, name)
            # The copies let go of the file, which may be replaced while they are in use.
            tensors = {key: stored.get_tensor(key).clone() for key in stored.keys()}  # noqa: SIM118
        if header["checksum"] != checksum(tensors):
            raise ValueError("its checksum does not match")
        return tensors, json.loads(header["capsx"])
    except (safetensors.SafetensorError, ValueError, KeyError) as error:
        raise CapsxError(
            f"{name} is truncated, damaged or not a capsx {kind}. Copy or make it again."
        ) from error


def _check_header(header: Mapping[str, str], kind: str, version: int, name: str) -> None:
    if header.get("format") != f"capsx-{kind}":
        raise CapsxError(f"{name} is a safetensors file, but not a capsx {kind}. {_OWN_WEIGHTS}")
    if int(header["format_version"]) > version:
        raise CapsxError(
            f"{name} has format version {header['format_version']}, and this capsx reads up "
            f"to {version}. Upgrade capsx."
        )


def unpack(
    content: bytes, kind: str, version: int, name: str
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """`read`, for contents that are in memory. safetensors reads a header only from a file."""
    with tempfile.TemporaryDirectory(prefix="capsx-") as folder:
        path = Path(folder) / "content"
        path.write_bytes(content)
        return read(path, kind, version, name)
