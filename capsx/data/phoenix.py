"""MSTAR's original radar chips: an ASCII header, then big-endian magnitudes, then phases."""

import re
from pathlib import Path

import numpy as np
import torch
from torch import Tensor


def is_phoenix(path: Path) -> bool:
    """Whether the file starts as a Phoenix chip does. Its suffix says nothing."""
    with path.open("rb") as stream:
        return b"[PhoenixHeaderVer" in stream.read(32)


def read_header(path: Path) -> dict[str, str]:
    """The keys and values of a Phoenix chip's header."""
    with path.open("rb") as stream:
        text = stream.read(16384).partition(b"[EndofPhoenixHeader]")[0].decode("latin-1")
    return {key: value.strip() for key, value in re.findall(r"^(\w+)=(.*)$", text, re.MULTILINE)}


def read_phoenix(path: Path) -> Tensor:
    """The magnitudes as (1, H, W). Calibrated values rarely pass 1, and are clipped there."""
    header = read_header(path)
    try:
        start = int(header["PhoenixHeaderLength"]) + int(header.get("native_header_length", 0))
        rows, columns = int(header["NumberOfRows"]), int(header["NumberOfColumns"])
    except KeyError as error:
        raise ValueError(f"its Phoenix header has no {error.args[0]}") from error
    body = path.read_bytes()[start:]
    if min(rows, columns) < 1 or len(body) < 4 * rows * columns:
        raise ValueError(f"it is cut short of the {rows} x {columns} pixels that its header states")
    magnitudes = np.frombuffer(body, ">f4", rows * columns).astype(np.float32)
    if not np.isfinite(magnitudes).all():
        raise ValueError("its magnitudes are not all finite")
    return torch.from_numpy(magnitudes).reshape(1, rows, columns).clamp(0, 1)
