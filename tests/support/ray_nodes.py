"""More nodes for the private Ray cluster, with its guards, and a check that those hold."""

import ipaddress
import os
import shutil
from contextlib import suppress
from pathlib import Path
from unittest import mock

import psutil

from capsx.runner.execute.ray_cluster import NO_TPU, kept_private


class RemoteNode:
    """A node with one core, which cannot see the folder `hidden`."""

    def __init__(self, ray, folder, hidden):
        self.folder, self.temporary = folder, folder / "temporary"
        self.temporary.mkdir()
        shutil.copy(Path(__file__).with_name("hidden_folder.py"), folder / "sitecustomize.py")
        environment = {
            "PYTHONPATH": os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")]),
            "HIDDEN_FOLDER": str(hidden),
            "NODE_FOLDER": str(folder),
        }
        head = ray.get_runtime_context().gcs_address
        with kept_private(), mock.patch.dict(os.environ, environment):
            settings = ray._private.parameter.RayParams(
                gcs_address=head,
                node_ip_address=head.rpartition(":")[0],
                num_cpus=1,
                num_gpus=0,
                resources=dict(NO_TPU),
                object_store_memory=100 * 2**20,
                include_log_monitor=False,
                node_manager_port=0,
                min_worker_port=0,
                max_worker_port=0,
                dashboard_agent_listen_port=0,
            )
            self._node = ray._private.node.Node(settings, head=False)
        self._raylet = psutil.Process(self._node.all_processes["raylet"][0].process.pid)
        self.id, self.is_alive = self._node.node_id, True

    def kill(self):
        """All its processes at once and with no farewell, as when a machine loses power."""
        if self.is_alive:
            self.is_alive = False
            for process in [self._raylet, *self._raylet.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self._node.kill_all_processes(check_alive=False, wait=True)

    def attempts(self):
        """Its processes' attempts to use the hidden folder."""
        log = self.folder / "attempts"
        return log.read_text().splitlines() if log.exists() else []


def check_is_private():
    """No process below this one is the dashboard's, or has a connection beyond loopback."""
    ends = []
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):  # which includes zombies
            assert "dashboard.py" not in " ".join(process.cmdline())
            ends += [
                (process.name(), ipaddress.ip_address(end.ip.removeprefix("::ffff:")))
                for connection in process.net_connections()
                for end in (connection.laddr, connection.raddr)
                if end
            ]
    assert ends and [end for end in ends if not end[1].is_loopback] == []
