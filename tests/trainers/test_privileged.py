"""Observations with a key that only the critic may see."""

import shutil

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

from pathrl import InputError, PureEnv, evaluate, export, load_config, load_policy, train
from pathrl.envs.spaces.base import read_spaces
from pathrl.replay.batch import example_step
from pathrl.replay.storage.arrays import allocate
from pathrl.trainers import PPO
from pathrl.trainers.algorithm import Progress, as_arrays
from pathrl.trainers.policies.trained_policy import TrainedPolicy
from pathrl.trainers.ppo import PpoConfig
from support import FIXTURES
from support.runs import learner_bits, rows, small_config

NUMBER = spaces.Box(-np.inf, np.inf, (1,))
SPACES = {
    "observation_space": spaces.Dict({"state": NUMBER, "privileged_state": NUMBER}),
    "action_space": spaces.Box(-1, 1, (1,)),
}


def shown(xp, side, noise):
    return {"state": xp.float32([noise]), "privileged_state": xp.float32([500 + 100 * side])}


def paid(side, action):
    """The side decides most of it. Guessing the side pays 1, and missing it -1."""
    return 10.0 * side + side * action[0]


class Secret(gymnasium.Env):
    observation_space, action_space = SPACES.values()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.choice([-1, 1])
        return shown(np, self.side, self.np_random.normal()), {}

    def step(self, action):
        return shown(np, 0, 0), paid(self.side, action), True, False, {"right": self.side * action[0] > 0}


def secret():
    def reset(key):
        side, noise = jax.random.normal(key, (2,))
        return jnp.sign(side), shown(jnp, jnp.sign(side), noise)

    def step(key, side, action):
        return side, shown(jnp, 0, 0), paid(side, action), True, False, {"right": side * action[0] > 0}

    return PureEnv(reset=reset, step=step, time_limit=1, **SPACES)


LEARNS = {"env": "", "total_steps": 3000, "eval_every": 0, "eval_episodes": 400, "agent.learning_rate": 0.01}
LEARNS["agent.gamma"] = 0


@pytest.mark.parametrize(("algorithm", "env_fn"), [("ppo", Secret), ("ppo", secret), ("awr", Secret)])
def test_the_actor_scores_chance_while_the_critic_explains_the_returns(algorithm, env_fn, capsys):
    own = {"agent.critic_steps": 50} if algorithm == "awr" else {}
    train(small_config(algorithm, LEARNS | own), "run", env_fn)
    assert "the actor does not see privileged_state" in capsys.readouterr().err
    assert rows("run")[-1]["eval/info/right"] == pytest.approx(0.5, abs=0.1)
    assert rows("run")[-1]["train/explained_variance"] > 0.95


@pytest.mark.parametrize(("algorithm", "env_fn"), [("sac", Secret), ("td3", secret), ("iql", Secret)])
def test_so_do_twin_critics(algorithm, env_fn):
    train(small_config(algorithm, LEARNS | {"total_steps": 1200}), "run", env_fn)
    assert rows("run")[-1]["eval/info/right"] == pytest.approx(0.5, abs=0.1)
    assert rows("run")[-1]["loss/td"] < 0.05  # in units of a reward, so a blind critic's is near 1


def test_the_keys_can_be_chosen():
    swapped = {"agent.actor_keys": "privileged_state", "agent.critic_keys": "state"}
    train(small_config("ppo", LEARNS | swapped), "run", Secret)
    assert rows("run")[-1]["eval/info/right"] == 1
    assert rows("run")[-1]["train/explained_variance"] < 0.2


def test_a_saved_policy_needs_only_the_actors_keys_and_the_run_resumes_and_starts_another():
    settings = LEARNS | {"total_steps": 400, "eval_episodes": 2}
    train(small_config("ppo", settings), "whole", Secret)
    for steps in (200, 400):
        train(small_config("ppo", settings | {"total_steps": steps}), "run", Secret)
    assert learner_bits("run") == learner_bits("whole")

    policy, state = load_policy("run"), np.float32([[0.5]])
    assert policy({"state": state}) == policy({"state": state, "privileged_state": np.nan})
    session = onnxruntime.InferenceSession(export("run", "policy.onnx"))
    assert session.run(None, {"observation.state": state})[0] == pytest.approx(policy({"state": state}), rel=1e-4)
    deployed = lambda: gymnasium.wrappers.FilterObservation(Secret(), ["state"])  # noqa: E731
    assert evaluate("run", env_fn=deployed)["returns"] == evaluate("run", env_fn=Secret)["returns"]

    train(small_config("ppo", LEARNS | {"init_from": "run"}), "next", Secret)
    assert rows("next")[-1]["train/explained_variance"] > 0.95
    with pytest.raises(InputError, match=r"--config\.agent\.actor_keys=state"):
        train(small_config("ppo", settings | {"init_from": "run", "agent.actor_keys": ()}), "other", Secret)


def test_an_object_keeps_its_keys():
    for name, keys in {"blind": None, "seeing": ()}.items():
        PPO(Secret(), actor_keys=keys, n_steps=8, batch_size=8).learn(8, progress=False).save(name)
    PPO.load("blind").policy({"state": [0.0]})
    with pytest.raises(InputError, match="lacks the key 'privileged_state'"):
        PPO.load("seeing").policy({"state": [0.0]})


IMAGE, MASK = spaces.Box(0, 255, (36, 36, 1), np.uint8), spaces.MultiBinary(2)


@pytest.mark.parametrize(
    ("parts", "keys"),
    [
        ({"actor": NUMBER, "critic": NUMBER}, ("actor",)),
        ({"film": NUMBER, "critic": NUMBER}, None),
        ({"pixels": IMAGE, "privileged_state": NUMBER}, ("pixels",)),
        ({"observation": NUMBER, "privileged_state": IMAGE, "action_mask": MASK}, ("observation",)),
        ({"observation": SPACES["observation_space"], "action_mask": MASK}, ("state",)),
    ],
)
def test_the_conventions_hold_with_images_masks_and_a_memory(parts, keys):
    config, declared = PpoConfig(memory_size=2, batch_size=16), read_spaces(spaces.Dict(parts), spaces.Discrete(2))
    algorithm = config.build(declared)
    assert algorithm.policy.keys == keys
    state = jax.eval_shape(algorithm.init, as_arrays(config), np.zeros(2, np.uint32))
    batch = allocate(example_step(declared), 1, 16)
    after = jax.eval_shape(algorithm.update, as_arrays(config), state, batch, Progress(np.int32(16), np.float32(0)))
    assert jax.tree.map(np.shape, after.state) == jax.tree.map(np.shape, state)

    params = algorithm.policy_params(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), state))
    whole = jax.tree.map(np.ones_like, declared.blank_observations())
    mask = {"action_mask": whole.pop("action_mask") * [0, 1]} if "action_mask" in whole else {}
    bare = whole["observation"] if len(whole) == 1 else whole
    for given in (bare, {key: bare[key] for key in keys or bare}):
        assert TrainedPolicy(algorithm.policy, params)(given, **mask) == bool(mask)


@pytest.mark.parametrize(
    ("settings", "env_fn", "message"),
    [
        ({"agent.actor_keys": "stat"}, Secret, "did you mean 'state'"),
        ({"agent.critic_keys": "a b, c"}, Secret, "agent.critic_keys has 'a b'"),
        ({"agent.actor_keys": "state"}, None, "needs a Dict observation"),
        ({"agent.critic_keys": "privileged_state", "agent.share_network": True}, Secret, "no use with agent.share"),
    ],
)
def test_bad_keys_are_named(settings, env_fn, message):
    with pytest.raises(InputError, match=message):
        train(small_config("ppo", settings), "run", env_fn)


def test_an_earlier_run_goes_on_seeing_every_key():
    shutil.copytree(FIXTURES / "v3" / "ppo", "run")
    assert load_config("run/config.json").agent.actor_keys == ()


def test_envpools_robots_follow_the_convention():
    settings = {"env": "Go1JoystickFlatTerrain-v1", "env_backend": "envpool", "max_episode_steps": 5, "total_steps": 1}
    policy = train(small_config("ppo", settings), "run").policy
    assert policy({"state": np.zeros(48)}).shape == (12,)
