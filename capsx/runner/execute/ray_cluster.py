"""Joining a Ray cluster, or starting one that nothing outside this machine can see or hear from."""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

import torch

from capsx.core import CapsxError
from capsx.core.errors import describe

_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this is the switch that keeps every port on loopback, on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
#: Looking for a TPU's type asks a metadata service.
NO_TPU = {"TPU": 0}
_NO_CLIENT = (
    "capsx cannot work through Ray Client (ray://), which does not stream a task's results. Run "
    "capsx on one of the cluster's nodes, with the head's HOST:PORT or auto as ray_address=."
)


def check_address(address: str | None) -> None:
    if address and "://" in address:
        raise CapsxError(f"Cannot use the address {address!r}. {_NO_CLIENT}")


def import_ray() -> Any:
    try:
        import ray
    except ImportError as error:
        raise CapsxError(
            'The Ray back end needs the extra capsx[ray]: run pip install ".[ray]" in a clone.'
        ) from error
    return ray


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """The `ray` module, connected. A connection that the caller already has is used and kept."""
    ray = import_ray()
    if ray.util.client.ray.is_connected():
        raise CapsxError(_NO_CLIENT)
    if ray.is_initialized():
        yield ray
        return
    try:
        if address in (None, "local"):
            start_private_cluster(ray)
        else:
            _check_reachable(address)
            ray.init(address, logging_level="ERROR", log_to_driver=False)
    except (OSError, RuntimeError, ValueError, AttributeError) as error:
        ray.shutdown()
        doing = f"join the Ray cluster at {address}" if address else "start a local Ray cluster"
        raise CapsxError(f"Cannot {doing}: {describe(error)}") from error
    try:
        yield ray
    finally:
        ray.shutdown()


def _check_reachable(address: str | None) -> None:
    """Ray would retry a wrong address for many minutes."""
    parts = urlsplit(f"//{address}")
    if parts.port:
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()


def start_private_cluster(ray: Any) -> None:
    with kept_private():
        ray.init(
            "local",
            num_gpus=torch.cuda.device_count(),
            resources=dict(NO_TPU),
            include_dashboard=False,
            logging_level="ERROR",
            log_to_driver=False,
        )


@contextmanager
def kept_private() -> Iterator[None]:
    """A node that starts within this, with the resources `NO_TPU`, uses nothing but loopback."""
    # A patch fails if Ray has renamed its target, so a new Ray is refused and never left open.
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, _PRIVATE))
        stack.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        # Even with the dashboard and usage reports off, Ray starts the dashboard's process, which
        # asks cloud metadata services where it is running. No option stops that.
        stack.enter_context(mock.patch("ray._private.node.Node.start_api_server"))
        yield
