"""Environments made of pure JAX functions, and the checked form in which the compiled driver steps them."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxprs_in_params

from ...utils.arrays import Array
from ...utils.errors import InputError, RunError, with_users_line
from ...utils.pytrees import from_named, named_leaves, named_shapes, tree_bytes
from ...utils.seeding import BLANK_KEY
from ...utils.trees import Tree, tree_take
from ..spaces.arrays import ArraySpace, leaves_in_order, map_space
from ..spaces.base import MASK_KEY, UNMASKED_KEY, Spaces, read_spaces
from ..spaces.mask_formats import MaskError, MaskReader
from ..spaces.masks import mask_in, takes_info_masks, unfit_mask, warn_of_late_mask, with_info_masks
from ..spaces.observations import ObservationError, misfit_problem, named_leaves_of

__all__ = ["PureEnv"]

_CHEAP_WORK = 20_000  # gymnax's resets take less, and those of a physics engine far more
_BENT = "bent by the cast"  # in a state, the `misfit` of what came with it, which the cast observation no longer shows


@dataclasses.dataclass(frozen=True, kw_only=True)
class PureEnv:
    """One environment as two functions that JAX can trace. pathrl batches it, resets it and applies `time_limit`.

    Nothing has a batch axis: observations and actions have their spaces' shapes, and the reward and flags are scalars.

    Args:
        reset: `key -> (state, observation)`, and optionally a third value, an info dict. The state is any pytree
            of arrays.
        step: `(key, state, action) -> (state, observation, reward, terminated, truncated)`, and optionally a
            sixth value, an info dict. It must not reset itself. If both infos have an `action_mask`, it is honoured.
        observation_space: a Gymnasium space.
        action_space: a Gymnasium space. A `Dict` or `Tuple` action arrives as a dict or tuple of arrays.
        time_limit: episodes are truncated after this many steps.

    Examples:
        A walk along a line, which pays for staying near 0. Pass a function that returns it as `env_fn` to train on it.

        >>> import gymnasium, jax, jax.numpy as jnp
        >>> import pathrl
        >>> def step(key, place, action):
        ...     place = place + action
        ...     return place, place, -jnp.abs(place[0]), jnp.abs(place[0]) > 2, False
        >>> env = pathrl.PureEnv(
        ...     reset=lambda key: (jnp.ones(1), jnp.ones(1)),
        ...     step=step,
        ...     observation_space=gymnasium.spaces.Box(-3, 3),
        ...     action_space=gymnasium.spaces.Box(-1, 1),
        ...     time_limit=20,
        ... )
        >>> state, observation = env.reset(jax.random.key(0))
        >>> float(env.step(jax.random.key(1), state, jnp.array([-0.5]))[2])
        -0.5
    """

    reset: Callable[..., tuple[Any, ...]]
    step: Callable[..., tuple[Any, ...]]
    observation_space: Any
    action_space: Any
    time_limit: int | None = None


class Outcome(NamedTuple):
    """What one step led to, before any reset. With both flags raised, only `terminated` is kept."""

    state: dict[str, Array]
    observation: Tree
    reward: Array
    terminated: Array
    truncated: Array
    info: dict[str, Array]


class CompiledEnv:
    """A `PureEnv` whose results have fixed shapes and dtypes. Its state is plain arrays by name, ready to save.

    With `masks`, any in the infos become part of the observations.
    """

    def __init__(self, env: PureEnv, time_limit: int | None = None, masks: bool = True) -> None:
        limit = env.time_limit if time_limit is None else time_limit
        if limit is not None and not (isinstance(limit, numbers.Integral) and 0 < int(limit) < 2**31):
            raise InputError(f"the time limit {limit!r} is not allowed; use a whole number from 1 to {2**31 - 1}")
        self.time_limit: int | None = None if limit is None else int(limit)
        declared = read_spaces(env.observation_space, env.action_space)
        self.spaces = self._declared = Spaces(*map_space(_in_jax_dtype, tuple(declared)))
        self._reader: MaskReader | None = None
        self._to_env = self.spaces.coding.converter(jnp)

        def step(key: Array, state: Tree, action: Tree) -> tuple[Any, ...]:
            return env.step(key, state, map_space(lambda _, x: x, declared.action, action))  # `jit` sorts the keys

        # Jitted so that each is traced once, however many programs use it.
        self._reset, self._step = jax.jit(lambda key: env.reset(key)), jax.jit(step)
        try:
            first = self._reset.eval_shape(BLANK_KEY)
            action = map_space(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), self.spaces.action)
            second = self._step.eval_shape(BLANK_KEY, first[0], action)
            self._state = _settled_state(first[0], second[0])
            self._narrows = any(_narrows(self._declared.observation, result[1]) for result in (first, second))
            if masks and takes_info_masks(self.spaces):
                if _mask_among(first[2:]) is not None:
                    self.spaces, self._reader = with_info_masks(self.spaces), MaskReader(self.spaces.action)
                elif _mask_among(second[5:]) is not None:
                    warn_of_late_mask()
            state = jax.eval_shape(self.reset, BLANK_KEY)[0]
            outcome = jax.eval_shape(self.step, BLANK_KEY, state, self.spaces.coding.blank(), np.int32(0))
        except InputError:
            raise
        except MaskError as error:
            raise unfit_mask(error) from None
        except Exception as error:
            raise InputError(
                f"the environment cannot be compiled ({with_users_line(error)}); in JAX, write reset(key) -> (state, "
                "observation) and step(key, state, action) -> (state, observation, reward, terminated, truncated)"
            ) from error
        self.info_names = tuple(outcome.info)
        self.state_bytes = tree_bytes((state, outcome.observation))
        self.resets_cheaply = _work(self._reset.trace(BLANK_KEY).jaxpr.jaxpr) <= _CHEAP_WORK

    def reset(self, key: Array) -> tuple[dict[str, Array], Tree]:
        state, observation, *rest = self._reset(key)
        return self._pack(state, observation), self._observation(observation, rest)

    def step(self, key: Array, state: dict[str, Array], action: Array, steps_before: Array) -> Outcome:
        """`action` is in the policy's units, and `steps_before` is the length of the episode so far."""
        return self.step_in_own_units(key, state, tree_take(self._to_env(action[None]), 0), steps_before)

    def step_in_own_units(self, key: Array, state: dict[str, Array], action: Tree, steps_before: Array) -> Outcome:
        """As `step`, for an action that is already in the action space."""
        after, observation, reward, terminated, truncated, *rest = self._step(key, self._unpack(state), action)
        terminated, truncated = _scalar("terminated", terminated) != 0, _scalar("truncated", truncated) != 0
        if self.time_limit is not None:
            truncated |= steps_before + 1 >= self.time_limit
        found = rest[0].items() if rest and isinstance(rest[0], Mapping) else ()
        info = {str(name): jnp.float32(x) for name, x in found if isinstance(x, jax.Array) and not x.shape}
        reward = _scalar("reward", reward).astype(jnp.float32)
        shown = self._observation(observation, rest)
        return Outcome(self._pack(after, observation), shown, reward, terminated, truncated & ~terminated, info)

    def misfit(self, state: dict[str, Array], observation: Tree) -> Array | None:
        """For what `reset` or `step` gave: 0, or a code for `misfit_error` if the space cannot hold a value.

        None where no value could be wrong, so that there is nothing to compile.
        """
        own = observation[UNMASKED_KEY] if self._reader else observation
        return self._first_unfit(own, state.get(_BENT), _is_no_choice)

    def misfit_error(self, code: int, where: str) -> RunError:
        name, leaf = named_leaves_of(self._declared.observation)[code - 1]
        return RunError(ObservationError(f"{name} has a value", misfit_problem(leaf)).at(where))

    def close(self) -> None:
        """There is nothing to release."""

    def _first_unfit(self, observation: Tree, code: Array | None, unfit: Callable[..., Array | None]) -> Array | None:
        """The number, from 1, of the observation's first array that is `unfit`; otherwise `code`."""
        space = self._declared.observation
        pairs = zip(named_leaves_of(space), leaves_in_order(space, observation), strict=True)
        for number, ((_, leaf), given) in reversed(list(enumerate(pairs, start=1))):
            if (flags := unfit(leaf, jnp.asarray(given))) is not None:
                code = jnp.where(flags.any(), jnp.int32(number), 0 if code is None else code)
        return code

    def _pack(self, state: Tree, observation: Tree) -> dict[str, Array]:
        def plain(like: Any, leaf: Array) -> Array:
            return jax.random.key_data(leaf) if _is_key(like) else jnp.asarray(leaf).astype(like.dtype)

        arrays = named_leaves(jax.tree.map(plain, self._state, state))
        return arrays | {_BENT: self._first_unfit(observation, jnp.int32(0), _is_bent)} if self._narrows else arrays

    def _unpack(self, arrays: dict[str, Array]) -> Tree:
        def typed(like: Any, leaf: Array) -> Array:
            return jax.random.wrap_key_data(leaf) if _is_key(like) else leaf

        return jax.tree.map(typed, self._state, from_named(self._state, arrays))

    def _observation(self, observation: Tree, infos: Sequence[Any]) -> Tree:
        def convert(space: ArraySpace, given: Array) -> Array:
            given = jnp.asarray(given)
            if given.shape != space.shape or (given.dtype.kind == "f" and space.dtype.kind != "f"):
                raise InputError(
                    f"the observation does not match the observation space: it has {given.dtype}{list(given.shape)} "
                    f"in place of {space}; correct one of them"
                )
            return given.astype(space.dtype)

        observation = map_space(convert, self._declared.observation, observation)
        if self._reader is None:
            return observation
        return {MASK_KEY: jnp.asarray(self._reader.read(_mask_among(infos))), UNMASKED_KEY: observation}


def _work(jaxpr: Any) -> float:
    """Roughly how many numbers it reads and writes. There is no telling how long a `while` runs."""
    total = 0.0
    for equation in jaxpr.eqns:
        turns = math.inf if equation.primitive.name == "while" else equation.params.get("length", 1)
        inner = sum(map(_work, jaxprs_in_params(equation.params)))
        own = sum(getattr(x.aval, "size", 0) for x in (*equation.invars, *equation.outvars))
        total += turns * inner if inner else own
    return total


def _loses_values(given: Any, leaf: ArraySpace) -> bool:
    return leaf.dtype.kind != "f" and not np.can_cast(given.dtype, leaf.dtype)


def _narrows(space: Any, observation: Tree) -> bool:
    """Whether the cast to the space's dtypes could change a value of an observation of these dtypes."""
    flags = map_space(lambda leaf, given: [_loses_values(x, leaf) for x in jax.tree.leaves(given)], space, observation)
    return any(jax.tree.leaves(flags))


def _is_bent(leaf: ArraySpace, given: Array) -> Array | None:
    if not _loses_values(given, leaf):
        return None
    cast = given.astype(leaf.dtype)
    return (cast.astype(given.dtype) != given) | ((cast < 0) != (given < 0))


def _is_no_choice(leaf: ArraySpace, given: Array) -> Array | None:
    return (given < leaf.low) | (given > leaf.high) if leaf.discrete else None


def _mask_among(infos: Sequence[Any]) -> Any:
    """`infos` is what a function returned beyond its required values."""
    return mask_in(infos[0]) if infos else None


def _settled_state(state: Tree, after: Tree) -> Tree:
    """The state's shapes, in dtypes that hold what both functions return: `reset` often gives a bare 0."""
    first, second = named_shapes(state), named_shapes(after)
    if first != second:
        raise InputError(f"reset gives a state of shapes {first} and step gives {second}; make them agree")

    def settle(one: Any, other: Any) -> Any:
        dtype = one.dtype if one.dtype == other.dtype else jnp.result_type(one, other)
        return jax.ShapeDtypeStruct(one.shape, dtype)

    return jax.tree.map(settle, state, after)


def _in_jax_dtype(space: ArraySpace) -> ArraySpace:
    dtype = jax.dtypes.canonicalize_dtype(space.dtype)
    low, high = space.low, space.high
    if dtype != space.dtype and dtype.kind != "f":
        low, high = (np.clip(bound, np.iinfo(dtype).min, np.iinfo(dtype).max) for bound in (low, high))
    with np.errstate(over="ignore"):
        return ArraySpace(space.discrete, np.array(low).astype(dtype), np.array(high).astype(dtype))


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _scalar(name: str, value: Array) -> Array:
    if jnp.size(value) != 1:
        raise InputError(f"the environment gave {name} of shape {jnp.shape(value)}; make it return one number")
    return jnp.reshape(value, ())
