"""One worker process, which steps a share of the environments. Actions and observations are in shared memory."""

import itertools
import mmap
import os
import pickle
import tempfile
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ....utils.errors import RunError
from ....utils.system.processes import Child, ChildDied, Parent
from ....utils.system.progress import say
from ....utils.trees import Tree, tree_assign, tree_copy, tree_take
from ...spaces.arrays import ArraySpace, map_space, space_leaves
from ...spaces.base import Spaces
from ..serial import SerialEnvs
from .status import StatusWriter, WorkerStatus

Build: TypeAlias = Callable[[range], SerialEnvs]
"""Makes the environments with these numbers."""

START_SECONDS = 120  # on top of the timeout, for the imports and the constructors
# Processes that are woken together often land on one core and take turns. Any longer, and the update loses a core.
SPIN_SECONDS = 0.003

_POLL_SECONDS, _NOTICE_SECONDS = 1.0, 30
_CACHE_LINE = 64


def _shared_arrays(descriptor: int, spaces: Spaces, count: int) -> tuple[Tree, Tree]:
    """Observations and actions `[count, ...]` that live in the file."""
    both = spaces.observation, spaces.action
    sizes = [(count * leaf.low.nbytes // _CACHE_LINE + 1) * _CACHE_LINE for leaf in space_leaves(both)]
    if not os.fstat(descriptor).st_size:
        os.write(descriptor, bytes(sum(sizes)))  # in a file with holes, a full disk would kill us without a word
    memory, starts = mmap.mmap(descriptor, sum(sizes)), itertools.accumulate(sizes, initial=0)

    def array(leaf: ArraySpace) -> np.ndarray:
        return np.ndarray((count, *leaf.shape), leaf.dtype, memory, next(starts))

    return map_space(array, both)


class Worker:
    """The caller's end. `build` is a pickled `Build`. It fails if one `reset` or `step` takes over `timeout` seconds.

    `options` are those of `Child`.
    """

    def __init__(self, number: int, share: range, build: bytes, timeout: float | None, **options: Any) -> None:
        self.share, self._timeout, self._noticed = slice(share.start, share.stop), timeout, False
        self._status, self._file = WorkerStatus(), tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        files, name = (self._status.file.fileno(), self._file.fileno()), f"environment worker {number}"
        self.child = Child(_serve, build, share, *files, name=name, pass_fds=files, **options)
        self.child.name += f" (process {self.child.process.pid})"

    def started(self) -> tuple[Spaces, int | None]:
        """Waits for the spaces and the time limit."""
        spaces, time_limit = self.receive(START_SECONDS)
        count = self.share.stop - self.share.start
        self.observations, self._actions = _shared_arrays(self._file.fileno(), spaces, count)
        return spaces, time_limit

    def send_step(self, actions: Tree) -> None:
        """`actions` are those of all the environments."""
        tree_assign(self._actions, ..., tree_take(actions, self.share))
        self.child.send(None)

    def send(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Asks for `function(its SerialEnvs, *arguments)`."""
        self.child.send((function, arguments))

    def receive(self, extra_seconds: float = 0) -> Any:
        try:
            if (waited := self._wait(extra_seconds)) is None:
                return self.child.receive()
        except ChildDied as death:
            raise RunError(f"{death} {self._status.place}") from None
        except RunError as error:
            raise RunError(f"{self.child.name} failed: {error}") from error.__cause__
        where, stack = self._status.place, self._status.stack_of(self.child.process)
        self.child.process.kill()
        raise RunError(
            f"{self.child.name} hung for {waited:g} seconds {where}; "
            f"if it is only slow, raise env_timeout from {self._timeout:g}{stack}"
        )

    def _wait(self, extra_seconds: float) -> float | None:
        """None once it answers, or the seconds for which it hung. Counting polls leaves out a suspended machine's."""
        poll, waited, calls = min(self._timeout or _POLL_SECONDS, _POLL_SECONDS), 0.0, -1
        while not self.child.wait(poll):
            waited, calls = waited + poll if calls == self._status.calls else 0.0, self._status.calls
            if self._timeout is not None and waited >= self._timeout + extra_seconds:
                return waited
            if waited >= _NOTICE_SECONDS and not self._noticed:
                self._noticed = True
                say(f"waiting for {self.child.name} {self._status.place}; a second Ctrl-C stops without saving")
        return None

    def close(self) -> None:
        """At once."""
        with self._status.file, self._file:
            self.child.close(0)


def _serve(parent: Parent, build: bytes, numbers: range, status_file: int, array_file: int) -> None:
    status = StatusWriter(status_file)
    envs: SerialEnvs = pickle.loads(build)(numbers)
    parent.cleanup.callback(envs.close)
    for number, member in zip(numbers, envs.members, strict=True):
        status.follow(number, member)
    observations, actions = _shared_arrays(array_file, envs.spaces, envs.num_envs)
    parent.send((envs.spaces, envs.time_limit))
    for message in parent.messages(SPIN_SECONDS):
        # A copy, since an environment may keep its action.
        result = tuple(envs.step(tree_copy(actions))) if message is None else message[0](envs, *message[1])
        tree_assign(observations, ..., envs.observations)
        parent.send(result)
