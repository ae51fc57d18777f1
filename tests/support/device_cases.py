"""Whole jobs that must give the CPU's results on any device, simulated or real.

Each takes a `place`, which puts a model or a tensor on the device, and returns tensors
or numbers by name.
"""

import copy

import pytest
import torch
from torch import nn

import capsx
from capsx.api.ensemble import Ensemble
from capsx.core import ArrayDataset
from capsx.core.tasks.single_label import Ordinal
from capsx.study.inspection.result import as_json
from support.helpers import noise, shape_for, tiny_or

CLASSES = ("a", "b", "c")
CASES = {}


def case(*variants):
    def add(job):
        for variant in variants or [None]:
            name = job.__name__ + (f"-{variant}" if variant else "")
            CASES[name] = (job, [variant] if variant else [])
        return job

    return add


def check_case(name, device, folder, tolerance):
    job, variant = CASES[name]

    def results(device, folder):
        folder.mkdir()
        return job(lambda thing: copy.deepcopy(thing).to(device), folder, *variant)

    found, expected = results(device, folder / "device"), results("cpu", folder / "cpu")
    assert expected and found.keys() == expected.keys()
    for key, values in expected.items():
        if isinstance(values, torch.Tensor):
            limit = tolerance * float(values.detach().nan_to_num().abs().max())
            ours = found[key].cpu().double()
            assert ours.shape == values.shape, key
            assert ours.allclose(values.double(), rtol=0, atol=limit, equal_nan=True), key
        else:
            assert found[key] == pytest.approx(values, tolerance, tolerance, nan_ok=True), key


def numbers_in(tree, path=""):
    """The numbers of a result as it is stored, by their paths."""
    if isinstance(tree, dict | list):
        parts = tree.items() if isinstance(tree, dict) else enumerate(tree)
        return {
            key: value
            for name, part in parts
            for key, value in numbers_in(part, f"{path}/{name}").items()
        }
    return {path: float(tree)} if isinstance(tree, int | float) else {}


def small(architecture="dr", seed=0):
    options = tiny_or(architecture, channels=4, types=2)
    if "preset" in options:
        options["frozen"] = True
    model = capsx.build(architecture, shape_for(architecture), 3, seed=seed, **options).eval()
    model.classes = list(CLASSES)
    return model


def data_for(model, task="multiclass", count=12):
    images, labels = noise(count, *model.input_shape), torch.arange(count) % 3
    if task == "multilabel":
        labels = (torch.arange(count)[:, None] >> torch.arange(3)) % 2
    return ArrayDataset(images, labels, CLASSES, task)


def model_with(task, architecture="dr", seed=0):
    """The thresholds of several labels lie among the scores, so that both answers occur."""
    model = small(architecture, seed)
    data = data_for(model, task)
    model.task = Ordinal() if task == "ordinal" else data.task.for_model(3)
    if task == "multilabel":
        scores = capsx.predict(model, data.images).scores
        model.task = model.task.with_thresholds(scores.mean(dim=0))
    return model, data


def explained(model, inputs, method, metric="average-drop", **options):
    found = capsx.explain(model, inputs, method, **options)
    return {"raw": found.raw, metric: capsx.evaluate(model, inputs, found, metric)}


def inspected(model, data, **options):
    inspection = capsx.inspect(model, data, duplicates=False, **options)
    assert inspection.results and not inspection.failed
    return numbers_in({name: as_json(result) for name, result in inspection.results.items()})


@case("frequency", "time-frequency")
def checked_maps_of_signals(place, folder, domain):
    model = small("signal")
    signals = place(noise(2, *model.input_shape) - 0.5)
    found = capsx.explain(place(model), signals, "vote-map", domain=domain, check=True)
    return {"raw": found.raw, "p_values": found.p_values}


@case("signal", "volume")
def methods_and_metrics(place, folder, architecture):
    model = small(architecture)
    inputs, model, found = place(noise(2, *model.input_shape)), place(model), {}
    for method in ("caps-cam", "grad-cam", "rise:samples=4"):
        found[method] = capsx.explain(model, inputs, method).raw
    maps = capsx.explain(model, inputs, check=True)
    for metric in ("average-drop", "relevance-gain", "model-sensitivity", "localisation"):
        found[metric] = capsx.evaluate(model, inputs, maps, metric, masks=inputs[:, 0] > 0.5)
    return found | {"raw": maps.raw, "p_values": maps.p_values}


@case("multilabel", "ordinal")
def maps_for_a_task(place, folder, task):
    model, data = model_with(task)
    model, images = place(model), place(data.images[:4])
    found = capsx.explain(model, images, check=True)
    lent = capsx.explain(model, place(data.images), "borrowed")
    return {
        "raw": found.raw,
        "targets": found.targets,
        "lent": lent.raw,
        "gain": capsx.evaluate(model, images, found, "relevance-gain"),
        "predicted": capsx.predict(model, images).scores,
        "similar": capsx.similar(model, images[:1], place(data.images), count=2).distances,
        "lengths": capsx.rank(model, data).lengths,
    }


@case()
def analyses_of_several_labels(place, folder):
    model, data = model_with("multilabel")
    return inspected(place(model), data, shortcut=place(torch.ones(1, 9, 9)))


@case()
def analyses_of_grades(place, folder):
    model, data = model_with("ordinal")
    return inspected(place(model), data, analyses=["classification"])


@case("signal", "volume")
def analyses(place, folder, architecture):
    model, data = model_with("multiclass", architecture)
    return inspected(place(model), data)


@case()
def analyses_on_a_frozen_trunk(place, folder):
    model, data = model_with("multiclass", "backbone")
    return inspected(place(model), data, analyses=["classification", "evidence", "capsule-types"])


@case("multiclass", "multilabel", "ordinal")
def comparison(place, folder, task):
    (first, data), (second, _) = model_with(task), model_with(task, seed=1)
    found = capsx.compare(place(first), place(second), data)
    return numbers_in(as_json(found))


@case("dr", "backbone")
def folds_as_one_model(place, folder, architecture):
    folds = [small(architecture), small(architecture)]
    with torch.no_grad():
        folds[1].weights.neg_()
    model = Ensemble([place(fold) for fold in folds])
    assert model.shares_features == (architecture == "backbone")
    images = noise(2, *model.input_shape)
    return explained(model, images, "auto", check=True) | {
        "vote-map": capsx.explain(model, images, "vote-map").raw
    }


@case()
def an_onnx_file(place, folder):
    pytest.importorskip("onnx2fx")
    from support.onnx_graphs import capsule_network, saved

    device = place(torch.empty(0)).device
    model = capsx.load(saved(capsule_network("decoder", "map_fn", "batch norm"), folder), device)
    assert model.device == device
    images = noise(2, *model.input_shape)
    decoded = model.decoder(model.trace(place(images)).capsules)
    return explained(model, images, "vote-map", target=1) | {"decoded": decoded}


class Recurrent(nn.Module):
    """A convolution, and a recurrent layer with dropout along the signal."""

    def __init__(self, kind):
        super().__init__()
        self.convolution, self.head = nn.Conv1d(1, 4, 5, 4), nn.Linear(6, 3)
        self.recurrent = kind(4, 6, num_layers=2, dropout=0.5, batch_first=True)

    def forward(self, signals):
        return self.head(self.recurrent(self.convolution(signals).relu().mT)[0].mean(dim=1))


@case()
def a_recurrent_network(place, folder):
    torch.manual_seed(0)
    signals = noise(2, 1, 24)
    model = capsx.wrap(place(Recurrent(nn.RNN)), signals, verbose=False)
    return explained(model, signals, "saliency")
