"""The shift test, as `explain(check=True)`, as a metric, and in what the command writes."""

import numpy as np
import pytest
import torch
from matplotlib.colors import to_rgb
from matplotlib.text import Text
from support.helpers import close, noise, save_image

import capsx
from capsx.core import Architecture, Explainer, Trace


class Scored(Architecture):
    """Scores images by a formula, and keeps those that it is shown."""

    def __init__(self, formula, shape=(1, 20, 20)):
        super().__init__(shape, 3)
        self.formula, self.shown = formula, []

    def trace(self, images, frozen=False):
        self.shown += images.detach()
        return Trace(self.formula(images))


class Given(Explainer):
    def __init__(self, raw):
        self.raw = raw

    def attribute(self, model, batch):
        return self.raw.expand(len(batch.images), -1, -1)


def against_fixed_rivals(score):
    return torch.stack([score, torch.full_like(score, 0.1), torch.full_like(score, 0.2)], dim=1)


def reads_patch(images):
    return against_fixed_rivals(images[:, 0, 2:6, 3:8].mean(dim=(1, 2)))


def patch(top=2, left=3, height=4, width=5):
    raw = torch.zeros(20, 20)
    raw[top : top + height, left : left + width] = 1
    return raw


def checked(formula, images, raw):
    return capsx.explain(Scored(formula, images.shape[1:]), images, Given(raw), 0, check=True)


IMAGES = 0.5 + noise(12, 1, 20, 20) / 2


@pytest.mark.parametrize("seed", range(3))
def test_both_forms_follow_the_formula_on_one_shape_moved_far_enough(seed):
    weights, image = noise(3 * 20 * 30, 3) - 0.5, 0.5 + noise(1, 3, 20, 30) / 2
    raw = noise(20, 30, seed=seed + 1)
    model = Scored(lambda images: images.flatten(1) @ weights, (3, 20, 30))
    model.baseline[:] = 0.25
    result = capsx.explain(model, image, Given(raw), 1, check=True, seed=seed)
    assert len(model.shown) == 1 + 21

    hidden = torch.stack(model.shown[-20:])
    shape = raw >= raw.flatten().topk(30).values[-1]
    moves = []
    for each in hidden:
        (move,) = [
            (down, across)
            for down in range(-10, 10)
            for across in range(-15, 15)
            if each.equal(image[0].masked_fill(shape.roll((down, across), (0, 1)), 0.25))
        ]
        moves.append(move)
    assert moves[0] == (0, 0) and len(set(moves)) == 20
    assert all(abs(down) >= 2 or abs(across) >= 3 for down, across in moves[1:])

    true, *moved = [own - max(a, b) for a, own, b in (hidden.flatten(1) @ weights).tolist()]
    close(result.p_values, [(1 + sum(margin <= true for margin in moved)) / 20])
    close(capsx.evaluate(model, image, result, "shift-test", seed=seed), [np.mean(moved) - true])


def test_only_a_map_on_the_evidence_passes():
    right, wrong = (checked(reads_patch, IMAGES, raw) for raw in (patch(), patch(12, 12)))
    assert right.passed.all() and not wrong.passed.any()
    close(right.p_values, torch.full((12,), 0.05))
    unchecked = capsx.explain(Scored(reads_patch), IMAGES, Given(patch()))
    assert unchecked.passed is None and unchecked.p_values is None


@pytest.mark.parametrize("size", [(20, 20), (6, 6), (3, 3), (1, 64)])
def test_one_in_twenty_pass_where_the_evidence_is_anywhere(size):
    """Near places act alike here, so moves that avoid only the true place would pass too many."""
    places = torch.cartesian_prod(*map(torch.arange, size))
    gaps = ((places - places[:, None]) / torch.tensor(size)).abs()
    nearness = (-8 * gaps.minimum(1 - gaps).norm(dim=2)).exp()

    def reads_near_its_place(images):
        place = images[:, 1].amax(dim=(1, 2)) * len(places)  # which hiding leaves readable
        return against_fixed_rivals((nearness[place.long()] * images[:, 0].flatten(1)).sum(dim=1))

    images = 0.9 + noise(1000, 2, *size) / 10
    images[:, 1] = noise(1000, 1, 1, seed=1)
    passed = checked(reads_near_its_place, images, nearness[0].reshape(size)).passed
    assert 0.03 < passed.float().mean() < 0.07


def rounding_noise(images):
    return against_fixed_rivals(1 + 3e-6 * reads_patch(images)[:, 0])


def nan_unless_the_patch_is_hidden(images):
    scores = reads_patch(images)
    is_whole = (images > 0).flatten(1).all(dim=1)
    return scores.where((is_whole | (scores[:, 0] == 0))[:, None], torch.nan)


def dislikes_ink(images):
    return against_fixed_rivals(1 - images.mean(dim=(1, 2, 3)))


@pytest.mark.parametrize(
    ("formula", "images", "raw"),
    [
        (lambda images: against_fixed_rivals(images.new_ones(len(images))), IMAGES, patch()),
        (lambda images: (1e4 * reads_patch(images + 1)).softmax(dim=1), IMAGES, patch()),
        (rounding_noise, IMAGES, patch()),
        (nan_unless_the_patch_is_hidden, IMAGES, patch()),
        (dislikes_ink, IMAGES * (1 - patch()), patch()),
        (reads_patch, IMAGES, torch.ones(20, 20)),
        (reads_patch, IMAGES, patch() - 2),
    ],
    ids=["blind", "saturated", "rounding", "nan", "on the baseline", "constant", "all negative"],
)
def test_ties_and_blank_maps_never_pass(formula, images, raw):
    assert checked(formula, images, raw).p_values.tolist() == [1] * 12


def test_a_sparse_map_is_not_filled_up_from_the_first_rows():
    def reads_first_row(images):
        return against_fixed_rivals(images[:, 0, 0].mean(dim=1))

    images = 0.5 + noise(200, 1, 20, 20) / 2
    assert checked(reads_first_row, images, patch(10, 10, 1, 1)).passed.float().mean() < 0.1


def test_a_verdict_depends_on_the_seed_but_not_on_the_batch(model, digits):
    images = digits.batch(range(6))[0]

    def p_values(images, **options):
        return capsx.explain(model, images, "random", check=True, **options).p_values

    whole = p_values(images)
    assert whole.equal(p_values(images, batch_size=1))
    assert whole[3:].flip(0).equal(p_values(images[3:].flip(0), batch_size=7))
    assert not whole.equal(p_values(images, seed=1))


def test_each_map_has_its_own_verdict_under_it():
    images = torch.cat([IMAGES[:1], IMAGES[:1] * (1 - patch())])
    texts = checked(reads_patch, images, patch()).plot().findobj(Text)
    passed, failed = (text for text in texts if "p = " in text.get_text())
    assert (passed.get_text(), failed.get_text()) == ("passed, p = 0.05", "failed, p = 1.00")
    assert passed.get_position()[1] > failed.get_position()[1]
    red, green, _ = to_rgb(failed.get_color())
    assert red > 2 * green


def test_the_command_checks_unless_told_not_to(cli, checkpoint, model, images, tmp_path):
    files = [save_image(tmp_path / f"{row}.png", image) for row, image in enumerate(images)]
    methods = ("--method", "auto", "--method", "type-map", "--format", "svg")
    printed = cli("explain", checkpoint, *files, *methods, "--out", tmp_path / "a").out
    stored, expected = np.load(tmp_path / "a/maps.npz"), capsx.explain(model, files, check=True)
    assert stored["p_values/auto"].tolist() == expected.p_values.tolist()
    assert stored["passed/auto"].tolist() == expected.passed.tolist()
    assert f"{int(expected.passed.sum())} of 3 maps passed" in printed
    assert "Maps by type-map do not claim" in printed
    drawn = [path.read_text(encoding="utf-8") for path in sorted(tmp_path.glob("a/*.svg"))]
    assert [figure.count(", p = ") for figure in drawn] == [2, 2, 2, 6]
    assert all("Shift test" in figure for figure in drawn)

    printed = cli("explain", checkpoint, files[0], "--no-check", "--out", tmp_path / "b").out
    assert "passed" not in printed and "passed/auto" not in np.load(tmp_path / "b/maps.npz")
