"""With two different markers in each image, how often does each class's map peak on its own?

    python benchmarks/several_markers.py [--split validation] [--model FILE]

A compact `dr` is trained on `planted:several=2`. Every marker of every image is counted, whether or
not its class is predicted. The control scores each map against the image's other marker.
"""

import argparse
from pathlib import Path

import capsx

IMAGES = 200
METHODS = ("auto", "vote-cam", "saliency")


def trained(path: Path, seed: int) -> capsx.core.Architecture:
    if not path.exists():
        data = capsx.dataset("planted:several=2")
        model = capsx.build("dr:decoder=false", (1, 28, 28), len(data.classes), seed=seed)
        capsx.train(model, data, epochs=3, batch_size=32, seed=seed)
        path.parent.mkdir(parents=True, exist_ok=True)
        capsx.save(model, path)
    return capsx.load(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", default="test", choices=["validation", "test"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", type=Path, help="Where the model is kept.")
    given = parser.parse_args()
    model = trained(given.model or Path(f"runs/several-markers-{given.seed}.pt"), given.seed)
    data = capsx.dataset("planted:several=2", split=given.split, count=IMAGES)
    present = data.task.present(data.labels, len(data.classes))
    first, second = present.nonzero()[:, 1].view(IMAGES, 2).T

    rows = capsx.explain(model, data).per_class
    right = sum(
        rows.targets[rows.image_indices == image].tolist() == [first[image], second[image]]
        for image in range(IMAGES)
    )
    print(f"Just the two classes are predicted in {right} of {IMAGES} images.")
    print("| Method | Images with both peaks right | Maps on their marker | On the other one |")
    print("| --- | --- | --- | --- |")
    for method in METHODS:
        results = [capsx.explain(model, data, method, target) for target in (first, second)]
        own, other = (
            [
                capsx.evaluate(model, data, result, "localisation", masks=each.masks, peak=True)
                for result, each in zip(results, masked, strict=True)
            ]
            for masked in (results, results[::-1])
        )
        shares = [own[0] * own[1], (own[0] + own[1]) / 2, (other[0] + other[1]) / 2]
        print(f"| {results[0].method} |", *(f"{share.mean():.1%} |" for share in shares))


if __name__ == "__main__":
    main()
