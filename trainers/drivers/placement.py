"""Runs a function of one run on many at once: `vmap` within a device, and `shard_map` across devices."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, SingleDeviceSharding

from ...utils.arrays import Array
from ...utils.sharding import splitting
from ...utils.trees import Tree

_RUNS, _DEVICES = "runs", "devices"


class Placement(NamedTuple):
    """`width` runs on each of `devices`. A run's bits depend on the width, but not on the number of devices.

    Or with `one_run`, all the devices hold the state of one, and share out the rows that `split_rows` marks.
    """

    devices: tuple[Any, ...]
    width: int = 1
    one_run: bool = False

    @property
    def size(self) -> int:
        return 1 if self.one_run else len(self.devices) * self.width

    @property
    def sharding(self) -> Any:
        return self._everywhere if self.one_run else self._by_rows

    @property
    def _by_rows(self) -> Any:
        if len(self.devices) == 1:
            return SingleDeviceSharding(self.devices[0])
        return NamedSharding(Mesh(np.array(self.devices), (_DEVICES,)), PartitionSpec(_DEVICES))

    def spread(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        """`function` for arguments and results `[size, ...]`. Its keywords are for all runs, as `share` gives them."""

        def on_device(own: Sequence[Tree], shared: dict[str, Tree]) -> Tree:
            if self.width > 1:
                return jax.vmap(functools.partial(function, **shared), axis_name=_RUNS)(*own)
            # `vmap` would make every `cond` run both of its branches.
            return jax.tree.map(lambda leaf: leaf[None], function(*jax.tree.map(lambda leaf: leaf[0], own), **shared))

        def spread_out(*own: Tree, **shared: Tree) -> Tree:
            if len(self.devices) == 1:
                return on_device(own, shared)
            if self.one_run:
                with splitting(self._by_rows):
                    return jax.lax.with_sharding_constraint(on_device(own, shared), self._everywhere)
            # Each device runs its own loops, and never waits for another.
            mesh, spec = self.sharding.mesh, self.sharding.spec
            specs = {"in_specs": (spec, PartitionSpec()), "out_specs": spec}
            return jax.shard_map(on_device, mesh=mesh, **specs, check_vma=False)(own, shared)

        spread_out.__name__ = function.__name__
        return spread_out

    def any_run(self, flag: Array) -> Array:
        """Inside `spread`: whether `flag` is set in any run on this device."""
        return flag if self.width == 1 else jax.lax.psum(flag.astype(np.int32), _RUNS) > 0

    def most_of(self, number: Array) -> Array:
        """Inside `spread`: the largest `number` of any run on this device."""
        return number if self.width == 1 else jax.lax.pmax(number, _RUNS)

    def stack(self, trees: Iterable[Tree]) -> Tree:
        """One tree `[size, ...]` on the devices, from a tree for each run."""
        return jax.device_put(jax.tree.map(lambda *leaves: np.array(leaves), *trees), self.sharding)

    def blank(self, tree: Tree) -> Tree:
        """The shapes that `stack` would give for trees like this one."""

        def stacked(leaf: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((self.size, *leaf.shape), leaf.dtype, sharding=self.sharding)

        return jax.tree.map(stacked, tree)

    @property
    def _everywhere(self) -> Any:
        return self._by_rows if len(self.devices) == 1 else NamedSharding(self._by_rows.mesh, PartitionSpec())

    def share(self, tree: Tree) -> Tree:
        """One copy on each device."""
        return jax.device_put(tree, self._everywhere)

    def blank_shared(self, tree: Tree) -> Tree:
        """The shapes that `share` would give."""

        def shared(leaf: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(
                leaf.shape, jax.dtypes.canonicalize_dtype(leaf.dtype), sharding=self._everywhere
            )

        return jax.tree.map(shared, tree)
