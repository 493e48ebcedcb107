import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

from pathrl.envs.spaces.base import read_spaces
from pathrl.replay.batch import to_batch
from pathrl.replay.replay_buffer import ReplayBuffer
from pathrl.trainers import awr
from pathrl.trainers.algorithm import Progress
from pathrl.trainers.learning.actor_critic import ActorCritic
from pathrl.trainers.learning.anchoring import Anchor, SeenActions
from pathrl.trainers.learning.minibatches import find_samples

LINE = read_spaces(spaces.Box(-10, 30, (1,)), spaces.Box(-1, 1, (1,)))


def linear(weight, bias):
    return [{"kernel": np.float32([[weight]]), "bias": np.float32([bias])}]


def worked_example(terminal=False):
    """Rewards 1, 2, 3 and states 0.5, 1, 1.5, 2, which a critic with weight 1 takes as their values."""
    buffer = ReplayBuffer(8)
    buffer.store_np(3, np.float32([[0.5], [1], [1.5], [2]]), np.float32([[1], [0], [-1]]), [1, 2, 3], None, terminal)
    return to_batch(buffer, length=5)


def one_step(batch, critic_weight=1.0, progress=None, **settings):
    """One full-batch gradient step for each linear network."""
    settings = {"scale_values": False, "critic_learning_rate": 0.1, "learning_rate": 0.1, **settings}
    settings.setdefault("normalize_returns", False)
    counts = {"collect_steps": 3, "batch_size": 3, "actor_steps": 1, "critic_steps": 1}
    config = awr.AwrConfig(
        gamma=0.9, td_lambda=0.5, hidden_sizes=(), action_std=1, normalize_observations=False, **counts, **settings
    )
    algorithm = config.build(LINE)
    state = algorithm.init(config, jax.random.key(0))
    state.params["critic"], state.params["actor"]["network"] = linear(critic_weight, 0), linear(0, 0)
    state, metrics, _ = jax.jit(algorithm.update)(config, state, batch, progress or Progress(3))
    return state.params["critic"][0], state.params["actor"], metrics


def weights_from(critic):
    values = float(critic["kernel"][0, 0]) * np.array([0.5, 1, 1.5, 2]) + float(critic["bias"][0])
    returns = [3 + 0.9 * values[3]]
    for reward, value in ((2, values[2]), (1, values[1])):
        returns.insert(0, reward + 0.45 * (value + returns[0]))
    advantages = returns - values[:3]
    return np.exp((advantages - advantages.mean()) / (advantages.std() + 1e-5))


@pytest.mark.parametrize(("terminal", "errors"), [(False, [3.12575, 3.835, 3.3]), (True, [2.76125, 3.025, 1.5])])
def test_the_critics_step_by_hand(terminal, errors):
    critic, _, metrics = one_step(worked_example(terminal))
    assert metrics["loss/critic"] == pytest.approx(0.5 * np.mean(np.square(errors)), rel=1e-5)
    assert critic["bias"][0] == pytest.approx(0.1 * np.mean(errors), rel=1e-5)


def test_rewards_are_divided_by_their_root_mean_square():
    batch = worked_example()
    ours = one_step(batch._replace(rewards=1e6 * batch.rewards), normalize_returns=True)
    by_hand = one_step(batch._replace(rewards=batch.rewards / np.float32(14 / 3) ** 0.5))
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-4), ours, by_hand)


def test_a_batch_that_is_all_padding_has_no_effective_samples():
    batch = worked_example()
    _, _, metrics = one_step(batch._replace(mask=0 * batch.mask), normalize_returns=True)
    assert metrics["train/effective_sample_size"] == 0
    assert np.isfinite([*metrics.values()]).all()


def test_the_actor_is_weighted_by_the_updated_critic():
    critic, actor, metrics = one_step(worked_example())
    weights = weights_from(critic)
    assert actor["network"][0]["bias"][0] == pytest.approx(0.1 * (weights[0] - weights[2]) / 3, rel=1e-3)
    assert metrics["train/effective_sample_size"] == pytest.approx(weights.sum() ** 2 / (weights**2).sum(), rel=1e-3)
    assert actor["log_std"][0] == 0


def test_the_unified_loss_uses_the_old_critic_and_the_critics_rate():
    critic, actor, _ = one_step(worked_example(), unified_loss=True, learning_rate=99)
    assert critic["bias"][0] == pytest.approx(0.342025, rel=1e-5)
    assert actor["network"][0]["bias"][0] == pytest.approx(0.1 * (0.3769 - 0.6714) / 3, rel=1e-3)


def test_scaled_values_train_in_their_own_units():
    critic, _, _ = one_step(worked_example(), critic_weight=0.1, scale_values=True)
    assert critic["bias"][0] == pytest.approx(0.0342025, rel=1e-4)


def test_noise_is_learned_only_on_request_and_clipped_weights_are_counted():
    _, actor, metrics = one_step(worked_example(), learn_std=True, temperature=0.05, critic_learning_rate=0)
    assert actor["log_std"][0] == pytest.approx(-0.1 * 20 / 3, rel=1e-3)
    assert metrics["train/clipped_weights"] == pytest.approx(1 / 3)


def test_the_actor_loss_by_hand():
    config = awr.AwrConfig(hidden_sizes=(), actor_loss_weight=2, entropy_bonus=0.1, action_l2_weight=0.5)
    actor = {"network": linear(0, 3), "log_std": np.zeros(1)}
    loss, _ = awr.actor_loss(
        ActorCritic(config, LINE), config, actor, np.zeros((1, 1)), np.array([[2.0]]), np.array([4.0])
    )
    assert loss == pytest.approx(2 * 4 * 1.418939 - 0.1 * 1.418939 + 10 * 0.5 * 4 + 0.5 * 0.5 * 9)


def test_a_column_of_values_is_refused():
    with pytest.raises(ValueError, match=r"\(3, 1\) and \(3,\)"):
        awr.critic_loss(np.zeros((3, 1)), np.zeros(3))


@pytest.mark.parametrize(("new_steps", "expected"), [(2048, 1000), (2049, 1001), (3000, 1465), (10**8, 48_828_125)])
def test_gradient_steps_scale_with_the_data(new_steps, expected):
    assert awr.scaled_steps(1000, np.int32(new_steps), 2048) == expected


def test_the_authors_normaliser_starts_from_the_space_sees_new_steps_once_and_then_freezes():
    counts = {"collect_steps": 2, "actor_steps": 1, "critic_steps": 1}
    config = awr.AwrConfig(hidden_sizes=(), normalizer_samples=6, min_std=0.01, **counts)
    algorithm, buffer = config.build(LINE), ReplayBuffer(20)
    state, update = algorithm.init(config, jax.random.key(0)), jax.jit(algorithm.update)
    seen = [np.ravel(algorithm.policy_params(state).scaling)]
    for states in ([1, 3, 99], [5, 7, 99], [20, 30, 99]):
        buffer.store_np(2, np.float32(states)[:, None], np.zeros((2, 1)), [0, 1], None)
        state = update(config, state, to_batch(buffer, 1, 20), Progress(2)).state
        seen.append(np.ravel(algorithm.policy_params(state).scaling))
    assert_allclose(seen, [[10, 20], [2, 1], [4, 5**0.5], [4, 5**0.5]], rtol=1e-6)


def test_an_anchored_step_by_hand():
    """From means of 0 and a std of 1, the actions 1, 0 and -1 are their own deviations."""
    critic, actor, metrics = one_step(worked_example(), anchored=True, learn_std=True, temperature=2)
    shares = np.log(weights_from(critic)) / 2
    assert actor["network"][0]["bias"][0] == pytest.approx(0.1 * (shares[0] - shares[2]) / 3, rel=1e-3)
    assert actor["log_std"][0] == pytest.approx(-0.1 * shares[1] / 3, rel=1e-3)
    assert metrics["train/importance_ratio"] == 1


def test_an_anchors_targets_are_fixed_and_weights_of_one_leave_it_where_it_is():
    anchor, actions = Anchor(np.full((3, 1), 1.0), np.log([2.0])), np.array([[3.0], [5], [101]])
    assert_allclose(anchor.errors(anchor.means, anchor.log_std, actions, np.ones(3)), 0)
    # Deviations of 1, 2 and, once clipped, 4. The means are at their targets, so only the noise's errors are left.
    errors = anchor.errors(np.array([[-5.0], [3], [9]]), anchor.log_std, actions, np.array([-2, 1.5, 2]))
    assert_allclose(errors, [0, 0.75**2, 7.5**2], rtol=1e-5)


def test_importance_ratios_follow_each_action_as_batches_change_their_order():
    seen, found = SeenActions.none(4), []
    a, b, c, d, padding = [0.1, 0.2], [0.2, 0.1], [0.1, 0.3], [-0.1, 0.2], [0, 0]
    for actions, log_probs in (
        ([a, b, padding, padding, padding], [-1, -2, 0, 0, 0]),
        ([c, padding, b, padding, a], [-7, 0, -2.5, 0, 5]),
        ([b, d, c, padding, padding], [-3, -9, -6.5, 0, 0]),
        ([a, padding, padding, padding, d], [-4, 0, 0, 0, -9.25]),  # a was evicted, so this is another
    ):
        real = np.any(actions, axis=1)
        ratios, seen = seen.ratios(np.float32(actions), np.float32(log_probs), find_samples(real))
        found += np.log(ratios)[real].tolist()
    assert found == pytest.approx([0, 0, 0, -0.5, np.log(2), -1, 0, 0.5, 0, -0.25], abs=1e-6)


def test_logged_actions_are_regressed_on_plainly():
    logged = Progress(3, 0.0, 0)
    plain, anchored = (one_step(worked_example(), progress=logged, anchored=x) for x in (False, True))
    jax.tree.map(assert_allclose, plain, anchored)


def test_the_critic_can_have_an_activation_of_its_own():
    model = ActorCritic(awr.AwrConfig(hidden_sizes=(1,), activation="tanh", critic_activation="relu"), LINE)
    layers = linear(1, 0) * 2
    found = model.activations({"actor": {"network": layers}, "critic": layers}, np.float32([[-1], [2]]))
    assert_allclose([found.outputs[:, 0], found.values], [np.tanh([-1, 2]), [0, 2]], rtol=1e-5)
