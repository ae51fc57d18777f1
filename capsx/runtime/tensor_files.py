"""Safetensors files that carry a kind, a format version and a JSON description."""

import hashlib
import io
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from capsx.core.errors import CapsxError

_OWN_WEIGHTS = "For weights of your own network, use file.py:factory with weights=, or capsx.wrap."
_MAX_HEADER_BYTES = 100_000_000  # as in safetensors
_MALFORMED = (ValueError, KeyError, TypeError, OverflowError, RuntimeError)


def checksum(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, value in sorted(tensors.items()):
        digest.update(f"{name}{value.dtype}{tuple(value.shape)}".encode())
        flat = value.detach().cpu().reshape(-1)
        if flat.stride() != (1,):  # as one element may be, though it counts as contiguous
            flat = flat.clone(memory_format=torch.contiguous_format)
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
    # safetensors itself opens only paths that are UTF-8, so it is given the bytes.
    try:
        with path.open("rb") as stream:
            _checked_metadata(stream, kind, version, name)  # a foreign file is never read whole
            stream.seek(0)
            content = stream.read()
    except OSError as error:
        raise CapsxError(f"Cannot read the {kind} {name}: {error.strerror}.") from error
    return unpack(content, kind, version, name)


def unpack(
    content: bytes, kind: str, version: int, name: str
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """`read`, for contents that are in memory."""
    header = _checked_metadata(io.BytesIO(content), kind, version, name)
    try:
        tensors = dict(sorted(safetensors.torch.load(content).items()))
        description = json.loads(header["capsx"])
        if header["checksum"] != checksum(tensors) or not isinstance(description, dict):
            raise _damaged(kind, name)
    except (safetensors.SafetensorError, *_MALFORMED) as error:
        raise _damaged(kind, name) from error
    return tensors, description


def metadata(stream: BinaryIO) -> dict[str, str]:
    """The text in a safetensors header, which is JSON after eight bytes that give its length."""
    length = int.from_bytes(stream.read(8), "little")
    if length > _MAX_HEADER_BYTES:
        raise ValueError("the header is too long")
    return dict(dict(json.loads(stream.read(length))).get("__metadata__") or {})


def _checked_metadata(stream: BinaryIO, kind: str, version: int, name: str) -> dict[str, str]:
    start = stream.read(9)
    # A safetensors file starts with its header's length, which may look like a pickle's mark.
    if start.startswith(b"PK\x03\x04") or (start.startswith(b"\x80") and start[8:] != b"{"):
        raise CapsxError(f"{name} is a PyTorch pickle or a zip, not a capsx {kind}. {_OWN_WEIGHTS}")
    stream.seek(0)
    try:
        header = metadata(stream)
        if header.get("format") != f"capsx-{kind}":
            raise CapsxError(
                f"{name} is a safetensors file, but not a capsx {kind}. {_OWN_WEIGHTS}"
            )
        if int(header["format_version"]) > version:
            raise CapsxError(
                f"{name} has format version {header['format_version']}, and this capsx reads up "
                f"to {version}. Upgrade capsx."
            )
    except _MALFORMED as error:
        raise _damaged(kind, name) from error
    return header


def _damaged(kind: str, name: str) -> CapsxError:
    return CapsxError(f"{name} is truncated, damaged or not a capsx {kind}. Copy or make it again.")
