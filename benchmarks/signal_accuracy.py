"""`signal` with default settings on the test data of three public data sets."""

import argparse
import time

import capsx
from capsx.core import Dataset

BEARINGS = {"window": 1024, "sample_rate": 12_000, "variable": "DE"}


def open_splits(name: str) -> tuple[Dataset, Dataset]:
    if name == "cwru":  # another load, since each class has one recording at a load
        return capsx.dataset("cwru/0HP", **BEARINGS), capsx.dataset("cwru/3HP", **BEARINGS)
    return capsx.dataset(name), capsx.dataset(name, split="test")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["cwru", "ecg5000", "uea/BasicMotions"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    given = parser.parse_args()
    print("| Data set | Seed | Scored | Accuracy | Balanced accuracy | CPU seconds to train |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name in given.names:
        data, test = open_splits(name)
        for seed in given.seeds:
            model = capsx.build("signal", data.preprocessing.shape, len(data.classes), seed=seed)
            started = time.process_time()
            capsx.train(model, data, seed=seed)
            seconds = time.process_time() - started
            found = capsx.inspect(model, test, analyses=["classification"]).classification
            figures = f"{found.accuracy.value:.1%} | {found.balanced_accuracy.value:.1%}"
            scored = f"{found.images} of {len(test)}"
            print(f"| {name} | {seed} | {scored} | {figures} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
