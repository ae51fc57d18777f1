import argparse
import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from support import foreign, reference
from support.foreign import IMAGES, SIDE, J, make
from support.helpers import QUICK, close, noise, read_csv, save_image

import capsx
from capsx.adapt.findings import Finding
from capsx.core import ArrayDataset

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
#: What `wrap` must notice in each network.
NETWORKS = {
    "Base": set(),
    "ByPosition": set(),
    "Parallel": {Finding.SOFTMAXED, Finding.LOST_BATCH_AXIS},
    "DimensionsFirst": {Finding.BATCH_DEPENDENCE, Finding.SQUASH_AXIS},
    "Scrambled": {Finding.SCRAMBLED, Finding.SOFTMAXED},
    "ScrambledParallel": {Finding.SCRAMBLED, Finding.SOFTMAX_AXIS},
    "FiveAxes": set(),
    "NaNOnBlack": {Finding.NAN_ON_BLACK},
    "Unwatched": set(),
    "Faint": set(),
    "FixedBatch": {Finding.FIXED_BATCH},
    "MatrixCapsules": {Finding.SOFTMAXED},
    "PoseAndActivation": set(),
}


def run_alone(network, image):
    """The network on one image, by the route that its author knows; returns the true scores."""
    if isinstance(network, foreign.MatrixCapsules):
        network.route(*network.capsules(image))
    else:
        network.route(
            network.capsules(image) * (4 if isinstance(network, foreign.DimensionsFirst) else 1)
        )
    return network.truth


def true_caps_cam(network, image, target):
    score = run_alone(network, image[None])[0, target]
    seen = network.seen
    a, g = (network.canonical(t.detach())[0] for t in (seen, *torch.autograd.grad(score, seen)))
    masks = reference.caps_cam_masks(a, g, (SIDE, SIDE))
    return reference.score_step(lambda masked: run_alone(network, masked), image, target, masks)


@pytest.mark.parametrize("name", NETWORKS)
def test_caps_cam_equals_the_reference_that_knows_the_layout(name):
    network = make(name)
    model = capsx.wrap(network, example=IMAGES)
    assert model.findings == NETWORKS[name]
    close(model(IMAGES[:3]), torch.cat([run_alone(network, image[None]) for image in IMAGES[:3]]))
    for images in (IMAGES[:1], IMAGES[1:]):
        result = capsx.explain(model, images)
        close(result.raw[-1], true_caps_cam(network, images[-1], result.targets[-1]), 1e-3)
    if name != "DimensionsFirst":  # whose squash spreads every pixel over the whole grid
        assert model.centres["primary"] == capsx.core.CellCentres((6.5, 6.5), (2, 2))


@pytest.mark.parametrize("name", NETWORKS)
def test_vote_map_is_exact_or_not_applicable(name):
    network = make(name)
    model = capsx.wrap(network, IMAGES)
    if isinstance(network, foreign.MatrixCapsules):
        with pytest.raises(capsx.NotApplicable, match="couplings="):
            capsx.explain(model, IMAGES, "vote-map")
        return
    for module in model.modules():
        if getattr(module, "bias", None) is not None and isinstance(module, torch.nn.Conv2d):
            module.bias.data.zero_()
    result = capsx.explain(model, IMAGES, "vote-map", baseline=0, sigma=0)
    close(result.raw.sum(dim=(1, 2)), result.scores)


@pytest.mark.parametrize(
    "name",
    ["ByPosition", "Parallel", "DimensionsFirst", "Scrambled", "ScrambledParallel", "FiveAxes"],
)
def test_decoders_decode_any_classes_whatever_label_they_take(name):
    network = make(name)
    result = capsx.explain(capsx.wrap(network, IMAGES), IMAGES[:1], "squash-ranking", target=2)
    rival = max(set(range(J)) - {2}, key=lambda j: run_alone(network, IMAGES[:1])[0, j])
    layers = network.reconstruction.layers if name == "Scrambled" else network.decoder
    for panel, classes in {"own": [2], "rival": [rival], "joint": [2, rival]}.items():
        masked = network.v * torch.eye(J)[classes].sum(dim=0)[:, None]
        close(
            result.panels[panel].flatten(1),
            layers(masked.sum(1) if name == "FiveAxes" else masked.flatten(1)),
        )


@pytest.mark.parametrize(
    "name", ["Parallel", "DimensionsFirst", "NaNOnBlack", "PoseAndActivation", "cnn"]
)
def test_every_explainer_and_metric_runs_or_says_why_not(name):
    model, refused = capsx.wrap(make(name), IMAGES), set()
    images = torch.stack([IMAGES[0], torch.zeros(1, SIDE, SIDE)])
    for method in capsx.available("explainer"):
        try:
            result = capsx.explain(model, images, method, **QUICK.get(method, {}))
            close(
                capsx.explain(model, images[0], method, **QUICK.get(method, {})).raw,
                result.raw[:1],
                1e-3,
            )
        except capsx.NotApplicable:
            refused.add(method)
    assert refused == {
        "NaNOnBlack": {"squash-ranking"},
        "PoseAndActivation": {"squash-ranking", "vote-map"},
        "cnn": {"squash-ranking", "vote-map", "caps-cam"},
    }.get(name, set())
    result = capsx.explain(model, images, "score-cam")
    for metric in capsx.available("metric"):
        assert (
            capsx.evaluate(model, images, result, metric, "paper", masks=images > 0.5)
            .isfinite()
            .all()
        )


def test_a_cnns_logits_become_probabilities():
    network = make("cnn")
    close(capsx.wrap(network, IMAGES)(IMAGES), network(IMAGES).softmax(dim=1))


def test_the_users_module_is_left_unchanged(capsys):
    network = make("MatrixCapsules").train()
    network(IMAGES)  # it now holds tensors that deepcopy refuses
    state, seen, generator = (
        copy.deepcopy(network.state_dict()),
        network.seen,
        torch.get_rng_state(),
    )
    with torch.inference_mode():
        capsx.explain(capsx.wrap(torch.nn.DataParallel(network), IMAGES[0]), IMAGES)
    assert (
        network.training and network.seen is seen and torch.equal(generator, torch.get_rng_state())
    )
    assert all(map(torch.equal, state.values(), network.state_dict().values()))
    assert all(p.requires_grad and p.grad is None for p in network.parameters())
    assert "2 types of 16 dimensions on a 4 x 4 grid" in capsys.readouterr().out


def test_normalisation_classes_and_baseline():
    network = make("FixedBatch")
    model = capsx.wrap(network, IMAGES, mean=[0.1], std=0.3, classes="abcdef")
    close(model(IMAGES), network((IMAGES - 0.1) / 0.3))
    close(model.baseline, [IMAGES.mean()])
    assert capsx.explain(model, IMAGES, target="c").targets.tolist() == [2] * 4


def test_it_never_guesses_between_two_heads():
    network = make("TwoHeads")
    with pytest.raises(capsx.CapsxError, match="scores="):
        capsx.wrap(network, IMAGES)
    for scores in (1, -1, lambda output: output[1]):
        raw = capsx.explain(capsx.wrap(network, IMAGES, scores=scores), IMAGES[0], target=1).raw
        close(raw[0], true_caps_cam(network, IMAGES[0], 1), 1e-3)


def test_a_grid_of_one_cell_has_no_cam_but_a_vote_map():
    model = capsx.wrap(make("OneCell"), IMAGES)
    with pytest.raises(capsx.NotApplicable, match="1 x 1"):
        capsx.explain(model, IMAGES)
    assert not capsx.explain(model, IMAGES, "vote-map").degenerate.any()


@pytest.mark.parametrize("layout", [None, "b (k z) h w: z=4"])
def test_a_named_layer(layout):
    network = make("Base")
    model = capsx.wrap(network, IMAGES, layer=network.primary, layout=layout)
    channels = network.primary(network.features(IMAGES))
    close(model.trace(IMAGES).layers["primary"], channels.view(4, 2, 4, 4, 4).transpose(1, 2))


def test_named_couplings_make_vote_map_applicable():
    class Unusual(foreign.Base):
        def __init__(self):
            super().__init__()
            self.coupling = torch.nn.Softplus()

        def couple(self, logits):
            return self.coupling(logits) / 4

    network = Unusual()
    assert "frozen" not in capsx.wrap(network, IMAGES).capabilities
    found = capsx.voters(capsx.wrap(network, IMAGES, couplings="coupling"), IMAGES)
    close(found.terms.sum(dim=(1, 2, 3)), found.scores)


@pytest.mark.parametrize("architecture", ["dr", "dr-conv", "dr-tra", "em"])
def test_wrapping_our_own_networks_finds_their_layers(architecture, images):
    ours = capsx.build(architecture, (1, 28, 28), 10, seed=0, channels=8, types=2).eval()
    close(
        capsx.explain(capsx.wrap(ours, images), images).raw, capsx.explain(ours, images).raw, 1e-3
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"example": IMAGES[..., :9, :9]}, "does not run on example images"),
        ({"example": IMAGES - 1}, "mean= and std="),
        ({"layer": "primry"}, "Did you mean 'primary'"),
        ({"layer": "primary", "layout": "b k z"}, "does not fit"),
        ({"classes": "ab"}, "classes= has 2 names"),
        ({"std": [1, 2]}, "one number"),
        ({"decoder": "conv"}, "decoder= must take"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(capsx.CapsxError, match=message):
        capsx.wrap(make("Base"), **{"example": IMAGES, **arguments})


FACTORY = f"{Path(foreign.__file__)}:Parallel"


@pytest.mark.parametrize(
    "saved",
    [
        lambda network: network.state_dict(),
        lambda network: torch.nn.DataParallel(network).state_dict(),
        lambda network: {
            "optimiser": {"step": torch.ones(1)},
            "net": torch.nn.DataParallel(network).state_dict(),
            "args": argparse.Namespace(lr=0.1),
            "best": np.float64(0.9),
        },
    ],
    ids=["plain", "DataParallel", "training checkpoint"],
)
def test_a_factory_with_weights(cli, tmp_path, saved):
    network = make("Parallel")
    network.W.data *= -0.7
    torch.save(saved(network), tmp_path / "w.pt")
    image = save_image(tmp_path / "a.png", IMAGES[0])
    result = cli(
        "explain",
        FACTORY,
        image,
        "--weights",
        tmp_path / "w.pt",
        "--target",
        1,
        "--out",
        tmp_path / "o",
    )
    assert result.status == 0
    expected = reference.min_max(true_caps_cam(network, IMAGES[0], 1))
    close(np.load(tmp_path / "o/maps.npz")["caps-cam"][0], expected, 1e-3)


def test_rank_benchmark_and_doctor_take_a_factory(cli, tmp_path):
    data = ArrayDataset(noise(24, 1, SIDE, SIDE), torch.arange(24) % J, "abcdef")
    np.savez(
        tmp_path / "d.npz",
        images=data.images.numpy(),
        labels=data.labels.numpy(),
        classes=data.classes,
    )
    common = ("--dataset", tmp_path / "d.npz", "--out")
    assert cli("rank", FACTORY, "--class", "b", *common, tmp_path / "r").status == 0
    assert all(row["ssim"] for row in read_csv(tmp_path / "r/ranking.csv"))
    cells = ("--explainer", "vote-map", "--metric", "model-sensitivity")
    assert cli("benchmark", "--model", FACTORY, *cells, *common, tmp_path / "b").status == 0
    assert {row["status"] for row in read_csv(tmp_path / "b/results.csv")} == {"ok"}


def test_doctor_names_each_bug(cli, checkpoint, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import capsx, torch\nfrom support import foreign\n"
        "def make():\n    return capsx.wrap(foreign.Parallel(), torch.rand(1, 20, 20))\n"
    )
    report = cli("doctor", f"{tmp_path}/mine.py:make").out
    found = [line.split("FOUND  ")[1] for line in report.splitlines() if "FOUND" in line]
    assert found == ["lost batch axis", "scores already softmaxed"]
    healthy = cli("doctor", checkpoint)
    assert (
        healthy.status == 0
        and "no     batch dependence" in healthy.out
        and "FOUND" not in healthy.out
    )


def test_bad_factories_and_weights(refused, tmp_path):
    torch.save(make("cnn"), tmp_path / "whole.pt")
    torch.save(make("Base").state_dict(), tmp_path / "other.pt")
    (tmp_path / "broken.py").write_text("import no_such_module")
    assert "Python objects" in refused("doctor", FACTORY, "--weights", tmp_path / "whole.pt")
    assert "do not fit" in refused("doctor", FACTORY, "--weights", tmp_path / "other.pt")
    assert "No such file" in refused("doctor", FACTORY, "--weights", tmp_path / "none.pt")
    assert "Did you mean 'Parallel'" in refused("doctor", FACTORY[:-1])
    assert "no_such_module" in refused("doctor", f"{tmp_path}/broken.py:make")
