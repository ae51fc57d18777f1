"""The data and the settings from which the files in `tests/released/554241c/` were made."""

import numpy as np

import capsx

ARCHITECTURE = "dr:channels=6,types=2,primary_dim=4,class_dim=4,decoder=false"
TRAINING = {"epochs": 8, "batch_size": 8, "lr": 0.01}
INSPECTION = {"shortcut_region": (0.0, 0.0, 0.5, 0.5)}


def write_data(folder):
    """60 digits of three classes at 20 pixels a side. The last repeats the first, mislabelled."""
    digits = capsx.dataset("digits", image_size=20)
    images, labels = digits.batch((digits.labels < 3).nonzero()[:60, 0].tolist())
    images[-1], labels[-1] = images[0], (labels[0] + 1) % 3
    file = folder / "digits.npz"
    np.savez_compressed(
        file, images=(images[:, 0] * 255).round().byte(), labels=labels, classes=["a", "b", "é"]
    )
    return file
