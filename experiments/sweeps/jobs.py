"""Trains a sweep's members, in this process or in a worker. Results and failures go to their directories."""

import contextlib
import copy
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ...utils.errors import InputError
from ...utils.io.files import DiskFull
from ...utils.system.processes import describe
from ..run.directory import RunDirectory
from ..run.drivers import Drivers
from ..run.environments import ConfiguredEnvs
from ..run.identity import Identity
from ..run.inputs import start_from_policy
from ..run.loop import TrainingLoop, for_each
from ..run.run import Observers, Run
from ..video import Camera
from .members import Member

_SECONDS_BETWEEN_REPORTS = 0.25

Progress = Callable[[dict[str, int]], None]
"""Is given the members' steps by name, first when their programs are compiled. With no steps to take, their updates."""


class Job(NamedTuple):
    """The members of one driver: one on a host environment, or `width` for each device. None is an idle place.

    `environments` travels with it, because a worker's registry lacks what a config file or a script registered.
    """

    program: str
    environments: ConfiguredEnvs
    identity: Identity
    folder: Path
    places: Sequence[Member | None]
    width: int = 1
    observers: Observers = Observers()

    @property
    def members(self) -> list[Member]:
        return [member for member in self.places if member is not None]

    def directory(self, member: Member) -> RunDirectory:
        return RunDirectory(self.folder / member.name)

    def mark_failed(self, message: str, only: Member | None = None) -> None:
        """Marks every member, or `only` one, unless it got to its end before the job failed."""
        for member in [only] if only else self.members:
            if not self.directory(member).summary_if_done(member.config):
                self.directory(member).mark_failed(member.config, message)

    def locked(self, locks: contextlib.ExitStack) -> "Job":
        """With only the members whose directories could be locked. The others are marked as failed."""

        def lock(member: Member) -> bool:
            try:
                locks.enter_context(self.directory(member).locked())
            except InputError as error:
                self.mark_failed(str(error), member)
                return False
            return True

        return self._keeping(lock)

    def unfinished(self) -> "Job":
        return self._keeping(lambda member: not self.directory(member).summary_if_done(member.config))

    def _keeping(self, wanted: Callable[[Member], bool]) -> "Job":
        return self._replace(places=[member if member and wanted(member) else None for member in self.places])


class JobRunner:
    """Trains one job after another, and keeps the latest one's programs for the next."""

    def __init__(self) -> None:
        self._latest: tuple[str, Drivers] | None = None
        self._cameras: dict[str, Camera] = {}

    def __call__(
        self, job: Job, should_stop: Callable[[], bool], progress: Progress, drivers: Drivers | None = None
    ) -> None:
        try:
            self._train(job, should_stop, progress, drivers or self._drivers_for(job))
        except DiskFull:
            raise  # it is no fault of these members, and the next ones would fare no better
        except Exception as error:
            job.mark_failed(describe(error))

    def _drivers_for(self, job: Job) -> Drivers:
        if self._latest is None or self._latest[0] != job.program:
            self._latest = job.program, Drivers(job.members[0].config, job.environments, identity=job.identity)
        return self._latest[1]

    def _camera_for(self, job: Job) -> Camera | None:
        if (config := job.members[0].config).video and job.program not in self._cameras:
            self._cameras[job.program] = Camera(config, job.environments)
        return self._cameras.get(job.program)

    def _train(self, job: Job, should_stop: Callable[[], bool], progress: Progress, drivers: Drivers) -> None:
        camera = self._camera_for(job)
        started, reported = time.perf_counter(), 0.0
        configs = [(member or job.members[0]).config for member in job.places]
        resuming = job.directory(job.members[0]).has_progress()
        with drivers.setup(configs, job.width, resuming) as setup, contextlib.ExitStack() as locks:
            runs: list[Run | None] = [None] * len(configs)
            for place, member in enumerate(job.locked(locks).places):
                if member is not None:
                    try:
                        start_from_policy(
                            member.config, directory := job.directory(member), setup.driver.learners[place]
                        )
                        own = copy.deepcopy(job.observers)  # a callback that is an object may keep a state
                        runs[place] = Run(member.config, directory, setup, place, started, own)
                    except InputError as error:  # such as a damaged checkpoint, which is no reason to stop the rest
                        job.mark_failed(str(error), member)
            running = [(member, run) for member, run in zip(job.places, runs, strict=True) if member and run]

            def report(*_: object) -> None:
                nonlocal reported
                if time.perf_counter() - reported >= _SECONDS_BETWEEN_REPORTS:
                    progress({member.name: _reached(run) for member, run in running})
                    reported = time.perf_counter()

            compile_seconds = setup.finish_compiling()
            report()
            TrainingLoop(setup, runs, should_stop).run(compile_seconds, report)
            finished = [run for _, run in running if run.finished]
            for member, run in running:
                if run.error is not None:
                    job.mark_failed(str(run.error), member)
            for_each(finished, Run.conclude)
            if camera is not None:
                for run in finished:
                    learner = run.learner
                    camera.record_final(run.directory.path, learner.policy, learner.steps, run.config.seed, should_stop)


def _reached(run: Run) -> int:
    return run.learner.steps if run.config.total_steps else run.state.logged_updates
