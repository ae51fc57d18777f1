"""The peak memory of a process that explains one large volume with the network `volume`.

python benchmarks/speed/volume_memory.py --side 256
"""

import argparse
import resource
import sys
import time

import torch

import capsx


def peak_gb() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=256)
    parser.add_argument("--method", default="auto")
    options = parser.parse_args()
    shape = (1, *[options.side] * 3)
    model = capsx.build("volume", shape, 4, seed=0)
    volume = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    print(f"before explaining: {peak_gb():.2f} GB")
    for check in (False, True):  # a peak never falls, so the smaller comes first
        start = time.perf_counter()
        method = capsx.explain(model, volume, options.method, check=check).method
        print(f"{method}, check={check}: {peak_gb():.2f} GB, {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
