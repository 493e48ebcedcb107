"""Child processes: how each is started, returns its results or its error, and ends with its parent.

A child is a new interpreter, since forking a process whose JAX threads are running can deadlock. It ignores Ctrl-C and
SIGTERM: they reach the whole process group, and the parent needs its children in order to save.
"""

import contextlib
import os
import pickle
import select
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing import spawn
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

import cloudpickle

from ..errors import InputError, RunError, one_line
from ..io.files import DiskFull

CLOSE_SECONDS = 3
"""How long a child gets to exit by itself."""

POLL_SECONDS = 0.2
"""How often a parent that is waiting looks for a request to stop."""

# pathrl is loaded by its path, since a clone of any name runs without being installed.
_BOOTSTRAP = """
import sys
_, package, pipe, *sys.path[:] = sys.argv
import importlib.util, signal
signal.signal(signal.SIGINT, signal.SIG_IGN)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
spec = importlib.util.spec_from_file_location("pathrl", package)
spec.loader.exec_module(sys.modules.setdefault("pathrl", importlib.util.module_from_spec(spec)))
importlib.import_module("pathrl.utils.system.processes")._run_child(int(pipe))
"""
_PACKAGE = Path(__file__).resolve().parents[2] / "__init__.py"
_importing_main = False


class ChildDied(RunError):
    """A child ended without an answer."""

    def __init__(self, message: str, exit_code: int | None) -> None:
        super().__init__(message)
        self.by_signal = (exit_code or 0) < 0


class Child:
    """Runs `function(parent, *arguments)` in a new process, where `parent` is a `Parent`.

    Args:
        name: what the report of its death calls it.
        import_main: whether it first imports the user's script, as `multiprocessing` does. That then needs a guard.
        env: its environment variables; by default, ours.
        quiet: hides what it prints, except for the last line if it dies.
        pass_fds: file descriptors that it shares with us.
        grace: the seconds that it may live once it is asked to stop or we have died. None lets it finish.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        name: str,
        import_main: bool = False,
        env: Mapping[str, str] | None = None,
        quiet: bool = False,
        pass_fds: Sequence[int] = (),
        grace: float | None = CLOSE_SECONDS,
    ) -> None:
        request = _main_module() if import_main else {}, pickle.dumps((function, arguments)), grace
        self._output = tempfile.TemporaryFile("w+", errors="replace") if quiet else None  # noqa: SIM115
        self.name = name
        self._pipe, theirs = Pipe()
        with theirs:
            python = spawn.get_command_line()[:-3]  # with this interpreter's options
            self.process = subprocess.Popen(
                [*python, "-c", _BOOTSTRAP, _PACKAGE, str(theirs.fileno()), *map(str, sys.path)],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=self._output,
                env=env,
                pass_fds=[theirs.fileno(), *pass_fds],
            )
        self.send(request)

    def send(self, message: Any) -> None:
        """A child that has died is reported when its answer is due."""
        with contextlib.suppress(OSError):
            self._pipe.send(message)

    def wait(self, seconds: float) -> bool:
        """Whether `receive` has something within that time."""
        if _readable(self._pipe, seconds):
            return True
        if self.process.poll() is not None and not _readable(self._pipe, 0):  # a fork of it may hold the pipe open
            raise self._death()
        return False

    def spin(self, seconds: float) -> None:
        _spin(self._pipe, seconds)

    def receive(self, should_stop: Callable[[], bool] | None = None) -> Any:
        """Its next message, and last of all its function's result. It is asked to stop once `should_stop()`.

        Raises:
            InputError, RunError, DiskFull: it raised that. Any other exception is the cause of a RunError.
            ChildDied: it has exited or was killed.
        """
        while should_stop is not None:
            if should_stop():
                self._ask_to_stop()
            if self.wait(POLL_SECONDS):
                break
        try:
            error, content = self._pipe.recv()
        except (EOFError, OSError):
            raise self._death() from None
        if error is not None:
            raise error from _unpacked_cause(*content) if content else None
        return content

    def close(self, seconds: float | None = CLOSE_SECONDS) -> None:
        """Hangs up, and kills it unless it exits within that time."""
        try:
            self.hang_up()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(seconds)
        finally:
            if seconds is not None:  # also after another Ctrl-C
                self.process.kill()
                self.process.wait()
            if self._output is not None:
                self._output.close()

    def hang_up(self) -> None:
        self._ask_to_stop()
        self._pipe.close()

    def _ask_to_stop(self) -> None:
        assert self.process.stdin is not None
        with contextlib.suppress(OSError, ValueError), self.process.stdin:
            self.process.stdin.write(b"\n")  # closing is not enough while a fork of ours holds it open

    def _death(self) -> ChildDied:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(CLOSE_SECONDS)
        message = f"{self.name} died with exit code {self.process.returncode}"
        if self._output is not None:
            self._output.seek(0)
            if last_line := self._output.read().strip().rpartition("\n")[2][-300:]:
                message += f" ({last_line})"
        return ChildDied(message, self.process.returncode)


class Parent:
    """The child's end of the connection.

    Attributes:
        stop: set once the parent has asked it to stop, hung up or died.
        cleanup: unwound after the result or error has been sent, so that the parent gets it even if closing hangs.
    """

    def __init__(self, pipe: Connection) -> None:
        self._pipe, self.stop, self.cleanup = pipe, threading.Event(), contextlib.ExitStack()

    def send(self, content: Any, error: Exception | None = None) -> None:
        with contextlib.suppress(OSError):
            self._pipe.send((error, content))

    def messages(self, spin_seconds: float = 0) -> Iterator[Any]:
        """What the parent sends, until it hangs up. Before sleeping, it stays awake for `spin_seconds`."""
        while True:
            _spin(self._pipe, spin_seconds)
            try:
                yield self._pipe.recv()
            except (EOFError, OSError):
                return


def pickled(value: Any, name: str, fix: str = "define it at the top level of a module") -> bytes:
    """The user's `value`, ready to be sent to another process. InputError if it cannot be."""
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise InputError(f"{name} cannot be sent to a worker ({one_line(error)}); {fix}") from error


def sharing_a_gpu() -> dict[str, str]:
    """Our environment variables, for a child whose JAX must not claim most of a GPU's memory."""
    return {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ}


def describe(error: Exception) -> str:
    """The message of one of our errors. Any other gets its type, and its traceback below."""
    if isinstance(error, InputError | RunError):
        return str(error)
    return f"{one_line(error)}\n\n{''.join(traceback.format_exception(error)).rstrip()}"


def _main_module() -> dict[str, Any]:
    """What `multiprocessing` tells a spawned process, so that it can import the user's script."""
    if _importing_main:
        raise RunError('a script that starts worker processes needs an `if __name__ == "__main__":` guard')
    data = spawn.get_preparation_data("pathrl-worker")
    return data | {"authkey": bytes(data["authkey"])}


def _run_child(descriptor: int) -> None:
    global _importing_main
    os.set_inheritable(descriptor, False)
    parent = Parent(Connection(descriptor))
    main_module, call, grace = next(parent.messages(), None) or sys.exit()
    threading.Thread(target=_follow_parent, args=(os.dup(0), parent.stop, grace), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _importing_main = True
    spawn.prepare(main_module)
    _importing_main = False
    with contextlib.suppress(Exception), parent.cleanup:  # by the time that it unwinds, nobody is listening
        try:
            function, arguments = pickle.loads(call)
            parent.send(function(parent, *arguments))
        except (InputError, RunError, DiskFull) as error:
            parent.send(error.__cause__ and _packed_cause(error.__cause__), error)
        except Exception as error:
            parent.send(_packed_cause(error), RunError(describe(error)))


def _follow_parent(stdin: int, stop: threading.Event, grace: float | None) -> None:
    """Standard input closes however the parent ends."""
    os.read(stdin, 1)
    stop.set()
    if grace is not None:
        time.sleep(grace)
        os._exit(1)


def _readable(pipe: Connection, seconds: float) -> bool:
    """As `pipe.poll`, without the selector that it builds on every call."""
    poll = select.poll()
    poll.register(pipe.fileno(), select.POLLIN)
    return bool(poll.poll(1000 * seconds))


def _spin(pipe: Connection, seconds: float) -> None:
    """Stays awake until there is something to read, or for that long."""
    deadline = time.monotonic() + seconds
    while not _readable(pipe, 0) and time.monotonic() < deadline:
        os.sched_yield()


def _packed_cause(cause: BaseException) -> tuple[bytes, str]:
    """Pickled if it can be, and as text, since pickling drops the traceback."""
    packed = b""
    with contextlib.suppress(Exception):
        packed = cloudpickle.dumps(cause)
    return packed, "".join(traceback.format_exception(cause)).rstrip()


def _unpacked_cause(packed: bytes, text: str) -> BaseException:
    try:
        cause: BaseException = pickle.loads(packed)
    except Exception:
        return RuntimeError(text)
    cause.add_note(f"In the worker:\n{text}")
    return cause
