"""Hands a sweep's jobs to worker processes. The death of one loses only its own job."""

import abc
import functools
import pickle
import queue
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import cloudpickle

from ...utils.errors import RunError, one_line
from ...utils.io.files import DiskFull
from ...utils.system.processes import CLOSE_SECONDS, POLL_SECONDS, Child, Parent, sharing_a_gpu
from ...utils.system.resources import claim_process, usable_cores
from .jobs import Job, JobRunner, Progress
from .members import Member

MOST_WORKERS = 1024


class JobStatus(NamedTuple):
    """The members' steps by name, and the warnings since the last status."""

    steps: dict[str, int]
    warnings: list[str]


class Worker(Protocol):
    """The caller's end of one worker process. Its methods block, so the pool calls them in threads."""

    def open(self) -> None:
        """Returns once the worker can take a job."""

    def train(self, job: Job, should_stop: Callable[[], bool], on_status: Callable[[JobStatus], None]) -> None: ...

    def close(self) -> None: ...


class Pool(abc.ABC):
    """Starts up to `limit` workers as they are needed. With `claim`, they make process-wide settings."""

    def __init__(self, limit: int | None, claim: bool) -> None:
        self._limit, self._claim = limit, claim
        self._waiting: list[Job] = []
        self._starting: list[Worker] = []
        self._idle: dict[Worker, float] = {}  # with the time since which each has had no job
        self._busy: dict[Worker, Job] = {}
        self._compiled: set[str] = set()
        self._failed_starts = 0  # in a row
        self._threads: list[threading.Thread] = []
        self._events = queue.SimpleQueue[tuple[Worker, JobStatus | Exception | None]]()

    @abc.abstractmethod
    def size(self, members: Sequence[Member]) -> int:
        """How many jobs of these members can train at once."""

    def memory(self) -> int | None:
        """A job's share in bytes, unless that is a share of this machine's."""
        return None

    def run(self, jobs: Sequence[Job], should_stop: Callable[[], bool], progress: Progress) -> Iterator[Job]:
        """Yields each job as it ends."""
        self._waiting, self._should_stop = list(jobs), should_stop
        size = self.size([job.members[0] for job in jobs])
        while self._busy or (self._waiting and not should_stop()):
            if should_stop():
                self._waiting.clear()
            self._hand_out()
            self._resize(size)
            try:
                worker, event = self._events.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            if isinstance(event, JobStatus):
                self._relay(worker, event, progress)
            elif worker in self._starting:
                self._start_ended(worker, event)
            elif worker in self._busy:
                yield from self._job_ended(worker, event)

    def close(self) -> None:
        for worker in (*self._starting, *self._idle, *self._busy):
            self._in_thread(worker, worker.close)
        deadline = time.monotonic() + 2 * CLOSE_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    @abc.abstractmethod
    def _new_worker(self) -> Worker: ...

    @abc.abstractmethod
    def _start_failed(self, error: Exception) -> None:
        """Raises, unless another worker is worth a try."""

    def _may_start(self, job: Job) -> bool:
        return True

    def _job_failed(self, job: Job, error: Exception) -> Iterator[Job]:
        if isinstance(error, DiskFull):
            raise error
        job.mark_failed(str(error) if isinstance(error, RunError) else one_line(error))
        yield job

    def _resize(self, size: int) -> None:
        wanted = min(size - len(self._busy), len(self._waiting)) - len(self._idle)
        while len(self._starting) < wanted:
            self._starting.append(worker := self._new_worker())
            self._in_thread(worker, worker.open)

    def _hand_out(self) -> None:
        while self._idle and (job := next(filter(self._may_start, self._waiting), None)):
            self._waiting = [other for other in self._waiting if other is not job]
            worker, _ = self._idle.popitem()
            self._busy[worker] = job
            on_status = functools.partial(self._post, worker)
            self._in_thread(worker, functools.partial(worker.train, job, self._should_stop, on_status))

    def _relay(self, worker: Worker, status: JobStatus, progress: Progress) -> None:
        for message in status.warnings:
            warnings.warn(message, stacklevel=2)
        if status.steps:
            self._compiled.add(self._busy[worker].program)
            progress(status.steps)

    def _start_ended(self, worker: Worker, error: Exception | None) -> None:
        self._starting.remove(worker)
        if error is None:
            self._idle[worker], self._failed_starts = time.monotonic(), 0
        else:
            worker.close()
            self._failed_starts += 1
            self._start_failed(error)

    def _job_ended(self, worker: Worker, error: Exception | None) -> Iterator[Job]:
        job = self._busy.pop(worker)
        if error is None:
            self._idle[worker] = time.monotonic()
            yield job
        else:
            worker.close()
            yield from self._job_failed(job, error)

    def _post(self, worker: Worker, event: JobStatus | Exception | None) -> None:
        self._events.put((worker, event))

    def _in_thread(self, worker: Worker, call: Callable[[], None]) -> None:
        """Posts the call's error, or None. The thread is a daemon, since a call to a lost cluster may never end."""

        def run() -> None:
            try:
                call()
            except Exception as error:
                self._post(worker, error)
            else:
                self._post(worker, None)

        self._threads = [thread for thread in self._threads if thread.is_alive()]
        self._threads.append(threading.Thread(target=run, daemon=True))
        self._threads[-1].start()


class LocalPool(Pool):
    """Its workers are children of this process."""

    def size(self, members: Sequence[Member]) -> int:
        return self._limit or max(usable_cores() // max((member.cores for member in members), default=1), 1)

    def _new_worker(self) -> Worker:
        return _LocalWorker(self._claim)

    def _start_failed(self, error: Exception) -> None:
        if not self._should_stop():
            guard = '`if __name__ == "__main__":` guard'
            raise RunError(f"a sweep worker failed while starting ({error}); a script that sweeps needs an {guard}")

    def _may_start(self, job: Job) -> bool:
        """Jobs of one program wait until the first reports progress; by then the program is in the cache."""
        return job.program in self._compiled or all(job.program != other.program for other in self._busy.values())


class _LocalWorker:
    def __init__(self, claim: bool) -> None:
        env = sharing_a_gpu()
        # With no limit on its grace, it can finish saving after the sweep's own process was killed.
        self._spawn = lambda: Child(_serve, claim, name="its process", import_main=True, env=env, grace=None)
        self._child, self._idle = self._spawn(), False

    def open(self) -> None:
        self._child.receive()
        self._idle = True

    def train(self, job: Job, should_stop: Callable[[], bool], on_status: Callable[[JobStatus], None]) -> None:
        if self._child.process.poll() is not None:  # it died while idle, which is no fault of this job
            self.close()
            self._child = self._spawn()
            self.open()
        self._idle = False
        self._child.send(cloudpickle.dumps(job))
        while (status := self._child.receive(should_stop)) is not None:
            on_status(status)
        self._idle = True

    def close(self) -> None:
        self._child.close(CLOSE_SECONDS if self._idle else 0)


def _serve(parent: Parent, claim: bool) -> None:
    """Sends None whenever it is ready for a job."""
    if claim:
        claim_process()
    warnings.showwarning = lambda message, *_, **__: parent.send(JobStatus({}, [str(message)]))
    runner = JobRunner()
    parent.send(None)
    for job in parent.messages():
        runner(pickle.loads(job), parent.stop.is_set, lambda steps: parent.send(JobStatus(steps, [])))
        parent.send(None)
