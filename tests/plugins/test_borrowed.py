"""The control `borrowed`, in `capsx.explain` and in a benchmark, against `auto`'s own maps."""

from collections import Counter

import pytest
import torch
from support.helpers import close, noise, read_csv

import capsx
from capsx.api.borrowing import Lenders
from capsx.core import ArrayDataset
from capsx.plugins.explainers.vote_map import VoteMap

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")


def lenders_of(lent, own):
    """For each of the `lent` maps, which of `own` it is."""
    rows = (lent[:, None] - own).abs().sum(dim=(2, 3)).argmin(dim=1)
    close(lent, own[rows], 1e-3)
    return rows.tolist()


def scored(model, labels_wanted, digits):
    """Digits that are labelled with the model's own answers, so many of each as are asked for."""
    images, _ = digits.batch(range(200))
    answers = model(images).argmax(dim=1)
    rows = torch.cat([(answers == label).nonzero()[:n, 0] for label, n in labels_wanted.items()])
    return ArrayDataset(images[rows], answers[rows], model.classes)


def run(model, data, out, **more):
    grid = {"explainers": ["auto"], "metrics": ["relevance-gain"], "analyses": "none"} | more
    return capsx.benchmark(out=out, models=[model], datasets=[data], include_seen=True, **grid)


def maps_of(results, name):
    manifest = results.manifest
    return results.maps(manifest.subjects[0], manifest.explainer_named(name))


@pytest.fixture
def explained(monkeypatch):
    """The sizes of the batches that `auto`'s method is given."""
    sizes, attribute = [], VoteMap.attribute

    def counting(self, model, batch):
        sizes.append(len(batch.images))
        return attribute(self, model, batch)

    monkeypatch.setattr(VoteMap, "attribute", counting)
    return sizes


def test_each_image_lends_once_within_its_class(model, explained):
    images, targets = noise(9, 1, 28, 28), torch.arange(9) % 2
    lent = capsx.explain(model, images, "borrowed", targets)
    assert sum(explained) == 9 and lent.method == "borrowed"
    own = capsx.explain(model, images, "auto", targets)
    lenders = lenders_of(lent.raw, own.raw)
    assert sorted(lenders) == list(range(9)) and targets[lenders].equal(targets)
    assert all(lender != row for row, lender in enumerate(lenders))
    close(lent.scores, own.scores)
    close(capsx.explain(model, images, "borrowed", targets, batch_size=2).raw, lent.raw, 1e-3)
    other_seed = capsx.explain(model, images, "borrowed", targets, seed=1)
    assert lenders_of(other_seed.raw, own.raw) != lenders


def test_neither_a_copy_nor_one_of_the_group_lends(model):
    images = noise(4, 1, 28, 28)
    images[1] = images[0]
    data = ArrayDataset(images, torch.zeros(4), model.classes)
    data.groups = ["a", "b", "b", "c"]
    own = capsx.explain(model, images, "auto", 3).raw
    assert lenders_of(capsx.explain(model, data, "borrowed", 3).raw, own)[:3] == [3, 3, 3]
    for alone, target in ((images[:1], None), (images[:2], 3), (images[1:], [3, 3, 4])):
        with pytest.raises(capsx.NotApplicable, match="no map to borrow"):
            capsx.explain(model, alone, "borrowed", target)


def test_lenders_are_spread_over_patients():
    patients = [index // 4 for index in range(40)]
    queues = Lenders(range(40), [0] * 40, patients)
    lenders = [queues.next_for(index, 0) for index in range(40)]
    assert all(patients[lender] != patients[index] for index, lender in enumerate(lenders))
    assert max(Counter(lenders).values()) <= 2


@pytest.mark.parametrize("metric", ["class-sensitivity", "max-sensitivity:samples=2"])
def test_a_rerun_keeps_each_images_lender(model, metric):
    images = noise(2, 1, 28, 28)
    lent = capsx.explain(model, images, "borrowed", 3)
    found = capsx.evaluate(model, images, lent, metric, batch_size=1)
    expected = torch.zeros(2)
    if metric == "class-sensitivity":
        rivals = capsx.toolkit.strongest_rival(model(images), lent.targets)
        others = capsx.explain(model, images.flip(0), "auto", rivals).maps
        pairs = torch.stack([lent.maps, others], dim=1).flatten(2)
        expected = torch.stack([pair.corrcoef()[0, 1].abs() for pair in pairs])
    close(found, expected, 1e-3)


def test_a_benchmark_lends_stored_maps_and_leaves_out_a_lone_image(
    model, digits, tmp_path, no_figures, explained
):
    data = scored(model, {0: 12, 1: 12, 7: 12, 4: 1}, digits)
    data.groups = [str(index // 2) for index in range(len(data))]
    results = run(model, data, tmp_path, limit=100)
    assert sum(explained) == len(data) == 37  # two shards, and no map is made twice
    own, lent = (maps_of(results, name) for name in ("auto", "borrowed"))
    has_lender = lent["targets"] != 4
    lenders = own["indices"][lenders_of(lent["raw"][has_lender], own["raw"])]
    borrowers = lent["indices"][has_lender]
    assert data.labels[lenders].equal(data.labels[borrowers])
    assert (lenders // 2 != borrowers // 2).all()

    cells = {cell.explainer.label: cell for cell in results.cells}
    assert (cells["borrowed"].left_out, len(cells["auto"].values)) == (1, 37)
    (row,) = read_csv(tmp_path / "conclusions.csv")
    ahead = cells["auto"].values[has_lender] - cells["borrowed"].values
    assert float(row["lead_over_borrowed"]) == pytest.approx(ahead.mean(), abs=1e-6)
    assert "36 images that have another to borrow from" in row["text"]
    assert "37 images" in (tmp_path / "table.tex").read_text()
    run(model, data, tmp_path, limit=100, batch_size=7)
    assert sum(explained) == 37


def test_images_past_the_limit_lend_and_a_changed_lender_is_noticed(
    model, digits, tmp_path, no_figures
):
    data = scored(model, {0: 2, 1: 2}, digits)
    for _ in range(2):
        lent = maps_of(run(model, data, tmp_path, limit=2, explainers=["saliency"]), "borrowed")
        others = lent["indices"] ^ 1
        close(lent["raw"], capsx.explain(model, data.images[others]).raw, 1e-3)
        data.images[others] *= 0.95
