"""SAC and TD3 wherever the other algorithms work."""

import functools
import random
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces, vector
from numpy.testing import assert_allclose

from pathrl import InputError, check, evaluate, export, load_config, load_policy, record, sweep, train
from pathrl.envs.make import make_envs
from pathrl.envs.spaces.base import read_spaces
from pathrl.replay.datasets import load_dataset
from pathrl.replay.stores.base import Moment
from pathrl.trainers.drivers.host.driver import make_learner
from pathrl.trainers.drivers.protocol import Goal
from support.envs import Constant, Counter, Cue
from support.fault_trials import Trials
from support.runs import WALK, learner_bits, rows, small_config, stop_at
from support.units import Sign

both = pytest.mark.parametrize("algorithm", ["sac", "td3"])
LEARNING = {"agent.gamma": 0.5, "agent.learning_rate": 0.01, "agent.multi_step": 1, "eval_every": 0}
LEARNING |= {"agent.hidden_sizes": 16, "agent.critic_hidden_sizes": 32, "agent.batch_size": 32, "total_steps": 1600}
CUE = LEARNING | {"env": "", "env_fn": "support.envs:Cue", "env_kwargs": {"continuous": True, "nested": True}}


def with_box(env, choose=lambda action: 0):
    return gymnasium.wrappers.TransformAction(env, choose, spaces.Box(-3, 5, (1,), np.float64))


def actions_for_the_cues(policy):
    return np.ravel([policy(Cue(nested=True).show(cue)) for cue in (0, 1)])


@both
def test_a_run_learns_and_is_evaluated_recorded_exported_and_started_from(algorithm):
    result = train(small_config(algorithm, CUE), "run")
    assert_allclose(actions_for_the_cues(policy := load_policy("run")), [12, 18], atol=0.7)
    assert evaluate("run", trust=True)["return_mean"] == result.summary["eval_return"]

    record("run", "sampled.hdf5", 20, sample=True, trust=True)
    actions = load_dataset("sampled.hdf5").actions
    assert (actions.dtype, len(np.unique(actions)) > 60, 10 <= actions.min() < actions.max() <= 20) == (
        np.float64,
        True,
        True,
    )

    model = onnxruntime.InferenceSession(export("run", "policy.onnx"))
    seen = policy.as_batch(Cue(nested=True).show(1))[0]
    given = dict(zip([x.name for x in model.get_inputs()], [*seen["a/b.c"], seen["bits"]], strict=True))
    assert_allclose(model.run(None, given)[0].ravel(), actions_for_the_cues(policy)[1:], rtol=1e-5)

    logged = {"dataset": "sampled.hdf5", "offline_updates": 6, "total_steps": 0}
    assert train(small_config(algorithm, CUE | logged), "offline").summary["offline_updates"] == 6
    assert rows("offline")[-1]["loss/td"] > 0

    later = train(small_config(algorithm, CUE | {"init_from": "run", "total_steps": 300}), "later")
    assert_allclose(actions_for_the_cues(later.policy), actions_for_the_cues(policy), atol=0.01)
    assert rows("later")[0]["train/return"] > 3 > rows("run")[0]["train/return"]
    with pytest.raises(InputError, match=f"its policy is of {algorithm.upper()}"):
        train(small_config({"sac": "td3", "td3": "sac"}[algorithm], CUE | {"init_from": "run"}), "other")
    with pytest.raises(InputError, match="squashed into"):
        policy.fitted_to(read_spaces(Cue(nested=True).observation_space, spaces.Box(0, 20, (1,), np.float64)))


@both
def test_a_compiled_sweep_learns_and_resumes_with_priorities_and_longer_windows(algorithm):
    settings = LEARNING | {"env": "", "env_fn": "support.pure_envs:cue", "env_kwargs.continuous": True}
    settings |= {"agent.prioritized": True, "agent.multi_step": 2, "agent.gamma": 0.3, "schedule_steps": 1600}
    for workdir, total in (("whole", 1600), ("pieces", 530), ("pieces", 1600)):
        config = small_config(algorithm, settings | {"total_steps": total})
        members = sweep(config, {"agent.learning_rate": [0, 0.01]}, workdir, width=2).members
    frozen, learned = (f"whole/{member['member']}" for member in members)
    cues = {"cue": np.array([3, 4]), "bits": np.ones((2, 2), np.int8)}
    assert_allclose([load_policy(x)(cues).ravel() for x in (frozen, learned)], [[15, 15], [12, 18]], atol=0.7)
    assert learner_bits(learned) == learner_bits(learned.replace("whole", "pieces"))


@both
@pytest.mark.parametrize(
    "units",
    [
        {"scale": 1e7, "constant": 1e8, "reward": 1e6},
        {"scale": 0.01, "offset": 1e9, "dtype": "float64", "reward": 1e-6},
    ],
    ids=["large", "far"],
)
def test_units_do_not_matter(algorithm, units):
    config = small_config(algorithm, LEARNING | {"eval_episodes": 25})
    result = train(config, "run", lambda: with_box(Sign(**units), lambda action: action[0] > 1))
    assert 3.4 < result.summary["eval_return"] / units["reward"] < 4.001


@pytest.mark.parametrize(("algorithm", "bins"), [("sac", None), ("sac", 33), ("td3", None)])
@pytest.mark.parametrize(("truncate", "value"), [(False, 1), (True, 2)])
def test_the_critics_bootstrap_only_through_truncation(algorithm, bins, truncate, value):
    no_entropy = {"agent.alpha": 1e-6, "agent.learn_alpha": False} if algorithm == "sac" else {}
    config = small_config(algorithm, LEARNING | no_entropy | {"agent.critic_bins": bins, "agent.tau": 0.1})
    train(config, "run", lambda: with_box(Constant(truncate)))
    assert rows("run")[-1]["train/mean_q"] == pytest.approx(value, abs=0.05)


def counters(mode, length, truncate):
    def make():
        return with_box(Counter(length, truncate))

    return make if mode is None else lambda: vector.SyncVectorEnv([make] * 2, autoreset_mode=mode)


def windows_of(algorithm, factory, **settings):
    """What the critics are given, once the ring has wrapped and with steps after the last whole episode."""
    agent = {"gamma": 0.9, "buffer_size": 26, "warmup_steps": 0, "batch_size": 64, "rollout_steps": 1} | settings
    learner = make_learner(small_config(algorithm, {"agent": agent}).agent, make_envs(factory, 2), 0)
    learner.advance(Goal(0, 62, 100))
    batches = [draw.batches for _ in range(5) for draw in learner.store.sample(Moment(learner.steps, 0))]
    columns = (
        [x.observations[:, 0], x.next_observations[:, 0] * (x.discounts > 0), x.rewards, x.discounts] for x in batches
    )
    assert all(x.actions.dtype == np.float32 and abs(x.actions).max() <= 1 for x in batches)
    return {tuple(row) for x in columns for row in np.transpose(x).astype(float).round(3).tolist()}


@both
@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep", "Disabled"])
def test_no_reset_is_sampled_and_a_final_observation_is_kept(algorithm, mode):
    assert windows_of(algorithm, counters(mode, 2, True), multi_step=1) == {(0, 1, 1, 0.9), (1, 2, 1, 0.9)}


@both
@pytest.mark.parametrize("truncate", [False, True])
def test_a_window_ends_with_its_episode_and_at_the_write_head(algorithm, truncate):
    ends = {(0, 2, 1.9, 0.81), (1, 2, 1, 0.9)} if truncate else {(0, 0, 1.9, 0), (1, 0, 1, 0)}
    assert windows_of(algorithm, counters(None, 2, truncate), multi_step=3) == ends | {(0, 1, 1, 0.9)}


@both
@pytest.mark.parametrize(("steps", "updates"), [(5, 1), (1, 6)])
def test_there_may_be_fewer_updates_than_steps_or_more(algorithm, steps, updates):
    train(
        small_config(algorithm, {"agent.rollout_steps": steps, "agent.gradient_steps": updates, "total_steps": 300}),
        "run",
    )
    assert rows("run")[-1]["train/gradient_steps"] == 100 * updates / (2 * steps)


class Lamp(gymnasium.Env):
    """Its image is dark or bright, and it pays for an action near -0.5 or 0.5."""

    action_space = spaces.Box(-1, 1, (1, 1))

    def __init__(self, nested):
        self.nested, image = nested, spaces.Box(0, 255, (36, 36, 1), np.uint8)
        self.observation_space = spaces.Dict(image=image, clock=spaces.Box(0, 1)) if nested else image

    def show(self, bright):
        self.bright, image = bright, np.full((36, 36, 1), 255 * bright, np.uint8)
        return {"image": image, "clock": np.zeros(1, np.float32)} if self.nested else image

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show(self.np_random.integers(2)), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.show(self.bright), 1 - abs(action.item() - self.bright + 0.5), True, False, {}


@pytest.mark.parametrize(("algorithm", "nested"), [("sac", False), ("td3", True)])
def test_they_learn_from_pixels_that_are_stored_as_bytes(algorithm, nested):
    settings = {"total_steps": 500, "agent.learning_rate": 1e-3, "agent.gradient_steps": 4, "agent.batch_size": 8}
    settings |= {"agent.gamma": 0, "agent.multi_step": 1, "agent.critic_hidden_sizes": "64,64", "eval_every": 0}
    policy = train(small_config(algorithm, settings), "run", functools.partial(Lamp, nested)).policy
    dark, bright = (policy(Lamp(nested).show(k)).item() for k in (0, 1))
    assert dark < -0.15 < 0.15 < bright
    store = make_learner(small_config(algorithm, settings).agent, make_envs(lambda: Lamp(False), 2), 0).store
    assert store.buffer.data["obs"][0, 0].nbytes == 36 * 36


@both
def test_a_network_of_the_users_serves_the_actor_and_the_critics(algorithm):
    network = (lambda key, inputs: np.eye(1, 4, dtype=np.float32) - 0.5, lambda weights, inputs: inputs @ weights)
    config = small_config(algorithm, LEARNING | {"agent.network": network})
    train(config, "run", lambda: Cue(True), [stop_at(400)])
    policy = train(config, "run", lambda: Cue(True)).policy
    assert_allclose(policy([[0], [1]]).ravel(), [12, 18], atol=0.7)


@both
def test_check_passes_and_refuses_discrete_actions(algorithm):
    assert check(load_config(algorithm, {"env": "Pendulum-v1"}), seconds=0.2)["ok"]
    with pytest.raises(InputError, match="need Box actions"):
        train(load_config(algorithm, {"env": "CartPole-v1"}), "run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("algorithm", "env"), [("sac", "host"), ("td3", "host"), ("sac", "compiled"), ("td3", "compiled")]
)
def test_a_killed_run_resumes_bit_for_bit(algorithm, env, tmp_path):
    settings = WALK if env == "compiled" else {"env": "Pendulum-v1", "env_fn": None}
    assert Trials(tmp_path, algorithm, env, random.Random(0), settings).kills(2).total()


@both
def test_a_seed_decides_the_run_in_workers_too(algorithm):
    for workdir, more in (("here", {}), ("workers", {"env_workers": 2}), ("other", {"seed": 1})):
        train(small_config(algorithm, {"total_steps": 300} | more), workdir)
    assert learner_bits("here") == learner_bits("workers") != learner_bits("other")
