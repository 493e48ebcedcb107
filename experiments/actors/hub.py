"""What a learner and its actors say to each other, whichever route it takes. Weights are never a pickle."""

import collections
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from ...replay.collectors.actor import PathMessage
from ...trainers.policies.trained_policy import TrainedPolicy
from ...utils.io.files import Format
from ...utils.io.tree_files import tree_from_bytes, tree_to_bytes

_SILENT_SECONDS = 5
FORMAT = Format("pathrl weights", 3)


class Plan(NamedTuple):
    """What every actor of a run does. It travels as JSON.

    Attributes:
        settings: the run's, from which an actor makes its environments.
        num_envs: environments in each actor.
        longest: the most steps in a path.
        batch_steps: for an algorithm that takes only the current weights' steps, how many make an update.
    """

    settings: dict[str, Any]
    num_envs: int
    longest: int
    batch_steps: int | None


class Reply(NamedTuple):
    """`weights` are given if they are not the ones that the actor has. With no `room` for more steps, it waits."""

    version: int
    weights: bytes | None
    room: int
    actors: int


class Hub(Protocol):
    """The learner's end."""

    def publish(self, version: int, weights: bytes) -> None: ...

    def take(self) -> list[PathMessage]:
        """Empties the queue."""

    def limit(self, steps: int) -> None:
        """Actors wait while the queue holds this many steps."""

    def count_actors(self) -> int: ...


class OwnedHub(Hub, Protocol):
    """A hub as a route gives it to the run that opens it."""

    def link_maker(self) -> Callable[[], "Link"]:
        """What an actor in another process calls for its end. It can be pickled."""

    def close(self, finished: bool) -> None: ...


class Link(Protocol):
    """An actor's end."""

    def join(self) -> tuple[Plan, int] | None:
        """Waits for a learner. Returns its plan and a number that no other actor has, or None once it has finished."""

    def exchange(self, messages: list[PathMessage], version: int) -> Reply | None:
        """Queues `messages`, from an actor that has the weights of `version`. None means that it must join again."""


class Roster:
    """Counts the actors that have been heard from lately."""

    def __init__(self) -> None:
        self._heard = collections.OrderedDict[int, float]()

    def note(self, number: int) -> None:
        self._heard[number] = time.monotonic()
        self._heard.move_to_end(number)

    def count(self) -> int:
        while self._heard and next(iter(self._heard.values())) < time.monotonic() - _SILENT_SECONDS:
            self._heard.popitem(last=False)
        return len(self._heard)


class MemoryHub:
    """Both ends in one object, which the Ray route runs as an actor of its own."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._roster, self._joined = plan, Roster(), 0
        self._queue, self._queued_steps, self._limit = list[PathMessage](), 0, 0
        self._version, self._weights = 0, b""

    def publish(self, version: int, weights: bytes) -> None:
        self._version, self._weights = version, weights

    def take(self) -> list[PathMessage]:
        messages, self._queue, self._queued_steps = self._queue, [], 0
        return messages

    def limit(self, steps: int) -> None:
        self._limit = steps

    def count_actors(self) -> int:
        return self._roster.count()

    def join(self) -> tuple[Plan, int]:
        self._joined += 1
        return self._plan, self._joined

    def exchange(self, number: int, messages: list[PathMessage], version: int) -> Reply:
        self._roster.note(number)
        self._queue += messages
        self._queued_steps += sum(message.steps for message in messages)
        weights = None if version == self._version else self._weights
        return Reply(self._version, weights, self._limit - self._queued_steps, self._roster.count())


def encode_weights(policy: TrainedPolicy, seed: int) -> bytes:
    """An actor that starts with these weights derives its own seed from `seed`."""
    return tree_to_bytes({"policy": policy.state_dict(), "seed": seed}, FORMAT)


def decode_weights(data: bytes) -> tuple[TrainedPolicy, int]:
    content = tree_from_bytes(data, FORMAT, "the published weights")
    return TrainedPolicy.from_state_dict(content["policy"]), content["seed"]
