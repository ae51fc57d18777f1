"""A task fills a batch, and what it stores does not depend on that."""

import pytest
import torch
from support.grids import values

import capsx
from capsx.core import ArrayDataset, Explainer, NotApplicable
from capsx.runner.execute.worker import Worker
from capsx.runner.probes import PROBE_SIZE

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def grid(model, digits):
    images = digits.images[:80]
    data = ArrayDataset(images, model(images).argmax(1), digits.classes)
    return {"models": [model], "datasets": [data], "explainers": ["mine"], "metrics": ["density"]}


def test_batches_are_full_and_stored_work_serves_any_batch_size(grid, tmp_path):
    sizes = []

    class Noisy(Explainer):
        def attribute(self, model, batch):
            sizes.append(len(batch.images))
            return batch.images[:, 0] * batch.rand(28, 28)

    def batches(folder, **keys):
        sizes.clear()
        assert not capsx.benchmark(grid, tmp_path / folder, **keys).failed
        return [size for size in sizes if size != PROBE_SIZE]

    capsx.register("explainer", "mine", Noisy)
    assert batches("large", batch_size=128) == [80]
    assert batches("large", batch_size=16) == []
    assert batches("grown", batch_size=16, limit=32) == [16, 16]
    assert batches("grown", batch_size=128) == [48]
    assert values(tmp_path / "grown") == pytest.approx(values(tmp_path / "large"), abs=1e-6)


def test_one_shards_refusal_is_not_stored_for_the_others(grid, tmp_path):
    refused = []

    class Choosy(Explainer):
        def attribute(self, model, batch):
            if any(torch.equal(image, other) for image in batch.images for other in refused):
                raise NotApplicable("not this image")
            return batch.images[:, 0]

    def status(limit):
        rows = capsx.benchmark(grid, tmp_path, limit=limit).rows
        return next(row["status"] for row in rows if row["explainer"] == "mine")

    last = capsx.benchmark(grid, tmp_path, explainers=[]).cells[0].indices[-1]
    refused.append(grid["datasets"][0].images[last])
    capsx.register("explainer", "mine", Choosy)
    assert status(80) == "n/a" and status(64) == "ok"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda model: model.weights.data.copy_(model.weights.data.flip(0)),
        lambda model: model.baseline.add_(1),
        lambda model: model.register_forward_hook(lambda module, inputs, scores: -scores),
        lambda model: model.weights.register_hook(torch.zeros_like),
        lambda model: setattr(model, "forward", torch.zeros_like),
        lambda model: model.classes.reverse(),
        lambda model: model.double(),
    ],
)
def test_a_kept_model_is_replaced_once_it_is_changed(checkpoint, images, spoil):
    worker = Worker(torch.device("cpu"))
    worker.keep("key", capsx.load(checkpoint))
    first = worker.model("key", None)
    scores = first(images)
    for explainer in ("caps-cam", "grad-cam", "guided-backprop"):
        capsx.explain(first, images, explainer)
    assert worker.model("key", None) is first
    spoil(first)
    second = worker.model("key", None)
    assert second is not first and torch.equal(second(images), scores)
