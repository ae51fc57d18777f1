"""`signal` with default settings on the test data of two public data sets."""

import argparse
import time

import capsx


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["ecg5000", "uea/BasicMotions"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    given = parser.parse_args()
    print("| Data set | Seed | Scored | Accuracy | Balanced accuracy | CPU seconds to train |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name in given.names:
        data, test = capsx.dataset(name), capsx.dataset(name, split="test")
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
