import copy

import pytest
import torch
from support.helpers import noise
from torch import nn

import capsx
from capsx.api.passes import class_scores, stream
from capsx.core import ArrayDataset
from capsx.runtime import feature_store
from capsx.runtime.shelf import ENTRY_BYTES
from capsx.toolkit import Trunk, trunk_grids
from capsx.toolkit.trunk_traces import TrunkTrace, head_trace

SHAPE = (1, 96, 96)
IMAGES = noise(6, *SHAPE)


def build(name="backbone", frozen=True):
    return capsx.build(name, SHAPE, 2, preset="tiny", frozen=frozen, seed=0).eval()


@pytest.fixture
def passed(monkeypatch):
    """The size of each batch that a trunk really ran on. A hook would switch the store off."""
    feature_store.forget_features()
    sizes, prepare = [], Trunk._prepared
    monkeypatch.setattr(
        Trunk, "_prepared", lambda self, x: sizes.append(x.shape[0]) or prepare(self, x)
    )
    return sizes


@pytest.mark.parametrize("frozen", [True, -1])
def test_training_and_scoring_under_two_heads_pass_each_image_once(passed, frozen):
    first, second = build(frozen=frozen), build("cnn", frozen)
    second.trunk.load_state_dict(first.trunk.state_dict())
    capsx.train(first, ArrayDataset(IMAGES, torch.arange(6) % 2, ["a", "b"]), epochs=1)
    found = [class_scores(model, IMAGES) for model in (first, second)]
    assert sum(passed) == 6 + 1  # and one of noise, which gives the features' size
    for scores, model in zip(found, (first, second), strict=True):
        assert scores.equal(model.eval()(IMAGES))


def test_known_new_and_repeated_images_mix_in_a_batch(passed):
    model, order = build(), [5, 0, 4, 5, 1]
    class_scores(model, IMAGES[:2])
    found = class_scores(model, IMAGES[order])
    assert passed == [2, 2]
    torch.testing.assert_close(found, model(IMAGES[order]))


CHANGES = {
    "through data": lambda trunk: trunk.network.conv1[0].weight.data.neg_(),
    "through numpy": lambda trunk: trunk.network.bn1.running_mean.numpy().fill(0.3),
    "normalisation": lambda trunk: trunk.mean.add_(0.5),
    "setting": lambda trunk: setattr(trunk.network.bn1, "eps", 3.0),
    "layer": lambda trunk: setattr(trunk.network, "act1", nn.Tanh().eval()),
    "method": lambda trunk: setattr(trunk.network.act1, "forward", torch.tanh),
    "hook": lambda trunk: trunk.network.act1.register_forward_hook(lambda *call: -call[2]),
    "train mode": lambda trunk: trunk.network.train(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_in_the_middle_of_a_pass_is_neither_missed_nor_kept(passed, change):
    model = build()
    untouched, expected = copy.deepcopy(model), copy.deepcopy(model)
    CHANGES[change](expected.trunk)

    def work(ready, batch):
        before = ready.trunk(batch.images[:3])
        CHANGES[change](ready.trunk)
        after = ready.trunk(batch.images)
        assert not torch.allclose(before, after[:3])
        return after

    torch.testing.assert_close(stream(model, IMAGES, work), expected.trunk(IMAGES))
    torch.testing.assert_close(class_scores(untouched, IMAGES), untouched(IMAGES))


def test_writes_and_autocast_leave_the_kept_features_alone(passed):
    def work(model, batch):
        with torch.autocast("cpu"):
            model.trunk(batch.images)
        for _ in range(2):
            model.trunk(batch.images).zero_()
        return model.trunk(batch.images)

    model = build()
    assert stream(model, IMAGES, work).equal(model.trunk(IMAGES))


def test_a_pass_for_gradients_runs_in_full_and_serves_later_ones(passed):
    def of_images(model, batch):
        images = batch.images.requires_grad_()
        return torch.autograd.grad(model(images)[:, 0].sum(), images)[0]

    def of_grids(model, batch):
        trace = TrunkTrace.of(model, batch.images, grids)
        return trace.activations_and_gradients(trace.scores[:, 0])[0][1]

    model = build()
    grids = trunk_grids(model)[-2:]
    for work in (of_images, of_grids):
        feature_store.forget_features()
        passed.clear()
        first = stream(model, IMAGES, work, gradients=True)
        scores = class_scores(model, IMAGES)
        assert passed == [6] and scores.equal(model(IMAGES))
        assert first.any() and stream(model, IMAGES, work, gradients=True).equal(first)


def test_gradients_of_the_head_need_no_second_pass(passed):
    def gradient(trace):
        return torch.autograd.grad(trace.scores[:, 0].sum(), trace.layers["primary"])[0]

    model = build()
    class_scores(model, IMAGES)
    found = stream(
        model,
        IMAGES,
        lambda ready, batch: gradient(head_trace(ready, batch.images)),
        gradients=True,
    )
    assert passed == [6]
    torch.testing.assert_close(found, gradient(model.trace(IMAGES)))


def test_altered_images_are_kept_on_request_and_push_no_others_out(passed, monkeypatch):
    model = build()
    for shelf in (feature_store._unaltered, feature_store._altered):
        monkeypatch.setattr(shelf, "limit", model.trunk(IMAGES).nbytes + 6 * ENTRY_BYTES)

    def passes(factor):
        passed.clear()
        stream(model, IMAGES, lambda ready, batch: ready(factor * batch.images))
        return sum(passed)

    assert [passes(factor) for factor in (1, 0.5, 0.5)] == [6, 6, 6]
    with feature_store.altered_images_recur():
        assert [passes(factor) for factor in (0.5, 0.5, 0.2, 0.5, 1)] == [6, 0, 6, 6, 0]


def test_a_set_too_large_to_keep_takes_no_memory(passed, monkeypatch):
    model = build()
    monkeypatch.setattr(feature_store._unaltered, "limit", model.trunk(IMAGES).nbytes - 1)
    class_scores(model, IMAGES)
    assert feature_store._unaltered.bytes == 0


def test_a_timed_method_pays_for_its_passes(passed):
    model = build()
    class_scores(model, IMAGES)
    with feature_store.computing_afresh():
        class_scores(model, IMAGES)
    class_scores(model, IMAGES)
    assert passed == [6, 6]
