"""What lets one function serve both NumPy and JAX arrays, without importing JAX."""

import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array, a JAX array or a JAX tracer."""


def namespace(*values: Any) -> Any:
    """`jax.numpy` if any value is a JAX array, else `numpy`."""
    for value in values:
        if type(value) is not np.ndarray and "jax" in sys.modules:
            jax = sys.modules["jax"]
            if isinstance(value, jax.Array):
                return jax.numpy
    return np


def put(array: Array, index: Any, values: Array) -> Array:
    """`array[index] = values`: in place for NumPy. For JAX it is a new array, and places past the end are left out."""
    if type(array) is not np.ndarray:
        return array.at[index].set(values, mode="drop")
    array[index] = values
    return array


def is_traced(value: Any) -> bool:
    """Whether `value` stands for an array inside `jit`, `vmap` or `grad`."""
    return "jax" in sys.modules and isinstance(value, sys.modules["jax"].core.Tracer)


def as_floating(values: Array) -> Array:
    """`values` unchanged if they are floating, else as float32."""
    xp = namespace(values)
    values = xp.asarray(values)
    return values if xp.issubdtype(values.dtype, xp.floating) else values.astype(xp.float32)


def reverse_scan(step: Callable[..., Array], last: Array, *inputs: Array) -> Array:
    """`out[t] = step(out[t + 1], *(x[t] for x in inputs))` along axis 0, starting from `out[T] = last`."""
    if namespace(last, *inputs) is np:
        out = np.empty((len(inputs[0]), *np.shape(last)), last.dtype)
        for t in reversed(range(len(out))):
            last = out[t] = step(last, *(x[t] for x in inputs))
        return out
    return sys.modules["jax"].lax.scan(lambda later, now: (step(later, *now),) * 2, last, inputs, reverse=True)[1]


def reverse_linear_scan(own: Array, carried: Array) -> Array:
    """`out[t] = own[t] + carried[t] * out[t + 1]` along axis 0, starting from `out[T] = 0`."""
    xp = namespace(own, carried)
    if xp is np or not on_accelerator():
        return reverse_scan(
            lambda later, now, share: now + share * later, xp.zeros(own.shape[1:], own.dtype), own, carried
        )

    def compose(later: tuple[Array, Array], now: tuple[Array, Array]) -> tuple[Array, Array]:
        return now[0] + now[1] * later[0], now[1] * later[1]

    return sys.modules["jax"].lax.associative_scan(compose, (own, carried), reverse=True)[0]


def on_accelerator() -> bool:
    """Whether JAX is now tracing for one. There each turn of a loop costs microseconds, however little it does."""
    jax = sys.modules["jax"]
    device = jax.config.jax_default_device or jax.default_backend()
    return getattr(device, "platform", device) != "cpu"
