"""Connects to Ray: a private instance on this machine, or a cluster that is already running."""

import contextlib
import ctypes
import importlib
import ipaddress
import json
import logging
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .. import __version__
from ..utils.errors import InputError, RunError, one_line
from ..utils.imports import import_extra

__all__ = ["LocalNode", "installation_check", "ray_session", "worker_options"]

_CLIENT = "ray://"
_ADDRESS = re.compile(r"(?:ray://)?(?:\[(?P<ip6>[0-9A-Fa-f:]+)\]|(?P<host>[\w.-]+)):(?P<port>\d{1,5})", re.ASCII)
_ANSWER_SECONDS = 3
_CHECK_SECONDS = 30
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
_PR_SET_CHILD_SUBREAPER = 36
_OBJECT_STORE_BYTES = 256 << 20
_LONGEST_TEMPORARY_ROOT = 20  # Ray's sockets go below it, and a socket's path has about 100 bytes

_TOKEN = "RAY_AUTH_TOKEN"
_NO_GPU = {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
_NODE_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: be 127.0.0.1, and ask for no route to a public address
    "RAY_USAGE_STATS_ENABLED": "0",
    **_NO_GPU,
}
_OTHER_CLUSTERS = ("RAY_ADDRESS", "RAY_REDIS_ADDRESS", "RAY_GCS_SERVER_PORT")
_SYSTEM_CONFIG = {
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    "worker_niceness": 0,
    # On loopback a dead node refuses at once, while a busy one still has Ray's ten seconds to answer.
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 250,
}


@contextlib.contextmanager
def ray_session(address: str | None, cpus: int = 1) -> Iterator[Any]:
    """Yields the `ray` module, connected. The caller's own `ray.init` wins over both arguments, and stays.

    Args:
        address: `host:port`, `ray://host:port` or `auto`; None starts a private instance that ends with the block.
        cpus: the logical CPUs of a private instance, which has no GPUs.
    """
    ray = import_extra("ray", "running on Ray", "ray")
    if ray.is_initialized():
        yield ray
        return
    with contextlib.ExitStack() as stack:
        private = address is None
        if address is None:
            stack.enter_context(_own_token(ray))
            address = stack.enter_context(contextlib.closing(LocalNode(cpus))).address
        host, port, address = _parsed(ray, address)
        if _is_loopback(host):
            # Ray would swap the address for the one by which this machine reaches a public DNS server.
            stack.enter_context(_replaced(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False))
        # Ray tells of lost workers on stdout, which is for results.
        show = ray._private.worker.print_to_stdstream
        on_stderr = lambda data, **options: show(data | {"is_err": True}, **options)  # noqa: E731
        stack.enter_context(_replaced(ray._private.worker, "print_to_stdstream", on_stderr))
        options: dict[str, Any] = {}
        if not private:
            _require_answer(address, host, port)
            # Without this, Ray leaves every GPU visible to a worker that asked for none.
            options["runtime_env"] = {"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1"}}
            if not address.startswith(_CLIENT):
                _require_node_here(ray, address)
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="pathrl-"))
                options["job_config"] = ray.job_config.JobConfig(_py_driver_sys_path=[_link_package(Path(folder))])
        stack.callback(ray.shutdown)
        _connect(ray, address, options)
        _check_other_machines(ray)
        yield ray


def worker_options(cpus: float, gpus: float = 0) -> dict[str, Any]:
    """Ray's options for a task or actor with these needs, whose JAX takes no more of a GPU than it is given."""
    variables = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} if gpus else _NO_GPU
    return {"num_cpus": cpus, "num_gpus": gpus, "runtime_env": {"env_vars": variables}}


def installation_check() -> Callable[[], str | None]:
    """A function for a worker to call, which says what is wrong with its pathrl. It travels by value."""
    wanted = __version__

    def check() -> str | None:
        try:
            found = f"pathrl {importlib.import_module('pathrl').__version__}"
        except (ImportError, AttributeError):
            found = "no pathrl"
        if found == f"pathrl {wanted}":
            return None
        return f"the Ray node {socket.gethostname()} has {found}; install pathrl {wanted} on every node"

    return check


class LocalNode:
    """A Ray node that listens only on loopback: a head, or one that joins at `join`. It needs Ray's token.

    A keeper process holds it, in a session that the terminal's signals do not reach. When its input closes, as it
    does however this process ends, the keeper kills the node and removes its files.
    """

    def __init__(self, cpus: int, join: str | None = None, environment: Mapping[str, str] | None = None) -> None:
        short = len(tempfile.gettempdir()) <= _LONGEST_TEMPORARY_ROOT
        self.folder = Path(tempfile.mkdtemp(prefix="pathrl-", dir=None if short else "/tmp"))
        variables = {name: value for name, value in os.environ.items() if name not in _OTHER_CLUSTERS}
        variables["PYTHONPATH"] = os.pathsep.join([_link_package(self.folder), *filter(None, sys.path)])
        variables["TMPDIR"] = str(self.folder)  # so that what killed workers leave goes too
        with (self.folder / "keeper.log").open("w+", errors="replace") as log:
            self._keeper = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, json.dumps([str(self.folder), cpus, join])],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=variables | _NODE_ENVIRONMENT | dict(environment or {}),
                start_new_session=True,
            )
            try:
                assert self._keeper.stdout is not None
                if not (started := self._keeper.stdout.readline()):
                    log.seek(0)
                    raise RunError(f"Ray did not start: {' '.join(log.read().strip().splitlines()[-1:])}")
                self.address, self.node_id = started.decode().split()
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        """Kills the node with all its workers, and waits until they are gone."""
        if self._keeper.returncode is None:
            self._keeper.communicate(b"\n")  # a fork of this process may be holding the pipe open
        shutil.rmtree(self.folder, ignore_errors=True)


def _link_package(folder: Path) -> str:
    """A directory from which this very pathrl can be imported, even if it is a clone under another name."""
    (imports := folder / "imports").mkdir()
    (imports / "pathrl").symlink_to(Path(__file__).resolve().parents[1])
    return str(imports)


@contextlib.contextmanager
def _own_token(ray: Any) -> Iterator[None]:
    """Keeps the machine's other users out of a private instance, without writing a token to the home directory."""
    before, tokens = os.environ.get(_TOKEN), ray._raylet.AuthenticationTokenLoader.instance()
    os.environ[_TOKEN] = secrets.token_hex(32)
    tokens.reset_cache()
    try:
        yield
    finally:
        del os.environ[_TOKEN]
        os.environ.update({} if before is None else {_TOKEN: before})
        tokens.reset_cache()


def _parsed(ray: Any, address: str) -> tuple[str, int, str]:
    """The host, the port, and the address that `auto` stands for."""
    if (address := str(address).strip()) == "auto":
        try:
            address = ray._private.services.get_ray_address_from_environment("auto", None)
        except ConnectionError:
            raise InputError("ray_address=auto finds no Ray on this machine; start one, or give HOST:PORT") from None
    if not (parts := _ADDRESS.fullmatch(address)) or not 0 < int(parts["port"]) < 2**16:
        raise InputError(f"ray_address={address!r} is not allowed; use HOST:PORT, ray://HOST:PORT or auto")
    return parts["ip6"] or parts["host"], int(parts["port"]), address


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@contextlib.contextmanager
def _replaced(module: Any, name: str, value: Any) -> Iterator[None]:
    """For what Ray has no setting for."""
    before = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, before)


def _require_answer(address: str, host: str, port: int) -> None:
    """Ray itself retries for minutes, also when the port is its dashboard's or another server's."""
    try:
        with socket.create_connection((host, port), _ANSWER_SECONDS) as connection:
            if os.environ.get("RAY_USE_TLS", "").lower() in ("1", "true"):
                return
            connection.sendall(_HTTP2_GREETING)
            if connection.recv(4)[3:] == b"\x04":  # a gRPC server starts with its settings
                return
        reason = "another kind of server is there"
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or str(error)
    raise InputError(f"cannot reach Ray at {address} ({reason}); give the address that `ray start --head` printed")


def _require_node_here(ray: Any, address: str) -> None:
    if not ray._private.services.find_node_ids():
        raise InputError(
            f"this machine is no node of the Ray cluster at {address}; "
            f"run `ray start --address={address} --num-cpus=0` here, or use a ray:// address"
        )


def _connect(ray: Any, address: str, options: Mapping[str, Any]) -> None:
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **options)
    except ray.exceptions.AuthenticationError as error:
        raise InputError(
            f"Ray at {address} needs its token; set {_TOKEN} to what `ray get-auth-token` prints on its head, "
            "or RAY_AUTH_MODE=disabled if it has none"
        ) from error
    except Exception as error:
        raise InputError(f"cannot join Ray at {address} ({one_line(error)}); check the cluster") from error
    finally:
        if threading.current_thread() is threading.main_thread():  # Ray's handler exits before a run can save
            signal.signal(signal.SIGTERM, signal.SIG_DFL if handler is None else handler)


def _check_other_machines(ray: Any) -> None:
    """InputError if one that could be given work lacks this version of pathrl."""
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    machines = {node["NodeManagerHostname"]: node["NodeID"] for node in nodes}
    machines.pop(socket.gethostname(), None)
    if not machines:
        return
    check = ray.remote(num_cpus=0, max_calls=1)(installation_check())
    on_node = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
    answers = [check.options(scheduling_strategy=on_node(node, soft=False)).remote() for node in machines.values()]
    for answer in ray.wait(answers, num_returns=len(answers), timeout=_CHECK_SECONDS)[0]:
        with contextlib.suppress(ray.exceptions.RayError):  # a node that has just left
            if problem := ray.get(answer):
                raise InputError(problem)


def _keep_node(folder: str, cpus: int, join: str | None) -> None:
    """The keeper's whole life."""
    signal.signal(signal.SIGTERM, lambda *_: None)  # a scheduler may signal every process, and ours ends last
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # a container's first process may reap no orphans
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        node = _start_node(folder, cpus, join)
        print(node.gcs_address, node.node_id, file=answer, flush=True)
        sys.stdin.readline()
    except BaseException as error:
        print(one_line(error), file=sys.stderr, flush=True)
    finally:
        try:
            _kill_session()
            shutil.rmtree(folder, ignore_errors=True)
        finally:
            os._exit(0)


def _start_node(folder: str, cpus: int, join: str | None) -> Any:
    """Not through `ray.init` or `ray start`, which have no switch for the process that is left out here."""
    from ray._private import utils
    from ray._private.accelerators import get_all_accelerator_resource_names
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class QuietNode(Node):
        def start_api_server(self, *_: Any, **__: Any) -> None:
            """With the dashboard and usage statistics both off, it still asks the clouds' metadata servers."""

    if not hasattr(Node, "start_api_server"):
        raise RunError("this release of Ray cannot be kept on loopback; start a cluster and give its address")
    settings: Any = RayParams  # its annotations are wrong
    parameters = settings(
        node_ip_address="127.0.0.1",
        gcs_address=join,
        num_cpus=cpus,
        num_gpus=0,
        # Stated, so that none is detected: finding a TPU also means asking a metadata server.
        resources=dict.fromkeys(get_all_accelerator_resource_names() - {"GPU"}, 0),
        object_store_memory=_OBJECT_STORE_BYTES,
        temp_dir=folder,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        _system_config=None if join else dict(_SYSTEM_CONFIG),
    )
    # Each node must have a dashboard agent. As if the dashboard's packages were missing, it serves nothing.
    with _replaced(utils, "get_dashboard_dependency_error", ImportError):
        return QuietNode(parameters, head=join is None, shutdown_at_exit=False, spawn_reaper=True)


def _kill_session() -> None:
    """Every other process of the keeper's session, which holds on to workers whose parents have died."""
    psutil = importlib.import_module("psutil")  # Ray brings its own

    def living() -> Iterator[int]:
        for pid in set(psutil.pids()) - {0, os.getpid()}:
            with contextlib.suppress(OSError, psutil.Error):
                if os.getsid(pid) == os.getpid() and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                    yield pid

    while pids := list(living()):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
    # Threads take a moment to end, and a child that has left the session is not worth waiting long for.
    deadline = time.monotonic() + 1
    with contextlib.suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(0.01)


if __name__ == "__main__":
    _keep_node(*json.loads(sys.argv[1]))
