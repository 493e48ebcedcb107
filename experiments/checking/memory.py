"""An estimate of the memory that a run needs, from the sizes of the arrays that it would make."""

import resource
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from ...configs import Config
from ...envs.base import Envs, PlaceholderEnvs
from ...envs.compiled.pure import CompiledEnv
from ...trainers.algorithm import Algorithm, as_arrays
from ...trainers.drivers.compiled.training import CompiledTraining
from ...trainers.drivers.host.driver import local_collector, site_of
from ...utils.pytrees import tree_bytes
from ...utils.seeding import BLANK_KEY

# Fitted to the peaks of real runs.
_COMPILER_BYTES, _WORKER_BYTES = 350e6, 70e6
_STATE_COPIES, _BATCH_COPIES, _ACTIVATION_COPIES = 4, 2, 6


class Memory(NamedTuple):
    """In bytes. `program` is Python, JAX, its compiler and the environments."""

    buffer: int
    batch: int
    networks: int
    program: int


def estimate_memory(config: Config, algorithm: Algorithm, envs: Envs | CompiledEnv) -> Memory:
    """InputError if the run's buffers could not be made. They are allocated but not written, which is free."""
    program = int(_peak_so_far() + _COMPILER_BYTES + _WORKER_BYTES * _workers(config))
    if isinstance(envs, CompiledEnv):
        training = CompiledTraining(config.agent, envs, config.num_envs)
        state, steps = training.blank_state, training.store.batch_steps
        step_bytes = 2 * tree_bytes(envs.spaces.blank_observations()) + tree_bytes(envs.spaces.coding.blank()) + 8
        batch = _BATCH_COPIES * steps * step_bytes
        return Memory(tree_bytes(state.collector), batch, _networks(config, algorithm, state.learner, steps), program)
    placeholder = PlaceholderEnvs(envs.spaces, envs.num_envs, envs.time_limit)
    collector = local_collector(algorithm, placeholder, site_of(config.agent, envs, config.seed))
    store, buffer = collector.store, _array_bytes(collector, set())
    if store.capacity:  # a slot takes memory only once it is written
        buffer = buffer * min(config.total_steps, store.capacity) // store.capacity
    blank = store.blank().batches
    steps, batch = blank.rewards.size, tree_bytes(blank) * _BATCH_COPIES
    if not store.capacity and store.round_length:
        batch -= tree_bytes(blank)  # a rollout is the collector's segment itself
    state = jax.eval_shape(algorithm.init, as_arrays(config.agent), BLANK_KEY)
    return Memory(buffer, batch, _networks(config, algorithm, state, steps), program)


def _networks(config: Config, algorithm: Algorithm, state: Any, batch_steps: int) -> int:
    """Parameters, optimiser and gradients, and the activations of one minibatch."""
    policy, rows = algorithm.policy, min(getattr(config.agent, "batch_size", batch_steps), batch_steps)
    per_row = len(policy.ranges.centre) + _ACTIVATION_COPIES * policy.activations_per_sample
    return _STATE_COPIES * tree_bytes(state) + 4 * rows * per_row


def _workers(config: Config) -> int:
    """Training's and evaluation's."""
    training = min(config.fixed_workers, config.num_envs)
    return training + min(training, config.eval_episodes)


def _peak_so_far() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _array_bytes(holder: Any, seen: set[int]) -> int:
    """Of every array that can be reached from `holder`, counting views once."""
    if id(holder) in seen:
        return 0
    seen.add(id(holder))
    if isinstance(holder, np.ndarray):
        return _array_bytes(holder.base, seen) if isinstance(holder.base, np.ndarray) else holder.nbytes
    if isinstance(holder, Mapping | list | tuple):
        parts = holder.values() if isinstance(holder, Mapping) else holder
    else:
        parts = () if callable(holder) else getattr(holder, "__dict__", {}).values()
    return sum(_array_bytes(part, seen) for part in parts)
