"""Print what `capsx.wrap` costs on a capsule network behind a torchvision trunk, at 224 pixels.

Run it once for each trunk, since the peak memory is that of the whole process.
"""

import argparse
import resource
import statistics
import sys
import time
from collections.abc import Callable

import torch
from trunk_network import TRUNKS, CapsulesOnTrunk

import capsx


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("trunk", choices=TRUNKS)
    name = arguments.parse_args().trunk
    torch.set_num_threads(1)  # idle threads would count as CPU time
    torch.manual_seed(0)
    trunk = TRUNKS[name]()
    network, image = CapsulesOnTrunk(trunk).eval(), torch.rand(1, 3, 224, 224)
    with torch.no_grad():
        one_pass = statistics.median(cpu_seconds(lambda: network(image)) for _ in range(5))

    batches: list[int] = []
    trunk.register_forward_pre_hook(lambda _, given: batches.append(len(given[0])))
    wrap = capsx.wrap  # its modules are imported here, and not while it is timed
    seconds = cpu_seconds(lambda: wrap(network, image, verbose=False))
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    print(f"{name}: {seconds:.1f} s of CPU time, or {seconds / one_pass:.0f} single-image passes")
    print(f"images through the trunk: {sum(batches)}, in batches of {batches}")
    print(f"peak memory of the process: {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
