"""Runs any `Algorithm` on environments that Python steps."""

import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np

from ..envs.base import Envs
from ..replay.collector import Act, Collector, RolloutCollector
from ..replay.path_collector import PathCollector
from ..utils.errors import InputError, RunError
from ..utils.seeding import Stream, stream_seeds
from ..utils.trees import Tree, all_finite
from .algorithm import AgentConfig, Algorithm, Progress, Rollouts
from .compilation import acts_with_numpy, choose_device, compile_in_background
from .evaluation import episode_metrics
from .numpy_actor import numpy_actor
from .policy import PolicyParams, TrainedPolicy


class HostDriver:
    """Alternates `collect` and `learn`. Each function is compiled once, ahead of time, for fixed shapes."""

    def __init__(self, config: AgentConfig, envs: Envs, seed: int, device: str = "auto", boundary: int = 1) -> None:
        self.algorithm = config.build(envs.spaces)
        self.collector = _make_collector(self.algorithm, envs, seed, boundary)
        self.updates = 0
        self._envs = envs
        started = time.perf_counter()
        key = np.array(stream_seeds(seed, Stream.LEARNER, 2), np.uint32)
        init = jax.jit(self.algorithm.init)
        blank_state = init.eval_shape(config, key)
        actor = jax.eval_shape(self.algorithm.policy_params, blank_state)
        self._device = choose_device(device, sum(leaf.size for leaf in jax.tree.leaves(actor)))
        with jax.default_device(self._device):
            self._config = jax.device_put(config, self._device)
            compiled_init = compile_in_background(init.lower(self._config, key), self._device, runs_once=True)
            batch, progress = self.collector.blank_batch(), Progress(np.int32(0), np.float32(0))
            self._update = self._compile(self.algorithm.update, self._config, blank_state, batch, progress)
            self._device_act = None
            if not acts_with_numpy(self._device):
                noise = self.algorithm.policy.distribution.draw_noise(np.random.default_rng(0), (envs.num_envs,))
                self._device_act = self._compile(self.algorithm.act, blank_state, envs.observations, noise).result()
            self._adopt(compiled_init.result()(self._config, key))
        self._compile_started = started

    def finish_compiling(self) -> float:
        """Waits for `update`, which compiles in the background. Returns the seconds since compiling began."""
        self._update.result()
        return time.perf_counter() - self._compile_started

    @property
    def policy(self) -> TrainedPolicy:
        """A frozen copy of the current policy."""
        return TrainedPolicy(self.algorithm.policy, self._policy_params)

    def collect(self, should_stop: Callable[[], bool] = lambda: False) -> bool:
        """Steps the environments until there is enough for an update (True) or `should_stop()` (False)."""
        return self.collector.collect(self._actor(), should_stop)

    def learn(self, fraction: float = 0.0) -> dict[str, float]:
        """Makes one update, `fraction` of the way through the schedules, and returns its metrics."""
        batch, new_steps = self.collector.take_batch()
        progress = Progress(np.int32(new_steps), np.float32(fraction))
        state, device_metrics, _ = self._update.result()(self._config, self.state, batch, progress)
        metrics = {name: np.asarray(value).item() for name, value in device_metrics.items()}
        broken = [name for name, value in metrics.items() if not math.isfinite(value)]
        if broken or not all(all_finite(np.asarray(leaf)) for leaf in jax.tree.leaves(state)):
            raise RunError(
                f"update {self.updates + 1} (step {self.collector.steps} of the run) gave non-finite "
                f"{', '.join(broken) or 'parameters'}; lower the learning rates, or scale the rewards down"
            )
        self._adopt(state)
        self.updates += 1
        return episode_metrics("train", self.collector.take_episodes()) | metrics

    def _compile(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return compile_in_background(jax.jit(function).lower(*arguments), self._device)

    def _adopt(self, state: Any) -> None:
        self.state: Any = state
        self._policy_params: PolicyParams = self.algorithm.policy_params(jax.tree.map(np.asarray, state))

    def _actor(self) -> Act:
        state, device_act = self.state, self._device_act
        if device_act is None:
            return numpy_actor(self.algorithm.policy, self._policy_params, self._envs.num_envs)
        return lambda observations, noise: np.asarray(device_act(state, observations, noise)[0])

    def state_dict(self) -> dict[str, Tree]:
        return {
            "policy": self.policy.state_dict(),
            "learner": {name: np.asarray(leaf) for name, leaf in _named_leaves(self.state).items()},
            "collector": self.collector.state_dict(),
            "step": self.collector.steps,
            "updates": self.updates,
            "num_envs": self._envs.num_envs,
        }

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """InputError, before any change, if `saved` is from other environments or another kind of learner."""
        theirs = saved["num_envs"], TrainedPolicy.from_state_dict(saved["policy"]).spaces
        if theirs != (ours := (self._envs.num_envs, self._envs.spaces)):
            raise InputError(
                f"the checkpoint is for {theirs[0]} environments with {theirs[1]}, not {ours[0]} with {ours[1]}; "
                "use the same environment, or another directory"
            )
        shapes = {name: leaf.shape for name, leaf in _named_leaves(self.state).items()}
        if shapes != {name: leaf.shape for name, leaf in saved["learner"].items()}:
            raise InputError(
                "the checkpoint holds other networks or optimisers; use the same settings, or another directory"
            )
        state = jax.tree.unflatten(jax.tree.structure(self.state), [saved["learner"][name] for name in shapes])
        self.collector.load_state_dict(saved["collector"])
        self._adopt(jax.device_put(state, self._device))
        self.updates = saved["updates"]


def _named_leaves(state: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path, simple=True, separator="-"): leaf for path, leaf in leaves}


def _make_collector(algorithm: Algorithm, envs: Envs, seed: int, boundary: int) -> Collector:
    store, draw_noise = (algorithm.store(envs.num_envs, envs.time_limit), algorithm.policy.distribution.draw_noise)
    if isinstance(store, Rollouts):
        return RolloutCollector(envs, draw_noise, seed, store.steps)
    return PathCollector(
        envs,
        draw_noise,
        seed,
        collect_steps=store.collect_steps,
        buffer_size=store.buffer_size,
        keep=store.keep,
        padded=store.layout == "padded",
        boundary=boundary,
    )
