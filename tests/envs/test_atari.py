import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from pathrl import InputError, load_config
from pathrl.envs.make import adopt, factory_for_id, is_preprocessed_game, make_envs
from pathrl.experiments.run.environments import ConfiguredEnvs
from pathrl.utils.io.files import Format
from pathrl.utils.io.tree_files import load_tree, save_tree


def configured(env, **settings):
    return ConfiguredEnvs(load_config("ppo", {"env": env, "num_envs": 1, "eval_episodes": 1, **settings}))


def test_a_game_is_gymnasiums_standard_pipeline_with_a_limit_in_steps():
    envs = configured("ALE/Pong-v5", max_episode_steps=40).for_evaluation()
    reference = FrameStackObservation(AtariPreprocessing(gymnasium.make("ALE/Pong-v5", frameskip=1)), 4)
    envs.reset([3])
    assert (envs.observations.shape, envs.observations.dtype, envs.time_limit) == ((1, 4, 84, 84), np.uint8, 40)
    assert np.array_equal(envs.observations[0], reference.reset(seed=3)[0])
    for step, action in enumerate(np.random.default_rng(0).integers(6, size=(40, 1)), start=1):
        before, ends = envs.observations[0].copy(), envs.step(action).ends
        after = ends[0].final_observation if ends else envs.observations[0]
        assert [end.terminated for end in ends] == [False] * (step == 40)
        assert np.array_equal(after, reference.step(action[0])[0])
        assert np.array_equal(after[:3], before[1:])


@pytest.mark.parametrize(
    ("name", "kwargs", "shape", "frames", "limit"),
    [
        ("PongNoFrameskip-v4", {}, (4, 84, 84), 4, 27_000),
        ("Pong-v4", {"frame_skip": 2, "frame_stack": 3, "screen_size": 42}, (3, 42, 42), 2, 54_000),
        ("PongNoFrameskip-v4", {"obs_type": "ram"}, (128,), 4, 27_000),
        ("PongNoFrameskip-v4", {"preprocess": False}, (210, 160, 3), 1, 108_000),
    ],
)
def test_env_kwargs_shape_the_preprocessing(name, kwargs, shape, frames, limit):
    env = configured(name, env_kwargs={**kwargs, "render_mode": "rgb_array"}).evaluation_factory()
    start = env.reset()[1]["episode_frame_number"]
    observation, *_, info = env.step(0)
    assert (observation.shape, info["episode_frame_number"] - start) == (shape, frames)
    assert (make_envs(lambda: env, 1).time_limit, env.metadata["render_fps"]) == (limit, 60 // frames)
    assert env.render().shape == (210, 160, 3)


@pytest.mark.parametrize("backend", ["gymnasium", "envpool"])
def test_training_sees_signs_and_evaluation_the_score(backend):
    environments = configured("ALE/MsPacman-v5", env_backend=backend, max_episode_steps=100)
    played = []
    for envs in (environments.for_training(), environments.for_evaluation()):
        envs.reset([0])
        played.append([envs.step(np.array([3])) for _ in range(100)])
    clipped, real = ([step.rewards[0] for step in steps] for steps in played)
    assert max(real) == 10
    assert clipped == np.sign(real).tolist()
    assert played[0][-1].ends[0].info["score"] == sum(real)


def test_sticky_actions_resume_exactly_in_a_later_episode():
    environments = configured("ALE/MsPacman-v5", max_episode_steps=120)
    first, second = environments.for_training(), environments.for_training()
    actions, file_format = np.random.default_rng(0).integers(9, size=(370, 1)), Format("test", 1)
    first.reset([1])
    for action in actions[:220]:
        first.step(action)
    save_tree("saved", first.snapshot(), file_format)
    assert second.restore(load_tree("saved", file_format), [9]) == []
    for action in actions[220:]:
        ours, theirs = first.step(action), second.step(action)
        assert [end.info for end in ours.ends] == [end.info for end in theirs.ends]
        assert np.array_equal(first.observations, second.observations)

    snapshots = first.snapshot()
    snapshots[0]["start"]["emulator"] = snapshots[0]["start"]["emulator"][:100]
    assert second.restore(snapshots, [9]) == [0]


def test_a_worker_plays_without_a_banner(capfd):
    envs = configured("ALE/Pong-v5", env_workers=1).for_training()
    envs.reset([0])
    envs.close()
    assert (envs.time_limit, envs.observations.any(), capfd.readouterr().err) == (27_000, True, "")


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("Pong-v5", {}, "did you mean 'ALE/Pong-v5'"),
        ("ALE/Pong-v5", {"frame_stack": 0}, "env_kwargs.frame_stack=0 is not allowed"),
        ("ALE/Pong-v5", {"frameskip": 2}, "use env_kwargs.frame_skip"),
        ("ALE/Pong-v5", {"obs_type": "rgb"}, "obs_type='rgb' cannot be preprocessed"),
        ("ALE/Pong-v5", {"max_episode_steps": "long"}, "max_episode_steps='long' is not allowed"),
        ("ALE/Pong-v5", {"obs_type": "ram", "screen_size": 64}, "screen_size=64 does not go with obs_type='ram'"),
        ("ALE/Pong-v5", {"preprocess": False, "noop_max": 5}, "noop_max=5 does not go with preprocess=false"),
        ("ALE/Pong-v5", {"colour": True}, "unexpected keyword argument 'colour'"),
    ],
)
def test_bad_input(name, kwargs, message):
    with pytest.raises(InputError, match=message):
        factory_for_id(name, "gymnasium", kwargs)()


@pytest.mark.parametrize("module", ["ale_py", "cv2"])
def test_a_missing_extra_is_named(monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    if module == "ale_py":
        monkeypatch.delitem(gymnasium.registry, "ALE/Tennis-v5", raising=False)
    with pytest.raises(InputError, match="ALE/Tennis-v5 needs the 'atari' extra"):
        factory_for_id("ALE/Tennis-v5", "gymnasium", {})()


def idle_length(envs, most):
    """The steps of an episode in which nothing is pressed; None if it has more than `most`."""
    return next((step for step in range(1, most + 1) if envs.step(np.array([0])).ends), None)


@pytest.mark.parametrize(
    ("backend", "kwargs"),
    [("gymnasium", {}), ("gymnasium", {"obs_type": "ram"}), ("envpool", {}), ("envpool", {"episodic_life": True})],
)
def test_a_policy_that_never_fires_ends_a_game_of_breakout(backend, kwargs):
    environments = configured("ALE/Breakout-v5", env_backend=backend, env_kwargs=kwargs)
    for envs in (environments.for_training(), environments.for_evaluation()):
        envs.reset([0])
        assert all(idle_length(envs, 300) for _ in range(2))


@pytest.mark.parametrize("backend", ["gymnasium", "envpool"])
def test_without_fire_breakout_waits(backend):
    envs = configured("ALE/Breakout-v5", env_backend=backend, env_kwargs={"fire": False}).for_evaluation()
    envs.reset([0])
    assert idle_length(envs, 300) is None


@pytest.mark.parametrize(("backend", "name"), [("gymnasium", "ALE/Breakout-v5"), ("envpool", "Breakout-v5")])
def test_resuming_is_exact_while_fire_is_due(backend, name):
    environments = configured(name, env_backend=backend)
    first, second = environments.for_training(), environments.for_training()
    first.reset([0])
    idle_length(first, 300)
    assert idle_length(first, 25) is None  # the first life of the second game has just been lost
    assert second.restore(first.snapshot(), [9]) == []
    assert idle_length(first, 300) == idle_length(second, 300)
    assert np.array_equal(first.observations, second.observations)


@pytest.mark.parametrize(
    ("name", "backend", "kwargs", "takes"),
    [
        ("ALE/Pong-v5", "gymnasium", {}, True),
        ("ale_py:BreakoutNoFrameskip-v4", "gymnasium", {"obs_type": "ram"}, True),
        ("ALE/Breakout-v5", "envpool", {}, True),
        ("Breakout-v5", "envpool", {}, True),
        ("ALE/Pong-v5", "gymnasium", {"preprocess": False}, False),
        ("CartPole-v1", "gymnasium", {}, False),
        ("CartPole-v1", "envpool", {}, False),
        ("Breakout-MinAtar", "gymnax", {}, False),
        ("absent_module:X-v0", "gymnasium", {}, False),
        ("", "gymnasium", {}, False),
    ],
)
def test_which_environments_take_the_fire_setting(name, backend, kwargs, takes):
    assert is_preprocessed_game(name, backend, kwargs) == takes


def test_ale_pys_vector_environment_in_same_step_mode():
    from ale_py.vector_env import AtariVectorEnv

    same, following = (adopt(AtariVectorEnv("breakout", 2, autoreset_mode=mode)) for mode in ("SameStep", "NextStep"))
    same.reset([0])
    following.reset([0])
    actions = np.array([0, 1])  # only the second serves, and so loses
    while not (ends := same.step(actions).ends):
        following.step(actions)
    (end,), (expected,) = ends, following.step(actions).ends
    assert (end.env, end.terminated, end.info, expected.info["lives"]) == (1, True, {}, 0)
    assert np.array_equal(end.final_observation, expected.final_observation)
    assert not np.array_equal(end.final_observation, same.observations[1])
