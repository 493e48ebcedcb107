"""IQL and TD3+BC: their mathematics by hand, and learning from logs with known answers."""

import dataclasses
import json
from pathlib import Path

import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

from pathrl import InputError, evaluate, export, load_config, load_policy, sweep, train
from pathrl.envs.spaces.base import read_spaces
from pathrl.replay import trajectory
from pathrl.replay.datasets import Dataset, save_dataset
from pathrl.replay.stores.logged_steps import MarkedBatch
from pathrl.trainers import iql, td3bc
from pathrl.trainers.algorithm import Progress, TransitionBatch
from pathrl.trainers.drivers.checkpoints import Checkpoints
from pathrl.utils.trees import tree_stack
from support.envs import Cue
from support.puzzles import orchestra
from support.runs import learner_bits, rows, small_config, stop_at

SPACES = read_spaces(spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (1,)))
LINEAR = {"hidden_sizes": (), "critic_hidden_sizes": (), "optimizer": "sgd", "momentum": 0, "actor_period": 1}
LINEAR |= {"normalize_observations": False, "normalize_returns": False}
both = pytest.mark.parametrize("algorithm", ["iql", "td3bc"])


def batch_of(actions, observations=(0, 0)):
    observations, ones = np.float32(observations)[:, None], np.ones(2, np.float32)
    return TransitionBatch(observations, np.float32(actions)[:, None], ones, 0.9 * ones, 0 * observations)


def prepared(config, critic):
    """With an actor of zeros, and linear critics that have this bias and these weights on observation and action."""
    algorithm, critics = config.build(SPACES), np.float32(2 * critic)
    state = algorithm.init(config, jax.random.PRNGKey(0))
    state = state._replace(actor=0 * state.actor, critics=critics, target_critics=critics)
    return jax.jit(algorithm.update), state


def test_iqls_value_settles_at_the_expectile_and_the_others_learn_from_the_new_one():
    config = iql.IqlConfig(**LINEAR, learning_rate=0.5, tau=1e-9)
    update, state = prepared(config, [0, 0, 1])
    state, batch = state._replace(own=state.own._replace(params=0 * state.own.params)), batch_of([1, -1])
    after, metrics, errors = update(config, state, batch, Progress(1))
    assert (metrics["loss/value"], after.own.params[0]) == pytest.approx((0.5, 0.2))
    assert_allclose(errors, [1 + 0.9 * 0.2 - 1, 1 + 0.9 * 0.2 + 1], rtol=1e-5)
    weights = np.exp(3 * (np.array([1, -1]) - 0.2))
    assert metrics["loss/actor"] == pytest.approx(weights.mean() * (0.5 + 0.5 * np.log(2 * np.pi)), rel=1e-5)
    capped = update(dataclasses.replace(config, weight_clip=2), state, batch, Progress(1)).metrics
    assert capped["train/clipped_weights"] == 0.5
    for _ in range(30):
        state = update(config, state._replace(actor=0 * state.actor), batch, Progress(1)).state
    assert state.own.params[0] == pytest.approx(0.4, abs=1e-4)


def test_td3bcs_actor_loss_and_its_penalty_on_the_next_action():
    config = td3bc.Td3bcConfig(**LINEAR, learning_rate=0, target_noise=0, next_action_penalty=2)
    update, state = prepared(config, [4, 2, 0])
    state, batch = state._replace(own=state.own._replace(target_actor=state.actor)), batch_of([0.5, 0], [-1, 1])
    assert update(config, state, batch, Progress(1)).metrics["loss/actor"] == -2.375
    marked = MarkedBatch(*batch, np.float32([0, 1]), np.float32([[0.5], [0.5]]), np.float32([1, 0]))
    _, metrics, errors = update(config, state, marked, Progress(1))
    assert metrics["loss/actor"] == -2.5
    assert_allclose(errors, [1 + 0.9 * (4 - 2 * 0.25) - 2, 6 - (1 + 0.9 * 4)], rtol=1e-5)


def write_log(env, episodes=150, reward=1, offset=0, act=None):
    """Of a player who acts at random."""
    paths = []
    env.action_space.seed(0)
    for episode in range(episodes):
        observations, actions, rewards = [env.reset(seed=episode)[0]], [], []
        for _ in range(4):
            actions.append(act(observations[-1]) if act else env.action_space.sample())
            observation, paid, *_ = env.step(actions[-1])
            observations, rewards = [*observations, observation + offset if offset else observation], [*rewards, paid]
        observations[0] = observations[0] + offset if offset else observations[0]
        paths.append(trajectory.Path(tree_stack(observations), tree_stack(actions), reward * np.float64(rewards), True))
    known = None if offset else read_spaces(env.observation_space, env.action_space)
    save_dataset(Dataset.from_paths(paths, spaces=known), "log.h5", overwrite=True)


OFFLINE = {"dataset": "log.h5", "total_steps": 0, "offline_updates": 1000, "offline_eval_every": 500, "env": ""}
OFFLINE |= {"agent.gamma": 0.5, "agent.learning_rate": 0.01, "agent.batch_size": 64, "agent.hidden_sizes": 16}
OFFLINE |= {"agent.critic_hidden_sizes": 32, "max_episode_steps": None, "eval_episodes": 10, "agent.multi_step": 1}
HOST = {"env_fn": "support.envs:Cue", "env_kwargs.continuous": True}
COMPILED = {"env_fn": "support.pure_envs:cue", "env_kwargs.continuous": True, "env_kwargs.nested": False}
BOLD = {"iql": {"agent.temperature": 0.1}, "td3bc": {"agent.value_weight": 20}}


def config(algorithm, overrides=None):
    return small_config(algorithm, OFFLINE | BOLD.get(algorithm, {}) | (overrides or {}))


@both
@pytest.mark.parametrize(("reward", "offset"), [(1, 0), (1e-6, 1e9)])
def test_without_an_environment_and_in_any_units_they_outdo_a_random_log(algorithm, reward, offset):
    write_log(Cue(continuous=True), reward=reward, offset=offset)
    train(config(algorithm), "run")
    assert_allclose(load_policy("run")(offset + np.array([[0.0], [1.0]])).ravel(), [12, 18], atol=0.6)
    assert export("run", "policy.onnx").exists()
    assert Checkpoints("run").load("latest")["store"]["buffer"]["added"] == 0


def test_iql_learns_choices_beside_numbers_under_masks_and_ppo_can_go_on():
    env = orchestra()

    def allowed(observation):
        action = env.action_space.sample()
        action["lead"], action["pair"][0, 0] = 5 + env.np_random.integers(2), 1 - observation["cue"]
        return action

    write_log(env, act=allowed)
    summary = train(config("iql", {"env_fn": "support.puzzles:orchestra", "agent.temperature": 0.2}), "run").summary
    assert summary["eval_return"] > 15  # of 16, and the log has 8
    frozen = {"init_from": "run", "total_steps": 1, "agent.learning_rate": 0, "agent.activation": "relu"}
    later = train(small_config("ppo", frozen | {"agent.hidden_sizes": 16}), "ppo", orchestra)
    assert later.summary["eval_return"] > 15


@both
@pytest.mark.parametrize("following", [False, True])
def test_no_update_sees_a_timeout_lead_into_the_next_episode(algorithm, following):
    """States 0, 1, 2 time out, and 4, 5 terminate."""
    states = np.eye(6, dtype=np.float32)
    log = {"observations": states[[0, 1, 2, 4, 5]], "actions": np.zeros((5, 1)), "rewards": np.ones(5)}
    log |= {"terminals": [0, 0, 0, 0, 1], "timeouts": [0, 0, 1, 0, 0]}
    np.savez("log.npz", **log, **{"next_observations": states[[1, 2, 3, 5, 3]]} if following else {})
    seen = []

    def look(params, features, batch):
        numbers = batch.observations.argmax(1), batch.next_observations.argmax(1), batch.discounts
        jax.debug.callback(lambda *columns: seen.extend(zip(*(x.tolist() for x in columns), strict=True)), *numbers)
        return 0.0, {}

    settings = {"dataset": "log.npz", "offline_updates": 2, "agent.extra_loss": look}
    train(config(algorithm, settings), "run")
    last = {(2, 3, 0.5), (5, 3, 0)} if following else {(5, 5, 0)}
    assert set(seen) == {(0, 1, 0.5), (1, 2, 0.5), (4, 5, 0.5)} | last


@pytest.mark.parametrize(
    ("algorithm", "env"),
    [("iql", HOST), ("sac", HOST), ("td3bc", COMPILED | {"agent.prioritized": True})],
    ids=["iql", "sac", "td3bc-compiled"],
)
def test_stopping_offline_or_online_and_extending_give_the_same_run(algorithm, env):
    write_log(Cue(continuous=True))
    online = config(algorithm, env | {"total_steps": 600, "schedule_steps": 600})
    assert train(online, "whole").summary["eval_return"] > 3.4
    offline = dataclasses.replace(online, total_steps=0)
    train(dataclasses.replace(offline, offline_updates=500), "parts")
    train(offline, "parts", callbacks=[lambda x: x.stop() if x.metrics["offline_update"] == 700 else None])
    train(online, "parts", callbacks=[stop_at(400)])
    train(online, "parts")
    assert learner_bits("parts") == learner_bits("whole")
    assert [row.get("loss/td") for row in rows("parts")] == [row.get("loss/td") for row in rows("whole")]


@pytest.mark.parametrize("env", [HOST, COMPILED, {}], ids=["host", "compiled", "none"])
def test_a_sweep_shares_a_vmap_and_its_members_go_on(env):
    write_log(Cue(continuous=True))
    grid = {"agent.learning_rate": [0, 0.01]}
    for workdir, updates in (("whole", 1000), ("parts", 500), ("parts", 1000)):
        sweep(config("iql", env | {"offline_updates": updates}), grid, workdir, width=2)
    assert [*json.loads(Path("whole/sweep.json").read_text())["seats"].values()] == [[0, 0, 2], [0, 1, 2]]
    members = [f"parts/agent.learning_rate={rate}" for rate in ("0.0", "0.01")]
    assert_allclose([load_policy(x)([[0.0], [1.0]]).ravel() for x in members], [[15, 15], [12, 18]], atol=0.6)
    assert learner_bits(members[1]) == learner_bits(members[1].replace("parts", "whole"))
    if env:
        result = sweep(config("iql", env | {"total_steps": 300}), grid, "parts", width=2, jobs=1)
        assert [(x["steps"] >= 300, x["eval_return"] > 3.4) for x in result.members] == [(True, False), (True, True)]
        assert evaluate(members[1], trust=True)["return_mean"] == result.members[1]["eval_return"]


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("td3bc", {"env": "Pendulum-v1"}, r"TD3\+BC needs logged episodes"),
        ("iql_offline", {}, "add --config.dataset=FILE"),
        ("iql_offline", {"agent.critic_bins": 33}, "critic_bins=33 has no use in IQL"),
        ("iql_offline", {"agent.return_spread": 1000}, "both choose the rewards' units"),
        ("td3bc_offline", {"dataset": "log.h5"}, "need Box actions"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(name, overrides, message):
    write_log(Cue(), episodes=2)
    with pytest.raises(InputError, match=message):
        train(load_config(name, overrides), "run")
    assert not Path("run").exists()
