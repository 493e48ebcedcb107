"""A real redis-server on a free loopback port."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

INSTALL = "install it with `apt-get install redis-server`, `brew install redis` or `conda install redis-server`"
HOST = "127.0.0.1"


def find_redis_server():
    """On PATH, or beside this Python, where scripts/test puts one."""
    found = shutil.which("redis-server") or shutil.which("redis-server", path=Path(sys.executable).parent)
    if not found:
        (pytest.fail if os.getenv("PATHRL_REQUIRE_REDIS") else pytest.skip)(f"there is no redis-server; {INSTALL}")
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


class ServerFailed(RuntimeError):
    pass


class RedisServer:
    """Starts at once, saving nothing unless the arguments say so: `RedisServer(folder, "--appendonly", "yes")`.

    `{port}` in an argument stands for its port.
    """

    def __init__(self, folder, *extra_arguments):
        self._program, self._arguments, self._process = find_redis_server(), extra_arguments, None
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        for attempts_left in (2, 1, 0):
            self.host, self.port = HOST, free_port()
            try:
                self.start()
                return
            except ServerFailed as error:
                if not attempts_left or "already in use" not in str(error):
                    raise

    @property
    def url(self):
        return f"redis://{self.host}:{self.port}"

    def start(self):
        """Starts it again after `kill`, on the same port and folder, and waits until it has loaded its data."""
        assert self._process is None, "the server is running"
        log = self.folder / "redis.log"
        command = [self._program, "--bind", self.host, "--port", str(self.port), "--dir", self.folder, "--save", ""]
        command += [str(argument).replace("{port}", str(self.port)) for argument in self._arguments]
        with log.open("wb") as output:
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        deadline = time.monotonic() + 30
        # Its own log, not an answer on the port, shows that it is this server that listens there.
        while "ready to accept connections" not in log.read_text(errors="replace").lower():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise ServerFailed(f"redis-server did not start:\n{log.read_text(errors='replace')}")
            time.sleep(0.005)

    def kill(self):
        """As a crash would: the server saves nothing more."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None

    close = kill

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()
