"""MuJoCo Playground. Its robots download their assets, so a stand-in with their conventions takes their place."""

import gymnasium
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from ml_collections import ConfigDict
from mujoco import mjx
from mujoco_playground import MjxEnv, State, wrapper

from pathrl import InputError, PureEnv, evaluate, train
from pathrl.envs.compiled.randomization import Randomizer
from pathrl.envs.make import factory_for_id, make_envs, with_randomization
from support.runs import rows, small_config

XML = '<mujoco><worldbody><body><joint type="slide"/><geom size="1" mass="2"/></body></worldbody></mujoco>'


class Robot(MjxEnv):
    """Each step pays its mass, which only the privileged key shows. It falls if it is pushed hard."""

    xml_path, action_size, mj_model = "", 1, mujoco.MjModel.from_xml_string(XML)
    mjx_model = property(lambda self: self._mjx_model)

    def __init__(self):
        super().__init__(ConfigDict({"ctrl_dt": 0.02, "sim_dt": 0.02, "episode_length": 6, "action_repeat": 2}))
        self._mjx_model = mjx.put_model(self.mj_model, impl="jax")

    def at(self, count):
        return {"state": count[None], "privileged_state": self.mjx_model.body_mass[1:]}

    def reset(self, rng):
        zero = jnp.zeros(())
        return State(zero, self.at(zero), zero, zero, {"reward/mass": zero}, {"rng": rng})

    def step(self, state, action):
        state.metrics["reward/mass"] = mass = self.mjx_model.body_mass[1]
        return state.replace(
            data=state.data + 1, obs=self.at(state.data + 1), reward=mass, done=1.0 * (action[0] > 0.9)
        )


def vary_mass(model, rng):
    masses = jax.vmap(lambda key: model.body_mass * jax.random.uniform(key, minval=3, maxval=4))(rng)
    axes = jax.tree.map(lambda _: None, model).tree_replace({"body_mass": 0})
    return model.tree_replace({"body_mass": masses}), axes


def episode(env, seed, action=0.0):
    state, first = env.reset(key := np.uint32([0, seed]))
    outcomes = [env.step(key, state, np.float32([action]), 0)]
    while not (outcomes[-1].terminated or outcomes[-1].truncated):
        outcomes.append(env.step(key, outcomes[-1].state, np.float32([action]), len(outcomes)))
    return first, outcomes


def test_the_config_gives_the_length_and_the_repeat_and_the_final_observation_is_kept():
    env = make_envs(Robot, 1)
    _, outcomes = episode(env, 0)
    assert [(x.observation["state"], x.reward, x.truncated) for x in outcomes] == [(2, 4, 0), (4, 4, 0), (6, 4, 1)]
    (fallen,) = episode(env, 0, action=1)[1]
    assert (fallen.terminated, fallen.truncated, fallen.observation["state"]) == (True, False, 2)
    assert len(episode(make_envs(Robot, 1, time_limit=5), 0)[1]) == 5


def test_a_randomiser_gives_each_episode_its_own_model_from_the_first_observation_on():
    robot = Robot()
    env, masses = make_envs(with_randomization(lambda: robot, Randomizer.from_setting(vary_mass)), 1), set()
    for seed in range(3):
        first, outcomes = episode(env, seed)
        masses.add(mass := first["privileged_state"].item())
        assert [x.reward for x in outcomes] == [pytest.approx(2 * mass)] * 3
    assert len(masses) == 3
    assert 6 <= min(masses) < max(masses) <= 8
    assert robot.mjx_model.body_mass[1] == 2


def test_training_is_randomised_and_evaluation_is_not():
    train(small_config("ppo", {"env": "", "total_steps": 100, "domain_randomization": vary_mass}), "run", Robot)
    (row,) = rows("run")
    assert 12 < row["train/return"] / row["train/length"] < 16
    assert row["eval/return"] == evaluate("run", env_fn=Robot)["return_mean"] == 12


def test_a_pure_environment_gets_the_keywords_that_are_drawn():
    def step(key, state, action, wind=0.0):
        return state + 1, state[None], wind, False, False

    spaces = {"observation_space": gymnasium.spaces.Box(0, 9), "action_space": gymnasium.spaces.Box(-1, 1)}
    pure = PureEnv(reset=lambda key, wind=0.0: (0.0, jnp.float32([wind])), step=step, time_limit=2, **spaces)
    draw = Randomizer.from_setting(lambda key: {"wind": jax.random.uniform(key)})
    played = [episode(make_envs(with_randomization(lambda: pure, draw), 1), seed) for seed in (0, 1)]
    assert played[0][0] != played[1][0]
    assert all([x.reward for x in outcomes] == [first] * 2 for first, outcomes in played)


def test_in_gymnax_they_are_fields_of_its_parameters():
    draw = Randomizer.from_setting(lambda key: {"max_torque": jnp.float32(0), "g": jnp.float32(0)})
    env = make_envs(with_randomization(factory_for_id("Pendulum-v1", "gymnax", {}), draw), 1)
    state, first = env.reset(key := np.uint32([0, 1]))
    assert env.step(key, state, np.float32([1]), 0).observation[2] == first[2]


@jax.numpy_rank_promotion("allow")
def test_a_task_of_the_control_suite_is_made_by_name():
    env = make_envs(factory_for_id("CartpoleBalance", "playground", {"episode_length": 7}), 1)
    assert (env.time_limit, env.spaces.observation.shape, env.resets_cheaply) == (7, (5,), False)
    assert "reward/upright" in env.info_names


@pytest.mark.parametrize(
    ("settings", "env_fn", "message"),
    [
        ({"env": "CartPoleBalance"}, None, "did you mean 'CartpoleBalance'"),
        ({"env": "CartpoleBalance", "env_kwargs.lenght": 1}, None, "cannot make CartpoleBalance"),
        ({"env": "CartpoleBalance", "domain_randomization": True}, None, "no randomiser for CartpoleBalance"),
        ({"domain_randomization": True}, Robot, "needs env_backend=playground"),
        ({"domain_randomization": lambda key: key}, Robot, "domain_randomization failed"),
        ({"env_backend": "gymnasium", "domain_randomization": vary_mass}, None, "needs a compiled environment"),
        ({}, lambda: wrapper.wrap_for_brax_training(Robot()), "without wrap_for_brax_training"),
    ],
)
def test_bad_input_is_named(settings, env_fn, message):
    with pytest.raises(InputError, match=message):
        train(small_config("ppo", {"env_backend": "playground"} | settings), "run", env_fn)
