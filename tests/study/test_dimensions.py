import json

import numpy as np
import pytest
import torch
from einops import rearrange
from support import foreign
from support.analysis_runs import measured, text_of
from support.helpers import close, noise

import capsx
from capsx.api.fold_models import FoldModels
from capsx.core import Architecture, ArrayDataset, NotApplicable, Trace
from capsx.data.splits.splitter import Part
from capsx.data.views import View
from capsx.plugins.analyses.dimensions.analysis import DimensionsAnalysis
from capsx.plugins.analyses.dimensions.ends import at_equal_confidence

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")


class Known(Architecture):
    """The first pixel is the capsule's length, and the second turns it from axis 1 to axis 2."""

    def __init__(self, classes=2, turn=0.4):
        super().__init__((1, 8, 8), classes)
        self.turn, self.images_seen = turn, 0

    def trace(self, images, frozen=False):
        self.images_seen += len(images)
        length, angle = images[:, 0, 0, 0], np.pi / 4 + self.turn * (images[:, 0, 0, 1] - 0.5)
        capsule = length[:, None] * torch.stack([0 * angle, angle.cos(), angle.sin()], dim=1)
        capsules = capsule[:, None].expand(-1, self.num_classes, -1)
        return Trace(capsules.norm(dim=-1), capsules=capsules)


class Written(torch.nn.Module):
    """A decoder that writes each class's capsule into a row of the image."""

    def forward(self, capsules):
        images = torch.zeros(len(capsules), 1, 8, 8)
        images[:, 0, : capsules.shape[1], :3] = capsules
        return images


def data_of(labels, units=None, names=None):
    labels = torch.as_tensor(labels)
    images = noise(len(labels), 1, 8, 8)
    images[:, 0, 0, 0] = 0.4 + 0.55 * images[:, 0, 0, 0]
    data = ArrayDataset(images, labels, names or [f"c{n}" for n in range(labels.max() + 1)])
    units = np.arange(len(data)) if units is None else np.asarray(units)
    return Part(data, np.ones(len(data), dtype=bool), units)


def measure(models, data, batch_size=64, **options):
    return measured(DimensionsAnalysis(**options), models, data, batch_size=batch_size)


def page(found):
    return text_of(DimensionsAnalysis(), found)


def indices(end):
    return [image.index for image in end]


def check_against_sorting(found, capsules, scores, given):
    """`given` are the indices of the class's images, which are all independent."""
    capsules, scores = capsules.detach().double().numpy(), scores.detach().double().numpy()
    lengths = np.linalg.norm(capsules, axis=1)
    confidence = [lengths] if np.allclose(lengths, scores, atol=1e-5) else [lengths, scores]
    design = np.column_stack([np.ones(len(given)), *confidence])
    left = capsules - design @ np.linalg.pinv(design) @ capsules
    count = min(4, len(given) // 3)
    assert found.dimensions
    for each in found.dimensions:
        order = np.asarray(given)[left[:, each.number].argsort()].tolist()
        assert (indices(each.low), indices(each.high)) == (order[:count], order[::-1][:count])
        assert each.deviation == pytest.approx(left[:, each.number].std(), rel=1e-2)
    deviations = [each.deviation for each in found.dimensions]
    assert deviations == sorted(deviations, reverse=True)
    close(found.confidence_share, 1 - left.var(axis=0).sum() / capsules.var(axis=0).sum(), 1e-3)
    squares = np.linalg.svd(left, compute_uv=False) ** 2
    close(found.main_share, squares[0] / squares.sum(), 1e-3)


def test_the_ends_show_the_known_property_and_not_the_confidence():
    model, data = Known(), data_of([0] * 200, names="ab")
    images, _ = data.batch(range(200))
    lengths, turns = images[:, 0, 0, 0], images[:, 0, 0, 1]
    raw_order = model.trace(images).capsules[:, 0, 2].argsort()
    assert lengths[raw_order[-4:]].mean() - lengths[raw_order[:4]].mean() > 0.45

    found = measure(model, data)
    falling, rising = sorted(found.classes[0].dimensions, key=lambda each: each.number)
    assert (falling.number, rising.number) == (1, 2)
    assert turns[indices(rising.low) + indices(falling.high)].max() < 0.15
    assert turns[indices(rising.high) + indices(falling.low)].min() > 0.85
    assert abs(lengths[indices(rising.high)].mean() - lengths[indices(rising.low)].mean()) < 0.15
    assert "mostly show one property" in page(found)


def test_a_capsule_that_only_grows_has_nothing_to_draw():
    found = measure(Known(turn=0), data_of([0, 1] * 20))
    assert [each.dimensions for each in found.classes] == [[], []]
    assert not DimensionsAnalysis().figures(found) and "nothing to draw" in page(found)


@pytest.mark.parametrize("kind", ["dr", "em", "wrapped"])
def test_the_ends_are_those_of_a_full_sort_under_the_given_indices(kind):
    if kind == "wrapped":
        model = capsx.wrap(foreign.make("ByPosition"), foreign.IMAGES)
    else:
        options = {"channels": 4, "types": 2} if kind == "dr" else {}
        model = capsx.build(kind, (1, 28, 28), 2, seed=0, **options).eval()
    images = noise(30, *model.input_shape) ** (1 + 4 * noise(30, 1, 1, 1))
    whole = ArrayDataset(images, torch.arange(30) % 2, model.classes)
    found = measure(model, View(whole, torch.arange(10, 30)), batch_size=7, classes=1)
    given = list(range(11, 30, 2))
    trace = model.trace(images[given])
    (only,) = found.classes
    check_against_sorting(only, trace.capsules[:, 1], trace.scores[:, 1], given)
    first = only.pictures[0]
    assert torch.equal(first.high, images[indices(first.dimension.high)])
    assert (first.decoded is None) == ("decoder" not in model.capabilities)


def test_the_sweep_changes_one_dimension_of_a_real_capsule_within_the_real_range():
    model, data = Known(), data_of([0, 1] * 20)
    model.decoder = Written()
    found = measure(model, data, batch_size=3).classes[1]
    assert model.images_seen == 40
    capsules = model.trace(data.batch(range(40))[0]).capsules[:, 1]
    own = capsules[1::2]
    assert found.typical == 1 + 2 * (own - own.mean(dim=0)).norm(dim=1).argmin()
    for row in found.pictures:
        each, expected = row.dimension, torch.zeros(8, 1, 8, 8)
        expected[:, 0, 1, :3] = capsules[found.typical]
        expected[:, 0, 1, each.number] = torch.linspace(each.low[0].value, each.high[0].value, 8)
        close(row.decoded, expected)
        assert own[:, each.number].min() <= each.sweep[0] < each.sweep[1]
        assert each.sweep[1] <= own[:, each.number].max()


def test_the_figure_runs_from_the_lowest_image_to_the_highest():
    model, data = Known(), data_of([0] * 9, names=["<b>$x$", "b"])
    model.decoder = Written()
    found = measure(model, data, dimensions=1)
    (figure,) = DimensionsAnalysis().figures(found).values()
    strips = np.concatenate([axes.images[0].get_array() for axes in figure.axes], axis=1)
    drawn = rearrange(torch.tensor(strips), "h (n w) -> n 1 h w", w=10)[..., 1:-1]
    (row,) = found.classes[0].pictures
    rising = sorted(row.dimension.low + row.dimension.high, key=lambda image: image.value)
    close(drawn[[0, 1, 2, 5, 6, 7]], data.batch(indices(rising))[0])
    close(drawn[8:], row.decoded)
    captions = [text.get_text() for axes in figure.axes for text in axes.texts if text.get_text()]
    assert captions == [f"{image.score:.2f}" for image in rising]
    assert "<b>" not in DimensionsAnalysis().section(found).html


def test_copies_neither_fill_an_end_nor_sway_the_fit():
    capsules, scores = noise(20, 5).double().numpy(), noise(20, seed=1).double().numpy()
    alone = at_equal_confidence(capsules, scores, np.arange(20))
    rows = np.array([*range(20), *[alone.ends(0)[1][0]] * 30])
    copied = at_equal_confidence(capsules[rows], scores[rows], rows)
    close(copied.values[:20], alone.values)
    assert [rows[end].tolist() for end in copied.ends(0)] == list(alone.ends(0))


def test_folds_show_the_first_on_its_own_images():
    models, data = [Known(), Known(turn=-0.4)], data_of([0] * 30, names="ab")
    found = measure(FoldModels(models, np.array([1, 0] * 15)), data)
    assert [model.images_seen for model in models] == [15, 0]
    trace = models[0].trace(data.batch(range(1, 30, 2))[0])
    check_against_sorting(
        found.classes[0], trace.capsules[:, 0], trace.scores[:, 0], range(1, 30, 2)
    )
    assert "only fold 1 is used" in page(found)


def test_of_many_classes_only_the_largest_are_passed_and_the_rest_are_named():
    sizes = torch.tensor([3] + [4] * 189 + [5] * 10)
    model, data = Known(200), data_of(torch.arange(200).repeat_interleave(sizes))
    found = measure(model, data, dimensions=1)
    assert [each.label for each in found.classes] == list(range(190, 200))
    assert (model.images_seen, found.too_small, len(found.not_chosen)) == (50, ["c0"], 189)
    assert all((len(each.pictures), len(each.dimensions)) == (1, 2) for each in found.classes)
    assert "'c5' and 184 more" in page(found) and "only the 1 dimension " in page(found)
    chosen = measure(model, data, classes=["c7", 0, 3, "c3"])
    assert ([each.label for each in chosen.classes], chosen.too_small) == ([7, 3], ["c0"])


def test_a_class_of_few_patients_is_too_small():
    found = measure(Known(), data_of([0, 1] * 12, units=np.arange(24) % 6))
    assert (found.classes, found.too_small) == ([], ["c0", "c1"])


def test_inspect_runs_it_unasked_and_says_why_not(model, digits, tmp_path):
    quick = {"routing": False, "robustness": False, "capsule_types": False, "duplicates": False}
    data = View(digits, (digits.labels == 3).nonzero()[:4, 0])
    capsx.inspect(model, data, tmp_path, **quick)
    (stored,) = json.loads((tmp_path / "inspect.json").read_text())["dimensions"]["classes"]
    assert stored["name"] == "3" and stored["typical"] in data.source_indices
    plain = capsx.build("cnn", (1, 28, 28), 10, preset="tiny", seed=0)
    reasons = capsx.inspect(plain, data, analyses="dimensions").not_measured
    assert reasons["dimensions"] == plain.why_not("class-capsules")


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda capsules: None, NotApplicable, "has none"),
        (lambda capsules: capsules[..., 1:2], NotApplicable, "one dimension"),
        (lambda capsules: capsules / 0, capsx.CapsxError, "NaN"),
    ],
)
def test_unusable_capsules_are_named(change, error, words):
    class Changed(Known):
        def trace(self, images, frozen=False):
            trace = super().trace(images)
            return Trace(trace.scores, capsules=change(trace.capsules))

    with pytest.raises(error, match=words):
        measure(Changed(), data_of([0, 1] * 4))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("classes=cat", "cat"),
        ("classes:=[]", "1 to 48 classes"),
        ("dimensions=0", "from 1 to 64"),
        ("dimensions=33", "320 rows"),
    ],
)
def test_bad_options_are_refused(model, digits, options, words):
    with pytest.raises(capsx.CapsxError, match=words):
        capsx.inspect(model, View(digits, torch.arange(8)), analyses=f"dimensions:{options}")
