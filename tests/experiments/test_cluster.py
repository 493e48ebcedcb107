import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

import pathrl
from pathrl import InputError
from pathrl.experiments.ray.cluster import installation_check, ray_session, worker_options
from support import ROOT
from support.ray_cluster import marked_processes, new_marker, shared_cluster, survivors

ray = pytest.importorskip("ray")

CALLER = """
import importlib.util, sys
spec = importlib.util.spec_from_file_location("pathrl", "a-clone/__init__.py")
spec.loader.exec_module(sys.modules.setdefault("pathrl", importlib.util.module_from_spec(spec)))
from pathrl.experiments.ray.cluster import ray_session
from pathrl.experiments.run.interrupts import Interrupts

class Worker:
    def look(self):
        import os, tempfile, pathrl, own
        return os.path.realpath(pathrl.__file__), own.NAME, os.environ["JAX_PLATFORMS"], tempfile.gettempdir()

def report(cluster):
    worker = cluster.remote(num_cpus=5)(Worker).remote()
    while True:
        print(*cluster.get(worker.look.remote()), flush=True)
        if not sys.stdin.readline():
            break

session = ray_session(None, cpus=5)  # on a line that no traceback quotes
with Interrupts(), session as cluster:
    report(cluster)
"""


@pytest.fixture
def caller():
    """Holds a private instance, from a clone that is not installed. Yields it, its marker and its directory."""
    for name in ("utils", "experiments"):
        shutil.copytree(ROOT / name, Path("a-clone", name))
    for name in ("__init__.py", "__init__.pyi"):
        shutil.copy(ROOT / name, Path("a-clone", name))
    Path("own.py").write_text("NAME = 'mine'")
    marker, pipes = new_marker(), dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    variables = os.environ | marker | {"JAX_PLATFORMS": "cuda"}
    with subprocess.Popen(
        [sys.executable, "-c", CALLER], env=variables, start_new_session=True, text=True, **pipes
    ) as x:
        *seen, folder = x.stdout.readline().split()
        assert seen == [str(Path("a-clone/__init__.py").resolve()), "mine", "cpu"]
        yield x, marker, Path(folder)
        x.kill()


def test_a_private_instance_stays_on_loopback_outlives_signals_and_then_leaves_nothing(caller):
    process, marker, folder = caller
    running = marked_processes(marker)
    sockets = [x for pid in running for x in psutil.Process(pid).net_connections()]
    assert {end.ip.removeprefix("::ffff:") for x in sockets for end in (x.laddr, x.raddr) if end} == {"127.0.0.1"}
    assert not list(folder.glob("session_latest/logs/dashboard.*"))  # the server that asks the clouds who we are
    os.killpg(process.pid, signal.SIGTERM)
    os.killpg(process.pid, signal.SIGINT)
    output, errors = process.communicate("look again\n", timeout=60)
    assert output.split()[1] == "mine"
    assert process.returncode in (128 + signal.SIGTERM, -signal.SIGINT)
    assert "ray" not in errors.lower()
    assert (survivors(marker, seconds=0), folder.exists()) == ({}, False)


def test_a_private_instance_goes_with_a_killed_caller(caller):
    process, marker, folder = caller
    assert any("raylet" in line for line in marked_processes(marker).values())
    process.kill()
    assert (survivors(marker), folder.exists()) == ({}, False)


def test_a_session_joins_a_cluster_and_leaves_an_outer_one_alone():
    handler = signal.getsignal(signal.SIGTERM)
    with ray_session(shared_cluster().address):
        with ray_session(None):
            assert ray.cluster_resources()["CPU"] == 4
        assert ray.is_initialized()
        assert signal.getsignal(signal.SIGTERM) == handler
    assert not ray.is_initialized()


@pytest.mark.parametrize("address", ["", "local", "127.0.0.1", "127.0.0.1:0", "127.0.0.1:99999", "http://127.0.0.1:80"])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(InputError, match="is not allowed; use HOST:PORT"), ray_session(address):
        pass


@pytest.mark.parametrize("scheme", ["", "ray://"])
def test_an_address_without_ray_is_refused(scheme):
    def answer_as_a_web_server():
        with server.accept()[0] as connection:
            connection.recv(100)
            connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        address = f"{scheme}127.0.0.1:{server.getsockname()[1]}"
        with pytest.raises(InputError, match=f"cannot reach Ray at {address} .*refused"), ray_session(address):
            pass
        server.listen()
        threading.Thread(target=answer_as_a_web_server, daemon=True).start()
        with pytest.raises(InputError, match="another kind of server"), ray_session(address):
            pass


def test_a_node_with_another_pathrl_or_none_is_named(monkeypatch):
    check, wanted = installation_check(), pathrl.__version__
    assert check() is None
    monkeypatch.setattr(pathrl, "__version__", "0.0.1")
    assert check().endswith(f"has pathrl 0.0.1; install pathrl {wanted} on every node")
    monkeypatch.setitem(sys.modules, "pathrl", None)
    assert "has no pathrl" in check()


def test_only_a_worker_with_a_gpu_may_see_one():
    assert worker_options(1)["runtime_env"]["env_vars"]["CUDA_VISIBLE_DEVICES"] == ""
    assert not {"CUDA_VISIBLE_DEVICES", "JAX_PLATFORMS"} & set(worker_options(1, 0.5)["runtime_env"]["env_vars"])
