"""Heads on a frozen ResNet-18, in five folds of MIML's scenes, which have several labels each."""

import argparse
import statistics
from pathlib import Path

import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import capsx
from capsx.data.splits.folds import assign_folds
from capsx.stats.task_figures import FIGURES
from capsx.training.fixed_features import frozen_part
from capsx.training.model_training import train_models

FOLDS, SIDE = 5, 224
POOLED = ("mean_auc", "mean_average_precision", "mean_sensitivity", "mean_specificity")


def linear_aucs(name: str) -> list[float]:
    """Each fold's mean AUC for logistic regression on the trunk's mean features."""
    data = capsx.dataset(name, image_size=SIDE)
    model = capsx.build("cnn", data.preprocessing.shape, len(data.classes), seed=0)
    features = torch.stack(frozen_part(model, len(data)).features(data)).mean(dim=(2, 3))
    head = make_pipeline(StandardScaler(), OneVsRestClassifier(LogisticRegression(max_iter=1000)))
    folds, aucs = assign_folds(data, FOLDS), []
    for held in (folds == fold for fold in range(FOLDS)):
        head.fit(features[~held].numpy(), data.labels[~held].numpy())
        aucs.append(roc_auc_score(data.labels[held], head.predict_proba(features[held].numpy())))
    return aucs


def spread(values: list[float]) -> str:
    return f"{statistics.mean(values):.3f} ± {statistics.stdev(values):.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("listing", type=Path, help="miml_labels_1.csv or miml_labels_2.csv")
    parser.add_argument("--architectures", nargs="+", default=["backbone", "cnn"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--out", type=Path, default=Path("runs/miml"))
    given = parser.parse_args()
    name = f"{given.listing}:task=multilabel"
    pooled_headings = " | ".join(f"Pooled {FIGURES[figure].words}" for figure in POOLED)
    print(f"| Head | Seed | Mean AUC over folds | {pooled_headings} |")
    print("| --- " * (3 + len(POOLED)) + "|")
    for architecture in given.architectures:
        for seed in given.seeds:
            out = given.out / f"{architecture}-seed{seed}.safetensors"
            *_, pooled = train_models(
                architecture, name, out, [seed], image_size=str(SIDE), folds=FOLDS, resume=True
            )
            aucs = [fold.figures["mean_auc"].value for fold in pooled.folds]
            found = " | ".join(
                FIGURES[each].describe(pooled.summary.figures[each]) for each in POOLED
            )
            print(f"| {architecture} | {seed} | {spread(aucs)} | {found} |", flush=True)
    print(f"| linear | | {spread(linear_aucs(name))} {'| ' * len(POOLED)}|")


if __name__ == "__main__":
    main()
