"""No network with random habits is read wrongly, and most are read.

To see one: PYTHONPATH=tests python -m support.random_networks SEED 1
"""

from dataclasses import replace

import pytest
import torch
from support.random_networks.checks import CHECKS, RIGHT, WRONG, images_for, judge
from support.random_networks.habits import CHOICES, Habits
from support.random_networks.network import build

import capsx

SEEDS = range(45)
#: Of the networks that have each part, the share in which it is read with no hint.
LEAST_SHARES = dict.fromkeys(CHECKS, 1.0) | {"scores": 0.88, "vote-map's sum": 0.95}


def test_no_part_is_wrong_and_no_fewer_are_read():
    verdicts = {seed: judge(Habits.draw(seed), seed) for seed in SEEDS}
    wrong = [
        f"seed {seed}, {part}: {why}"
        for seed, parts in verdicts.items()
        for part, (outcome, why) in parts.items()
        if outcome == WRONG
    ]
    assert not wrong, "\n".join(wrong)
    for part in CHECKS:
        outcomes = [parts[part].outcome for parts in verdicts.values() if part in parts]
        assert outcomes.count(RIGHT) / len(outcomes) >= LEAST_SHARES[part], part


def test_the_seeds_draw_every_habit():
    drawn = [Habits.draw(seed) for seed in SEEDS]
    for name, choices in CHOICES.items():
        assert {getattr(habits, name) for habits in drawn} == set(choices)


@pytest.mark.parametrize(
    "part", ["scores", "class capsules", "primary capsules", "couplings", "vote-map's sum"]
)
def test_a_check_tells_a_network_from_its_mirror_image(part):
    plain = replace(Habits.draw(0), **{name: choices[0] for name, choices in CHOICES.items()})
    network = build(replace(plain, last_squash=True), 0)
    images = images_for(network, 0)
    model = capsx.wrap(network, images[:2], verbose=False)
    for seen, outcome in [(images, RIGHT), (images.flip(-1), WRONG)]:
        with torch.no_grad():
            network(seen)
        assert CHECKS[part](model, network, images).outcome == outcome


@pytest.mark.parametrize("seed", [1449, 1606])
def test_two_unsquashed_heads_give_their_last_rounds_capsules(seed):
    habits = Habits.draw(seed)
    assert habits.heads != "one"
    assert not habits.last_squash
    assert judge(habits, seed)["class capsules"].outcome == RIGHT
