"""SAC's and TD3's mathematics, against values worked by hand."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

from pathrl import InputError
from pathrl.envs.spaces.base import read_spaces
from pathrl.trainers import sac, td3
from pathrl.trainers.algorithm import Progress, TransitionBatch
from pathrl.trainers.learning.critic_heads import BinnedHead, ScalarHead
from pathrl.trainers.learning.twin_critics import TwinCritics
from pathrl.trainers.policies.distributions import NoisyTanh, SquashedGaussian

SPACES = read_spaces(spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (1,)))
LINEAR = {"hidden_sizes": (), "critic_hidden_sizes": (), "optimizer": "sgd", "momentum": 0}
LINEAR |= {"normalize_observations": False, "normalize_returns": False, "schedule": "constant", "learning_rate": 0.1}
both = pytest.mark.parametrize("kind", [sac.SacConfig, td3.Td3Config])


def batch_of(discount=0.9, weights=None):
    zeros = np.zeros((2, 1), np.float32)
    return TransitionBatch(zeros, zeros, np.ones(2, np.float32), np.full(2, discount, np.float32), zeros, weights)


def critics(first, second, slopes=(0, 0)):
    """Linear ones: each has its bias, and its weights on the observation and on the action."""
    return np.float32([first, 0, slopes[0], second, 0, slopes[1]])


def prepared(config, **parts):
    algorithm = config.build(SPACES)
    state = algorithm.init(config, jax.random.PRNGKey(0))
    return algorithm, state._replace(**{"actor": 0 * state.actor} | parts)


@pytest.mark.parametrize(("discount", "target"), [(0.9, 3.25), (0, 1)])
def test_sacs_target(discount, target, monkeypatch):
    monkeypatch.setattr(SquashedGaussian, "sample_with_log_prob", lambda _, outputs, noise: (0 * noise, -jnp.ones(2)))
    config = sac.SacConfig(**LINEAR, alpha=0.5)
    algorithm, state = prepared(config, critics=critics(0, 0), target_critics=critics(2, 3))
    _, metrics, errors = algorithm.update(config, state, batch_of(discount), Progress(1))
    assert_allclose(errors, [target] * 2, rtol=1e-6)
    assert (metrics["loss/td"], metrics["train/entropy"]) == pytest.approx((target**2, 1))


def test_the_log_density_of_a_squashed_action():
    _, found = SquashedGaussian(1).sample_with_log_prob(np.float32([[0, 0], [19, 0]]), np.ones((2, 1), np.float32))
    assert_allclose(found, [-0.5514, -1.4189 + 40 - np.log(4)], atol=1e-4)


@pytest.mark.parametrize(("std", "learns", "change"), [(1, True, -0.1), (1e-3, True, 0.1), (1, False, 0)])
def test_an_update_tunes_alpha_towards_an_entropy_of_minus_one(std, learns, change):
    config = sac.SacConfig(**LINEAR, actor_period=1, learn_alpha=learns)
    algorithm, state = prepared(config, actor=np.float32([0, np.log(std), 0, 0]))
    many = jax.tree.map(lambda leaf: leaf.repeat(32, 0), batch_of())
    after = algorithm.update(config, state, many, Progress(1)).state
    assert after.own.log_alpha - state.own.log_alpha == pytest.approx(change, abs=1e-5)


def test_a_shifted_bin_is_split_between_its_neighbours():
    head, middle, top = BinnedHead(np.float32([-1, 0, 1])), np.float32([[-99, 0, -99]]), np.float32([[-99, -99, 0]])
    for pair in ([middle, top], [top, middle]):
        targets = head.targets(pair, np.float32([0.25]), np.float32([0.9]))
        assert_allclose([*targets.chances[0], *targets.values], [0, 0.75, 0.25, 0.25], atol=1e-6)
    assert head.loss(np.zeros((1, 3), np.float32), targets, np.float32([0.5])) == pytest.approx(np.log(3) / 2)
    beyond = head.targets([top, top], np.float32([5]), np.float32([0.9]))
    assert_allclose(beyond.chances, [[0, 0, 1]], atol=1e-6)


def test_uneven_bins_keep_the_mean_of_a_target():
    head = BinnedHead.spanning(5, 0.9)
    assert_allclose(head.bins, [-50, -12.5, 0, 12.5, 50], rtol=1e-5)
    assert_allclose(BinnedHead.spanning(3, 1.0).bins, [-5000, 0, 5000], rtol=1e-5)
    outputs = np.log(np.float32([[0.1, 0.2, 0.3, 0.15, 0.25]] * 2))
    given = np.float32([1, -3]), np.float32([0.9, 0])
    scalar = ScalarHead().targets([head.values(outputs)[:, None]] * 2, *given)
    assert_allclose([head.targets([outputs] * 2, *given).values, scalar.values], [[1 + 0.9 * 6.875, -3]] * 2, rtol=1e-5)


def test_td3s_next_action_is_clipped_twice():
    assert_allclose(td3.smoothed(np.float32([0.8, 0.2, 0.2]), np.float32([0.7, 0.7, -0.1]), 0.5), [1, 0.7, 0.1], 1e-6)


def test_td3_values_its_target_actor_and_follows_the_first_critic_every_second_update():
    config = td3.Td3Config(**LINEAR, target_noise=0, tau=0.25)
    algorithm, state = prepared(config, critics=critics(0, -9, (2, -5)), target_critics=critics(2, 3, (1, 1)))
    state = state._replace(own=state.own._replace(target_actor=np.float32([np.arctanh(0.5), 0])))
    first, _, errors = algorithm.update(config, state, batch_of(), Progress(1))
    assert_allclose(errors, [3.25 + 4.5] * 2, rtol=1e-6)
    assert not first.actor.any()
    assert np.array_equal(first.target_critics, state.target_critics)
    second = algorithm.update(config, first, batch_of(), Progress(1)).state
    assert_allclose(second.actor, [0.1 * 2, 0], rtol=1e-6)
    assert_allclose(second.own.target_actor, [0.75 * np.arctanh(0.5) + 0.25 * 0.2, 0], rtol=1e-6)
    assert_allclose(second.target_critics, 0.75 * state.target_critics + 0.25 * second.critics, rtol=1e-6)


@pytest.mark.parametrize(
    ("inverts", "action", "slope", "change"),
    [
        *[(True, 0.5, 2, 0.1), (True, 0.5, -2, -0.3), (True, 1, 2, 0), (True, 1, -2, -0.4), (True, -1, 2, 0.4)],
        *[(False, 0.5, -2, -0.15), (False, 1, -2, 0)],
    ],
)
def test_td3s_actor_moves_by_the_room_that_its_action_has(inverts, action, slope, change):
    config = td3.Td3Config(**LINEAR, actor_period=1, invert_gradients=inverts)
    output = np.arctanh(action) if abs(action) < 1 else 12 * action
    algorithm, state = prepared(config, actor=np.float32([output, 0]), critics=critics(0, 0, (slope, slope)))
    after = algorithm.update(config, state, batch_of(), Progress(1)).state
    assert after.actor[0] - state.actor[0] == pytest.approx(change, abs=1e-5)


def test_importance_weights_scale_each_error():
    config = td3.Td3Config(**LINEAR)
    algorithm, state = prepared(config, critics=critics(0, 0))
    assert algorithm.update(config, state, batch_of(0, np.float32([1, 0.2])), Progress(1)).metrics["loss/td"] == 0.6


def test_a_new_reward_scale_leaves_a_scalar_critics_values_as_they_were():
    config = td3.Td3Config(**LINEAR | {"normalize_returns": True, "learning_rate": 0})
    algorithm, state = prepared(config, critics=critics(3, 3))
    found = []
    for reward in (2, 100, 100):
        state, metrics, _ = algorithm.update(
            config, state, batch_of()._replace(rewards=np.float32([reward] * 2)), Progress(1)
        )
        found.append(metrics["train/mean_q"])
    assert_allclose(found, [6, 6, 6], rtol=1e-5)


@both
@pytest.mark.parametrize("xp", [np, jnp])
def test_actions_are_uniform_until_the_first_update_and_evaluation_takes_the_mean(kind, xp):
    config = kind(**LINEAR)
    algorithm, state = prepared(config)
    state = jax.tree.map(xp.asarray, state._replace(actor=np.float32([3, -3, 0, 0][: len(state.actor)])))
    noise, seen = algorithm.policy.distribution.draw_noise(np.random.default_rng(0), (20_000,)), xp.zeros((20_000, 1))
    counts = np.histogram(algorithm.act(state, seen, noise)[0], 10, (-1, 1))[0]
    assert (counts.sum(), abs(counts - 2000).max() < 150) == (20_000, True)
    assert_allclose(algorithm.act(state, seen[:1])[0], [[np.tanh(3)]], rtol=1e-6)
    later = jax.tree.map(xp.asarray, algorithm.update(config, state, batch_of(), Progress(1)).state)
    assert 0.4 < algorithm.act(later, seen, noise)[0].min() < algorithm.act(later, seen, noise)[0].max() <= 1


def test_td3_explores_with_noise_after_the_tanh():
    sample = NoisyTanh(2).sampler(np.log(np.float32([0.1, 0.1])))
    assert_allclose(sample(np.arctanh(np.float32([[0.5, 0.95]])), np.float32([[-2, 1]])), [[0.3, 1]], rtol=1e-5)


@both
def test_the_actor_of_another_run_waits_for_the_critics(kind):
    config = kind(**LINEAR, actor_period=1)
    algorithm, fresh = prepared(config, critics=critics(0, 0, (1, 1)))
    given = algorithm.policy_params(fresh._replace(actor=np.full(len(fresh.actor), 0.5, np.float32)))
    state = algorithm.with_policy(jax.tree.map(np.asarray, fresh), given)
    after = algorithm.update(config, state, batch_of(), Progress(1)).state
    assert after.actor.tolist() == [0.5] * len(fresh.actor)
    assert not np.array_equal(after.target_critics, state.target_critics)
    assert algorithm.update(config, after._replace(updates=0), batch_of(), Progress(1)).state.actor[0] != 0.5


@both
@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Discrete(2), "need Box actions.*use PPO, AWR or DQN"),
        (spaces.Tuple([spaces.Box(-1, 1), spaces.MultiBinary(2)]), "need Box actions"),
        (spaces.Box(np.float32([0, 0]), np.float32([1, np.inf])), "finite bounds.*give the Box its real bounds"),
    ],
)
def test_other_actions_are_refused(kind, space, message):
    with pytest.raises(InputError, match=message):
        kind().build(read_spaces(spaces.Box(0, 1), space))


@both
def test_settings_that_do_not_go_together_are_refused(kind):
    with pytest.raises(InputError, match="critic_bins=None"):
        kind(normalize_returns=False, critic_bins=33)
    with pytest.raises(InputError, match=r"no use without agent\.hindsight"):
        kind(hindsight_strategy="final")


def test_the_critics_have_an_encoder_of_their_own_only_for_images():
    image = spaces.Box(0, 255, (40, 40, 1), np.uint8)
    config = dataclasses.replace(sac.SacConfig(), critic_hidden_sizes=(4,))
    for seen, layers, width in (
        (spaces.Box(0, 1, (3,)), 0, 3),
        (image, 4, 512),
        (spaces.Tuple([image, spaces.Discrete(2)]), 1, 514),
    ):
        layout = TwinCritics(config, read_spaces(seen, spaces.Box(-1, 1, (2,))), greedy=False).critics
        found = jax.eval_shape(lambda key, layout=layout: layout.tree(layout.init(key)), jax.random.key(0))
        assert (len(found["encoder"]), found["hidden"][1][0]["kernel"].shape) == (layers, (width + 2, 4))


def test_without_pessimism_a_target_takes_the_critics_mean():
    config = td3.Td3Config(**LINEAR, pessimistic=False)
    algorithm, state = prepared(config, critics=critics(0, 0), target_critics=critics(2, 3))
    assert_allclose(algorithm.update(config, state, batch_of(), Progress(1)).feedback, [1 + 0.9 * 2.5] * 2, rtol=1e-6)
    head, pair = BinnedHead(np.float32([-1, 0, 1])), np.float32([[[-99, 0, -99]], [[-99, -99, 0]]])
    assert_allclose(head.targets(pair, np.zeros(1), np.ones(1), False).chances, [[0, 0.5, 0.5]], atol=1e-6)
