"""`sweep`: checks a sweep's members, decides where each trains, and keeps its directory up to date."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...configs import Config
from ...envs.make import EnvFactory
from ...trainers.drivers.callbacks import Callback
from ...trainers.drivers.compilation import choose_devices, use_cores_as_devices
from ...utils.errors import InputError
from ...utils.io.files import PathLike
from ...utils.settings import Settings, setting
from ...utils.system.processes import pickled
from ...utils.system.progress import say
from ..ray.cluster import ray_session
from ..ray.sweep_pool import RayPool
from ..reports.report import Comparison, report
from ..reports.results import Criterion
from ..run.directory import RunDirectory
from ..run.drivers import Drivers, Needs
from ..run.environments import ConfiguredEnvs, naming_factories
from ..run.interrupts import Interrupts
from ..run.run import Observers
from ..video import Camera
from .directory import SweepDirectory
from .jobs import Job, JobRunner, Progress
from .members import Member, grid_members
from .pool import MOST_WORKERS, LocalPool, Pool
from .progress import SweepProgress
from .syntax import MAX_MEMBERS
from .vmap_batches import Batch, assign_batches, rounds, widest_batch

_SECONDS_BETWEEN_TABLES = 10


@dataclasses.dataclass(frozen=True)
class SweepResult:
    """What `sweep` and `search` return.

    Attributes:
        workdir: the sweep's directory, which has a run's directory for each member.
        members: the rows of sweep.csv, as dicts. Each has `member` (its directory's name), the swept keys and `status`
            (`finished`, `failed` or `unfinished`). A finished one adds its summary, such as `eval_return`, and a
            failed one its `error`.
        comparison: the report that ranks the members; None if none has finished.
    """

    workdir: Path
    members: list[dict[str, Any]]
    comparison: Comparison | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Limits(Settings):
    jobs: int | None = setting(None, "The most worker processes.", least=1, most=MOST_WORKERS)
    width: int | None = setting(None, "The most members side by side on a device.", least=1)
    trials: int = setting(1, "How many settings a search tries.", least=1, most=MAX_MEMBERS)
    ray_address: str | None = setting(None, "The Ray cluster to train on.")
    cpus: float | None = setting(None, "The CPUs that one job on Ray needs.", least=0.01, most=10**6)
    gpus: float | None = setting(None, "The GPUs that one job on Ray needs.", least=0, most=10**6)

    def check(self) -> None:
        for name, need in (("cpus", self.cpus), ("gpus", self.gpus)):
            if need is not None and self.ray_address is None:
                raise InputError(f"{name}={need:g} is for a job on Ray; add ray_address, or leave it out")
            if need and (need < 0.01 or (need > 1 and need % 1)):
                raise InputError(f"{name}={need:g} is not allowed; use a whole number, or a fraction from 0.01 to 1")


def sweep(
    config: Config,
    grid: Mapping[str, Iterable[Any]],
    workdir: PathLike | None = None,
    *,
    env_fn: EnvFactory | None = None,
    eval_env_fn: EnvFactory | None = None,
    accept_env_change: bool = False,
    jobs: int | None = None,
    width: int | None = None,
    ray_address: str | None = None,
    cpus: float | None = None,
    gpus: float | None = None,
    callbacks: Iterable[Callback] = (),
    track: str | Iterable[str] = (),
    rank_by: str | None = None,
) -> SweepResult:
    """Trains every combination in `grid`, or what is left of them in `workdir`, and writes a report.

    A member that fails is marked in the result, and the rest finish. Members may run in spawned processes, so a
    script needs an `if __name__ == "__main__":` guard.

    Args:
        config: what the members share.
        grid: dotted keys and their values, as in `{"seed": range(5), "agent.gamma": [0.9, 0.99]}`.
        workdir: by default, a new directory under runs/. The same call on the same one does only what is left.
        env_fn, eval_env_fn, accept_env_change: as for `train`.
        jobs: the most worker processes; by default, as many as there are cores, or as the cluster has room for.
        width: the most members side by side on one device; by default, as many as fit.
        ray_address: trains on this Ray cluster: `host:port`, `ray://host:port` or `auto`.
        cpus: what one job on Ray needs; by default one, or one for each of its `env_workers`.
        gpus: likewise; by default none. A fraction lets jobs share a GPU.
        callbacks, track: as for `train`. Each member has its own copy of the callbacks, perhaps in another process.
        rank_by: as for `report`. The directory remembers it.

    Returns:
        A `SweepResult`, with a row for every member that `workdir` has ever had.

    Raises:
        InputError: a member's settings or environment are wrong, or `workdir` holds something else. None has started.
        RunError: workers cannot start, or the cluster has no node for them.
        OSError: the disk is full.
        KeyboardInterrupt, SystemExit: after the members have saved, on Ctrl-C and on SIGTERM.

    Examples:
        >>> import pathrl
        >>> config = pathrl.load_config("ppo_cartpole", {"total_steps": 1000, "eval_episodes": 1})
        >>> result = pathrl.sweep(config, {"agent.gamma": [0.9, 0.99]}, "runs/gamma", jobs=1)
        >>> [(member["member"], member["status"]) for member in result.members]
        [('agent.gamma=0.9', 'finished'), ('agent.gamma=0.99', 'finished')]
    """
    limits = Limits(jobs=jobs, width=width, ray_address=ray_address, cpus=cpus, gpus=gpus)
    observers = Observers.checked(callbacks, track)
    sweeper = Sweeper(config, env_fn, eval_env_fn, limits, accept_env_change, observers, rank_by)
    members = grid_members(sweeper.config, grid)
    sweeper.check(members)
    with sweeper.opened(workdir, list(members[0].settings)):
        sweeper.train(members)
    return sweeper.result()


class _Program(NamedTuple):
    drivers: Drivers
    needs: Needs


class Sweeper:
    """`check` members, then `train` them inside `opened`. A search trains round after round."""

    def __init__(
        self,
        config: Config,
        env_fn: EnvFactory | None,
        eval_env_fn: EnvFactory | None,
        limits: Limits,
        accept_env_change: bool,
        observers: Observers,
        rank_by: str | None,
    ) -> None:
        self._observers, self._rank_by = observers, rank_by and Criterion.of(rank_by).text
        self.config, self._ignored = naming_factories(config, env_fn, eval_env_fn)
        self._env_fn, self._eval_env_fn, self._limits, self._accepting = env_fn, eval_env_fn, limits, accept_env_change
        self._programs: dict[str, _Program] = {}
        self._runner, self._on_ray, self._most_cores = JobRunner(), limits.ray_address is not None, 1
        use_cores_as_devices()
        if self._on_ray:
            choose_devices("cpu")  # a GPU of this machine is the cluster's to give out

    def check(self, members: Sequence[Member]) -> None:
        """InputError if one could not start. Makes each program's environment, and compiles nothing."""
        for member in members:
            if self._env_fn is not None and member.config.env_fn != self.config.env_fn:
                raise InputError(f"{member.name} names an environment, and so does env_fn=; keep one of them")
            if actors := member.config.actors:
                raise InputError(
                    f"{member.name}: actors={actors} is not allowed in a sweep; set actors=0, or train alone"
                )
            member.config.refuse_unused("in a sweep, which spreads its members over the devices", "devices")
            if self._on_ray and member.config.device == "gpu" and not self._limits.gpus:
                raise InputError(f"{member.name}: device=gpu needs a GPU for each job on Ray; add gpus=1")
            if member.program not in self._programs:
                self._most_cores = max(self._most_cores, member.cores)
                # On Ray, the device is the worker's to find.
                checked = dataclasses.replace(member.config, device="cpu") if self._on_ray else member.config
                try:
                    drivers = Drivers(checked, ConfiguredEnvs(member.config, self._env_fn, self._eval_env_fn))
                    self._programs[member.program] = _Program(drivers, drivers.check())
                    if member.config.video:
                        Camera(member.config, drivers.environments)
                except InputError as error:
                    raise InputError(f"{member.name}: {error}") from error
        for program in {member.program for member in members} - self._trains_here(members):
            pickled((self._programs[program].drivers.environments, self.config), "the config or its environment")
            pickled(self._observers, "a callback")

    @contextlib.contextmanager
    def opened(self, workdir: PathLike | None, keys: Sequence[str]) -> Iterator[SweepDirectory]:
        """Locks the directory. Ctrl-C and SIGTERM are raised on the way out, once the members have saved."""
        with ray_session(self._limits.ray_address) if self._on_ray else contextlib.nullcontext() as ray:
            self._pool = self._new_pool(ray)
            path = RunDirectory.create_for(self.config, "sweep_").path if workdir is None else workdir
            self._directory = directory = SweepDirectory(path, keys)
            directory.read()  # before the lock, which would leave a file in someone else's directory
            with directory.folder.locked(), Interrupts() as self._interrupts, contextlib.closing(self._pool):
                directory.read()
                directory.rank_by = self._rank_by or directory.rank_by
                yield directory
                if self.stopping():
                    say(f"saved; to resume, repeat the command with --workdir={directory.path}")

    def stopping(self) -> bool:
        return self._interrupts.stop_requested()

    def train(self, members: Sequence[Member]) -> None:
        """Trains those that have not finished, failed ones included."""
        directory = self._directory
        given, same = members, (self._ignored, self._accepting)
        members = [x.with_config(directory.run_of(x).continued(x.config, *same)) for x in members]
        self.check([x for x, before in zip(members, given, strict=True) if x.program != before.program])
        members = [
            x.with_config(self._programs[x.program].drivers.identity.continued(directory.run_of(x), x.config, *same))
            for x in members
        ]
        left = [x for x in members if not directory.run_of(x).summary_if_done(x.config)]
        directory.members |= {member.name: member.settings for member in members}
        here, pooled = self._plan(left)
        directory.write()
        say(f"training {len(left):,} of {len(members):,} members, in {directory.path}")
        if not left:
            return
        with contextlib.closing(SweepProgress(left)) as progress:
            written = time.perf_counter()
            try:
                for job in self._run(here, pooled, progress.update):
                    progress.announce(job)
                    if time.perf_counter() - written > _SECONDS_BETWEEN_TABLES:
                        directory.write()
                        written = time.perf_counter()
            finally:
                directory.write()

    def result(self) -> SweepResult:
        path, rows = self._directory.path, self._directory.rows()
        return SweepResult(path, rows, report(path) if any(row["status"] == "finished" for row in rows) else None)

    def _trains_here(self, members: Sequence[Member]) -> set[str]:
        """The programs that train in this process, over all its devices. The rest go to the pool."""
        if self._on_ray:
            return set()
        programs = {member.program for member in members}
        compiled = {program for program in programs if self._programs[program].needs.compiled}
        return {x for x in compiled if len(programs) == 1 or self._programs[x].drivers.devices()[0].platform != "cpu"}

    def _plan(self, members: Sequence[Member]) -> tuple[list[Job], list[Job]]:
        """The jobs for this process, and those for the pool."""
        groups: dict[str, list[Member]] = {}
        for member in members:
            groups.setdefault(member.program, []).append(member)
            run = self._directory.run_of(member)
            if run.status() == "failed" and not run.has_progress():
                self._directory.positions.pop(member.name, None)  # it starts afresh, so it needs no idle neighbours
        local, pool_size = self._trains_here(members), self._pool.size(members)
        here, pooled, folder = list[Job](), list[Job](), self._directory.path
        observers = self._observers._replace(sweep=folder.resolve().name)
        for program, group in groups.items():
            drivers, needs = self._programs[program]
            job = functools.partial(Job, program, drivers.environments, drivers.identity, folder, observers=observers)
            if program in local:
                devices = len(drivers.devices())
                here += [job(*places) for places in rounds(self._batches(group, devices, devices), devices)]
            elif needs.compiled:
                pooled += [job(x, len(x)) for x in self._batches(group, -(-pool_size // len(groups)), pool_size)]
            else:
                pooled += [job([member]) for member in group]
        return here, pooled

    def _batches(self, group: Sequence[Member], shares: int, at_once: int) -> list[Batch]:
        drivers, needs = self._programs[group[0].program]
        device, memory = drivers.devices()[0], self._pool.memory()
        widest = widest_batch(needs.bytes_per_run or 1, device, at_once, self._limits.width, memory)
        return assign_batches(group, self._directory.positions, shares, widest)

    def _run(self, here: Sequence[Job], pooled: Sequence[Job], progress: Progress) -> Iterator[Job]:
        for job in here:
            if not self.stopping():
                self._runner(job, self.stopping, progress, self._programs[job.program].drivers)
                yield job
        yield from self._pool.run(pooled, self.stopping, progress)

    def _new_pool(self, ray: Any) -> Pool:
        if ray is not None:
            return RayPool(ray, self._limits.jobs, self._limits.cpus or self._most_cores, self._limits.gpus or 0)
        # A worker that has kept JAX to the CPU for one member could not take a GPU for the next.
        devices = {needs.device for _, needs in self._programs.values() if not needs.compiled}
        return LocalPool(self._limits.jobs, claim=len(devices) < 2)
