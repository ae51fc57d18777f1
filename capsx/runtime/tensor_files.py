"""Safetensors files that carry a kind, a format version and a JSON description."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from capsx.core.errors import CapsxError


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
    file: str | os.PathLike[str], kind: str, version: int
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    path = Path(file).expanduser()
    try:
        content = path.read_bytes()
    except OSError as error:
        raise CapsxError(f"Cannot read the {kind} {path}: {error.strerror}.") from error
    return unpack(content, kind, version, str(path))


def unpack(
    content: bytes, kind: str, version: int, name: str
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and description in `content`, whose version may not be newer than `version`."""
    advice = "For weights of your own network, use file.py:factory with --weights, or capsx.wrap."
    if content[:4] == b"PK\x03\x04" or (content[:1] == b"\x80" and content[8:9] != b"{"):
        raise CapsxError(f"{name} is a PyTorch pickle or a zip, not a capsx {kind}. {advice}")
    try:
        tensors = safetensors.torch.load(content)
        length = int.from_bytes(content[:8], "little")
        header = json.loads(content[8 : 8 + length]).get("__metadata__") or {}
        if header.get("format") != f"capsx-{kind}":
            raise CapsxError(f"{name} is a safetensors file, but not a capsx {kind}. {advice}")
        if int(header["format_version"]) > version:
            raise CapsxError(
                f"{name} has format version {header['format_version']}, and this capsx reads up "
                f"to {version}. Upgrade capsx."
            )
        if header["checksum"] != checksum(tensors):
            raise ValueError("its checksum does not match")
        return tensors, json.loads(header["capsx"])
    except (safetensors.SafetensorError, ValueError, KeyError) as error:
        raise CapsxError(
            f"{name} is truncated, damaged or not a capsx {kind}. Copy or make it again."
        ) from error
