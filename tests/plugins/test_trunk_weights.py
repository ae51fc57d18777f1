"""Trunks under timm's older names, and from files of weights that were made in other ways."""

import pytest
import timm
import torch
from safetensors.torch import save_file
from support.helpers import close, noise

import capsx
from capsx.toolkit import Trunk
from capsx.toolkit.trunk_loading import published_settings

pytestmark = pytest.mark.filterwarnings("ignore:Mapping deprecated model name")


def saved(tmp_path, name, **options):
    torch.manual_seed(0)
    network = timm.create_model(name, **options).eval()
    save_file(network.state_dict(), tmp_path / "weights.safetensors")
    return network, str(tmp_path / "weights.safetensors")


def features_of(network, images):
    """timm's own features, with a grey network given the mean of the published statistics."""
    statistics = [torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std")]
    if images.shape[1] == 1:
        statistics = [values.mean() for values in statistics]
    mean, deviation = (values.view(-1, 1, 1) for values in statistics)
    features = network.forward_features((images - mean) / deviation)
    if features.ndim == 4:
        return features.flatten(2)
    return features[:, network.num_prefix_tokens :].transpose(1, 2)


def test_each_older_name_has_the_settings_that_timm_builds_it_with(monkeypatch):
    class Resolved(Exception):
        pass

    def stop(*arguments, **options):
        raise Resolved(resolve(*arguments, **options))

    resolve = timm.models.resolve_pretrained_cfg
    monkeypatch.setattr("timm.models._builder.resolve_pretrained_cfg", stop)
    checked = 0
    for name in timm.models.get_deprecated_models():
        try:
            timm.create_model(name)
        except Resolved as resolved:
            wanted, found = resolved.args[0], published_settings(name)
            assert (found.mean, found.std) == (wanted.mean, wanted.std), name
            checked += 1
        except RuntimeError:  # timm itself has lost the weights that the name stood for
            with pytest.raises(capsx.CapsxError, match=name):
                published_settings(name)
    assert checked > 200


def test_a_checkpoint_keeps_the_normalisation_that_it_was_trained_with(tmp_path):
    name = "mobilenetv3_large_100_miil"
    model = capsx.build("cnn", (3, 96, 96), 2, seed=0, trunk=name, pretrained=False)
    assert model.trunk.mean.flatten().tolist() == [0, 0, 0]
    model.trunk.mean.copy_(torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
    capsx.save(model, tmp_path / "model.safetensors")
    assert capsx.load(tmp_path / "model.safetensors").trunk.mean.equal(model.trunk.mean)


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_vit"])
@pytest.mark.parametrize(("classes", "colours"), [(0, 3), (1, 3), (7, 1), (1000, 1)])
def test_weights_with_any_classifier_and_for_grey_images(tmp_path, name, classes, colours):
    network, file = saved(tmp_path, name, num_classes=classes, in_chans=colours)
    images = noise(2, colours, 160, 160)
    found = Trunk(name, images.shape[1:], file)(images)
    close(found.flatten(2), features_of(network, images), 1e-4)


def test_a_classifier_is_dropped_where_the_published_weights_have_none(tmp_path, monkeypatch):
    monkeypatch.setattr(timm.models._registry._model_pretrained_cfgs["test_vit"], "num_classes", 0)
    network, file = saved(tmp_path, "test_vit", num_classes=3)
    images = noise(1, 3, 160, 160)
    found = Trunk("test_vit", (3, 160, 160), file)(images)
    close(found.flatten(2), features_of(network, images), 1e-4)


def test_a_checkpoint_on_grey_weights_opens_without_them(tmp_path):
    _, file = saved(tmp_path, "test_convnext", in_chans=1)
    model = capsx.build("cnn", (1, 96, 96), 2, seed=0, trunk="test_convnext", pretrained=file)
    capsx.save(model, tmp_path / "model.safetensors")
    images = noise(2, 1, 96, 96)
    assert capsx.load(tmp_path / "model.safetensors")(images).equal(model.eval()(images))


def test_position_embeddings_of_another_size_are_resampled(tmp_path):
    network, file = saved(tmp_path, "test_vit", img_size=96)
    network.set_input_size(128)
    images = noise(1, 3, 128, 128)
    found = Trunk("test_vit", (3, 128, 128), file)(images)
    close(found.flatten(2), features_of(network, images), 1e-4)


def test_weights_that_suit_one_size_are_refused_at_another(tmp_path):
    _, file = saved(tmp_path, "test_vit", img_size=(96, 160))
    assert Trunk("test_vit", (3, 96, 160), file).grid == (6, 10)
    with pytest.raises(capsx.CapsxError, match="image_size"):
        Trunk("test_vit", (3, 128, 128), file)


def test_weights_of_another_width_are_not_blamed_on_the_size(tmp_path):
    _, file = saved(tmp_path, "test_vit", embed_dim=32)
    with pytest.raises(capsx.CapsxError, match="does not hold weights"):
        Trunk("test_vit", (3, 160, 160), file)


def test_xcit_under_an_older_name_is_not_padded_as_its_checkpoints_were_not():
    with torch.device("meta"):
        trunk = Trunk("xcit_nano_12_p8_224_dist", (1, 100, 100), False)
    assert trunk.grid == (13, 13)
