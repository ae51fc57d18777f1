"""Making a timm network, with its weights from Hugging Face, from a file or from nowhere."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from capsx.core import CapsxError
from capsx.core.errors import describe

_wants_weights = ContextVar("wants_weights", default=True)


class MissingExtra(CapsxError):
    """timm is not installed, which says nothing against the model or its checkpoint."""


@contextmanager
def without_pretrained_weights() -> Iterator[None]:
    """Within this, trunks fetch no weights: a checkpoint has them, or only shapes matter."""
    token = _wants_weights.set(False)
    try:
        yield
    finally:
        _wants_weights.reset(token)


def _timm() -> Any:
    try:
        import timm
    except ImportError as error:
        raise MissingExtra(
            'A model with a trunk needs timm: pip install "capsx[backbones]"'
        ) from error
    return timm


def published_settings(name: str) -> Any:
    """timm's record of how a network was trained: its input size, normalisation and weights."""
    timm = _timm()
    family = name.partition(".")[0]
    if not timm.is_model(family):
        raise CapsxError(
            f"Unknown trunk {name!r}. Give one of timm's names, as in trunk=resnet18.a1_in1k; "
            "timm.list_models(pretrained=True) lists them."
        )
    try:
        return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        known = ", ".join(timm.list_pretrained(f"{family}.*")) or "none"
        raise CapsxError(
            f"Unknown trunk {name!r}. The weights for {family} are: {known}."
        ) from error


def create_network(name: str, pretrained: bool | str, **options: Any) -> Any:
    """The network without its classifier. `options` go to `timm.create_model`."""
    options["num_classes"] = 0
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
    timm, source = _timm(), {"file": str(path), "custom_load": False}
    try:
        stored = set(timm.models.load_state_dict(str(path), weights_only=True))
        network = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=source, **options)
    except Exception as error:  # a damaged file may fail in any way
        raise CapsxError(f"{complaint}: {describe(error)}") from error
    _check_all_were_loaded(network, stored, complaint)
    return network


def _check_all_were_loaded(network: Any, stored: set[str], complaint: str) -> None:
    """When it drops a classifier, timm lets any other missing or spare tensor pass too."""
    classifiers = network.pretrained_cfg.get("classifier") or ()
    if isinstance(classifiers, str):
        classifiers = (classifiers,)
    heads = {name.partition(".")[0] for name in classifiers}
    own = set(network.state_dict())
    parts = {key.partition(".")[0] for key in own} - heads
    for key in sorted(own ^ stored):
        is_derived = key.endswith(("num_batches_tracked", "relative_position_index", "attn_mask"))
        if key.partition(".")[0] in parts and not is_derived:
            fault = "lacks" if key in own else "has the spare tensor"
            raise CapsxError(f"{complaint}: it {fault} {key}. Name its network with trunk=.")
