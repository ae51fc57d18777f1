from dataclasses import replace

import numpy as np
import pytest
import torch

from capsx.plugins.analyses.routing.ablation import compare_predictions
from capsx.plugins.analyses.routing.conclusion import conclude
from capsx.plugins.analyses.routing.layers import LayerFigures
from capsx.stats.classification import why_not_learnt

LAYER = LayerFigures("a to b", 0.3, 0.3, 0, 0, 1000, 1000, 8, 2, True, False)


def conclusion(labels, routed, unrouted, layer=LAYER):
    predicted = np.stack([routed, unrouted])
    ablation = compare_predictions(
        predicted, predicted == labels, np.eye(2, dtype=bool)[labels], "ab", np.arange(len(labels))
    )
    doubt = why_not_learnt(torch.eye(2)[routed], torch.tensor(labels))
    return conclude([replace(layer, images=len(labels), units=len(labels))], ablation, doubt, "")


def wrong_on(labels, start, stop):
    predicted = labels.copy()
    predicted[start:stop] = 1 - predicted[start:stop]
    return predicted


@pytest.mark.parametrize(
    ("count", "wrong_with", "wrong_without", "verdict"),
    [
        (1000, (0, 10), (0, 60), "relied-on"),
        (1000, (0, 60), (0, 10), "harmful"),
        (1000, (0, 10), (0, 18), "little"),
        (1000, (0, 50), (50, 102), "not-shown"),
        (60, (0, 0), (0, 0), "not-shown"),  # no change in 60 images is not proof of few changes
        (29, (0, 0), (0, 29), "too-few-images"),
        (1000, (0, 490), (0, 900), "not-learnt"),
    ],
)
def test_each_step_of_the_rule(count, wrong_with, wrong_without, verdict):
    labels = np.arange(count) % 2
    routed, unrouted = wrong_on(labels, *wrong_with), wrong_on(labels, *wrong_without)
    assert conclusion(labels, routed, unrouted).verdict == verdict


def test_losing_a_rare_class_is_not_little():
    labels = (np.arange(3000) < 20).astype(int)
    assert conclusion(labels, labels, wrong_on(labels, 0, 20)).verdict == "relied-on"
    assert conclusion(labels, labels, wrong_on(labels, 20, 40)).verdict == "little"


def test_a_collapsed_model_or_one_class_is_not_judged():
    labels, zeros = (np.arange(200) < 10).astype(int), np.zeros(200, int)
    assert "every image the same class" in conclusion(labels, zeros, 1 - zeros).text
    assert "of one class" in conclusion(zeros, labels, 1 - zeros).text


@pytest.mark.parametrize(
    ("tree_score", "dynamics", "words"),
    [(0.05, 0.3, "close to uniform"), (0.3, 0.3, "fall short"), (0.9, 0.05, "the same one")],
)
def test_a_fixed_or_faint_tree_is_not_called_a_parse_tree(tree_score, dynamics, words):
    labels, layer = np.arange(40) % 2, replace(LAYER, tree_score=tree_score, dynamics=dynamics)
    assert words in conclusion(labels, labels, labels, layer).text
