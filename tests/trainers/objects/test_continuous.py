import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

from pathrl import InputError, load_policy
from pathrl.envs import DummyVecEnv
from pathrl.trainers import SAC, TD3
from pathrl.utils.schedules import LinearScheduler
from support.envs import Counter, Cue
from support.units import Sign

SMALL = {"mlp_units": [16], "critic_units": [32], "batch_size": 32, "warmup_steps": 150, "gamma": 0.5, "seed": 0}
SMALL |= {"learning_rate": 0.01, "multi_step": 1, "n_steps": 4, "n_gradsteps": 3, "buffer_size": 500}
both = pytest.mark.parametrize("kind", [SAC, TD3])


def with_box(env, choose=lambda action: 0):
    return gymnasium.wrappers.TransformAction(env, choose, spaces.Box(-3, 5))


@both
def test_it_learns_and_is_saved_and_loaded(kind):
    model = kind(Cue(True), **SMALL | {"learning_rate": LinearScheduler(0.01, 0, 1600)}).learn(1600, progress=False)
    assert (model.num_timesteps, model.num_gradsteps) == (1600, 3 * 363)
    assert_allclose(found := model.predict([[0], [1]]), [[12], [18]], atol=0.7)
    model.save("model", buffer=True)
    loaded = kind.load("model")
    assert np.array_equal(loaded.predict([[0], [1]]), found)
    assert np.array_equal(load_policy("model")([[0], [1]]), found)
    assert loaded.train(3) == model.train(3) | {"train/learning_rate": 0}
    with pytest.raises(RuntimeError, match=f"holds a {kind.__name__}"):
        (TD3 if kind is SAC else SAC).load("model")


@both
def test_a_far_offset_is_learned_and_survives_a_save(kind):
    units = {"scale": 0.01, "offset": 1e9, "dtype": "float64", "reward": 1e-6}
    kind(with_box(Sign(**units), lambda action: action[0] > 1), **SMALL).learn(1600, progress=False).save("model")
    low, high = kind.load("model").predict([Sign(**units).show(number) for number in (-0.6, 0.6)])
    assert low < 1 < high


def test_an_open_episode_is_cut_where_learning_or_a_file_interrupts_it():
    def envs(count=2):
        return DummyVecEnv([lambda: with_box(Counter(99))] * count)

    SAC(envs(), **SMALL).learn(8, progress=False).learn(16, progress=False).save("model", buffer=True)
    model = SAC.load("model", envs()).learn(8, progress=False)
    assert [(path.observations[-1, 0], path.terminated) for path in model.buffer.paths()] == [
        (4, False),
        (8, False),
    ] * 2
    model.set_env(envs(3))
    with pytest.warns(UserWarning, match="for 2 environments"):
        assert len(model.learn(12, progress=False).buffer) == 12


def test_hindsight_and_priorities_and_a_changed_attribute():
    model = TD3("gymnasium_robotics:PointMaze_UMaze-v3", **SMALL, hindsight=True, prioritized=True)
    model.learn(200, progress=False).save("model", buffer=True)
    assert "achieved" in model.buffer.data
    model = TD3.load("model", "gymnasium_robotics:PointMaze_UMaze-v3")
    model.n_gradsteps, model.batch_size, before = 1, 8, model.num_gradsteps
    assert (model.learn(20, progress=False).num_gradsteps - before, len(model.buffer)) == (5, 220)


@both
def test_bad_input_names_the_keyword(kind):
    with pytest.raises(RuntimeError, match="need Box actions"):
        kind("CartPole-v1")
    with pytest.raises(InputError, match=r"critic_units=\[0\]"):
        kind(None, critic_units=[0])
    with pytest.raises(RuntimeError, match="buffer is empty"):
        kind(Cue(True), **SMALL).train(1)
