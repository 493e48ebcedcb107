"""Environments that are shared out among workers, and perhaps the caller."""

import contextlib
import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ....utils.errors import InputError
from ....utils.system.processes import CLOSE_SECONDS, pickled
from ....utils.trees import Tree, tree_assign, tree_take
from ...base import Step
from ...faults import CannotMakeEnv
from ..curriculum import Call
from ..serial import SerialEnvs
from .process import SPIN_SECONDS, Build, Worker


class Request(NamedTuple):
    """A method of `SerialEnvs`, with arguments that have a row `per_env`, or are `whole`."""

    method: Callable[..., Any]
    per_env: tuple[Tree, ...] = ()
    whole: tuple[Any, ...] = ()

    def of(self, share: slice) -> "Request":
        return self._replace(per_env=tuple(tree_take(argument, share) for argument in self.per_env))

    def made_of(self, envs: SerialEnvs) -> Any:
        return self.method(envs, *self.per_env, *self.whole)


def shares(num_envs: int, processes: int) -> list[range]:
    """The first is never the larger."""
    return [*itertools.starmap(range, itertools.pairwise(k * num_envs // processes for k in range(processes + 1)))]


def close_workers(workers: Sequence[Worker]) -> None:
    """They get a while to close their environments."""
    with contextlib.ExitStack() as stack:  # it also unwinds after another Ctrl-C
        for worker in workers:
            stack.callback(worker.close)
            worker.child.hang_up()
        deadline = time.monotonic() + CLOSE_SECONDS
        for worker in workers:
            worker.child.close(max(deadline - time.monotonic(), 0))


def start_workers(build: Build, num_envs: int, count: int, timeout: float | None = None) -> "WorkerEnvs":
    """With every environment in one of `count` workers, where a hang or a crash can be reported."""
    packed = pickled(build, "the environment factory", "define it at the top level of a module, or set env_workers=0")
    workers, answers, failures = list[Worker](), [], []
    try:
        for number, share in enumerate(shares(num_envs, count)):
            workers.append(Worker(number, share, packed, timeout, import_main=True))
        for worker in workers:  # they start together, so any of them may hold the only instance
            try:
                answers.append(worker.started())
            except CannotMakeEnv as error:
                failures.append(error)
        if failures:
            raise failures[0].beside_another() if answers else failures[0]
        (spaces, time_limit), *others = answers
        if any(other != spaces for other, _ in others):
            raise InputError("the factory's environments differ in their spaces or masks; make them all alike")
    except BaseException:
        close_workers(workers)
        raise
    return WorkerEnvs(workers, spaces, time_limit, spaces.blank_observations(num_envs))


class WorkerEnvs:
    """`Envs` whose first members are `own`, if that is given, and whose others live in `workers` that have started.

    `own` shows its observations in the first rows of `observations`. Results are the same as with `SerialEnvs`.
    """

    def __init__(
        self,
        workers: Sequence[Worker],
        spaces: Any,
        time_limit: int | None,
        observations: Tree,
        own: SerialEnvs | None = None,
    ) -> None:
        self._workers, self._own, self.num_envs = workers, own, workers[-1].share.stop
        self.spaces, self.time_limit, self.observations = spaces, time_limit, observations
        self._shares = [slice(0, own.num_envs)] if own else []
        self._shares += [worker.share for worker in workers]
        self._failure: Exception | None = None
        self._has_wrappers = True  # until a call finds none

    def reset(self, seeds: Sequence[int]) -> None:
        self._call(SerialEnvs.reset, list(seeds))

    def step(self, actions: Tree) -> Step:
        steps = self._gather(
            lambda worker: worker.send_step(actions), lambda own: own.step(tree_take(actions, self._shares[0]))
        )
        ends = [
            end._replace(env=share.start + end.env)
            for share, step in zip(self._shares, steps, strict=True)
            for end in step[1]
        ]
        return Step([reward for step in steps for reward in step[0]], ends)

    def snapshot(self) -> list[Tree]:
        return [snapshot for snapshots in self._call(SerialEnvs.snapshot) for snapshot in snapshots]

    def restore(self, snapshots: Sequence[Tree], spare_seeds: Sequence[int]) -> list[int]:
        lost = self._call(SerialEnvs.restore, list(snapshots), list(spare_seeds))
        return [share.start + index for share, some in zip(self._shares, lost, strict=True) for index in some]

    def call(self, call: Call) -> list[Any]:
        return [answer for some in self._call(SerialEnvs.call, whole=(call,)) for answer in some]

    def call_wrappers(self, method: str, *arguments: Any) -> list[Any]:
        answers = self._call(SerialEnvs.call_wrappers, whole=(method, *arguments)) if self._has_wrappers else []
        self._has_wrappers = any(answers)
        return [answer for some in answers for answer in some]

    def close(self) -> None:
        with contextlib.closing(self._own) if self._own else contextlib.nullcontext():
            close_workers(self._workers)

    def _call(self, method: Callable[..., Any], *per_env: list[Any], whole: tuple[Any, ...] = ()) -> list[Any]:
        """Runs a method of every `SerialEnvs` on its share of the arguments, or on `whole` ones."""
        request = Request(method, per_env, whole)
        return self._gather(
            lambda worker: worker.send(request.of(worker.share).made_of),
            lambda own: request.of(self._shares[0]).made_of(own),
        )

    def _gather(self, send: Callable[[Worker], None], run: Callable[[SerialEnvs], Any]) -> list[Any]:
        if self._failure is not None:  # the others' answers to the failed call are still in their pipes
            raise self._failure
        for worker in self._workers:
            send(worker)
        try:
            results = [run(self._own)] if self._own else []
            for worker in self._workers:
                if self._own:  # then this process has a core to itself
                    worker.child.spin(SPIN_SECONDS)
                results.append(worker.receive())
                tree_assign(self.observations, worker.share, worker.observations)
        except Exception as error:
            self._failure = error
            raise
        return results
