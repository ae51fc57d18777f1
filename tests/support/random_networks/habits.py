"""The ways in which people write capsule networks, and a random choice among them."""

import random
from dataclasses import asdict, dataclass

#: Each habit is drawn on its own. What is listed twice is drawn twice as often.
CHOICES = {
    "image": ["whole", "whole", "centre crop", "corner crop", "pad", "mirror", "upside down"],
    "layout": [
        "by type",
        "by position",
        "types last in the channels",
        "dimensions first",
        "a convolution per dimension",
        "a convolution per type",
        "a linear layer on channels last",
    ],
    "norm": ["squash", "by norm", "by normalize", "by exp", "by rsqrt", "layer norm", "none"],
    "votes": ["einsum", "matmul", "multiply and sum", "classes first", "shared linear"],
    "earlier": ["none", "none", "none", "dense", "convolutional"],
    "routing": [
        "dynamic",
        "in place",
        "softmax by hand",
        "over children",
        "sigmoid",
        "self",
        "self without votes",
        "em",
    ],
    "heads": ["one", "one", "one", "one", "two", "two on different grids"],
    "join": ["mean", "stacked mean", "sum", "maximum"],
    "background": [False, False, False, True],
    "returns": [
        "scores",
        "capsules",
        "softmax",
        "log softmax",
        "capsules and scores",
        "a dict with the prediction",
        "reconstruction and scores",
    ],
}


@dataclass(frozen=True)
class Habits:
    image: str
    layout: str
    norm: str
    votes: str
    earlier: str
    routing: str
    heads: str
    join: str
    background: bool
    returns: str
    rows: int
    columns: int
    types: int
    dimensions: int
    classes: int
    class_dimensions: int
    last_squash: bool  #: without it, class capsules may be longer than 1

    @classmethod
    def draw(cls, seed):
        chance = random.Random(seed)
        habits = {name: chance.choice(choices) for name, choices in CHOICES.items()}
        if chance.random() < 0.4:  # sizes that coincide, so that no axis is known by its length
            rows, columns, *others = (chance.choice([4, 4, 5]) for _ in range(6))
        else:
            rows, columns = chance.choice([(4, 4), (5, 5), (4, 5)])
            others = [chance.choice(sizes) for sizes in ([1, 2, 3], [6, 8], [3, 7], [9, 12])]
        return cls(*habits.values(), rows, columns, *others, last_squash=chance.random() < 0.85)

    @property
    def scores_are_lengths(self):
        return self.routing not in ("self", "self without votes", "em")

    @property
    def has_two_primary_layers(self):
        """One type with no norm, read by a convolution, is also just a feature map.

        `wrap` may then offer the convolutional layer's parents, if it names the hint for the other.
        """
        return (self.types, self.norm, self.earlier) == (1, "none", "convolutional")

    def __str__(self):
        shown = asdict(self)
        if self.heads == "one":
            del shown["join"]
        return ", ".join(f"{name}={value!r}" for name, value in shown.items())
