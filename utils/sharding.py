"""Marks the rows that one run's devices share out. XLA adds what communication that takes."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import jax

from .trees import Tree

_sharding = contextvars.ContextVar[Any]("sharding", default=None)


@contextlib.contextmanager
def splitting(sharding: Any) -> Iterator[None]:
    """While a program is traced: how `split_rows` splits."""
    token = _sharding.set(sharding)
    try:
        yield
    finally:
        _sharding.reset(token)


def split_rows(tree: Tree) -> Tree:
    """Arrays `[N, ...]`, of which each device is to work on a share. On one device it does nothing."""
    return tree if (sharding := _sharding.get()) is None else jax.lax.with_sharding_constraint(tree, sharding)
