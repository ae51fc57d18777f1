"""A small grid that trains its own model."""

from support.helpers import read_csv

TINY = "dr:channels=6,types=2,primary_dim=4,class_dim=4,decoder=false"
GRID = {
    "architectures": [TINY],
    "explainers": ["vote-map", "caps-cam"],
    "metrics": ["deletion", "density"],
    "limit": 40,
    "train": {"epochs": 3, "lr": 0.01},
}
GRID_TOML = f"""
architectures = ["{TINY}"]
explainers = ["vote-map", "caps-cam"]
metrics = ["deletion", "density"]
limit = 40

[train]
epochs = 3
lr = 0.01
"""


def values(folder):
    rows = read_csv(folder / "values.csv")
    return {(row["explainer"], row["metric"], row["index"]): float(row["value"]) for row in rows}
