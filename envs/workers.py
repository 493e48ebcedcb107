"""Slow environments, spread over spawned worker processes."""

import contextlib
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

import cloudpickle
import numpy as np

from ..utils.errors import InputError, RunError, one_line
from ..utils.spawning import CLOSE_SECONDS, spawn_worker
from ..utils.trees import Tree, tree_assign
from .base import Step
from .serial import SerialEnvs


class WorkerEnvs:
    """`Envs` whose members live in `workers` processes. Results are the same as with `SerialEnvs`."""

    def __init__(self, build: Callable[[int], SerialEnvs], num_envs: int, workers: int) -> None:
        try:
            packed_build = cloudpickle.dumps(build)
        except Exception as error:
            raise InputError(
                f"the environment factory cannot be sent to a worker ({one_line(error)}); "
                "define it at the top level of a module, or set env_workers=0"
            ) from error
        self.num_envs = num_envs
        self._shares = [slice(w * num_envs // workers, (w + 1) * num_envs // workers) for w in range(workers)]
        self._pipes: list[Connection] = []
        self._processes: list[Any] = []
        try:
            for share in self._shares:
                process, ours = spawn_worker(_serve, packed_build, share.stop - share.start, daemon=True)
                self._pipes.append(ours)
                self._processes.append(process)
            self.spaces, self.time_limit = [self._receive(worker) for worker in range(workers)][0]  # noqa: RUF015
        except BaseException:
            self.close()
            raise
        self.observations = self.spaces.blank_observations(num_envs)

    def reset(self, seeds: Sequence[int]) -> None:
        self._call("reset", seeds)

    def step(self, actions: np.ndarray) -> Step:
        steps = self._call("step", actions)
        ends = [
            end._replace(env=share.start + end.env)
            for share, step in zip(self._shares, steps, strict=True)
            for end in step.ends
        ]
        return Step([reward for step in steps for reward in step.rewards], ends)

    def snapshot(self) -> list[Tree]:
        return [snapshot for snapshots in self._call("snapshot") for snapshot in snapshots]

    def restore(self, snapshots: Sequence[Tree], spare_seeds: Sequence[int]) -> list[int]:
        lost = self._call("restore", snapshots, spare_seeds)
        return [share.start + index for share, some in zip(self._shares, lost, strict=True) for index in some]

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()
        for process in self._processes:
            process.join(CLOSE_SECONDS)
            process.kill()
            process.join()

    def _call(self, method: str, *per_env: Any) -> list[Any]:
        """Runs a method of every worker's `SerialEnvs` on its share of the arguments."""
        for pipe, share in zip(self._pipes, self._shares, strict=True):
            with contextlib.suppress(OSError):  # a dead worker is reported when its answer is due
                pipe.send((method, [argument[share] for argument in per_env]))
        results = []
        for worker, share in enumerate(self._shares):
            result, observations = self._receive(worker)
            tree_assign(self.observations, share, observations)
            results.append(result)
        return results

    def _receive(self, worker: int) -> Any:
        pipe, process = self._pipes[worker], self._processes[worker]
        name = f"environment worker {worker} (process {process.pid})"
        try:
            if pipe not in wait([pipe, process.sentinel]):
                raise EOFError
            failure, answer = pipe.recv()
        except (EOFError, OSError):
            process.join(CLOSE_SECONDS)
            raise RunError(f"{name} died with exit code {process.exitcode}") from None
        if failure is InputError:
            raise InputError(answer)
        if failure:
            raise RunError(f"{name} failed:\n{answer}")
        return answer


def _serve(pipe: Connection, packed_build: bytes, count: int) -> None:
    try:
        with contextlib.closing(cloudpickle.loads(packed_build)(count)) as envs:
            pipe.send((None, (envs.spaces, envs.time_limit)))
            while True:
                try:
                    method, arguments = pipe.recv()
                except (EOFError, OSError):
                    return
                pipe.send((None, (getattr(envs, method)(*arguments), envs.observations)))
    except Exception as error:
        bad_input = isinstance(error, InputError)
        with contextlib.suppress(OSError):
            pipe.send((InputError, str(error)) if bad_input else (RunError, traceback.format_exc().rstrip()))
