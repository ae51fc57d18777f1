"""Metrics, anchors and data sets where the right answer is known."""

import numpy as np
import pytest
import torch
from support.helpers import close, noise, save_image

import capsx
from capsx.api.evaluating import Maps, measure
from capsx.core import Architecture, Explainer, Trace
from capsx.data.masks.prepared import prepared_mask
from capsx.toolkit import superpixels

EVIDENCE = torch.zeros(20, 20)
EVIDENCE[5:10, 10:20] = 1
IMAGES = 0.8 + 0.1 * noise(4, 1, 20, 20)


class Patch(Architecture):
    """Class 0's score is the mean of one patch, and class 1's is 0.7."""

    def __init__(self):
        super().__init__((1, 20, 20), 2)

    def trace(self, images, frozen=False):
        mean = (images[:, 0] * EVIDENCE).sum(dim=(1, 2)) / EVIDENCE.sum()
        return Trace(torch.stack([mean, torch.full_like(mean, 0.7)], dim=1))


@pytest.mark.parametrize(
    "metric", ["deletion", "insertion", "localisation", "localisation:peak=true"]
)
def test_the_true_map_scores_best_and_its_inverse_worst(metric):
    true = EVIDENCE * IMAGES[:, 0]
    others = [noise(4, 20, 20, seed=1), true.roll(2, dims=1), torch.ones(4, 20, 20)]
    best, worst, *between = (
        capsx.evaluate(Patch(), IMAGES, maps, metric, masks=EVIDENCE.expand(4, -1, -1))
        * (-1 if metric == "deletion" else 1)
        for maps in (true, 1 - true / true.amax() - true.sign(), *others)
    )
    assert (best > worst).all()
    assert all((best >= values).all() and (values >= worst).all() for values in between)


@pytest.mark.parametrize("metric", ["deletion", "insertion"])
def test_pixel_flipping_equals_a_loop(model, images, metric):
    raw = noise(1, 28, 28) - 0.5
    order, target = raw.flatten().argsort(descending=True), int(model(images[:1]).argmax())
    blank, curve = torch.full((784,), float(model.baseline)), []
    for step in range(11):
        start, end = (images[0].flatten(), blank)[:: 1 if metric == "deletion" else -1]
        current = start.clone()
        for pixel in order[: round(784 * step / 10)]:
            current[pixel] = end[pixel]
        curve.append(model(current.reshape(1, 1, 28, 28))[0, target].item())
    found = measure(model, images[:1], Maps(raw), metric, "default", 0)
    close(found.curves[0], curve)
    close(found.values[0], sum(curve) / 10 - (curve[0] + curve[-1]) / 20)


def test_localisation_values_and_its_need_of_masks():
    maps = torch.zeros(2, 20, 20)
    maps[0, 5, 10], maps[0, 0, 0] = 1, 3
    found = capsx.evaluate(
        Patch(), IMAGES[:2], maps, "localisation", masks=EVIDENCE.expand(2, -1, -1)
    )
    close(found, [0.25, 50 / 400])
    with pytest.raises(capsx.NotApplicable, match="true masks"):
        capsx.evaluate(Patch(), IMAGES[:2], maps, "localisation")


@pytest.mark.parametrize("protocol", ["default", "paper"])
@pytest.mark.parametrize("metric", ["class-sensitivity", "model-sensitivity"])
def test_a_model_blind_explainer_scores_one(model, images, metric, protocol):
    before = model(images)
    for control in ("random", "centre", "ink", "constant"):
        result = capsx.explain(model, images, control, seed=5)
        close(capsx.evaluate(model, images, result, metric, protocol), torch.ones(3))
    assert (
        capsx.evaluate(
            model, images, capsx.explain(model, images, "vote-map"), metric, protocol
        ).mean()
        < 0.8
    )
    assert torch.equal(model(images), before)
    with pytest.raises(capsx.NotApplicable, match="runs the explainer again"):
        capsx.evaluate(model, images, result.maps, metric)


def test_class_sensitivity_is_pearsons_r_under_either_protocol(model, images):
    first, second = (
        capsx.explain(model, images, "caps-cam", target=t) for t in model(images).topk(2).indices.T
    )
    pairs = zip(first.maps.flatten(1), second.maps.flatten(1), strict=True)
    expected = [abs(np.corrcoef(a, b)[0, 1]) for a, b in pairs]
    for protocol in ("default", "paper"):
        close(capsx.evaluate(model, images, first, "class-sensitivity", protocol), expected)


def test_the_anchor_is_the_superpixels_of_the_evidence():
    result = capsx.explain(Patch(), IMAGES, "anchors")
    for image, anchor in zip(IMAGES, result.maps, strict=True):
        regions = superpixels(image, 16)
        shares = [
            (image[0] * EVIDENCE)[regions == r].sum() / 50 for r in regions[anchor > 0].unique()
        ]
        assert sum(shares) > 0.7 > sum(shares) - min(shares)  # enough alone, with none to spare
    assert capsx.explain(Patch(), IMAGES, "anchors", target=1).degenerate.all()
    with pytest.raises(capsx.CapsxError, match="cannot show"):
        capsx.explain(Patch(), IMAGES, "anchors", samples=10)


def test_an_anchor_has_its_precision_on_new_samples(model, images):
    result = capsx.explain(model, images, "anchors", precision=0.9)
    for image, anchor, target in zip(images, result.maps, result.targets, strict=True):
        regions = superpixels(image, 16)
        kept = (noise(400, int(regions.max()) + 1) < 0.5)[:, regions] | (anchor > 0)
        held = model(torch.where(kept[:, None], image, model.baseline)).argmax(dim=1) == target
        assert held.float().mean() > 0.85 and anchor.mean() < 0.8


def test_planted_knows_where_its_pattern_is():
    data, stamps = capsx.dataset("planted", split="test", count=40), {}
    for index, (image, label) in enumerate(data):
        assert data.mask(index).sum() == 36
        stamps.setdefault(label, set()).add(tuple(image[0][data.mask(index)].tolist()))
    assert [len(found) for found in stamps.values()] == [1] * 4 and len(
        set.union(*stamps.values())
    ) == 4
    assert torch.equal(capsx.dataset("planted:count=50", split="test")[39][0], data[39][0])


@pytest.mark.parametrize(("split", "digits"), [("train", 1), ("test", 2)])
def test_pairs(split, digits):
    data = capsx.dataset("pairs", split=split, count=30)
    assert data.top_k == digits
    for index, (image, _) in enumerate(data):
        inked = image[0].unfold(0, 14, 14).unfold(1, 14, 14).sum(dim=(2, 3)) > 0
        assert inked.sum() == digits and data.mask(index).sum() == 196
        assert image[0][data.mask(index)].sum() > 0


@pytest.mark.parametrize("folder", ["scans/masks", "scans_masks", "elsewhere"])
def test_a_users_masks_beside_the_images(tmp_path, folder):
    for name in ("a/1", "b/1"):
        save_image(tmp_path / f"scans/{name}.jpg", noise(1, 40, 40))
        save_image(
            tmp_path / f"{folder}/{name}.png",
            EVIDENCE.repeat_interleave(2, 0).repeat_interleave(2, 1)[None] / 255,
        )
    options = {"masks": tmp_path / folder} if folder == "elsewhere" else {}
    data = capsx.dataset(tmp_path / "scans", image_size=20, **options)
    assert data.classes == ["a", "b"] and torch.equal(prepared_mask(data, 1), EVIDENCE > 0)
    (tmp_path / folder / "b/1.png").unlink()
    with pytest.warns(capsx.CapsxWarning, match="1 of 2 images have no mask"):
        assert prepared_mask(capsx.dataset(tmp_path / "scans", **options), 1) is None


def test_verdicts_against_the_best_control(tmp_path):
    class Truth(Explainer):
        def __init__(self, sign: int = 1):
            self.sign = sign

        def attribute(self, model, batch):
            return self.sign * EVIDENCE.expand(len(batch.images), -1, -1)

    capsx.register("explainer", "truth", Truth)
    data = torch.utils.data.TensorDataset(0.8 + 0.1 * noise(30, 1, 20, 20), torch.zeros(30).long())
    explainers = [{"name": "truth", "sign": [1, 0, -1]}]
    results = capsx.benchmark(
        out=tmp_path, models=[Patch()], datasets=[data], explainers=explainers, metrics=["deletion"]
    )
    rows = {row["explainer"]: row for row in results.rows}
    best = min(
        (rows[name] for name in ("random", "centre", "ink", "constant")),
        key=lambda row: row["mean"],
    )
    good, bad = rows["truth:sign=1"], rows["truth:sign=-1"]
    assert (good["verdict"], bad["verdict"], good["best_control"]) == (
        "better",
        "worse",
        best["explainer"],
    )
    assert good["difference"] == pytest.approx(good["mean"] - best["mean"])
    assert (good["degenerate"], rows["truth:sign=0"]["degenerate"]) == (0, 30)
    assert results.against("constant")[results.cells[1]].verdict == "no different"


@pytest.mark.parametrize(
    ("options", "cell", "copies"),
    [
        ({"image_size": 84}, 2, 1),
        ({"image_size": 224}, 3, 2),
        ({"image_size": 224, "coarse": True}, 5, 1),
    ],
)
def test_the_marker_grows_with_the_image(options, cell, copies):
    small, large = (capsx.dataset("planted", split="test", count=4, **o) for o in ({}, options))
    for index in range(4):
        pattern = small[index][0][0][small.mask(index)].reshape(6, 6)
        expected = np.tile(np.kron(pattern, np.ones((cell, cell))), (copies, copies))
        close(large[index][0][0][large.mask(index)], expected.flatten())
