"""What every algorithm must do, on environments whose answers are known."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

from pathrl.envs.make import make_envs
from pathrl.envs.spaces.base import read_spaces
from pathrl.replay.batch import PathBatch, to_batch
from pathrl.replay.replay_buffer import ReplayBuffer
from pathrl.trainers.algorithm import Progress
from pathrl.trainers.awr import AwrConfig
from pathrl.trainers.drivers.host import actor as host_actor
from pathrl.trainers.drivers.host.driver import make_learner
from pathrl.trainers.learning.actor_critic import ActorCritic
from pathrl.trainers.ppo import PpoConfig
from pathrl.utils.padding import pad_paths
from support.envs import Constant, Cue
from support.paths import random_path
from support.stores import next_row

SHARED = {"hidden_sizes": (16,), "batch_size": 32, "gamma": 0.5, "learning_rate": 0.01}
PPO = PpoConfig(rollout_steps=64, epochs=4, **SHARED)
AWR = AwrConfig(optimizer="adam", collect_steps=128, buffer_size=600, actor_steps=30, critic_steps=30, **SHARED)
LEARNERS = {
    "ppo": PPO,
    "ppo on padded paths": dataclasses.replace(PPO, collect="paths", layout="padded", share_network=True),
    "awr": AWR,
    "awr anchored": dataclasses.replace(AWR, anchored=True, learn_std=True, action_std=0.5, critic_activation="elu"),
    "awr unified with sgd": dataclasses.replace(
        AWR, unified_loss=True, optimizer="sgd", action_std=0.5, critic_learning_rate=2e-3, layout="padded"
    ),
}
both = pytest.mark.parametrize("config", [PPO, AWR], ids=["ppo", "awr"])
SPACES = read_spaces(spaces.Box(-np.inf, np.inf, (4,)), spaces.Discrete(2))


def trained(config, factory, updates=30):
    driver = make_learner(config, make_envs(factory, 2, time_limit=4), seed=0)
    for _ in range(updates):
        next_row(driver)
    return driver


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("continuous", [False, True])
def test_the_policy_follows_the_cue(name, continuous):
    env = Cue(continuous, nested=not continuous)
    policy = trained(LEARNERS[name], functools.partial(Cue, continuous, not continuous)).policy
    actions = np.ravel([policy(env.show(cue)) for cue in (0, 1)])
    assert_allclose(actions, [12, 18] if continuous else [5, 6], atol=0.7)


def test_acting_through_jit_as_on_an_accelerator(monkeypatch):
    monkeypatch.setattr(host_actor, "acts_with_numpy", lambda device, policy: False)
    monkeypatch.delattr(host_actor, "host_actor_for")
    policy = trained(PPO, Cue).policy
    assert [policy(Cue().show(cue)) for cue in (0, 1)] == [5, 6]


@both
@pytest.mark.parametrize(("truncate", "value"), [(False, 1), (True, 2)])
def test_the_critic_bootstraps_only_through_truncation(config, truncate, value):
    unscaled = {"scale_values": False} if config is AWR else {"normalize_returns": False}
    config = dataclasses.replace(config, **unscaled)
    driver = trained(config, lambda: Constant(truncate))
    learned = ActorCritic(config, driver.policy.spaces).values(driver.state.params, np.zeros((1, 1), np.float32))
    assert learned[0] == pytest.approx(value, abs=0.05)


@both
def test_learning_by_hand_from_buffer_to_padding_to_jitted_update(config):
    env, generator = Cue(), np.random.default_rng(0)
    algorithm = config.build(read_spaces(env.observation_space, env.action_space))
    state, update = jax.jit(algorithm.init)(config, jax.random.key(0)), jax.jit(algorithm.update)
    act, buffer = jax.jit(algorithm.act), ReplayBuffer(200)
    for _ in range(15):
        buffer.clear()
        for steps in [2, 3, 4] * 10:
            cues = generator.integers(2, size=(5, 1)).astype(np.float32)
            actions = np.asarray(act(state, cues, algorithm.policy.distribution.draw_noise(generator, (5,)))[0])
            buffer.store_np(steps, cues[: steps + 1], actions[:steps], (actions == cues[:, 0])[:steps], None, True)
        padded, mask = pad_paths(buffer.paths(), length=6)
        last = np.diff(mask, append=0) < 0
        batch = PathBatch(
            observations=padded.observations[:, :-1],
            actions=padded.actions,
            rewards=padded.rewards,
            mask=mask,
            terminated=last & padded.terminated[:, None],
            truncated=last & ~padded.terminated[:, None],
            final_observations=padded.observations[:, 1:],
        )
        state, metrics, _ = update(config, state, batch, Progress(90))
    assert act(state, np.float32([[0], [1]]))[0].tolist() == [0, 1]
    assert metrics["train/entropy"] < 0.3


@pytest.fixture
def buffer():
    buffer = ReplayBuffer(40)
    for steps in (2, 3, 7, 1):
        buffer.store(random_path(steps, terminated=steps > 2))
    return buffer


@both
def test_layout_and_padding_change_nothing(config, buffer):
    config = dataclasses.replace(config, optimizer="sgd")
    algorithm = config.build(SPACES)
    state, update = jax.jit(algorithm.init)(config, jax.random.key(0)), jax.jit(algorithm.update)
    wide = to_batch(buffer, 6, 16)
    wide.observations[wide.mask == 0] = wide.rewards[wide.mask == 0] = np.nan
    packed, padded = (update(config, state, batch, Progress(13)) for batch in (to_batch(buffer, 1), wide))
    results = (jax.tree.leaves((u.state._replace(key=None), u.metrics)) for u in (packed, padded))
    for ours, theirs in zip(*results, strict=True):
        assert_allclose(ours, theirs, atol=1e-5, rtol=1e-5)
    assert not np.allclose(packed.state.params["critic"][0]["kernel"], state.params["critic"][0]["kernel"])


@both
def test_seeds_and_traced_settings_go_through_vmap(config, buffer):
    algorithm, batch = config.build(SPACES), to_batch(buffer)

    def change(config, key):
        state = algorithm.init(config, key)
        after = algorithm.update(config, state, batch, Progress(13)).state
        return abs(after.params["actor"]["network"][0]["bias"]).sum()

    configs = jax.tree.map(lambda *leaves: np.array(leaves), dataclasses.replace(config, learning_rate=0), config)
    frozen, moved = jax.jit(jax.vmap(change))(configs, jax.random.split(jax.random.key(0)))
    assert frozen == 0 < moved


@pytest.mark.parametrize(("config", "key"), [(PPO, "epochs"), (AWR, "actor_steps")])
def test_the_program_does_not_grow_with_the_number_of_steps(config, key, buffer):
    def lines(count):
        longer = dataclasses.replace(config, **{key: count})
        algorithm = longer.build(SPACES)
        state = jax.eval_shape(algorithm.init, longer, jax.random.key(0))
        return jax.jit(algorithm.update).lower(longer, state, to_batch(buffer), Progress(13)).as_text().count("\n")

    assert lines(10) == lines(1000)
