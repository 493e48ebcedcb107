import dataclasses

import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

from pathrl.envs.make import adopt
from pathrl.envs.spaces.base import read_spaces
from pathrl.replay.batch import to_batch
from pathrl.replay.replay_buffer import ReplayBuffer
from pathrl.trainers import ppo
from pathrl.trainers.algorithm import Progress
from pathrl.trainers.drivers.host.driver import make_learner
from pathrl.trainers.learning.actor_critic import ActorCritic
from support.envs import Counter
from support.paths import random_path
from support.stores import next_row

SPACES = read_spaces(spaces.Box(-np.inf, np.inf, (4,)), spaces.Discrete(2))
BASE = ppo.PpoConfig(hidden_sizes=(4,), batch_size=8, epochs=3, learning_rate=0.01)


@pytest.mark.parametrize(
    ("ratio", "advantage", "dual_clip", "loss"),
    [(1.5, 2, None, -2.4), (0.5, 2, None, -1), (0.5, -2, None, 1.6), (5, -2, None, 10), (5, -2, 3, 6), (0.5, 2, 3, -1)],
)
def test_the_surrogate_by_hand(ratio, advantage, dual_clip, loss):
    value, metrics = ppo.policy_loss(np.log([ratio, 1]), np.array([advantage, 0.0]), 0.2, dual_clip)
    assert value == pytest.approx(loss / 2)
    assert metrics["train/clip_fraction"] == 0.5
    assert metrics["train/kl"] == pytest.approx(np.log(ratio) ** 2 / 4)


@pytest.mark.parametrize(("value", "clip", "loss"), [(2, None, 1), (2, 0.5, 6.25), (-2, 0.5, 25), (0.25, 0.5, 7.5625)])
def test_the_value_loss_by_hand(value, clip, loss):
    assert ppo.value_loss(np.array([value]), np.array([3.0]), np.array([0.0]), clip) == pytest.approx(loss)


def updated(fraction=0.0, **settings):
    config, buffer = dataclasses.replace(BASE, **settings), ReplayBuffer(40)
    for steps in (5, 11):
        buffer.store(random_path(steps, terminated=steps == 5))
    algorithm = config.build(SPACES)
    state = jax.jit(algorithm.init)(config, jax.random.key(0))
    return state, *jax.jit(algorithm.update)(config, state, to_batch(buffer), Progress(16, fraction))[:2]


def test_the_first_step_starts_from_a_ratio_of_one():
    metrics = updated(epochs=1, batch_size=16)[2]
    assert (metrics["train/kl"], metrics["loss/actor"]) == pytest.approx((0, 0), abs=1e-6)


def test_target_kl_stops_after_a_pass():
    assert updated(target_kl=1e-12)[2]["train/gradient_steps"] == 2
    assert updated(target_kl=10.0)[2]["train/gradient_steps"] == 6


def test_schedules_reach_the_rate_and_the_clip():
    settings = {"schedule": "linear", "anneal_clip": True}
    assert updated(0.75, **settings)[2]["train/learning_rate"] == pytest.approx(0.0025)
    assert updated(0.99, **settings, learning_rate=1.0)[2]["train/clip_fraction"] > 0.5
    assert updated(0.0, **settings)[2]["train/clip_fraction"] < 0.1
    before, after, _ = updated(1.0, **settings)
    assert jax.tree.all(jax.tree.map(np.array_equal, before.params, after.params))


def test_recomputed_advantages_matter_from_the_second_pass():
    def weights(**settings):
        return updated(**settings)[1].params["critic"][0]["kernel"]

    assert_allclose(weights(epochs=1, recompute_advantages=True), weights(epochs=1), atol=1e-6)
    assert np.abs(weights(recompute_advantages=True) - weights()).max() > 1e-4


def test_a_shared_critic_trains_the_actors_hidden_layers():
    before, after, _ = updated(share_network=True, actor_init_output_scale=0, epochs=1, batch_size=16)
    assert [layer["kernel"].shape for layer in after.params["critic"]] == [(4, 1)]
    assert (before.params["actor"]["network"][0]["kernel"] != after.params["actor"]["network"][0]["kernel"]).all()


def test_the_bound_penalty_by_hand():
    """Means of 3 and -0.5: only the first is outside, by 2, and half of that squared is 2."""
    box = read_spaces(spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (2,)))
    data = ppo.Minibatch(np.zeros((2, 1), np.float32), np.zeros((2, 2), np.float32), *np.zeros((4, 2), np.float32))

    def total(weight):
        config = dataclasses.replace(BASE, action_bound_weight=weight)
        model = ActorCritic(config, box)
        params = ppo.init(model, config, jax.random.key(0)).params
        params["actor"]["network"][-1]["bias"] = np.float32([3, -0.5])
        return ppo.loss(model, config, None, 0.2, params, data)[0]

    assert total(0.25) - total(None) == pytest.approx(0.5)


def test_the_normalisers_see_each_step_once():
    driver = make_learner(dataclasses.replace(BASE, rollout_steps=9, recompute_advantages=True), adopt(Counter(3)), 0)
    metrics = next_row(driver)
    assert (metrics["train/return"], metrics["train/length"], metrics["train/episodes"]) == (3, 3, 3)
    assert driver.state.return_moments.count == driver.state.normalizer.moments.count == 9
