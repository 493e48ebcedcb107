"""`env_workers=auto`: slow environments move to idle cores, once copies there have repeated all that they did."""

import contextlib
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import numpy as np
import psutil

from ....utils.system.processes import sharing_a_gpu
from ....utils.system.resources import allowed_cores, usable_cores, usable_memory
from ....utils.trees import Tree, tree_copy
from ...base import InfoMasks, Step
from ..curriculum import Call
from ..serial import SerialEnvs
from .group import Request, WorkerEnvs, shares
from .process import START_SECONDS, Worker
from .replay import attributes, copies, outcome, replay

# The very first steps are slow, so cheap ones are timed for longer.
_FEWEST_STEPS, _MOST_STEPS, _TIMED_SECONDS = 8, 256, 0.05
_TRIP_SECONDS, _WORKER_SECONDS = 60e-6, 20e-6  # of a step with any workers, and more for each
_LEAST_GAIN = 1.25
_LAST_CALLS = 4  # the caller waits for so short a replay


def best_processes(step_seconds: float, num_envs: int, cores: int) -> int:
    """How many should share `num_envs` environments, which take `step_seconds` in one."""

    def seconds(processes: int) -> float:
        return step_seconds * -(-num_envs // processes) / num_envs + _TRIP_SECONDS + _WORKER_SECONDS * (processes - 1)

    best = min(range(1, max(min(cores, num_envs), 1) + 1), key=seconds)
    return best if step_seconds >= _LEAST_GAIN * seconds(best) else 1


def _clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])


class SpareCores:
    """Watches how busy other programs keep this process's cores, from now on."""

    def __init__(self) -> None:
        self._cores = allowed_cores()
        self._started, self._available = time.monotonic(), self._available_seconds()

    def _available_seconds(self) -> float:
        """For which the cores were idle, or ours."""
        idle = (times.idle for core, times in enumerate(psutil.cpu_times(percpu=True)) if core in self._cores)
        return sum(idle) + time.process_time()

    def count(self) -> int:
        """How many more processes of this one's size would each have a core, and their memory."""
        free = (self._available_seconds() - self._available) / (time.monotonic() - self._started)
        return min(round(free) - 1, usable_cores() - 1, usable_memory() // psutil.Process().memory_info().rss)


class AutoEnvs:
    """`Envs` that begin as `SerialEnvs` over `instances`, which `factory` made, and never wait for a worker to start.

    While workers start, every call is noted. They repeat the calls, and take over their shares if every outcome is the
    same. If anything goes wrong on the way, the originals simply go on.
    """

    def __init__(
        self,
        factory: Callable[[], Any],
        instances: Sequence[Any],
        time_limit: int | None,
        masks: InfoMasks,
        timeout: float | None,
    ) -> None:
        self._originals, self._spare, self._timeout = [*map(attributes, instances)], SpareCores(), timeout
        self._own = own = SerialEnvs(instances, time_limit, masks)
        self._copies = functools.partial(copies, factory, time_limit, masks)
        self.num_envs, self.spaces, self.time_limit = own.num_envs, own.spaces, own.time_limit
        self.observations = own.observations
        self._settled: SerialEnvs | WorkerEnvs | None = None
        self._seconds: list[np.ndarray] = []  # of each step: on the clock, and of the processor
        self._workers: list[Worker] = []
        self._calls: list[tuple[Request, np.ndarray]] = []  # that the workers have yet to get, with their outcomes
        self._expected: np.ndarray | None = None  # of those that they were given last

    @property
    def instances(self) -> list[Any]:
        """Those in this process."""
        return self._own.instances

    def reset(self, seeds: Sequence[int]) -> None:
        self._make(Request(SerialEnvs.reset, (list(seeds),)))

    def step(self, actions: Tree) -> Step:
        if self._settled:
            return self._settled.step(actions)
        step = self._make(Request(SerialEnvs.step, (actions,)))
        try:
            if self._workers:
                self._catch_up()
            elif (timed := len(self._seconds)) >= _FEWEST_STEPS and (
                timed >= _MOST_STEPS or timed * self._seconds[-1][0] >= _TIMED_SECONDS
            ):
                self._start_workers()
        except Exception:
            self._give_up()
        return step

    def snapshot(self) -> list[Tree]:
        return (self._settled or self._own).snapshot()

    def restore(self, snapshots: Sequence[Tree], spare_seeds: Sequence[int]) -> list[int]:
        return self._make(Request(SerialEnvs.restore, (list(snapshots), list(spare_seeds))))

    def call(self, call: Call) -> list[Any]:
        return self._make(Request(SerialEnvs.call, (), (call,)))

    def call_wrappers(self, method: str, *arguments: Any) -> list[Any]:
        return self._make(Request(SerialEnvs.call_wrappers, (), (method, *arguments)))

    def close(self) -> None:
        if not self._settled:
            self._give_up()
        (self._settled or self._own).close()

    def _make(self, request: Request) -> Any:
        if self._settled:
            return getattr(self._settled, request.method.__name__)(*request.per_env, *request.whole)
        stepping = request.method is SerialEnvs.step
        # An environment may alter its actions.
        kept = request._replace(per_env=tree_copy(request.per_env)) if stepping else request
        started = _clocks()
        result = request.made_of(self._own)
        self._seconds += [_clocks() - started] * stepping
        self._calls.append((kept, outcome(self._own, result)))
        return result

    def _start_workers(self) -> None:
        seconds, busy = np.median(self._seconds[len(self._seconds) // 2 :], axis=0)
        threads = max(round(busy / seconds), 1)  # the environments' own
        if (processes := best_processes(seconds, self.num_envs, (1 + self._spare.count()) // threads)) == 1:
            self._give_up()
            return
        cloudpickle.dumps(self.instances[-1])  # one that holds a file, a socket or a lock is tied to this process
        for number, share in enumerate(shares(self.num_envs, processes)[1:]):
            originals = self._originals[share.start : share.stop]
            build = cloudpickle.dumps(functools.partial(self._copies, originals))
            self._workers.append(Worker(number, share, build, self._timeout, env=sharing_a_gpu()))
        self._deadline = time.monotonic() + START_SECONDS

    def _catch_up(self) -> None:
        if time.monotonic() > self._deadline:
            raise TimeoutError
        if not all(worker.child.wait(0) for worker in self._workers):
            return
        self._compare()
        calls, outcomes = zip(*self._calls, strict=True)
        self._calls, self._expected = [], np.array(outcomes)
        for worker in self._workers:
            worker.send(replay, [request.of(worker.share) for request in calls])
        if len(calls) <= _LAST_CALLS:
            self._compare()
            self._own.keep_first(self._workers[0].share.start)
            self._settled = WorkerEnvs(self._workers, self.spaces, self.time_limit, self.observations, self._own)

    def _compare(self) -> None:
        """The workers' next answers with the originals'."""
        for worker in self._workers:
            if self._expected is None:
                same = worker.started() == (self.spaces, self.time_limit)
            else:
                same = np.array_equal(worker.receive(), self._expected[:, worker.share])
            if not same:
                raise ValueError("a copy differs from its original")

    def _give_up(self) -> None:
        self._settled, self._calls = self._own, []
        with contextlib.ExitStack() as stack:
            for worker in self._workers:
                stack.callback(worker.close)
