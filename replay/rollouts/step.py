"""One step of an episode, and the byte that holds its flags."""

import dataclasses
from typing import Any

from ...utils.errors import InputError

DONE, TRUNCATED = 1, 2


@dataclasses.dataclass(eq=False)
class Step:
    """`reward` is earned by `action`, taken at `observation`.

    A done step marks the end and carries the final observation; `truncated` says that it is no terminal state.
    """

    observation: Any
    action: Any
    reward: float
    done: bool
    advantage: float | None = None
    truncated: bool = False


def flags_of(step: Step) -> int:
    return (DONE if step.done else 0) | (TRUNCATED if step.truncated else 0)


def check_flags(flags: int) -> None:
    if flags > DONE | TRUNCATED:
        raise undecodable(f"a step's done byte is {flags}")


def flagged_step(observation: Any, action: Any, reward: float, flags: int) -> Step:
    check_flags(flags)
    return Step(observation, action, reward, flags & DONE != 0, None, flags >= TRUNCATED)


def reward_of(step: Step) -> float:
    try:
        return float(step.reward)
    except (TypeError, ValueError):
        raise InputError(f"the reward {step.reward!r} is not allowed; use one number") from None


def undecodable(problem: str) -> InputError:
    return InputError(f"cannot decode what is stored: {problem}; read it with the coder that wrote it, or delete it")
