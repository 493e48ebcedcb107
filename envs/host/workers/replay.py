"""How a worker shows that its copies of some environments can stand in for the originals."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....utils.errors import RunError
from ....utils.trees import tree_leaves
from ...base import InfoMasks, Step
from ..normalizing_wrappers import wrapper_chain
from ..serial import SerialEnvs
from .group import Request

_PLAIN = bool, int, float, str, np.number
_OUTWARD = {"socket.connect", "socket.sendto", "subprocess.Popen", "os.system", "sqlite3.connect"}

_forbidden: set[str] = set()  # audit events


def outcome(envs: SerialEnvs, result: Any) -> np.ndarray:
    """`[N, ...]`, after a call: the reward, 1 for a truncation or 2 for a termination, and each array's sum."""
    leaves = tree_leaves(envs.observations)
    rows = np.zeros((envs.num_envs, 2 + len(leaves)))
    if isinstance(result, Step):
        rows[:, 0] = result.rewards
        for end in result.ends:
            rows[end.env, 1] = 1 + end.terminated
    for column, leaf in enumerate(leaves, 2):
        rows[:, column] = leaf.reshape(envs.num_envs, -1).sum(axis=1, dtype=np.float64)
    return rows


def attributes(env: Any) -> list[dict[str, str]]:
    """The plain ones of each layer of a new environment. They tell of a rank, or a changed default, before it acts."""
    layers = [getattr(layer, "__dict__", {}) for layer in wrapper_chain(env)]
    return [{name: repr(value) for name, value in layer.items() if isinstance(value, _PLAIN)} for layer in layers]


def copies(
    factory: Callable[[], Any], time_limit: int | None, masks: InfoMasks, originals: Sequence[Any], numbers: range
) -> SerialEnvs:
    """In a worker. RunError unless they have the `attributes` of their `originals`."""
    sys.addaudithook(_audit)
    _forbidden.update(["socket.connect", "open"])  # or it might begin the original's log anew
    envs = [factory() for _ in numbers]
    if [*map(attributes, envs)] != originals:
        raise RunError("the copies differ from the originals")
    return SerialEnvs(envs, time_limit, masks, numbers.start)


def replay(envs: SerialEnvs, calls: Sequence[Request]) -> list[np.ndarray]:
    """In a worker: each call's `outcome`. The world has seen these calls once, so they may not touch it again."""
    _forbidden.update(_OUTWARD, ["open"])
    try:
        return [outcome(envs, request.made_of(envs)) for request in calls]
    finally:
        _forbidden.clear()


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _forbidden and (event != "open" or _writes_a_file(*arguments)):
        os._exit(1)  # an exception could be caught


def _writes_a_file(path: Any, mode: Any, flags: int) -> bool:
    harmless = isinstance(path, int) or path == os.devnull or "__pycache__" in str(path)
    return bool(flags & (os.O_WRONLY | os.O_RDWR)) and not harmless
