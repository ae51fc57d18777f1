"""What a benchmark says of routers: the tree score, and the comparison with uniform."""

import json
import math
import shutil
import statistics
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import stats
from support.grids import TINY
from support.helpers import read_csv

import capsx
from capsx.core import ArrayDataset
from capsx.data.splits.sampling import subset
from capsx.runner.execute import measuring, preparation
from capsx.runner.report.terminal import summary
from capsx.runner.results.routing import AgainstUniform
from capsx.stats.intervals import Estimate
from capsx.stats.means import across_seeds_and_images

pytestmark = [
    pytest.mark.filterwarnings("ignore:The accuracy"),
    pytest.mark.filterwarnings("ignore:.*never predicts"),
    pytest.mark.usefixtures("no_figures"),
]
GRID = {
    "architectures": [TINY],
    "routers": ["self", "uniform"],
    "seeds": [0, 1],
    "explainers": "none",
    "train": {"epochs": 1, "lr": 0.01},
}


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    return capsx.benchmark(GRID, tmp_path_factory.mktemp("routers"))


@pytest.fixture
def folder(compared, tmp_path):
    return shutil.copytree(compared.out, tmp_path / "run")


@pytest.fixture
def tasks():
    ended = []
    note = capsx.hookimpl(lambda task: ended.append(task["kind"]))
    capsx.register("hook", "spy", SimpleNamespace(capsx_task_finished=note))
    return ended


@pytest.fixture
def few(digits):
    """With no splits, and with classes of unequal size."""
    kept = [i for i, label in enumerate(digits.labels) if label == 0 or (label < 3 and i % 2)]
    return ArrayDataset(digits.images[kept], digits.labels[kept], ["0", "1", "2"])


def slow_tree_scores(model, images):
    scores = []
    with torch.no_grad():
        layers = model.eval().trace(images, routing=True).routing
    for layer in layers:
        terms, reach = [], layer.reach.tolist()
        for image in layer.couplings.tolist():
            for places, parents in zip(image, reach, strict=True):
                reached = sum(parent >= 0 for parent in parents)
                if reached >= 2:
                    entropy = -sum(c * math.log(c) for c in places if c > 0)
                    terms.append(1 - entropy / math.log(reached))
        scores.append(statistics.fmean(terms))
    return scores


def slow_difference(differences, labels):
    """The mean, low and high, from a list for each seed."""
    weights = [1 / (labels.count(label) * len(set(labels))) for label in labels]
    by_seed = [sum(w * d for w, d in zip(weights, row, strict=True)) for row in differences]
    by_image = [statistics.fmean(column) for column in zip(*differences, strict=True)]
    mean, size = statistics.fmean(by_seed), 1 / sum(w * w for w in weights)
    variance = sum(
        w * w * (d - mean) ** 2 / (1 - w) for w, d in zip(weights, by_image, strict=True)
    )
    of_images = stats.t.ppf(0.975, size - 1) * math.sqrt(variance) + 1 / size
    of_seeds = 0
    if len(by_seed) > 1:
        # The images' own noise is in the spread of the seeds too, and is counted once.
        noise = 0
        for row in differences:
            rest = [d - usual for d, usual in zip(row, by_image, strict=True)]
            for label in set(labels):
                own = [i for i, each in enumerate(labels) if each == label]
                weight = sum(weights[i] for i in own)
                noise += weight**2 * statistics.variance(rest[i] for i in own) / len(own)
        seeds = len(by_seed)
        spread = max(0, statistics.variance(by_seed) - noise / (seeds - 1))
        of_seeds = stats.t.ppf(0.975, seeds - 1) * math.sqrt(spread / seeds)
    margin = math.sqrt(of_images**2 + of_seeds**2)
    return pytest.approx((mean, max(-1, mean - margin), min(1, mean + margin)), abs=1e-7)


def bounds(found):
    return found.mean, found.low, found.high


def rightness(results, subject, data):
    with torch.no_grad():
        scores = capsx.load(results.out / subject.checkpoint).eval()(data.images)
    return (scores.argmax(dim=1) == data.labels).int()


def test_the_figures_equal_slow_ones(compared, digits):
    sample = subset(digits, 256, 0).batch(list(range(256)))[0]
    own, uniform = compared.routers
    models = [capsx.load(compared.out / subject.checkpoint) for subject in own.subjects]
    scores = [slow_tree_scores(model, sample)[0] for model in models]
    assert min(scores) > 1e-3
    assert [row["tree_score"] for row in compared.models] == pytest.approx(
        [*scores, 0, 0], abs=1e-6
    )
    assert own.tree_score.mean == pytest.approx(statistics.fmean(scores), abs=1e-6)

    differences = [
        (rightness(compared, one, digits) - rightness(compared, other, digits)).tolist()
        for one, other in zip(own.subjects, uniform.subjects, strict=True)
    ]
    versus = own.against_uniform
    assert any(differences[0]) and (versus.seeds, versus.images) == (2, 360)
    assert bounds(versus.accuracy) == slow_difference(differences, [0] * 360)
    assert bounds(versus.balanced_accuracy) == slow_difference(differences, digits.labels.tolist())
    assert uniform.against_uniform is None

    row, _ = read_csv(compared.out / "routers.csv")
    assert float(row["balanced_difference_low"]) == pytest.approx(versus.balanced_accuracy.low)
    assert float(row["accuracy_difference_high"]) == pytest.approx(versus.accuracy.high)
    assert row["verdict"] == versus.verdict
    for text in (summary(compared), (compared.out / "report.html").read_text()):
        assert "Routers against uniform" in text and "The tree score is 0" in text
        assert "Conclusion" not in text and "4 models: 4 done." in text


def test_layers_weigh_the_same_and_a_model_with_no_routing_is_blank(few, tmp_path, monkeypatch):
    class Plain(capsx.core.Architecture):
        provides = frozenset()

        def trace(self, images, frozen=False):
            return capsx.core.Trace(images.flatten(1)[:, 300:303] + 0.1)

    monkeypatch.setattr(preparation, "TREE_SCORE_IMAGES", 3)
    deep = capsx.build("em", (1, 28, 28), 3, seed=0)
    models = {"deep": deep, "plain": Plain((1, 28, 28), 3)}
    data = subset(few, 9, 0)
    results = capsx.benchmark(out=tmp_path, models=models, datasets=[data], metrics="none", seed=4)
    scores = slow_tree_scores(deep, subset(data, 3, 4).batch([0, 1, 2])[0])
    routed, plain = results.models
    assert len(set(scores)) == 3
    stored = [score for _, score in json.loads(routed["layer_tree_scores"])]
    assert stored == pytest.approx(scores, abs=1e-5)
    assert routed["tree_score"] == pytest.approx(statistics.fmean(scores), abs=1e-5)
    assert plain["accuracy"] and plain["tree_score"] is None and len(results.routers) == 1


def test_one_layer_whose_couplings_are_not_shares_leaves_the_model_no_tree_score(
    few, tmp_path, monkeypatch
):
    routed_layers = measuring._routed_layers

    def with_the_last_doubled(model, batch):
        layers = routed_layers(model, batch)
        layers[-1].couplings.mul_(2)
        return layers

    monkeypatch.setattr(measuring, "_routed_layers", with_the_last_doubled)
    deep, data = capsx.build("em", (1, 28, 28), 3, seed=0), subset(few, 9, 0)
    results = capsx.benchmark(out=tmp_path, models=[deep], datasets=[data], metrics="none")
    (row,) = results.models
    assert row["accuracy"] and (row["tree_score"], row["layer_tree_scores"]) == (None, None)
    assert not results.lacks_tree_scores and "tree score" not in " ".join(results.warnings)


def test_folds_are_pooled(few, tmp_path):
    results = capsx.benchmark(GRID, tmp_path, datasets=[few], folds=2, seeds=[0])
    pooled, *folds = (row["tree_score"] for row in results.models[:3])
    assert folds[0] != folds[1] and pooled == pytest.approx(statistics.fmean(folds))
    own, uniform = results.manifest.subjects
    versus = results.routers[0].against_uniform
    assert versus.images == len(few)
    assert versus.accuracy.mean == pytest.approx(own.accuracy - uniform.accuracy)
    balanced = own.balanced_accuracy - uniform.balanced_accuracy
    assert versus.balanced_accuracy.mean == pytest.approx(balanced)
    assert "another training may reverse" in " ".join(summary(results).split())


@pytest.mark.parametrize(("seed_spread", "image_spread"), [(0.1, 0.0), (0.0, 0.4), (0.03, 0.3)])
def test_the_interval_covers_whether_seeds_or_images_vary(seed_spread, image_spread):
    chance, labels, covered = np.random.default_rng(0), np.arange(200) % 4 // 3, 0
    for _ in range(300):
        lead = seed_spread * chance.normal(size=(3, 1)) + image_spread * chance.choice([-1, 1], 200)
        right = chance.random((2, 3, 200)) < np.stack([0.5 + lead, 0.5 - lead])
        found = across_seeds_and_images(right[0].astype(float) - right[1], labels)
        covered += found.low <= 0 <= found.high
    assert covered >= 0.93 * 300


@pytest.mark.parametrize("wins", [0, 4, 5, 6, 9])
def test_with_one_seed_a_few_images_decide_as_in_the_sign_test(wins):
    differences = (np.arange(1000) < wins).astype(float)[None]
    found = across_seeds_and_images(differences, np.zeros(1000))
    assert (found.low > 0) == (2 * 0.5**wins < 0.05)


def test_verdicts():
    up, down, level = Estimate(2, 1, 3), Estimate(-2, -3, -1), Estimate(1, 0, 2)
    better = AgainstUniform(3, 100, accuracy=up, balanced_accuracy=up)
    assert better.verdict == "better"
    assert replace(better, seeds=1).verdict == "better, on one seed"
    assert replace(better, balanced_accuracy=level).verdict == "better in accuracy"
    mixed = replace(better, accuracy=down)
    assert mixed.verdict == "better in balanced accuracy and worse in accuracy"
    assert AgainstUniform(1, 100, level, level).verdict == "no clear difference"


def test_without_uniform_the_report_says_how_to_add_it(folder, tasks):
    results = capsx.benchmark(GRID, folder, routers=["self"])
    assert tasks == [] and results.routers[0].against_uniform is None
    for text in (summary(results), (folder / "report.html").read_text()):
        assert "with the routers self and uniform" in " ".join(text.split())


def test_an_earlier_folder_opens_and_gains_only_what_it_lacks(compared, folder, tasks):
    stored = json.loads((folder / "run.json").read_text())
    for subject in stored["subjects"]:
        for name in ("routing", "answers"):
            (folder / subject.pop(name)).unlink(missing_ok=True)
    (folder / "run.json").write_text(json.dumps(stored))
    old = capsx.write_report(folder)
    assert {(found.tree_score, found.against_uniform) for found in old.routers} == {(None, None)}
    assert "lacks some tree scores" in summary(old)
    assert "lacks some comparisons" in summary(old)
    assert capsx.benchmark(GRID, folder).routers == compared.routers
    assert tasks == ["routing"] * 4


def test_a_tree_score_that_fails_costs_no_cell_and_is_tried_again(
    model, few, tmp_path, monkeypatch
):
    labelled = ArrayDataset(few.images[:4], model(few.images[:4]).argmax(dim=1), model.classes)
    grid = {"models": [model], "datasets": [labelled], "explainers": [], "metrics": ["density"]}
    with monkeypatch.context() as patch, pytest.warns(capsx.CapsxWarning, match="tree score of"):
        patch.setattr(measuring, "RoutingTally", lambda: 1 / 0)
        results = capsx.benchmark(grid, tmp_path)
    assert not results.failed and results.models[0]["tree_score"] is None
    assert capsx.benchmark(grid, tmp_path).models[0]["tree_score"] is not None


def test_a_log_file_gets_a_line_for_each_step(cli, tmp_path):
    flags = ["--architecture", TINY, "--epochs", "1", "--explainer", "none", "--out", tmp_path]
    assert "1 model: 1 to do." in cli("benchmark", *flags, "--dry-run").out
    trained, measured = (
        line for line in cli("benchmark", *flags).err.splitlines() if "[1/1]" in line
    )
    assert "on digits: trained in" in trained and "measured; its accuracy is" in measured
    assert "[1/1]" not in cli("benchmark", *flags).err
