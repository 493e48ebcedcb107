"""How the objects show their settings, schedules, networks and optimiser under their own names."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar, cast

import jax
import numpy as np

from ...utils.errors import InputError, suggest
from ...utils.schedules import Scheduler
from ...utils.trees import Tree
from ..sb3_words import advice, equivalent_of

_Method = TypeVar("_Method", bound=Callable[..., Any])


class Scheduled:
    """An attribute that turns a number into a `Scheduler` of its model's counters."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: Any, owner: type) -> Any:
        return self if model is None else vars(model)[self._name]

    def __set__(self, model: Any, value: Any) -> None:
        try:
            vars(model)[self._name] = Scheduler.from_config(value).bound_to(model)
        except InputError as error:
            raise InputError(f"{self._name}: {error}") from None


class Agent(NamedTuple):
    """A live view of a model's acting network."""

    layers: Callable[[], Tree]

    @property
    def trainable_variables(self) -> list[np.ndarray]:
        return variables_of(self.layers())


class OptimizerView(NamedTuple):
    """`variables()` is a model's optimiser state as it is now."""

    variables: Callable[[], list[np.ndarray]]


def variables_of(layers: Tree) -> list[np.ndarray]:
    """Every array, with each layer's kernel before its bias."""
    parts = jax.tree.leaves(layers, is_leaf=lambda part: isinstance(part, dict) and part.keys() == {"kernel", "bias"})
    nested = ([part["kernel"], part["bias"]] if isinstance(part, dict) else [part] for part in parts)
    return [np.asarray(array) for arrays in nested for array in arrays]


@contextlib.contextmanager
def keywords_in_errors(fields: Mapping[str, str]) -> Iterator[None]:
    """`fields` maps each keyword to the agent's setting that it stands for."""
    keywords = {field: keyword for keyword, field in fields.items()}
    try:
        yield
    except InputError as error:
        message = re.sub(r"agent\.(\w+)", lambda found: keywords.get(found[1], found[1]), str(error))
        raise InputError(message.replace("max_episode_steps", "max_timestep")) from None


def answering_sb3(method: _Method) -> _Method:
    """A model's method that tells someone who calls it as in Stable-Baselines3 what to write."""
    known, name = list(inspect.signature(method).parameters)[1:], method.__qualname__.partition(".")[0]

    @functools.wraps(method)
    def checked(model: Any, *arguments: Any, **keywords: Any) -> Any:
        first = keywords.get("policy", arguments[0] if arguments else None)
        if getattr(first, "__name__", first if isinstance(first, str) else "").endswith("Policy"):
            raise InputError(f"{name} takes no policy, since the spaces choose its network; write {name}(env, ...)")
        if unknown := [word for word in keywords if word not in known]:
            raise InputError(f"{method.__qualname__} has no argument {unknown[0]}; {_fix(model, unknown[0], known)}")
        return method(model, *arguments, **keywords)

    return cast(_Method, checked)


def _fix(model: Any, word: str, known: list[str]) -> str:
    algorithm = next(base.__name__.lower() for base in type(model).__mro__ if "_FIELDS" in vars(base))
    close = suggest(word, known, "")
    if (found := equivalent_of(word, algorithm)) is None or f"{word}s" in known:
        return close or f"its arguments are {', '.join(known)}"
    keywords = {f"agent.{field}": keyword for keyword, field in model._FIELDS.items()}
    if found.key is None or found.key in keywords:
        return advice(found, found.key and keywords[found.key])
    return f"pathrl.train has it, as the config key {found.key}"
