"""The versions and hardware that results were made with."""

import contextlib
import os
import platform
from importlib import metadata
from pathlib import Path

import torch

from capsx import registry
from capsx.drawing.words import counted


def processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def environment(device: torch.device) -> dict[str, str]:
    threads = counted(torch.get_num_threads(), "thread")
    hardware = f"{processor()}, {os.cpu_count()} cores, {threads}"
    if device.type == "cuda":
        hardware = f"{torch.cuda.get_device_name(device)}; {hardware}"
    versions = {name: metadata.version(name) for name in ("capsx", "torch", "torchvision", "numpy")}
    for kind in (*registry.KINDS, "hook"):
        versions |= {p.package: p.version for p in registry.plugins(kind) if p.version}
    return {
        "device": str(device),
        "hardware": hardware,
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        **versions,
    }
