"""Values that change over a run."""

import abc
import dataclasses
import math
import numbers
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, TypeAlias

from .arrays import Array, namespace
from .errors import InputError
from .settings import Settings, setting

__all__ = ["ConstantScheduler", "ExponentialScheduler", "LinearScheduler", "Scheduler"]

Schedule: TypeAlias = Literal["constant", "linear", "cosine"]
Ramp: TypeAlias = Literal["constant", "linear", "cosine", "exponential"]
Counter: TypeAlias = Literal["num_timesteps", "num_epochs", "num_subepochs", "num_gradsteps"]


def ramp(kind: Ramp, fraction: Array, start: Array, end: Array) -> Array:
    """Goes from `start` to `end` as `fraction` goes from 0 to 1, and then stays there."""
    if kind == "constant":
        return start
    xp = namespace(fraction)
    fraction = xp.minimum(fraction, 1.0)
    if kind == "exponential":
        return start * (end / start) ** fraction
    remaining = 1 - fraction if kind == "linear" else (1 + xp.cos(math.pi * fraction)) / 2
    return end + (start - end) * remaining


def decay(schedule: Schedule, fraction: Array, final: Array = 0.0) -> Array:
    """A factor that goes from 1 to `final`."""
    return ramp(schedule, fraction, 1.0, final)


@dataclasses.dataclass(frozen=True, eq=False)
class Scheduler(Settings, abc.ABC):
    """A setting that changes as a model trains. Call it for the current value.

    Two with the same settings are equal.

    Examples:
        >>> epsilon = LinearScheduler(1.0, 0.1, steps=1000)
        >>> epsilon()
        1.0
        >>> Scheduler.from_config(epsilon.get_config()) == epsilon
        True
    """

    kind: ClassVar[Ramp]
    _counters: ClassVar[Any] = None

    @abc.abstractmethod
    def at(self, count: Array) -> Array:
        """The value when the counter stands at `count`."""

    def __call__(self) -> float:
        return float(self.at(getattr(self._counters, getattr(self, "counter", ""), 0)))

    def bound_to(self, counters: Any) -> "Scheduler":
        """A copy that reads `num_timesteps` and the other counters from this object."""
        bound = dataclasses.replace(self)
        object.__setattr__(bound, "_counters", counters)
        return bound

    def get_config(self) -> dict[str, Any]:
        """Plain values for JSON, which `from_config` reads."""
        return {"kind": self.kind, **dataclasses.asdict(self)}

    @staticmethod
    def from_config(config: Any) -> "Scheduler":
        """Makes a scheduler from its description.

        Args:
            config: the result of `get_config`, a scheduler, or a number, which becomes a constant.

        Returns:
            The scheduler.
        """
        kinds = {kind.kind: kind for kind in (ConstantScheduler, LinearScheduler, ExponentialScheduler)}
        if type(config) in kinds.values():
            return config
        if isinstance(config, numbers.Real):
            return ConstantScheduler(config)  # type: ignore[arg-type]
        if not isinstance(config, Mapping) or config.get("kind") not in kinds:
            raise InputError(f"{config!r} is no schedule; use a number, a LinearScheduler or an ExponentialScheduler")
        return kinds[config["kind"]](**{key: value for key, value in config.items() if key != "kind"})

    @property
    def extremes(self) -> tuple[float, ...]:
        """Every value lies between these."""
        return (self(),)


@dataclasses.dataclass(frozen=True, eq=False)
class ConstantScheduler(Scheduler):
    """A value that never changes. It also equals its number.

    Args:
        value: what every call returns.
    """

    kind: ClassVar[Ramp] = "constant"
    value: float

    def at(self, count: Array) -> Array:
        return self.value

    def __call__(self) -> float:
        return self.value

    def __eq__(self, other: object) -> bool:
        return self.value == (other.value if isinstance(other, ConstantScheduler) else other)

    def __hash__(self) -> int:
        return hash(self.value)


@dataclasses.dataclass(frozen=True)
class LinearScheduler(Scheduler):
    """A value that changes by equal differences, and then stays at its end.

    Args:
        start: the value while the counter is 0.
        end: the value once the counter reaches `steps`.
        steps: how long the change takes.
        counter: which of the model's counters to follow: `num_timesteps`, `num_epochs`, `num_subepochs` or
            `num_gradsteps`.
    """

    kind: ClassVar[Ramp] = "linear"
    start: float
    end: float
    steps: int = setting(dataclasses.MISSING, "How long it takes.", least=1)
    counter: Counter = "num_timesteps"

    def at(self, count: Array) -> Array:
        return ramp(self.kind, count / self.steps, self.start, self.end)

    @property
    def extremes(self) -> tuple[float, ...]:
        return self.start, self.end


@dataclasses.dataclass(frozen=True)
class ExponentialScheduler(LinearScheduler):
    """A value that changes by equal factors, and then stays at its end.

    Args:
        start, end: the first and last values, both above 0.
        steps, counter: as for `LinearScheduler`.
    """

    kind: ClassVar[Ramp] = "exponential"

    def check(self) -> None:
        if min(self.extremes) <= 0:
            raise InputError(f"an exponential schedule cannot go from {self.start} to {self.end}; keep both above 0")
