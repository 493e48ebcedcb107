"""DQN's mathematics, against values worked by hand. The discount is 0.9."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

from pathrl import InputError
from pathrl.envs.spaces.base import read_spaces
from pathrl.replay.storage.n_step import TransitionBatch
from pathrl.replay.stores.base import Site
from pathrl.trainers import dqn
from pathrl.trainers.algorithm import Progress

SPACES = read_spaces(spaces.Box(-9, 9, (1,)), spaces.Discrete(2))
LINEAR = dqn.DqnConfig(
    hidden_sizes=(),
    optimizer="sgd",
    momentum=0,
    learning_rate=0.1,
    max_grad_norm=None,
    max_array_norm=100,
    l2_weight=0,
    huber_delta=None,
    normalize_observations=False,
    normalize_returns=False,
)
ALGORITHM = LINEAR.build(SPACES)
update = jax.jit(ALGORITHM.update)
ONLINE, TARGET = np.float32([0, 0, 2, 1]), np.float32([0, 0, 3, 5])  # two biases, then two slopes
BATCH = TransitionBatch(np.float32([[1]]), np.int32([0]), np.float32([1]), np.float32([0.9]), np.float32([[1]]))


@functools.cache
def start():
    return jax.jit(ALGORITHM.init)(LINEAR, jax.random.key(0))._replace(params=ONLINE, target=TARGET)


def step(state=None, new_steps=0, fraction=0.0, **changes):
    return update(dataclasses.replace(LINEAR, **changes), state or start(), BATCH, Progress(new_steps, fraction))


@pytest.mark.parametrize(("double", "discount", "expected"), [(False, 0.9, 5.5), (True, 0.9, 3.7), (True, 0, 1)])
def test_targets(double, discount, expected):
    batch = BATCH._replace(discounts=np.float32([discount]))
    assert dqn.td_targets(dqn.QNetwork(LINEAR, SPACES), double, ONLINE, TARGET, batch) == pytest.approx([expected])


def test_losses():
    errors = np.float32([0.5, -3])
    assert dqn.td_loss(errors, None, None) == pytest.approx((0.25 + 9) / 2)
    assert dqn.td_loss(errors, None, 1.0) == pytest.approx((0.125 + 2.5) / 2)
    assert dqn.td_loss(errors, np.float32([1, 0.2]), 2.0) == pytest.approx((0.125 + 0.2 * 4) / 2)


def test_dueling_adds_the_value_to_centred_advantages():
    model = dqn.QNetwork(dataclasses.replace(LINEAR, dueling=True), SPACES)
    layers = model.layers(np.float32([1, 0, 2, 1, 10, 100]))
    assert model.values(layers, np.float32([[2]])).tolist() == [[211.5, 208.5]]


def test_one_step_moves_only_the_taken_action_and_not_through_the_target():
    state, metrics, errors = step()
    assert_allclose(errors, [3.7 - 2], 1e-6)
    assert_allclose(state.params, ONLINE + 0.1 * 2 * 1.7 * np.array([1, 0, 1, 0]), 1e-6)
    assert_array_equal(state.target, TARGET)
    assert (metrics["train/mean_q"], metrics["loss/td"]) == pytest.approx((2, 1.7**2))


def test_l2_joins_the_gradient_before_each_array_is_clipped():
    state, metrics, _ = step(l2_weight=0.5, max_array_norm=2)
    assert metrics["loss/l2"] == 2.5
    assert_allclose(state.params, ONLINE - 0.1 * np.array([-2, 0, -3.4 + 2, 1]), 1e-6)


def test_the_target_period_counts_environment_steps():
    state, synced_at = start(), []
    for steps in range(4, 41, 4):
        state = step(state, new_steps=4, target_period=10, learning_rate=0.01).state
        synced_at += [steps] * np.array_equal(state.target, state.params)
    assert synced_at == [12, 20, 32, 40]


def test_a_soft_update_happens_once_for_each_period():
    state = step(new_steps=7, target_period=3, tau=0.5, learning_rate=0).state
    assert_allclose(state.target, 0.25 * TARGET + 0.75 * ONLINE)
    assert state.since_target == 1


@pytest.mark.parametrize(("schedule", "halfway"), [("linear", 0.52), ("exponential", 0.2), ("constant", 1)])
def test_exploration_schedules(schedule, halfway):
    config = dataclasses.replace(LINEAR, explore_schedule=schedule, final_explore_rate=0.04, explore_fraction=0.5)
    rates = [dqn.explore_rate(config, fraction) for fraction in (0, 0.25, 0.9)]
    assert rates == pytest.approx([1, halfway, 1 if schedule == "constant" else 0.04])


def test_beta_rises_over_the_run():
    assert dataclasses.replace(LINEAR, prioritized=True).sampling(0.5) == pytest.approx((0.99, 0.6, 0.7))


def test_each_environment_explores_by_itself():
    noise = ALGORITHM.policy.distribution.draw_noise(np.random.default_rng(0), (4000,))
    state, observations = start()._replace(explore_rate=np.float32(0.3)), np.ones((4000, 1), np.float32)
    assert ALGORITHM.act(state, observations, noise)[0].mean() == pytest.approx(0.15, abs=0.02)
    assert not ALGORITHM.act(state, observations)[0].any()


def test_what_cannot_work_is_refused():
    with pytest.raises(InputError, match="Discrete actions"):
        LINEAR.build(read_spaces(spaces.Box(0, 1), spaces.Box(0, 1)))
    with pytest.raises(InputError, match="exponential"):
        dqn.DqnConfig(explore_schedule="exponential", final_explore_rate=0)
    with pytest.raises(InputError, match=r"buffer_size=7 .* at least 8"):
        dqn.DqnConfig(buffer_size=7).build(SPACES).store(2, None).on_host(Site(SPACES, 2, None))
