"""The routing, viewpoint and reconstruction sections, through `capsx.inspect`."""

import gc
import json

import numpy as np
import pytest
import torch
from support import foreign
from support.analysis_runs import count_each_image_alone, measured
from support.helpers import SMALL, noise, save_image
from torch import nn

import capsx
from capsx.api.fold_models import FoldModels
from capsx.core import Architecture, ArrayDataset, Dataset, Routed, Router, Trace
from capsx.plugins.analyses.routing.analysis import RoutingAnalysis
from capsx.plugins.analyses.routing.layers import reading
from capsx.plugins.analyses.routing.tree_figures import drawn_capsules
from capsx.toolkit import DenseVotes, RoutingTally, squash

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
QUICK = {"robustness": False, "capsule_types": False, "duplicates": False, "viewpoint_images": 0}
CLASSES = 4


class ToBrightest(Router):
    """Sends every child to the parent whose votes are longest."""

    def __init__(self, couple=None):
        super().__init__()
        self.couple = couple

    def forward(self, votes):
        logits = 1000 * votes.dense().norm(dim=-1)
        couplings = self.couple(logits) if self.couple else votes.normalise(logits)
        # With uniform couplings every parent is as long as every other.
        poses = squash(couplings.sum(dim=-1, keepdim=True).expand(-1, -1, 3))
        return Routed(poses, poses.norm(dim=-1), couplings)


class Stripes(Architecture):
    """Class j is a bright row j. Of its 20 children, 5 are dead and 10 saturated."""

    def __init__(self, couple=None, classes=CLASSES):
        super().__init__((1, classes, 8), classes)
        self.router = ToBrightest(couple)
        self.lengths = nn.Parameter(torch.tensor([0.0] * 5 + [0.5] * 5 + [0.95] * 10))

    def trace(self, images, frozen=False):
        votes = images[:, 0].mean(dim=-1)[..., None, None].expand(-1, -1, 20, 3)
        routed = self.router(DenseVotes(votes, self.lengths.expand(len(images), -1)))
        return Trace(routed.activations, capsules=routed.poses)


def stripes(count, classes=CLASSES, names=None):
    labels = torch.arange(count) % classes
    images = torch.eye(classes)[labels][:, None, :, None].expand(-1, -1, -1, 8)
    return ArrayDataset(images, labels, names or [str(index) for index in range(classes)])


def stored(folder):
    return json.loads((folder / "inspect.json").read_text(), parse_constant=pytest.fail)


def test_one_hot_couplings_that_follow_the_image_score_one(tmp_path, monkeypatch):
    count_each_image_alone(monkeypatch)
    found = capsx.inspect(Stripes(), stripes(100), tmp_path, **QUICK)
    [layer] = stored(tmp_path)["routing"]
    figures = [layer[name] for name in ("tree_score", "dynamics", "dead", "saturated")]
    assert figures == pytest.approx([1, 1, 0.25, 0.5], abs=1e-6)
    ablation = found.ablation
    assert (ablation.with_routing.value, ablation.without_routing.value) == (1, 0.25)
    assert (ablation.gain.value, ablation.changed.value) == (0.75, 0.75)
    assert stored(tmp_path)["routing_conclusion"]["verdict"] == "relied-on"
    assert "a parse tree, which changes with the image" in (tmp_path / "report.html").read_text()


def test_uniform_scores_zero(digits):
    model = capsx.build("dr", (1, 28, 28), 10, router="uniform", seed=0, **SMALL)
    found = capsx.inspect(model, digits, **QUICK)
    [layer] = found.routing
    assert (layer.tree_score, layer.dynamics) == pytest.approx((0, 0), abs=1e-6)
    assert (found.ablation.changed_images, found.routing_conclusion.verdict) == (0, "uniform")


def test_the_command_gives_the_figures_of_one_whole_batch(cli, checkpoint, model, digits, tmp_path):
    options = ("--no-duplicates", "--viewpoint-images", 40, "--tree-image", 70, "--out", tmp_path)
    result, found = cli("inspect", checkpoint, *options), stored(tmp_path)
    images, labels = digits.batch(range(len(digits)))
    with torch.no_grad():
        trace, tally = model.eval().trace(images, routing=True), RoutingTally()
        unrouted = model.scores_without_routing(images).argmax(dim=1)
        errors = (model.decode(trace.capsules, labels) - images).square().mean(dim=(1, 2, 3))
    tally.add(trace.routing[0])
    for name, value in vars(tally.figures()).items():
        assert found["routing"][0][name] == pytest.approx(value, abs=1e-5)
    assert found["ablation"]["changed_images"] == (unrouted != trace.scores.argmax(dim=1)).sum()
    accuracy = float((unrouted == labels).float().mean())
    assert found["ablation"]["without_routing"]["value"] == pytest.approx(accuracy)
    assert f"Accuracy without routing: {accuracy:.1%}" in result.out

    decoded = found["reconstructions"]
    assert [each["index"] for each in decoded["worst"]] == errors.topk(12).indices.tolist()
    assert decoded["mean_error"] == pytest.approx(float(errors.mean()), rel=1e-4)
    mean_image_error = float((images - images.mean(dim=0)).square().mean())
    assert decoded["mean_image_error"] == pytest.approx(mean_image_error, rel=1e-4)
    page = (tmp_path / "report.html").read_text()
    assert f"sample of 40 of the {len(digits)} images" in page and "One image: image 70." in page


def test_the_trees_are_those_of_the_image_and_of_its_class(model):
    data = capsx.dataset("digits", split="test", limit=150)
    index = int(data.source_indices[100])
    trees = capsx.inspect(model, data, tree_image=index, **QUICK).parse_trees
    images, labels = data.batch(range(len(data)))
    [layer] = model.eval().trace(images, routing=True).routing
    assert (trees.image.index, trees.into_classes) == (index, [0])
    for tree, rows in ((trees.of_image, [100]), (trees.of_class, labels == labels[100])):
        [mean] = tree.layers
        assert torch.allclose(mean.couplings[0], layer.couplings[rows].mean(dim=0), atol=1e-5)
        assert torch.allclose(tree.picture, images[rows].mean(dim=0), atol=1e-5)
    children, _ = drawn_capsules(trees.of_image.layers, trees.label)
    assert set(children.tolist()) == set(layer.children.activations[100].topk(16).indices.tolist())


def test_three_layers_are_drawn_as_one_tree(tmp_path):
    options = {"channels": 4, "types": 2, "conv1_types": 2, "conv2_types": 2}
    model = capsx.build("em", (1, 28, 28), 10, seed=0, **options)
    found = capsx.inspect(model, capsx.dataset("digits", limit=10), tmp_path, **QUICK)
    names = [layer["name"] for layer in stored(tmp_path)["routing"]]
    assert names == ["primary to conv1", "conv1 to conv2", "conv2 to classes"]
    assert (found.parse_trees.chains, found.parse_trees.into_classes) == ([[0, 1, 2]], [2])
    assert "a decoder" in found.not_measured["reconstructions"]


def test_the_labelled_class_is_drawn_among_hundreds_with_awkward_names(tmp_path):
    names = [f"<script>$x_{index}$ " + "long" * 40 for index in range(200)]
    data = stripes(200, 200, names)
    data.labels = data.labels.roll(50)  # so that the labelled class is among the least active
    model = Stripes(classes=200)
    trees = capsx.inspect(model, data, tmp_path, tree_image=3, **QUICK).parse_trees
    _, parents = drawn_capsules(trees.of_image.layers, trees.label)
    assert len(parents) == 10 and {3, 153} <= set(parents.tolist())
    assert "<script>" not in (tmp_path / "report.html").read_text()


def test_folds_are_tallied_apart():
    """Each fold routes all its images alike, and unlike the other. Pooled, dynamics would be 1."""

    def always(parent):
        return lambda logits: torch.eye(2)[parent][None, :, None].expand_as(logits)

    models = [Stripes(always(0), classes=2), Stripes(always(1), classes=2)]
    models[1].lengths.data = models[1].lengths.data.flip(0).clamp(max=0.5)
    found = measured(
        RoutingAnalysis(35), FoldModels(models, np.array([0] * 30 + [1] * 10)), stripes(40, 2)
    )
    [layer] = found.routing
    figures = layer.tree_score, layer.dynamics, layer.dead, layer.saturated
    assert figures == pytest.approx((1, 0, 0.25, 0.375))
    assert [fold.images for fold in layer.folds] == [30, 10]
    assert "too few" in reading(layer, "dynamics")
    assert (found.parse_trees.fold, found.parse_trees.of_class.images) == (2, 5)
    assert found.parse_trees.of_class.layers[0].couplings[0, 0].tolist() == [0, 1]


def test_couplings_that_cannot_be_switched_off_get_a_reason(tmp_path, monkeypatch):
    count_each_image_alone(monkeypatch)
    model = Stripes(lambda logits: logits.softmax(dim=1))
    found = capsx.inspect(model, stripes(40), tmp_path, **QUICK)
    assert (found.ablation, found.routing_conclusion.verdict) == (None, "not-tested")
    assert found.routing[0].tree_score == pytest.approx(1)
    assert "do not come from Votes.normalise" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("couple", [torch.sigmoid, lambda logits: logits / 1000 - 0.1])
def test_couplings_that_are_not_shares_get_no_tree_score(couple, tmp_path):
    capsx.inspect(Stripes(couple), stripes(40), tmp_path, **QUICK)
    [layer] = stored(tmp_path)["routing"]
    assert (layer["tree_score"], layer["dynamics"], layer["dead"]) == (None, None, 0.25)
    assert "not shares that sum to 1" in (tmp_path / "report.html").read_text()


def test_layers_that_change_with_the_batch_get_a_reason():
    class Fickle(Stripes):
        def trace(self, images, frozen=False):
            if len(images) > 1:
                super().trace(images)
            return super().trace(images)

    found = capsx.inspect(Fickle(), stripes(8), **QUICK)
    assert found.routing == [] and "from one batch to another" in found.routing_conclusion.text


def test_a_wrapped_model_gives_its_own_couplings_figures(tmp_path):
    module = foreign.make("Base")
    images = noise(8, 1, foreign.SIDE, foreign.SIDE) ** 3
    data = ArrayDataset(images, torch.arange(8) % foreign.J, "abcdef")
    found = capsx.inspect(
        capsx.wrap(module, example=foreign.IMAGES), data, tmp_path, duplicates=False
    )

    couplings = []
    module.couple = lambda logits: couplings.append(logits.softmax(dim=2)) or couplings[-1]
    predicted = module(images).argmax(dim=1)
    entropy = torch.distributions.Categorical(couplings[-1].detach()).entropy()
    tree_score = 1 - float(entropy.mean()) / np.log(foreign.J)
    assert found.routing[0].tree_score == pytest.approx(tree_score, abs=1e-4)
    module.couple = lambda logits: torch.full_like(logits, 1 / foreign.J)
    assert found.ablation.changed_images == (module(images).argmax(dim=1) != predicted).sum()
    assert found.parse_trees.into_classes == [0]


def test_one_image_is_not_read(tmp_path):
    found = capsx.inspect(Stripes(), stripes(1), tmp_path, duplicates=False)
    assert (found.routing[0].dynamics, found.routing_conclusion.verdict) == (None, "too-few-images")
    page = (tmp_path / "report.html").read_text()
    assert "too few for a reading" in page and "to judge the effect of viewpoint" in page


def test_an_untrained_model_is_not_judged(tmp_path):
    model = capsx.build("dr", (1, 28, 28), 10, seed=0, **SMALL)
    data = capsx.dataset("digits", limit=60)
    found = capsx.inspect(model, data, tmp_path, duplicates=False)
    assert found.routing_conclusion.verdict in ("uniform", "not-learnt")
    page = (tmp_path / "report.html").read_text()
    assert "viewpoint cannot be judged" in page and "no better than the mean image" in page


def test_a_model_with_no_routing_gets_a_reason_and_the_viewpoint_test(tmp_path):
    class Plain(Architecture):
        provides = frozenset()

        def trace(self, images, frozen=False):
            return Trace(images[:, 0].mean(dim=-1))

    model = Plain((1, CLASSES, 8), CLASSES)
    found = capsx.inspect(model, stripes(40), tmp_path, duplicates=False)
    assert (stored(tmp_path)["routing"], found.ablation) == ([], None)
    assert model.why_not("routing") in found.routing_conclusion.text
    assert (found.viewpoint.accuracy.value, found.viewpoint.mean_correlation) == (1, None)


def test_the_worst_reconstruction_is_named_by_its_file(tmp_path):
    for number in range(6):
        picture = (
            torch.ones(1, 28, 28) if number == 4 else 0.4 + 0.2 * noise(1, 28, 28, seed=number)
        )
        save_image(tmp_path / "scans" / "ab"[number % 2] / f"a&b{number}.png", picture)
    model = capsx.build("dr", (1, 28, 28), 2, seed=0, **SMALL)
    model.decoder = nn.Sequential(
        nn.Flatten(), nn.Linear(12, 784), nn.Sigmoid(), nn.Unflatten(1, (1, 28, 28))
    )
    capsx.inspect(model, capsx.dataset(tmp_path / "scans"), tmp_path / "out", **QUICK)
    assert stored(tmp_path / "out")["reconstructions"]["worst"][0]["path"].endswith("a&b4.png")
    assert "(a&amp;b4.png)" in (tmp_path / "out" / "report.html").read_text()


def test_the_sections_can_be_left_out(cli, checkpoint, tmp_path):
    result = cli("inspect", checkpoint, "--no-routing", "--limit", 20, "--out", tmp_path)
    found = stored(tmp_path)
    assert [found[key] for key in ("routing", "ablation", "viewpoint")] == [None] * 3
    assert "routing" not in result.out.replace(str(tmp_path), "").lower()
    assert 'id="routing"' not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    "options", [{"tree_image": 8}, {"tree_image": True}, {"viewpoint_images": -1}]
)
def test_bad_options_are_named(options):
    with pytest.raises(capsx.CapsxError, match=next(iter(options))):
        capsx.inspect(Stripes(), stripes(8), **options)


class Watched(Dataset):
    """Makes its images on demand, and notes how many bytes of tensors are alive at the last."""

    classes = tuple("0123456789")

    def __init__(self, count):
        self.labels, self.most_bytes = torch.arange(count) % 10, 0

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        if index == len(self) - 1:
            gc.collect()
            tensors = (each for each in gc.get_objects() if type(each) is torch.Tensor)
            storages = [each.untyped_storage() for each in tensors if torch._C._has_storage(each)]
            alive = sum({id(each): each.nbytes() for each in storages}.values())
            self.most_bytes = max(self.most_bytes, alive)
        return noise(1, 28, 28, seed=index), int(self.labels[index])


def test_memory_does_not_grow_with_the_data(model, monkeypatch):
    count_each_image_alone(monkeypatch)  # the search for copies keeps a thumbnail of each
    small, large = Watched(128), Watched(640)
    for data in (small, large):
        capsx.inspect(model, data, duplicates=False, viewpoint_images=10, evidence=False)
    # Evidence keeps the features of a sample, whose size is bounded, but above these.
    # An image's label, scores and class capsule may stay, but not its 108 lengths or its pixels.
    assert small.most_bytes > 0
    assert (large.most_bytes - small.most_bytes) / (len(large) - len(small)) < 300
