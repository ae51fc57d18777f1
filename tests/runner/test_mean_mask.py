"""The mean training mask, as a benchmark's control."""

import pickle

import pytest
import torch
from support.grids import TINY
from support.helpers import close, noise

import capsx
from capsx.core import ArrayDataset
from capsx.runner.execute.score_task import Score

pytestmark = [
    pytest.mark.usefixtures("no_figures"),
    pytest.mark.filterwarnings("ignore::capsx.CapsxWarning"),
]


class Masked(ArrayDataset):
    """Twice the models' size. Each image's mask is a stripe of its own, but every fifth is empty."""

    def __init__(self, seed=0):
        super().__init__(noise(20, 1, 56, 56, seed=seed), torch.arange(20) % 2, ["0", "1"])
        self.masks = torch.zeros(20, 56, 56, dtype=torch.bool)
        for index in range(20):
            self.masks[index, 2 * index : 2 * index + 2, 2 * seed :] = index % 5 > 0

    def mask(self, index):
        return self.masks[index]


@pytest.fixture
def model():
    return capsx.build("dr", (1, 28, 28), 2, seed=0, channels=4, types=2)


@pytest.fixture
def tasks(monkeypatch):
    """The scoring tasks that ran, each after the pickling that a remote worker needs."""
    seen, run = [], Score.run

    def recorded(task, worker):
        task.ready_made = pickle.loads(pickle.dumps(task.ready_made))
        seen.append(task)
        return run(task, worker)

    monkeypatch.setattr(Score, "run", recorded)
    return seen


def run(out, **keys):
    return capsx.benchmark(out=out, **{"explainers": [], "metrics": ["density"], "limit": 4} | keys)


def cells_of(results):
    return [cell for cell in results.cells if cell.explainer.label == "mean-mask"]


def mean_of(masks, without=()):
    kept = [mask for index, mask in enumerate(masks) if index not in without and mask.any()]
    return torch.stack(kept).float().mean(dim=0)


def test_a_given_model_gets_the_other_images_masks_at_its_size(model, tasks, tmp_path):
    data = Masked()
    (cell,) = cells_of(run(tmp_path, models=[model], datasets=[data]))
    expected = mean_of(data.masks, cell.indices.tolist())[::2, ::2]
    assert cell.explainer.control and len(cell.indices) == 4
    close(tasks[-1].ready_made.mask, expected)
    close(cell.values, (expected / expected.max()).mean().expand(4))
    (rebuilt,) = cells_of(capsx.write_report(tmp_path))
    close(rebuilt.values, cell.values)


def test_the_copy_of_a_scored_image_lends_no_mask(model, tasks, tmp_path):
    data = Masked()
    data.images[10:] = data.images[:10]
    (cell,) = cells_of(run(tmp_path, models=[model], datasets=[data], limit=2))
    without = [index % 10 + shift for index in cell.indices.tolist() for shift in (0, 10)]
    close(tasks[-1].ready_made.mask, mean_of(data.masks, without)[::2, ::2])


def test_another_training_mask_redoes_that_control_alone(model, tasks, tmp_path):
    data = Masked()
    (before,) = cells_of(run(tmp_path, models=[model], datasets=[data]))
    shown = {int(index) for task in tasks for one in task.shards for index in one.shard.indices}
    tasks.clear()
    run(tmp_path, models=[model], datasets=[data])
    assert not tasks
    edited = Masked()
    edited.masks[min(set(range(20)) - shown), 44:] = True
    (after,) = cells_of(run(tmp_path, models=[model], datasets=[edited]))
    assert {task.explainer.name for task in tasks} == {"mean-mask"}
    assert after.values[0] > before.values[0]
    first, second = cells_of(run(tmp_path, models=[model], datasets=[data, edited]))
    assert first.values[0] == before.values[0] and "same scored images" in second.reason


def test_a_split_data_set_gives_its_training_masks(model, tasks, tmp_path):
    class Split(Masked):
        def __init__(self, root, split):
            super().__init__(seed=3 if split == "train" else 0)

    capsx.register("dataset", "split", Split)
    run(tmp_path, models=[model], datasets=["split"])
    close(tasks[-1].ready_made.mask, mean_of(Masked(3).masks)[::2, ::2])
    (cell,) = cells_of(run(tmp_path, models=[model], datasets=["split"], split="train"))
    close(tasks[-1].ready_made.mask, mean_of(Masked(3).masks, cell.indices.tolist())[::2, ::2])


def test_each_fold_has_the_masks_of_its_own_training_images(tasks, tmp_path):
    data = Masked()
    keys = {"architectures": [TINY], "train": {"epochs": 1}, "folds": 2, "limit": 20}
    (cell,) = cells_of(run(tmp_path, datasets=[data], **keys))
    assert cell.status == "ok"
    masks = {task.ready_made.key: task for task in tasks if task.ready_made}
    one, other = (masks[fold.mean_mask].ready_made.mask > 0 for fold in cell.subject.folds)
    assert torch.equal(one ^ other, data.masks.any(dim=0))
    for fold, covered in zip(cell.subject.folds, (one, other), strict=True):
        assert fold.indices and not (data.masks[fold.indices] & covered).any()


def test_without_masks_it_is_absent_or_says_why(model, tmp_path):
    masked = Masked()
    plain = ArrayDataset(masked.images, masked.labels, masked.classes)
    assert not cells_of(run(tmp_path, models=[model], datasets=[plain]))
    (named,) = cells_of(run(tmp_path, models=[model], datasets=[plain], explainers=["mean-mask"]))
    assert named.status == "n/a" and "no true masks" in named.reason
    masked.masks[:] = False
    results = run(tmp_path, models=[model], datasets=[masked])
    assert [cell.status for cell in results.cells] == ["ok"] * 4 + ["n/a"]


def test_a_training_image_of_a_scored_patient_lends_no_mask(model, tasks, tmp_path):
    class Split(Masked):
        def __init__(self, root, split):
            super().__init__(seed=3 if split == "train" else 0)
            self.groups = [str(index + 12 * (split == "test")) for index in range(20)]

    capsx.register("dataset", "split", Split)
    run(tmp_path, models=[model], datasets=["split"])
    close(tasks[-1].ready_made.mask, mean_of(Masked(3).masks[:12])[::2, ::2])
