"""Checks a sweep's members, decides where each trains, and keeps its directory up to date."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from ...configs import Config
from ...envs.make import EnvFactory
from ...trainers.compilation import use_cores_as_devices
from ...utils.errors import InputError, one_line
from ...utils.files import PathLike
from ...utils.process import usable_cores
from ...utils.progress import say
from ...utils.settings import Settings, setting
from ..drivers import Drivers, Needs
from ..environments import ConfiguredEnvs, naming_factory
from ..interrupts import Interrupts
from ..reports.report import Comparison, report
from ..run_directory import RunDirectory
from ..video import Camera
from .directory import SweepDirectory
from .jobs import Job, JobRunner, Progress
from .members import Member
from .pool import Pool
from .seating import Batch, rounds, seat, widest_batch
from .tracker import Tracker

__all__ = ["SweepResult"]

_SECONDS_BETWEEN_TABLES = 10


@dataclasses.dataclass(frozen=True)
class SweepResult:
    """A sweep's directory, the rows of its sweep.csv, and its report, which is None if no member has finished."""

    workdir: Path
    members: list[dict[str, Any]]
    comparison: Comparison | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Limits(Settings):
    jobs: int | None = setting(None, "The most worker processes.", least=1, most=1024)
    width: int | None = setting(None, "The most members side by side on a device.", least=1)


class _Kind(NamedTuple):
    drivers: Drivers
    needs: Needs


class Sweeper:
    """`check` members, then `train` them inside `opened`. A search trains round after round."""

    def __init__(self, config: Config, env_fn: EnvFactory | None, limits: Limits) -> None:
        self.config, self._ignored = naming_factory(config, env_fn)
        self._env_fn, self._limits = env_fn, limits
        self._kinds: dict[str, _Kind] = {}
        self._runner: JobRunner | None = None
        self._pool: Pool | None = None
        use_cores_as_devices()

    def check(self, members: Sequence[Member]) -> None:
        """InputError if one could not start. Makes each kind's environment, and compiles nothing."""
        for member in members:
            if self._env_fn is not None and member.config.env_fn != self.config.env_fn:
                raise InputError(f"{member.name} names an environment, and so does env_fn=; keep one of them")
            if member.kind not in self._kinds:
                try:
                    drivers = Drivers(member.config, ConfiguredEnvs(member.config, self._env_fn))
                    self._kinds[member.kind] = _Kind(drivers, drivers.check())
                    if member.config.video:
                        Camera(member.config, drivers.environments)
                except InputError as error:
                    raise InputError(f"{member.name}: {error}") from error
        for kind in {member.kind for member in members} - self._trains_here(members):
            try:
                cloudpickle.dumps((self._kinds[kind].drivers.environments, self.config))
            except Exception as error:
                raise InputError(
                    f"the config or its environment cannot be sent to a worker ({one_line(error)}); "
                    "define it at the top level of a module"
                ) from error

    @contextlib.contextmanager
    def opened(self, workdir: PathLike | None, keys: Sequence[str]) -> Iterator[SweepDirectory]:
        """Locks the directory. Ctrl-C and SIGTERM are raised on the way out, once the members have saved."""
        path = RunDirectory.create_for(self.config, "sweep_").path if workdir is None else workdir
        self._directory = SweepDirectory(path, keys)
        self._directory.read()  # before the lock, which would leave a file in someone else's directory
        with self._directory.folder.locked(), Interrupts() as self._interrupts, contextlib.ExitStack() as self._stack:
            self._directory.read()
            yield self._directory
            if self.stopping():
                say(f"saved; to resume, repeat the command with --workdir={self._directory.path}")

    def stopping(self) -> bool:
        return self._interrupts.stop_requested()

    def train(self, members: Sequence[Member]) -> None:
        """Trains those that have not finished, failed ones included."""
        directory = self._directory
        for member in members:
            directory.run_of(member).require_same_run(member.config, self._ignored)
        left = [x for x in members if not directory.run_of(x).summary_if_done(x.config)]
        directory.members |= {member.name: member.settings for member in members}
        here, pooled = self._plan(left)
        directory.write()
        say(f"training {len(left):,} of {len(members):,} members, in {directory.path}")
        if not left:
            return
        with contextlib.closing(Tracker(left)) as tracker:
            written = time.perf_counter()
            try:
                for job in self._run(here, pooled, tracker.update):
                    tracker.announce(job)
                    if time.perf_counter() - written > _SECONDS_BETWEEN_TABLES:
                        directory.write()
                        written = time.perf_counter()
            finally:
                directory.write()

    def result(self) -> SweepResult:
        path, rows = self._directory.path, self._directory.rows()
        return SweepResult(path, rows, report(path) if any(row["status"] == "finished" for row in rows) else None)

    def _trains_here(self, members: Sequence[Member]) -> set[str]:
        """The kinds that train in this process, over all its devices. The rest go to the pool."""
        kinds = {member.kind for member in members}
        compiled = {kind for kind in kinds if self._kinds[kind].needs.compiled}
        return {x for x in compiled if len(kinds) == 1 or self._kinds[x].drivers.devices()[0].platform != "cpu"}

    def _pool_size(self, members: Sequence[Member]) -> int:
        cores_each = max([1, *(min(x.config.env_workers, x.config.num_envs) for x in members)])
        return self._limits.jobs or max(usable_cores() // cores_each, 1)

    def _plan(self, members: Sequence[Member]) -> tuple[list[Job], list[Job]]:
        """The jobs for this process, and those for the pool."""
        groups: dict[str, list[Member]] = {}
        for member in members:
            groups.setdefault(member.kind, []).append(member)
            run = self._directory.run_of(member)
            if run.status() == "failed" and not run.checkpoints.path("latest").exists():
                self._directory.seats.pop(member.name, None)  # it starts afresh, so it need not drag idle places along
        local, pool_size = self._trains_here(members), self._pool_size(members)
        here, pooled = list[Job](), list[Job]()
        for kind, group in groups.items():
            drivers, needs = self._kinds[kind]
            job = functools.partial(Job, kind, drivers.environments, self._directory.path)
            if kind in local:
                devices = len(drivers.devices())
                here += [job(*places) for places in rounds(self._batches(group, devices, devices), devices)]
            elif needs.compiled:
                pooled += [job(x, len(x)) for x in self._batches(group, -(-pool_size // len(groups)), pool_size)]
            else:
                pooled += [job([member]) for member in group]
        return here, pooled

    def _batches(self, group: Sequence[Member], shares: int, at_once: int) -> list[Batch]:
        drivers, needs = self._kinds[group[0].kind]
        widest = widest_batch(needs.bytes_per_run or 1, drivers.devices()[0], at_once, self._limits.width)
        return seat(group, self._directory.seats, shares, widest)

    def _run(self, here: Sequence[Job], pooled: Sequence[Job], progress: Progress) -> Iterator[Job]:
        for job in here:
            if not self.stopping():
                self._runner = self._runner or self._stack.enter_context(contextlib.closing(JobRunner()))
                self._runner(job, self.stopping, progress, self._kinds[job.kind].drivers)
                yield job
        if pooled:
            size = self._pool_size([job.members[0] for job in pooled])
            # A worker that has kept JAX to the CPU for one member could not take a GPU for the next.
            claim = len({kind.needs.device for kind in self._kinds.values() if not kind.needs.compiled}) < 2
            self._pool = self._pool or self._stack.enter_context(contextlib.closing(Pool(size, JobRunner, claim)))
            for job, death in self._pool.run(pooled, self.stopping, progress):
                for member in job.members if death else ():
                    job.mark_failed(member, death or "")
                yield job
