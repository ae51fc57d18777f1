"""Making a timm network, with its weights from Hugging Face, from a file or from nowhere."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from torch import Tensor

from capsx.core import CapsxError
from capsx.core.errors import describe
from capsx.runtime.context_variables import setting

_wants_weights = ContextVar("wants_weights", default=True)


class MissingExtra(CapsxError):
    """timm is not installed, which says nothing against the model or its checkpoint."""


@contextmanager
def without_pretrained_weights() -> Iterator[None]:
    """Within this, trunks fetch no weights: a checkpoint has them, or only shapes matter."""
    with setting(_wants_weights, False):
        yield


def _timm() -> Any:
    try:
        import timm
    except ImportError as error:
        raise MissingExtra(
            'A model with a trunk needs timm: pip install "capsx[backbones]"'
        ) from error
    return timm


def current_name(name: str) -> str:
    """The name that one of timm's older names stands for. Any other name is returned as it is."""
    older, _, tag = name.partition(".")
    current = _timm().models.get_deprecated_models().get(older)
    if not current:
        return name
    return f"{current.partition('.')[0]}.{tag}" if tag else current


def published_settings(name: str) -> Any:
    """timm's record of how a network was trained: its input size, normalisation and weights."""
    timm = _timm()
    current = current_name(name)
    family = current.partition(".")[0]
    if not timm.is_model(family):
        raise CapsxError(
            f"Unknown trunk {name!r}. Give one of timm's names, as in trunk=resnet18.a1_in1k; "
            "timm.list_models(pretrained=True) lists them."
        )
    try:
        settings = timm.models.get_pretrained_cfg(current) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        known = ", ".join(timm.list_pretrained(f"{family}.*")) or "none"
        raise CapsxError(
            f"Unknown trunk {name!r}. The weights for {family} are: {known}."
        ) from error
    if current != name and family.startswith("xcit"):
        # XCiT takes any size, and checkpoints under its older names were trained with no padding.
        settings.fixed_input_size = False
    return settings


def create_network(name: str, pretrained: bool | str, **options: Any) -> Any:
    """The network without its classifier. `options` go to `timm.create_model`."""
    name, options["num_classes"] = current_name(name), 0
    if pretrained is False or not _wants_weights.get():
        return _timm().create_model(name, pretrained=False, **options)
    if pretrained is True:
        return _with_published_weights(name, options)
    return _with_weights_from(Path(pretrained).expanduser(), name, options)


def _with_published_weights(name: str, options: dict[str, Any]) -> Any:
    advice = "Give a weights file with pretrained=FILE, or start untrained with pretrained=false."
    if not published_settings(name).has_weights:
        raise CapsxError(f"No weights are published for the trunk {name}. {advice}")
    try:
        return _timm().create_model(name, pretrained=True, **options)
    except Exception as error:  # the hub's client has errors of its own for each way to fail
        _check_size_is_not_at_fault(name, options, error)
        raise CapsxError(
            f"Cannot get the weights of the trunk {name}. They are downloaded from Hugging Face "
            f"once, which needs a network. {advice} The cause was {describe(error)}"
        ) from error


def _with_weights_from(path: Path, name: str, options: dict[str, Any]) -> Any:
    if not path.is_file():
        raise CapsxError(
            f"pretrained must be true, false or a weights file, but {path} is no file."
        )
    complaint = f"{path} does not hold weights of the trunk {name}"
    timm = _timm()
    try:
        stored = timm.models.load_state_dict(str(path), weights_only=True)
    except Exception as error:  # a damaged file may fail in any way
        raise CapsxError(f"{complaint}: {describe(error)}") from error
    settings = published_settings(name)
    # A number of classes other than the network's makes timm drop a classifier of any size.
    source = {"state_dict": dict(stored), "custom_load": False, "num_classes": 1}
    if in_colour := _grey_layers_in_colour(
        stored, _names(settings.first_conv), options["in_chans"]
    ):
        source["state_dict"] = stored | in_colour
    try:
        network = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=source, **options)
    except Exception as error:  # timm's conversions fail in many ways on other weights
        _check_size_is_not_at_fault(name, options, error, stored)
        raise CapsxError(f"{complaint}: {describe(error)}") from error
    _check_all_were_loaded(network, set(stored), complaint)
    network.has_grey_weights = bool(in_colour)
    return network


def _grey_layers_in_colour(
    stored: Mapping[str, Tensor], first_layers: Sequence[str], colours: int
) -> dict[str, Tensor]:
    """The first layers' weights, if they are for grey images, shared evenly among the colours.

    The network then has the usual shape, so that a checkpoint can be opened without the file.
    """
    shared = {}
    for key in (f"{layer}.weight" for layer in first_layers):
        # TResNet makes 16 channels of each colour before its first layer.
        if key in stored and stored[key].shape[1] in (1, 16) and stored[key].shape[1] % colours:
            shared[key] = stored[key].float().repeat_interleave(colours, dim=1) / colours
    return shared


def _names(layers: str | Sequence[str] | None) -> Sequence[str]:
    return (layers,) if isinstance(layers, str) else layers or ()


def _check_size_is_not_at_fault(
    name: str, options: dict[str, Any], error: Exception, stored: Mapping[str, Tensor] | None = None
) -> None:
    """Weights failed to load. Say so if they are sound, and only made for another image size."""
    if "img_size" not in options or not isinstance(error, AssertionError | RuntimeError):
        return
    # If the network cannot even be made at this size, the caller explains this call's error.
    own = _timm().create_model(name, pretrained=False, **options).state_dict()
    if stored is None:
        is_at_fault = "size mismatch" in str(error)
    else:
        # Few tensors depend on the image's size, and most depend on the network's width.
        fitting = [key for key in own if key in stored and own[key].shape == stored[key].shape]
        first_layers = {f"{layer}.weight" for layer in _names(published_settings(name).first_conv)}
        is_at_fault = len(own) / 2 < len(fitting) < len(own) and first_layers <= set(fitting)
    if is_at_fault:
        raise CapsxError(
            f"The weights of the trunk {name} do not suit images of this size. Give the size that "
            "they were made for, which for the published ones is "
            f"image_size={published_settings(name).input_size[-1]}. The cause was {describe(error)}"
        ) from error


def _check_all_were_loaded(network: Any, stored: set[str], complaint: str) -> None:
    """When it drops a classifier, timm lets any other missing or spare tensor pass too."""
    classifiers = _names(network.pretrained_cfg.get("classifier"))
    heads = {name.partition(".")[0] for name in classifiers}
    own = set(network.state_dict())
    parts = {key.partition(".")[0] for key in own} - heads
    for key in sorted(own ^ stored):
        is_derived = key.endswith(("num_batches_tracked", "relative_position_index", "attn_mask"))
        if key.partition(".")[0] in parts and not is_derived:
            fault = "lacks" if key in own else "has the spare tensor"
            raise CapsxError(f"{complaint}: it {fault} {key}. Name its network with trunk=.")
