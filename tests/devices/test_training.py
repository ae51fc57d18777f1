import pytest
import torch
from support.device_cases import data_for
from support.helpers import SMALL, noise, shape_for, tiny_or

import capsx
from capsx import registry
from capsx.core import Dataset
from capsx.core.tasks.multilabel import Multilabel
from capsx.training import trainer
from capsx.training.augment import random_transforms, transformed

SHAPE = (1, 28, 28)
PLAIN = {"batch_size": 4, "precision": "float32"}
EVERYTHING = {**PLAIN, "decoder_epochs": 1, "augment": "shift,crop,flip"}


class Noise(Dataset):
    classes = ("a", "b", "c")

    def __init__(self, count, device="cpu", shape=SHAPE):
        self.images = noise(count, *shape).to(device)
        self.labels = (torch.arange(count) % 3).to(device)

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.images[index], self.labels[index]


def small():
    return capsx.build("dr", SHAPE, 3, seed=0, **SMALL)


def weights(model):
    return torch.cat([value.cpu().flatten().float() for value in model.parameters()])


def losses(model):
    return [row["loss"] for row in model.history["epochs"]]


def waits_of(simulated, model, count, **settings):
    model.to(simulated.device)
    simulated.reset()
    capsx.train(model, Noise(count, shape=model.input_shape), 1, **settings)
    return simulated.waits.copy()


@pytest.mark.parametrize("name", registry.available("architecture"))
def test_training_equals_the_cpus_and_a_step_only_uploads_its_batch(simulated, name):
    def build():
        return capsx.build(name, shape_for(name), 3, seed=0, **tiny_or(name))

    on_cpu, on_device = build(), build()
    before = weights(on_cpu)
    capsx.train(on_cpu, Noise(8, shape=shape_for(name)), 1, lr=1e-4, **PLAIN)
    two_steps = waits_of(simulated, on_device, 8, lr=1e-4, **PLAIN)
    assert not simulated.float64
    assert losses(on_device) == pytest.approx(losses(on_cpu), rel=1e-3)
    # Adam magnifies the rounding of a gradient near zero, so the change is compared as a whole.
    error = (weights(on_device) - weights(on_cpu)).norm()
    assert error < 0.02 * (weights(on_cpu) - before).norm()

    extra = two_steps - waits_of(simulated, build(), 4, **PLAIN)
    assert extra.total() == 1 and next(iter(extra)).startswith("upload training/gradients"), extra


def test_augmentation_and_the_decoder_phase_upload_nothing_more(simulated):
    on_cpu, on_device = small(), small()
    capsx.train(on_cpu, Noise(12), 1, **EVERYTHING)
    longer = waits_of(simulated, on_device, 12, **EVERYTHING)
    assert not simulated.float64
    assert losses(on_device) == pytest.approx(losses(on_cpu), rel=1e-3)
    extra = longer - waits_of(simulated, small(), 8, **EVERYTHING)
    # One more batch in each phase, and in the pass that stores the capsules.
    assert extra.total() == 3 and next(iter(extra)).startswith("upload training/gradients"), extra


def test_edges_are_filled_as_on_the_cpu(simulated):
    images = noise(20, 3, 17, 30)
    transforms = random_transforms(images.shape, {"shift", "crop", "flip"})
    moved = transformed(images.to(simulated.device), transforms.to(simulated.device))
    torch.testing.assert_close(moved.cpu(), transformed(images, transforms), atol=1e-4, rtol=0)


@pytest.mark.filterwarnings("ignore:The training of")
@pytest.mark.parametrize("steps_per_check", [2, 50])
def test_a_late_check_names_the_first_nan_and_undoes_it(
    simulated, tmp_path, monkeypatch, steps_per_check
):
    monkeypatch.setattr(trainer, "STEPS_PER_CHECK", steps_per_check)
    model = small().to(simulated.device)
    loss = model.loss
    model.loss = lambda *given: loss(*given) * (torch.nan if given[3] == 0.5 else 1)
    with pytest.raises(capsx.CapsxError, match=r"step 4, epoch 2.*last good checkpoint"):
        capsx.train(model, Noise(12), 2, out=tmp_path / "m", **PLAIN)
    assert model.history["step"] == 3
    assert torch.equal(weights(capsx.load(tmp_path / "m")), weights(model))


def test_a_resumed_run_equals_an_unbroken_one(simulated, tmp_path, monkeypatch):
    data, settings = Noise(12), {"device": simulated.device, **EVERYTHING}
    unbroken, resumed = small(), small()
    history = capsx.train(unbroken, data, 1, **settings)
    monkeypatch.setattr(trainer, "STRETCH_SECONDS", 0)

    def interrupted(trace, images, labels, progress):
        if progress > 0.5:
            raise KeyboardInterrupt
        return type(first).loss(first, trace, images, labels, progress)

    first = small()
    first.loss = interrupted
    with pytest.raises(KeyboardInterrupt):
        capsx.train(first, data, 1, out=tmp_path / "m", **settings)
    assert capsx.train(resumed, data, 1, out=tmp_path / "m", resume=True, **settings) == history
    assert torch.equal(weights(resumed), weights(unbroken))


def test_a_data_set_of_device_tensors_trains_the_same(simulated):
    one, other = small(), small()
    history = capsx.train(one, Noise(12), 1, validation=0.25, **PLAIN)
    assert capsx.train(other, Noise(12, simulated.device), 1, validation=0.25, **PLAIN) == history
    assert torch.equal(weights(one), weights(other))


def test_several_labels_train_as_on_the_cpu(simulated):
    one, other, source = small(), small(), Noise(12)
    labels = (torch.arange(12)[:, None] >> torch.arange(len(source.classes))) % 2
    data = capsx.core.ArrayDataset(source.batch(range(12))[0], labels, source.classes)
    settings = {**PLAIN, "validation": 0.4, "decoder_epochs": 1}
    capsx.train(one, data, 1, **settings)
    capsx.train(other.to(simulated.device), data, 1, **settings)
    assert losses(other) == pytest.approx(losses(one), rel=1e-3)
    assert torch.allclose(one.task.thresholds, other.task.thresholds, rtol=1e-3)


@pytest.mark.parametrize("task", ["multilabel", "ordinal"])
def test_a_step_of_any_task_only_uploads_its_batch(simulated, task):
    def waits(count):
        model = small().to(simulated.device)
        simulated.reset()
        capsx.train(model, data_for(model, task, count), 1, **PLAIN)
        return simulated.waits.copy()

    waits(4)  # whatever is done once
    extra = waits(8) - waits(4)
    assert extra.total() == 1 and next(iter(extra)).startswith("upload training/gradients"), extra


def test_thresholds_are_uploaded_once_and_follow_their_values(simulated):
    task = Multilabel(torch.tensor([0.125, 0.75]))
    scores = torch.full((1, 2), 0.5, device=simulated.device)
    with torch.inference_mode():
        task.class_thresholds(scores).zero_()
    margins = task.class_margins(scores)
    assert simulated.waits.total() == 1
    assert margins.tolist() == [[0.375, -0.25]]
    task.thresholds[1] = 0.25
    assert task.decide(scores).tolist() == [[1, 1]]
