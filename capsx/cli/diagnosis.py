"""What `capsx doctor` reports."""

import contextlib
import io
import textwrap
import warnings
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import torch

from capsx import registry
from capsx.adapt.findings import Finding
from capsx.adapt.run.wrapped import Wrapped
from capsx.adapt.thresholds import describe_thresholds
from capsx.adapt.wrapping import wrap
from capsx.core import CapsxWarning
from capsx.core.errors import describe
from capsx.loading import load_model
from capsx.runner.environment import environment
from capsx.runtime.devices import choose_device, has_fast_bf16, why_unusable

OF_THE_PRIMARY_LAYER = (Finding.SCRAMBLED, Finding.SQUASH_AXIS)


def installation() -> Iterator[str]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CapsxWarning)  # the lines below say the same
        device = choose_device()
    found = environment(device)
    for name in ("captum", "ray"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    cards = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    found["CUDA devices"] = ", ".join(map(_accelerator, cards)) or "none"
    has_mps = torch.backends.mps.is_available()
    found["MPS"] = _accelerator(torch.device("mps")) if has_mps else "no"
    found["bf16 in hardware"] = "yes" if has_fast_bf16(device) else "no"
    yield "Versions and devices"
    yield from (f"  {name}: {value}" for name, value in found.items())


def _accelerator(device: torch.device) -> str:
    if reason := why_unusable(device):
        return f"{device} cannot be used ({reason})"
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "yes"


def plugins() -> tuple[list[str], bool]:
    """A line for each plugin, once it has been imported, and whether all are in order."""
    lines, healthy = ["Plugins"], True
    for plugin in (each for kind in (*registry.KINDS, "hook") for each in registry.plugins(kind)):
        fault = None if plugin.disabled else _fault(plugin)
        state = "switched off" if plugin.disabled else "ok"
        if fault is not None:
            state, healthy = f"PROBLEM: {fault}", False
        lines.append(
            f"  {plugin.kind:12} {plugin.name:22} {plugin.package} {plugin.version}  {state}"
        )
    return lines, healthy


def _fault(plugin: registry.Plugin) -> str | None:
    try:
        if plugin.kind == "hook":
            registry.hook_manager(plugin)
        else:
            plugin.load()
    except Exception as error:
        return describe(error)
    return registry.clash(plugin)


def examined(source: str, weights: Path | None, task: str | None = None) -> Wrapped:
    """The model, put through `wrap`'s experiments even if it is one of ours."""
    with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
        warnings.simplefilter("ignore", CapsxWarning)  # the report says the same
        model = load_model(source, weights, "auto", any_size=True, task=task)
        if isinstance(model, Wrapped):
            return model
        grey = torch.full((1, *model.input_shape), 0.5)
        wrapped = wrap(model, grey, spatial_axes=model.num_axes, verbose=False)
    wrapped.found = {"architecture": model.name, "offers": ", ".join(sorted(model.capabilities))}
    if decision := describe_thresholds(model):
        wrapped.found["prediction"] = decision
    return wrapped


def model_report(model: Wrapped) -> Iterator[str]:
    yield f"Model: {model.heading}"
    yield from (f"  {title}: {text}" for title, text in model.found.items())
    yield "\nChecks"
    for finding in Finding:
        if finding in model.findings:
            yield f"  FOUND  {finding.title}"
            yield textwrap.indent(textwrap.fill(finding.meaning, 88), " " * 9)
        elif finding in OF_THE_PRIMARY_LAYER and model.layout is None:
            yield f"  ?      {finding.title} (no primary capsules found)"
        else:
            yield f"  no     {finding.title}"
