"""`backbone`, `cnn` and the trunk under them. Nothing is downloaded."""

import sys

import pytest
import timm
import torch
from safetensors.torch import save_file
from support.helpers import close, noise

import capsx
from capsx.api.models import check_size, make_blueprint, outline
from capsx.toolkit import Trunk, vote_sum_of

BOTH = ["backbone", "cnn"]
FAMILIES = ["test_resnet", "test_convnext", "test_efficientnet", "test_vit"]


def tiny(architecture="backbone", shape=(1, 96, 96), **options):
    return capsx.build(architecture, shape, 3, "tiny", seed=0, **options)


@pytest.fixture
def weights_file(tmp_path):
    path = tmp_path / "trunk.safetensors"
    save_file(timm.create_model("test_resnet", zero_init_last=False).state_dict(), path)
    return path


@pytest.fixture
def builds(monkeypatch):
    """For each network that timm makes, whether it was asked for weights."""
    asked, create = [], timm.create_model

    def counted(name, pretrained, **options):
        asked.append(pretrained)
        return create(name, pretrained=pretrained, **options)

    monkeypatch.setattr(timm, "create_model", counted)
    return asked


@pytest.mark.parametrize("name", FAMILIES)
def test_a_trunk_is_timms_network_on_normalised_colour_images(name):
    trunk, grey = Trunk(name, (1, 96, 128), pretrained=False), noise(2, 1, 96, 128)
    settings = trunk.network.pretrained_cfg
    mean, deviation = (torch.tensor(settings[key]).view(3, 1, 1) for key in ("mean", "std"))
    expected = trunk.network.forward_features((grey.repeat(1, 3, 1, 1) - mean) / deviation)
    if name == "test_vit":
        expected = expected[:, 1:].reshape(2, 6, 8, -1).permute(0, 3, 1, 2)
    close(trunk(grey), expected, 1e-4)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 117, 140), (5, 40, 56)])
def test_any_size_and_any_channels(name, shape):
    model, images = tiny(shape=shape, trunk=name, decoder=True).eval(), noise(2, *shape)
    trace = model.trace(images.requires_grad_())
    assert model.decode(trace.capsules, torch.arange(2)).shape == images.shape
    (gradient,) = torch.autograd.grad(trace.scores.sum(), images)
    if name == "test_vit":
        assert gradient[..., -1, -1].abs().min() > 0  # no border is dropped


@pytest.mark.parametrize(
    ("name", "side", "first", "step"),
    [
        ("test_resnet", 128, 0, 32),  # centred windows
        ("test_convnext", 128, 15.5, 32),  # whole patches
        ("tf_mobilenetv3_small_minimal_100", 128, 31, 32),  # padded after the image only
        ("test_vit", 128, 7.5, 16),
        ("test_vit", 48, 3.5, 8),  # enlarged twice
    ],
)
def test_centres(name, side, first, step):
    centres = Trunk(name, (1, side, side), pretrained=False).centres
    assert (centres.first, centres.step) == ((first, first), (step, step))


def test_a_cell_is_centred_on_the_pixels_that_it_sees():
    trunk, image = Trunk("test_resnet", (1, 384, 384), False), noise(1, 1, 384, 384)
    for name, weight in trunk.named_parameters():
        weight.fill_(0 if name.endswith("bias") else 0.01)
    (gradient,) = torch.autograd.grad(trunk(image.add_(1).requires_grad_())[..., 5, 6].sum(), image)
    seen = gradient[0, 0].nonzero()
    middle = (seen.amin(dim=0) + seen.amax(dim=0)) / 2
    assert middle.tolist() == pytest.approx(
        [5 * trunk.centres.step[0], 6 * trunk.centres.step[1]], abs=3
    )


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("frozen", [True, -1, -2])
def test_fixed_features_and_the_rest_make_the_whole(name, frozen):
    model, images = tiny(trunk=name, frozen=frozen, dropout=0).train(), noise(2, 1, 96, 96)
    features = model.fixed_features(images)
    assert not features.requires_grad
    close(model.trace_features(features).scores, model(images), 1e-5)


@pytest.mark.parametrize("architecture", BOTH)
@pytest.mark.parametrize(
    ("frozen", "stages"), [(True, set()), (-1, {"layer4"}), (-2, {"layer3", "layer4"})]
)
def test_training_leaves_what_is_frozen_alone(architecture, frozen, stages, weights_file):
    model = tiny(architecture, pretrained=weights_file, frozen=frozen)
    before = {key: value.clone() for key, value in model.trunk.network.state_dict().items()}
    capsx.train(model, capsx.core.ArrayDataset(noise(6, 1, 96, 96), torch.arange(6) % 3, "abc"), 2)
    after = model.trunk.network.state_dict()
    assert {key.split(".")[0] for key in before if not before[key].equal(after[key])} == stages
    assert model.learning_rate_scales() == ({"trunk": 0.03} if stages else {})


def test_an_untrained_trunk_trains_whole_at_the_full_rate():
    model = tiny()
    assert all(weight.requires_grad for weight in model.parameters())
    assert model.fixed_features(noise(1, 1, 96, 96)) is None and not model.learning_rate_scales()


def test_votes_are_shared_over_positions():
    model, grid = tiny().eval(), noise(1, 96, 3, 3)
    close(model.trace_head(grid.roll(1, 3)).capsules, model.trace_head(grid).capsules, 1e-5)


@pytest.mark.parametrize(
    ("spec", "router", "held", "exact"),
    [
        ("backbone", None, True, True),
        ("backbone:trunk=test_vit", None, True, False),
        ("backbone", "em", False, False),
        ("cnn", None, False, False),
    ],
)
def test_the_form_of_vote_map(spec, router, held, exact):
    found = vote_sum_of(tiny(spec, router=router, frozen=True))
    assert (found.held, found.exact) == (held, exact)


@pytest.mark.parametrize("architecture", BOTH)
def test_a_frozen_trunk_can_be_explained(architecture):
    model, images = tiny(architecture, frozen=True), noise(2, 1, 96, 96)
    methods = ["vote-map", "saliency", "guided-backprop", "layer-grad-cam", "score-cam"]
    for method in [*methods, "caps-cam:top_z=1", "grad-cam++", "grad-cam:align=receptive-field"]:
        maps = [capsx.explain(model, images, method, target).raw for target in range(3)]
        assert torch.stack(maps).std() > 0, method
    assert not any(weight.requires_grad for weight in model.trunk.parameters())


def test_a_checkpoint_needs_no_weights_file_and_builds_its_trunk_once(weights_file, builds):
    model, images = tiny(pretrained=weights_file).eval(), noise(2, 1, 96, 96)
    stored = timm.models.load_state_dict(str(weights_file))
    assert model.trunk.network.layer4[0].conv1.weight.equal(stored["layer4.0.conv1.weight"])
    path = weights_file.with_name("model.safetensors")
    capsx.save(model, path)
    weights_file.unlink()
    builds.clear()
    assert capsx.load(path)(images).equal(model(images))
    assert builds == [False]


def test_planning_downloads_nothing_and_outlines_once(builds):
    blueprint = make_blueprint("backbone", (1, 234, 280), 7)
    check_size(blueprint)
    assert outline(blueprint).trunk.grid == (8, 9)
    assert builds == [False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trunk": "resnet19"}, "Unknown trunk 'resnet19'"),
        ({"trunk": "resnet18.nothing"}, "resnet18.a1_in1k"),
        ({"pretrained": "absent.pt"}, "absent.pt is no file"),
        ({"frozen": 1}, "from -1 .* to -4"),
        ({"frozen": -5}, "from -1 .* to -4"),
        ({"shape": (1, 3000, 3000)}, "image_size=224"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(capsx.CapsxError, match=message):
        tiny(**options)


def test_the_weights_of_another_network_are_refused(weights_file):
    with pytest.raises(capsx.CapsxError, match="does not hold weights of the trunk test_vit"):
        tiny(trunk="test_vit", pretrained=weights_file)
    deeper = timm.create_model("test_resnet", layers=(1, 1, 1, 2))
    save_file(deeper.state_dict(), weights_file)
    with pytest.raises(capsx.CapsxError, match="spare tensor layer4.1"):
        tiny(pretrained=weights_file)


def test_no_network(monkeypatch):
    def offline(*arguments, **keywords):
        raise OSError("no route")

    monkeypatch.setattr("timm.models._builder.load_pretrained", offline)
    with pytest.raises(capsx.CapsxError, match="needs a network.*pretrained=FILE.*no route"):
        tiny(pretrained=True)


def test_no_timm(monkeypatch, tmp_path):
    capsx.save(tiny(), tmp_path / "model")
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(capsx.CapsxError, match=r"capsx\[backbones\]"):
        tiny()
    with pytest.raises(capsx.CapsxError, match=r"^Cannot open .*capsx\[backbones\]"):
        capsx.load(tmp_path / "model")
