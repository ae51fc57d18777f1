"""A set of folds as one model."""

import copy
import csv
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import capsx
from capsx.api.ensemble import Ensemble
from capsx.cli.main import main
from capsx.core import ArrayDataset, CapsxError, NotApplicable
from capsx.core.architecture import SeenImages
from capsx.data.splits.seen import seen_flags, with_images
from capsx.plugins.metrics.randomising import randomised
from capsx.toolkit import TrunkTrace, trunk_grids, upsample, upsample_as_measured

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
TINY = "dr:types=2,channels=8,decoder=false"


def write_scans(root, seed, count=6):
    random = np.random.default_rng(seed)
    for name in ("a", "b"):
        (root / name).mkdir(parents=True)
        for index in range(count):
            coarse = Image.fromarray(random.integers(0, 256, (5, 5), dtype=np.uint8))
            coarse.resize((20, 20), Image.Resampling.BILINEAR).save(root / name / f"{index}.png")
    return root


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The path that names three folds, the folds, their own scans, and new ones."""
    root = tmp_path_factory.mktemp("folds")
    own, new = write_scans(root / "own", 0), write_scans(root / "new", 1)
    path = root / "m.safetensors"
    training = ["--architecture", TINY, "--folds", "3", "--epochs", "1"]
    with suppress(SystemExit):
        main(["train", *training, "--dataset", str(own), "--out", str(path)])
    return path, [capsx.load(root / f"m-fold{n}.safetensors") for n in (1, 2, 3)], own, new


def holders(folds):
    places = {i: n for n, f in enumerate(folds) for i in f.history["fold"]["held_out"]}
    return [places[index] for index in sorted(places)]


def pixels_of(folder):
    return capsx.dataset(folder).batch(range(12))[0]


def test_new_images_get_the_mean_of_the_folds(study):
    path, folds, _, new = study
    expected = torch.stack([capsx.predict(fold, new).scores for fold in folds]).mean(0)
    for given in (path, folds, capsx.load(path), capsx.load(folds)):
        found = capsx.predict(given, new)
        torch.testing.assert_close(found.scores, expected)
        assert set(found.scored_by) == {"mean of 3 folds"} and not found.seen.any()


@pytest.mark.parametrize("opened", [capsx.dataset, str], ids=["data set", "files"])
def test_own_images_go_to_the_fold_that_held_them_out(study, opened):
    path, folds, own, _ = study
    images, model = pixels_of(own), capsx.load(path)
    found, result = capsx.predict(model, opened(own)), capsx.explain(model, opened(own), check=True)
    values = capsx.evaluate(model, result.images, result, "aopc")
    assert (found.folds - 1).tolist() == (result.folds - 1).tolist() == holders(folds)
    assert not found.seen.any() and not result.seen.any()
    for row in (0, 5, 11):
        fold = folds[holders(folds)[row]]
        alone = capsx.explain(fold, images[[row]], check=True)
        torch.testing.assert_close(found.scores[row], fold(images[[row]])[0])
        torch.testing.assert_close(result.raw[row], alone.raw[0])
        torch.testing.assert_close(result.p_values[row], alone.p_values[0])
        torch.testing.assert_close(values[row], capsx.evaluate(fold, alone.images, alone)[0])


def test_a_copy_of_a_training_image_among_new_ones_is_marked_or_set_apart(study):
    path, _, own, new = study
    images = torch.cat([pixels_of(own)[:3], pixels_of(new)[3:]])
    data = ArrayDataset(images, torch.arange(12) // 6, ["a", "b"])
    found = capsx.predict(path, data)
    assert found.folds is None and found.seen.tolist() == [True] * 3 + [False] * 9
    inspection = capsx.inspect(path, data, analyses=["classification", "evidence", "dimensions"])
    assert (inspection.seen_images, inspection.classification.images) == (3, 9)
    assert inspection.classification.accuracy.value == found.accuracy.accuracy
    assert "mean of 3 folds" in inspection.model and inspection.evidence
    assert "each fold has capsules" in inspection.not_measured["dimensions"]


def test_a_group_that_only_one_fold_has_seen_is_seen(study):
    _, folds, own, new = study
    folds = copy.deepcopy(folds)
    data = ArrayDataset(pixels_of(own)[:1], torch.zeros(1).long(), ["a", "b"])
    for fold, patient in zip(folds, "xyz", strict=True):
        data.groups = [patient]
        nothing = SeenImages(torch.empty(0, 24).half(), torch.empty(0).long(), salt=patient)
        fold.seen_images = with_images(nothing, data)
    flags = seen_flags(Ensemble(folds), pixels_of(new)[:4], ["x", "y", "z", "w"])
    assert flags.tolist() == [True, True, True, False]


def test_vote_map_is_the_mean_of_the_folds_maps_from_one_baseline(study):
    path, folds, _, new = study
    model, images = capsx.load(path), pixels_of(new)[:2]
    baseline = float(np.mean([fold.baseline.item() for fold in folds]))
    each = [capsx.explain(fold, images, "vote-map", 1, baseline=baseline).raw for fold in folds]
    result = capsx.explain(model, images, target=1)
    assert result.method == "vote-map" and result.details["exact"]
    torch.testing.assert_close(result.raw, torch.stack(each).mean(0), atol=1e-7, rtol=1e-3)
    assert capsx.evaluate(model, images, result, "model-sensitivity").max() < 0.9
    with pytest.raises(NotApplicable, match="each fold has capsules"):
        capsx.explain(model, images, "caps-cam")


def test_the_cams_average_the_folds_terms_before_they_drop_the_negative_ones(study):
    path, folds, _, new = study
    images, votes, cams = pixels_of(new)[:2], 0, 0
    for fold in folds:
        trace = TrunkTrace.of(fold, images, trunk_grids(fold)[-1:], frozen=True)
        [(values, gradient)] = trace.activations_and_gradients(trace.scores[:, 1])
        cells = (values * gradient).sum(1, keepdim=True)
        votes += upsample_as_measured([cells], fold, trace.grids, images)[0]
        free = TrunkTrace.of(fold, images, trace.grids)
        [(values, gradient)] = free.activations_and_gradients(free.scores[:, 1])
        cams += (values * gradient.mean((2, 3), keepdim=True)).sum(1, keepdim=True) / 3
    cams = upsample(cams.relu(), fold, layer=trace.grids[0], images=images)
    expected = votes[:, 0].relu() / votes[:, 0].amax((1, 2), keepdim=True)
    found = capsx.explain(path, images, "vote-cam", 1).raw
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    found = capsx.explain(path, images, "layer-grad-cam", 1, layer="features").raw
    torch.testing.assert_close(found, cams[:, 0], atol=1e-7, rtol=1e-3)


def test_each_fold_gets_the_images_in_its_own_pixel_range(study):
    _, folds, own, new = study
    folds = copy.deepcopy(folds)
    for fold, pixel_range in zip(folds, [(0, 255), (-10, 300), (-30, 200)], strict=True):
        fold.preprocessing = replace(fold.preprocessing, pixel_range=pixel_range)
    folds[1].seen_images = with_images(None, capsx.dataset(new, pixel_range=(-10, 300)))
    expected = torch.stack([capsx.predict(fold, new).scores for fold in folds]).mean(0)
    found = capsx.predict(Ensemble(folds), new)
    torch.testing.assert_close(found.scores, expected)
    assert found.seen.all()
    assert not capsx.explain(Ensemble(folds), pixels_of(own)[:1], "vote-cam").degenerate.any()
    folds[0].preprocessing = replace(folds[0].preprocessing, pixel_range=None)
    with pytest.raises(CapsxError, match="different windows or kinds of range"):
        capsx.predict(Ensemble(folds), pixels_of(new))


@pytest.mark.parametrize("frozen", [True, -1, False])
def test_a_frozen_trunk_runs_once_and_changes_no_map(frozen):
    pytest.importorskip("timm")
    options = {"preset": "tiny", "frozen": frozen}
    folds = [capsx.build("backbone", (1, 96, 96), 2, seed=n, **options).eval() for n in (0, 1)]
    if frozen:
        folds[1].trunk.load_state_dict(folds[0].trunk.state_dict())
    model, apart = Ensemble(folds), Ensemble(folds)
    apart.shares_features = False
    images, calls = torch.rand(1, 1, 96, 96, generator=torch.Generator().manual_seed(0)), []
    for fold in model.folds:
        fold.trunk.network.conv1.register_forward_hook(lambda *_: calls.append(1))
    torch.testing.assert_close(model(images), (folds[0](images) + folds[1](images)) / 2)
    assert len(calls) == (1 if frozen else 2)
    assert len(model.branches) == (1 if frozen is True else 2)
    first, second = (capsx.explain(each, images, "vote-map", 0).raw for each in (model, apart))
    torch.testing.assert_close(first, second, atol=1e-6, rtol=1e-3)
    assert capsx.explain(model, images).method == "vote-cam"
    with torch.no_grad():
        scrambled = randomised(model, torch.Generator().manual_seed(0), centred=True)
    if frozen is True:
        mean = sum(fold(images) for fold in scrambled.folds) / 2
        torch.testing.assert_close(scrambled(images), mean)


def test_similar_takes_the_root_mean_square_of_the_folds_distances(study):
    path, folds, own, new = study
    query, data = pixels_of(new)[:1], pixels_of(own)
    gaps = [f.trace(data).capsules[:, 1] - f.trace(query).capsules[:, 1] for f in folds]
    expected = torch.stack(gaps).square().sum(2).mean(0).sqrt().sort()
    found = capsx.similar(path, query, capsx.dataset(own), 3, target=1)
    assert found.indices[0].tolist() == expected.indices[:3].tolist()
    torch.testing.assert_close(found.distances[0].float(), expected.values[:3])


def test_the_commands_say_how_each_image_was_scored(cli, study, tmp_path):
    path, folds, own, new = study
    cli("explain", path, "--dataset", own, "--index", 3, 10, "--no-check", "--out", tmp_path / "m")
    expected = [f"out of fold (fold {holders(folds)[index] + 1})" for index in (3, 10)]
    assert np.load(tmp_path / "m/maps.npz")["scored_by"].tolist() == expected
    cli("predict", path, "--dataset", new / "a", "--unlabelled", "--out", tmp_path / "p.csv")
    with open(tmp_path / "p.csv") as rows:
        assert [row["scored_by"] for row in csv.DictReader(rows)] == ["mean of 3 folds"] * 6
