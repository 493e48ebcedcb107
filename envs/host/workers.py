"""Steps slow environments in worker processes, which record where they are so that a hang can be reported."""

import contextlib
import faulthandler
import itertools
import mmap
import os
import pickle
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...utils.errors import InputError, RunError
from ...utils.system.processes import CLOSE_SECONDS, Child, ChildDied, Parent, pickled
from ...utils.system.progress import say
from ...utils.trees import Tree, tree_assign, tree_take
from ..base import Step
from ..faults import CannotMakeEnv, is_ours, place
from .curriculum import Call
from .serial import SerialEnvs
from .single import SingleEnv

_POLL_SECONDS, _NOTICE_SECONDS = 1.0, 30
_SPIN_SECONDS = 0.003  # workers that are woken together often land on one core and take turns
_START_SECONDS = 120  # on top of the timeout, for the imports and the constructors
_STACK_SECONDS, _LULL_SECONDS = 1.0, 0.1
_CALLS, _ENV, _STEP = range(3)
_RECORD_BYTES = 3 * 8


class WorkerStatus:
    """The parent's view. `file` starts with the record, and the worker appends its stack when it is asked."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.file.write(bytes(_RECORD_BYTES))
        self._record = _mapped(self.file.fileno())

    @property
    def calls(self) -> int:
        return self._record[_CALLS]

    @property
    def place(self) -> str:
        return place(self._record[_ENV], self._record[_STEP]) if self.calls else "while it was starting"

    def stack_of(self, worker: subprocess.Popen[bytes]) -> str:
        """The user's part of the worker's stack, on lines of its own; empty if the worker does not give it."""
        worker.send_signal(signal.SIGUSR1)
        text, before, deadline = b"", b"", time.monotonic() + _STACK_SECONDS
        while (not text or text != before) and time.monotonic() < deadline:
            time.sleep(_LULL_SECONDS)
            text, before = os.pread(self.file.fileno(), 1 << 16, _RECORD_BYTES), text
        frames = re.findall(r'File "(.*)", line (\d+) in (.*)', text.decode(errors="replace"))  # the latest first
        theirs = list(itertools.takewhile(lambda frame: not is_ours(frame[0]), frames))
        lines = [f'\n  File "{file}", line {line}, in {name}' for file, line, name in reversed(theirs)]
        return "\nTraceback (most recent call last):" + "".join(lines) if lines else ""


class StatusWriter:
    """The worker's view of the same file. `faulthandler` answers even while compiled code holds the interpreter."""

    def __init__(self, descriptor: int) -> None:
        self._record = _mapped(descriptor)
        faulthandler.register(signal.SIGUSR1, descriptor, all_threads=False)

    def follow(self, number: int, env: SingleEnv) -> None:
        """Records every `reset` and `step` of the environment with this number."""
        for name, stepped in (("reset_with_info", None), ("step", env)):
            setattr(env, name, self._recording(getattr(env, name), number, stepped))

    def _recording(self, call: Callable[..., Any], number: int, stepped: SingleEnv | None) -> Callable[..., Any]:
        record = self._record

        def recorded(*arguments: Any) -> Any:
            record[_CALLS] += 1
            record[_ENV], record[_STEP] = number, stepped.steps + 1 if stepped else 0
            return call(*arguments)

        return recorded


def _mapped(descriptor: int) -> memoryview:
    return memoryview(mmap.mmap(descriptor, _RECORD_BYTES)).cast("q")


class _Worker(NamedTuple):
    share: slice
    child: Child
    status: WorkerStatus


class WorkerEnvs:
    """`Envs` whose members live in `workers` processes. Results are the same as with `SerialEnvs`.

    `build(numbers)` makes a range of them. A worker fails if one `reset` or `step` takes over `timeout` seconds.
    """

    def __init__(
        self, build: Callable[[range], SerialEnvs], num_envs: int, workers: int, timeout: float | None = None
    ) -> None:
        fix = "define it at the top level of a module, or set env_workers=0"
        packed_build = pickled(build, "the environment factory", fix)
        self.num_envs, self._timeout, self._noticed = num_envs, timeout, False
        self._workers: list[_Worker] = []
        self._failure: Exception | None = None
        self._has_wrappers = True  # until a call finds none
        try:
            for number in range(workers):
                share = slice(number * num_envs // workers, (number + 1) * num_envs // workers)
                self._workers.append(_start_worker(number, share, packed_build))
            (self.spaces, self.time_limit), *others = self._receive_spaces()
            if any(spaces != self.spaces for spaces, _ in others):
                raise InputError("the factory's environments differ in their spaces or masks; make them all alike")
        except BaseException:
            self.close()
            raise
        self.observations = self.spaces.blank_observations(num_envs)

    def _receive_spaces(self) -> list[Any]:
        """Each worker's spaces and time limit. They start together, so any of them may hold the only instance."""
        answers, failures = [], []
        for worker in self._workers:
            try:
                answers.append(self._receive(worker, _START_SECONDS))
            except CannotMakeEnv as error:
                failures.append(error)
        if failures:
            raise failures[0].beside_another() if answers else failures[0]
        return answers

    def reset(self, seeds: Sequence[int]) -> None:
        self._call("reset", list(seeds))

    def step(self, actions: Tree) -> Step:
        steps = self._call("step", actions)
        ends = [
            end._replace(env=worker.share.start + end.env)
            for worker, step in zip(self._workers, steps, strict=True)
            for end in step.ends
        ]
        return Step([reward for step in steps for reward in step.rewards], ends)

    def snapshot(self) -> list[Tree]:
        return [snapshot for snapshots in self._call("snapshot") for snapshot in snapshots]

    def restore(self, snapshots: Sequence[Tree], spare_seeds: Sequence[int]) -> list[int]:
        lost = self._call("restore", list(snapshots), list(spare_seeds))
        return [worker.share.start + index for worker, some in zip(self._workers, lost, strict=True) for index in some]

    def call(self, call: Call) -> list[Any]:
        return [answer for some in self._call("call", whole=(call,)) for answer in some]

    def call_wrappers(self, method: str, *arguments: Any) -> list[Any]:
        answers = self._call("call_wrappers", whole=(method, *arguments)) if self._has_wrappers else []
        self._has_wrappers = any(answers)
        return [answer for some in answers for answer in some]

    def close(self) -> None:
        with contextlib.ExitStack() as stack:  # it also unwinds after another Ctrl-C
            for worker in self._workers:
                stack.callback(worker.status.file.close)
                stack.callback(worker.child.close, 0)
                worker.child.hang_up()
            deadline = time.monotonic() + CLOSE_SECONDS
            for worker in self._workers:
                worker.child.close(max(deadline - time.monotonic(), 0))

    def _call(self, method: str, *per_env: Tree, whole: tuple[Any, ...] = ()) -> list[Any]:
        """Runs a method of every worker's `SerialEnvs` on its share of the arguments, or on `whole` ones."""
        if self._failure is not None:  # the others' answers to the failed call are still in their pipes
            raise self._failure
        for worker in self._workers:
            worker.child.send((method, whole or [tree_take(argument, worker.share) for argument in per_env]))
        results = []
        for worker in self._workers:
            try:
                result, observations = self._receive(worker)
            except Exception as error:
                self._failure = error
                raise
            tree_assign(self.observations, worker.share, observations)
            results.append(result)
        return results

    def _receive(self, worker: _Worker, extra_seconds: float = 0) -> Any:
        try:
            if (waited := self._wait(worker, extra_seconds)) is None:
                return worker.child.receive()
        except ChildDied as death:
            raise RunError(f"{death} {worker.status.place}") from None
        except RunError as error:
            raise RunError(f"{worker.child.name} failed: {error}") from error.__cause__
        where, stack = worker.status.place, worker.status.stack_of(worker.child.process)
        worker.child.process.kill()
        raise RunError(
            f"{worker.child.name} hung for {waited:g} seconds {where}; "
            f"if it is only slow, raise env_timeout from {self._timeout:g}{stack}"
        )

    def _wait(self, worker: _Worker, extra_seconds: float) -> float | None:
        """None once it answers, or the seconds for which it hung. Counting polls leaves out a suspended machine's."""
        poll, waited, calls = min(self._timeout or _POLL_SECONDS, _POLL_SECONDS), 0.0, -1
        while not worker.child.wait(poll):
            waited, calls = waited + poll if calls == worker.status.calls else 0.0, worker.status.calls
            if self._timeout is not None and waited >= self._timeout + extra_seconds:
                return waited
            if waited >= _NOTICE_SECONDS and not self._noticed:
                self._noticed = True
                say(f"waiting for {worker.child.name} {worker.status.place}; a second Ctrl-C stops without saving")
        return None


def _start_worker(number: int, share: slice, packed_build: bytes) -> _Worker:
    status = WorkerStatus()
    file, name = status.file.fileno(), f"environment worker {number}"
    child = Child(
        _serve, packed_build, range(share.start, share.stop), file, name=name, import_main=True, pass_fds=[file]
    )
    child.name += f" (process {child.process.pid})"
    return _Worker(share, child, status)


def _serve(parent: Parent, packed_build: bytes, numbers: range, status_file: int) -> None:
    status = StatusWriter(status_file)
    envs: SerialEnvs = pickle.loads(packed_build)(numbers)
    parent.cleanup.callback(envs.close)
    for number, member in zip(numbers, envs.members, strict=True):
        status.follow(number, member)
    parent.send((envs.spaces, envs.time_limit))
    for method, arguments in parent.messages(_SPIN_SECONDS):
        parent.send((getattr(envs, method)(*arguments), envs.observations))
