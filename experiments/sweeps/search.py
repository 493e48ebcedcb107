"""`search`: Optuna proposes settings, and each is scored over several seeds."""

import json
import math
import numbers
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ...configs import Config
from ...configs._schema import setting_text
from ...envs.make import EnvFactory
from ...trainers.drivers.callbacks import Callback
from ...utils.errors import InputError
from ...utils.io.files import PathLike
from ...utils.system.imports import import_extra
from ...utils.system.progress import say
from ..reports.groups import interquartile_mean
from ..reports.results import Criterion, read_results
from ..run.run import Observers
from .directory import SweepDirectory
from .members import Member, grid_members
from .sweeper import Limits, Sweeper, SweepResult
from .syntax import MAX_MEMBERS, Range, require_few_members

# Trials are proposed this many at a time, to fill a vmap or a pool. The first two rounds are random.
_ROUND = 4
_DEFAULT_SEEDS = 3
_DIGITS = 4


def search(
    config: Config,
    ranges: Mapping[str, Range | Iterable[Any]],
    workdir: PathLike | None = None,
    *,
    trials: int = 20,
    seeds: Iterable[int] | None = None,
    env_fn: EnvFactory | None = None,
    eval_env_fn: EnvFactory | None = None,
    jobs: int | None = None,
    width: int | None = None,
    ray_address: str | None = None,
    cpus: float | None = None,
    gpus: float | None = None,
    callbacks: Iterable[Callback] = (),
    track: str | Iterable[str] = (),
    rank_by: str | None = None,
) -> SweepResult:
    """Tries `trials` settings, each scored by the interquartile mean of its seeds' final evaluations.

    Optuna's TPE sampler proposes them, four at a time; it needs the `tune` extra. A trial with a failed seed scores
    worst. As with `sweep`, a script needs an `if __name__ == "__main__":` guard.

    Args:
        config: what the trials share. It must name an environment, and evaluate in it.
        ranges: dotted keys, each with a `Range` or a list of choices.
        workdir: by default, a new directory under runs/. The same call on the same one goes on with the same proposals.
        trials: how many settings to try. A larger number extends a search.
        seeds: those that each trial trains; by default, three from the config's own.
        env_fn, eval_env_fn, jobs, width, ray_address, cpus, gpus, callbacks, track: as for `sweep`.
        rank_by: the evaluation metric that scores a trial, as for `report`. One that a callback stops scores its last.

    Returns:
        A `SweepResult` with a member for each trial and seed. The winner is `comparison.ranking[0]`.

    Raises:
        InputError: a range is wrong, or `workdir` holds a search with other ranges or seeds. Otherwise as `sweep`.

    Examples:
        >>> import pathrl
        >>> config = pathrl.load_config("ppo_cartpole", {"total_steps": 1000, "eval_episodes": 1})
        >>> ranges = {"agent.learning_rate": pathrl.Range(1e-4, 1e-2, log=True)}
        >>> result = pathrl.search(config, ranges, "runs/rate", trials=2, seeds=[0], jobs=1)
        >>> 1e-4 <= result.comparison.ranking[0]["settings"]["agent.learning_rate"] <= 1e-2
        True
    """
    optuna = import_extra("optuna", "a search", "tune")
    limits = Limits(jobs=jobs, width=width, trials=trials, ray_address=ray_address, cpus=cpus, gpus=gpus)
    observers = Observers.checked(callbacks, track)
    sweeper, trials = Sweeper(config, env_fn, eval_env_fn, limits, False, observers, rank_by), limits.trials
    config = sweeper.config
    seeds = range(config.seed, config.seed + _DEFAULT_SEEDS) if seeds is None else seeds
    seeds = [member.config.seed for member in grid_members(config, {"seed": seeds})]
    require_few_members(trials * len(seeds))
    space = _Space(config, ranges)
    if not all(member.config.names_env for member in space.extremes):
        raise InputError("a search scores its trials by evaluation; add an environment, as in --config.env=CartPole-v1")
    if not all(member.config.evaluates for member in space.extremes):
        raise InputError("a search scores its trials by evaluation; raise eval_episodes from 0")
    sweeper.check(space.extremes)
    with sweeper.opened(workdir, [*space.axes, "seed"]) as directory:
        plan = json.loads(json.dumps({"ranges": space.describe(), "seeds": seeds}))
        plan |= {"rank_by": directory.rank_by} if directory.rank_by else {}
        if directory.members and directory.search != plan:
            raise InputError(
                f"{directory.path} holds a sweep with other ranges, seeds or rank_by; repeat them, or choose another"
            )
        directory.search, scores = plan, list[float]()
        while len(scores) < trials and not sweeper.stopping():
            if len(directory.trials) == len(scores):
                directory.trials += space.propose(optuna, directory.trials, scores)
            chosen = directory.trials[len(scores) : min(len(scores) + _ROUND, trials)]
            groups = [_members(sweeper, trial, seeds) for trial in chosen]
            sweeper.train(list({member.name: member for group in groups for member in group}.values()))
            for trial, group in zip(chosen, groups, strict=True) if not sweeper.stopping() else ():
                scores.append(_score(directory, group))
                shown = ", ".join(f"{key}={setting_text(value)}" for key, value in trial.items())
                score = Criterion.of(directory.rank_by).sign * scores[-1]
                say(f"trial {len(scores)} of {trials} scored {score:.6g}: {shown}")
    return sweeper.result()


def _members(sweeper: Sweeper, trial: Mapping[str, Any], seeds: Sequence[int]) -> list[Member]:
    """Empty if the trial's values, each allowed alone, do not go together."""
    try:
        members = [Member.of(sweeper.config, {**trial, "seed": seed}) for seed in seeds]
        sweeper.check(members)
    except InputError as error:
        warnings.warn(f"a trial is skipped: {error}", stacklevel=2)
        return []
    return members


def _score(directory: SweepDirectory, members: Sequence[Member]) -> float:
    """The worst there is if a seed failed, so that the search moves away from settings that diverge."""
    runs, criterion = [directory.run_of(member) for member in members], Criterion.of(directory.rank_by)
    if not runs or any(run.status() != "finished" for run in runs):
        return -math.inf
    scores = [result.score for result in read_results([run.path for run in runs], criterion)]
    return -math.inf if None in scores else criterion.sign * float(interquartile_mean(scores))


class _Space:
    """The ranges as the config reads them. `extremes` has a member for each end and each choice."""

    def __init__(self, config: Config, ranges: Mapping[str, Range | Iterable[Any]]) -> None:
        if not isinstance(ranges, Mapping) or not ranges or "seed" in ranges:
            raise InputError(f"the ranges {ranges!r} are not allowed; give at least one key, and give seeds apart")
        self._seed, self.extremes = config.seed, list[Member]()
        self.axes: dict[str, Range | list[Any]] = {}
        for key in sorted(ranges, key=str):
            given = ranges[key]
            if isinstance(given, Range) and not _is_increasing(given):
                raise InputError(
                    f"{key}={given.low}..{given.high} is not allowed; give a smaller number and then a larger, "
                    "both above 0 for a log range"
                )
            members = grid_members(config, {key: given[:2] if isinstance(given, Range) else given})
            values = [member.settings[key] for member in members]
            if isinstance(given, Range) and not all(type(value) in (int, float) for value in values):
                raise InputError(f"{key} is not a single number, so it has no range; list its choices")
            self.axes[key] = Range(values[0], values[1], given.log) if isinstance(given, Range) else values
            self.extremes += members

    def describe(self) -> dict[str, Any]:
        return {key: axis._asdict() if isinstance(axis, Range) else axis for key, axis in self.axes.items()}

    def propose(
        self, optuna: Any, trials: Sequence[Mapping[str, Any]], scores: Sequence[float]
    ) -> list[dict[str, Any]]:
        """The next round. The study is rebuilt from its history each time, so a resumed search proposes the same."""
        distributions = {key: _distribution(optuna.distributions, axis) for key, axis in self.axes.items()}
        seed = (self._seed * MAX_MEMBERS + len(trials)) % 2**32
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=2 * _ROUND, constant_liar=True)
            study = optuna.create_study(direction="maximize", sampler=sampler)
            for trial, score in zip(trials, scores, strict=True):
                params = {k: x if isinstance(axis := self.axes[k], Range) else axis.index(x) for k, x in trial.items()}
                study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=score))
            proposals = [study.ask(distributions).params for _ in range(_ROUND)]
        finally:
            optuna.logging.set_verbosity(verbosity)
        return [{key: _value(axis, params[key]) for key, axis in self.axes.items()} for params in proposals]


def _is_increasing(given: Range) -> bool:
    low, high, log = given
    finite = all(isinstance(end, numbers.Real) and abs(end) < math.inf for end in (low, high))
    return finite and low < high and (low > 0 or not log)


def _distribution(distributions: Any, axis: Range | list[Any]) -> Any:
    if not isinstance(axis, Range):
        return distributions.CategoricalDistribution(range(len(axis)))
    whole = isinstance(axis.low, int) and isinstance(axis.high, int)
    return (distributions.IntDistribution if whole else distributions.FloatDistribution)(
        axis.low, axis.high, log=axis.log
    )


def _value(axis: Range | list[Any], proposed: Any) -> Any:
    """Rounded to a few digits of the range's width, so that it can be read and typed again."""
    if not isinstance(axis, Range):
        return axis[proposed]
    if isinstance(proposed, int):
        return proposed
    scale = min(proposed, axis.high - axis.low) if axis.log else axis.high - axis.low
    return min(max(round(proposed, _DIGITS - 1 - math.floor(math.log10(scale))), axis.low), axis.high)
