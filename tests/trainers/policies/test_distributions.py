import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

from pathrl import InputError
from pathrl.envs.spaces.base import read_spaces
from pathrl.replay.storage.n_step import TransitionBatch
from pathrl.trainers import dqn
from pathrl.trainers.policies.distributions import (
    Categorical,
    EpsilonGreedy,
    Factored,
    Gaussian,
    SquashedGaussian,
    distribution_for,
)
from pathrl.trainers.policies.policy import Policy

BOX = spaces.Box(-1, 1, (1,))


def test_a_tuple_of_discretes_and_a_grid_of_choices():
    read = read_spaces(spaces.Tuple(map(spaces.Discrete, (32, 11, 2))), spaces.MultiDiscrete([[2, 3], [4, 5]]))
    policy = Policy(read, (), "tanh", 1.0, None)
    assert policy.kernel_shapes() == [(45, 14)]
    outputs = np.float32([[0, 1, 0, 0, 1, 0, 0, 0, 1, 1, 0, 0, 0, 0]])
    assert read.coding.converter()(policy.distribution.sampler(None)(outputs, None)).tolist() == [[[1, 2], [3, 0]]]


def test_choices_and_numbers_together_by_hand():
    distribution, log_std = Factored((2, 3), Gaussian((True,))), np.log([0.5])
    outputs = np.float32([[*np.log([1, 3, 1, 1, 2]), 3]])
    gaussian = -0.5 - np.log(0.5) - 0.5 * np.log(2 * np.pi)
    assert_allclose(
        distribution.log_prob(outputs, log_std, np.float32([[1, 2, 3.5]])), [np.log(0.375) + gaussian], 1e-5
    )
    assert distribution.entropy(outputs, log_std) == pytest.approx(0.562335 + 1.039721 + 0.725791, rel=1e-5)
    assert distribution.bound_loss(outputs) == pytest.approx(2)
    actions = distribution.sampler(log_std)(outputs, distribution.draw_noise(np.random.default_rng(0), (20_000,)))
    assert_allclose([*actions.mean(0), actions[:, 2].std()], [0.75, 1.25, 3, 0.5], atol=0.02)


@pytest.mark.parametrize("distribution", [Categorical(3), Factored((3,), None)])
def test_a_forbidden_option_has_no_probability_no_entropy_and_no_gradient(distribution):
    mask, outputs = np.array([[True, False, True]]), np.float32([[0, 50, np.log(3)]])
    action = np.array([2] if isinstance(distribution, Categorical) else [[2]])

    def loss(outputs):
        masked = distribution.ruled_out(outputs, mask)
        return distribution.log_prob(masked, None, action)[0] + distribution.entropy(masked, None)

    value, gradient = jax.value_and_grad(loss)(outputs)
    assert value == pytest.approx(np.log(0.75) + 0.562335, rel=1e-5)
    assert gradient[0, 1] == 0 != gradient[0, 0] == pytest.approx(-gradient[0, 2])


def test_exploration_is_even_over_the_combinations_that_are_allowed():
    distribution = EpsilonGreedy((2, 3), single=False, masked=True)
    values = distribution.ruled_out(np.float32([[9, 9, 9, 2, 9, 1]]), np.array([[0, 1, 1, 0, 1]], bool))
    actions = distribution.sampler(0.5)(values, distribution.draw_noise(np.random.default_rng(0), (20_000,)))
    assert_allclose(np.bincount(distribution.output_of(actions)) / 20_000, [0, 0, 0, 0.75, 0, 0.25], atol=0.01)


@pytest.mark.parametrize("double", [False, True])
def test_dqns_target_takes_the_best_action_that_is_allowed(double):
    read = read_spaces(spaces.Dict({"x": BOX, "action_mask": spaces.MultiBinary(3)}), spaces.Discrete(3))
    model, params = dqn.QNetwork(dqn.DqnConfig(hidden_sizes=()), read), np.float32([1, 100, 5, 0, 0, 0])
    following = {"x": np.zeros((2, 1), np.float32), "action_mask": np.int8([[1, 0, 1], [0, 0, 0]])}
    batch = TransitionBatch(None, None, np.ones(2, np.float32), np.float32([0.9, 0]), following, None)
    assert_allclose(dqn.td_targets(model, double, params, params, batch), [5.5, 1])


@pytest.mark.parametrize(
    ("space", "message"),
    [(spaces.Tuple([spaces.Discrete(2), BOX]), "DQN needs Discrete"), (spaces.MultiBinary(13), "over 4096")],
)
def test_dqn_refuses_numbers_and_too_many_combinations(space, message):
    with pytest.raises(InputError, match=message):
        distribution_for(read_spaces(BOX, space).coding, greedy=True)


def test_a_squashed_gaussian_by_hand():
    # The second row's tanh is 1 in float32, where log(1 - tanh^2) would be infinite.
    distribution, outputs, noise = SquashedGaussian(1), np.float32([[0.5, np.log(2)], [20, 0]]), np.float32([[-1], [0]])
    actions, log_probs = distribution.sample_with_log_prob(outputs, noise)
    assert_allclose(actions, [[-0.905148], [1]], 1e-5)
    assert_allclose(log_probs, [-0.5 - 0.918939 - 0.693147 + 1.710880, -0.918939 + 40 - 1.386294], 1e-5)
    assert_allclose(distribution.sampler(None)(outputs, noise), actions, 1e-6)
    assert_allclose(distribution.sampler(None)(outputs, None), [[0.462117], [1]], 1e-5)


@pytest.mark.parametrize("space", [spaces.Discrete(2), spaces.Box(0, np.inf, (1,))])
def test_only_bounded_numbers_can_be_squashed(space):
    with pytest.raises(InputError, match=r"SAC and TD3 need (Box actions|actions with finite bounds)"):
        distribution_for(read_spaces(BOX, space).coding, squashed=True)
