"""Calls that reach into training's environments from outside, and their log, which resuming replays."""

import copy
import inspect
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ...utils.errors import InputError, suggest
from ...utils.io.tree_files import join_tree, split_tree
from .normalizing_wrappers import wrapper_chain

Call: TypeAlias = dict[str, Any]
"""An attribute's `name`: alone to read it, with a `value` to set it, or with `arguments` and `keywords` to call it."""

_EARLIER = -1  # the step of a call that came before the latest reset
_MISSING = object()


def changes(call: Call) -> bool:
    return len(call) > 1


def as_saved(call: Call) -> Call:
    """As it will come back from a checkpoint, so that the first time and a replay agree."""
    try:
        outline, arrays = split_tree(call)
    except ValueError as error:
        raise InputError(
            f"a checkpoint could not keep what is passed to {call['name']} ({error}); use numbers, text, arrays, or "
            "lists and dicts of them"
        ) from None
    return join_tree(outline, lambda name: arrays[name].copy())


def call_envs(envs: Any, call: Call) -> list[Any]:
    """Each environment's answer."""
    if not hasattr(envs, "call"):
        raise InputError(
            f"a callback cannot reach {call['name']}: the environments are compiled, in EnvPool, with actors, or "
            "absent; train on Gymnasium environments in this process or in env_workers"
        )
    return envs.call(call)


def make_call(env: Any, call: Call) -> Any:
    """On the outermost layer that has the attribute itself. Old wrappers pass reads on, but would keep a write."""
    name, layers = call["name"], wrapper_chain(env)[::-1]
    owner = next((x for x in layers if inspect.getattr_static(x, name, _MISSING) is not _MISSING), None)
    if owner is None:
        fix = suggest(name, [known for layer in layers for known in dir(layer)], "define it in the constructor")
        raise InputError(f"the environment and its wrappers have no attribute {name!r}; {fix}")
    own = copy.deepcopy(call)
    if "value" in own:
        return setattr(owner, name, own["value"])
    found = getattr(owner, name)
    return found(*own["arguments"], **own["keywords"]) if changes(own) else copy.deepcopy(found)


class CallLog:
    """The calls that may have changed an environment, each after the step that it had reached since its reset."""

    def __init__(self, saved: Sequence[Any] = ()) -> None:
        self._earlier = [call for step, call in saved if step == _EARLIER]
        self._recent = [(step, call) for step, call in saved if step != _EARLIER]

    def add(self, step: int, call: Call) -> None:
        if changes(call):
            self._recent.append((step, call))

    def reset(self) -> None:
        """Between two methods, only an attribute's last value counts."""
        for _, call in self._recent:
            place = len(self._earlier)
            while "value" in call and place and "value" in self._earlier[place - 1]:
                place -= 1
                if self._earlier[place]["name"] == call["name"]:
                    del self._earlier[place]
            self._earlier.append(call)
        self._recent.clear()

    def saved(self) -> dict[str, Any]:
        """For a snapshot."""
        calls = [(_EARLIER, call) for call in self._earlier] + self._recent
        return {"calls": calls} if calls else {}


class Repeater:
    """Makes a snapshot's calls again."""

    def __init__(self, snapshot: dict[str, Any], make: Callable[[Call], Any]) -> None:
        self._make, self._saved = make, snapshot.get("calls", ())
        self._left = deque(self._saved)

    def up_to(self, step: float = _EARLIER) -> bool:
        """Whether there were any."""
        before = len(self._left)
        while self._left and self._left[0][0] <= step:
            self._make(self._left.popleft()[1])
        return len(self._left) < before

    def finish(self) -> CallLog:
        self.up_to(float("inf"))
        return CallLog(self._saved)
