"""The CNN, and every algorithm on images."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

from pathrl import load_config, load_policy, train
from pathrl.envs.spaces.base import read_spaces
from pathrl.trainers.policies.cnn import choose_images, convolutions, convolve
from pathrl.trainers.ppo import PpoConfig


class Lamp(gymnasium.Env):
    """Two stacked frames, each lit on one side. The side of the newer one is the action that pays."""

    observation_space, action_space = spaces.Box(0, 255, (2, 36, 37), np.uint8), spaces.Discrete(2)

    @staticmethod
    def frame(side):
        return np.broadcast_to(255 * np.uint8((np.arange(37) > 18) == side), (36, 37))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = 0
        return self.step(0)[0], {}

    def step(self, action):
        before, self.side = self.side, self.np_random.integers(2)
        return np.stack([self.frame(before), self.frame(self.side)]), float(action == before), False, False, {}


@pytest.mark.parametrize(("size", "stride"), [(8, 4), (4, 2), (3, 1)])
def test_the_matrix_product_is_xlas_convolution(size, stride):
    generator = np.random.default_rng(0)
    images, kernel, bias = (generator.random(shape, np.float32) for shape in [(2, 15, 18, 3), (size, size, 3, 5), 5])
    expected = jax.lax.conv_general_dilated(
        images, kernel, (stride, stride), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    assert_allclose(convolve({"kernel": kernel, "bias": bias}, images), np.asarray(expected) + bias, 1e-5)


@pytest.mark.parametrize("count", [2, 96], ids=["whole", "in pieces"])
def test_the_gradient_is_that_of_xlas_convolution(count):
    generator, layouts = np.random.default_rng(0), ("NHWC", "HWIO", "NHWC")
    shapes = [(8, 8, 1, 3), (4, 4, 3, 2), (3, 3, 2, 2)]
    layers = [{"kernel": generator.random(x, np.float32) - 0.3, "bias": np.ones(x[-1], np.float32)} for x in shapes]
    images = generator.random((count, 41, 47, 1), np.float32)

    def expected(layers, values):
        for layer, stride in zip(layers, (4, 2, 1), strict=True):
            values = jax.lax.conv_general_dilated(values, layer["kernel"], [stride] * 2, "VALID", None, None, layouts)
            values = jax.nn.relu(values + layer["bias"][None, None, None])
        return values

    def gradient(network):
        return jax.tree.leaves(jax.jit(jax.grad(lambda layers: (network(layers, images) ** 2).mean()))(layers))

    for ours, theirs in zip(gradient(convolutions), gradient(expected), strict=True):
        assert theirs.any()
        assert_allclose(ours, theirs, 1e-3)


@pytest.mark.parametrize("shape", [(4, 84, 84), (84, 84, 4)])
def test_the_nature_network_takes_channels_on_either_side(shape):
    policy = PpoConfig().build(read_spaces(spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(6))).policy
    assert policy.kernel_shapes() == [(8, 8, 4, 32), (4, 4, 32, 64), (3, 3, 64, 64), (3136, 512), (512, 6)]
    inputs = policy.inputs(None, np.full((1, *shape), 51, np.uint8))
    assert (inputs.shape, inputs.dtype, inputs.max()) == ((1, 84, 84, 4), np.float32, np.float32(0.2))


@pytest.mark.parametrize(
    ("shape", "dtype", "force_mlp", "expected"),
    [
        ((36, 36, 1), np.uint8, False, "cnn"),
        ((36, 36, 1), np.uint8, True, "scaled"),
        ((35, 36, 1), np.uint8, False, "scaled"),
        ((36, 36, 1), np.float32, False, "raw"),
        ((48, 48), np.uint8, False, "cnn"),
        ((4, 48, 48, 3), np.uint8, False, "cnn"),
        ((4, 128), np.uint8, False, "raw"),
    ],
)
def test_what_counts_as_an_image(shape, dtype, force_mlp, expected):
    space = read_spaces(spaces.Box(0, 255, shape, dtype), spaces.Discrete(2)).observation
    assert choose_images(space, force_mlp) == expected


@pytest.mark.parametrize(("shape", "channels"), [((48, 48), 1), ((4, 48, 48, 3), 12)])
def test_grey_images_and_stacks_of_coloured_ones_train_and_the_run_says_so(shape, channels, capsys):
    def make():
        space = spaces.Box(0, 255, shape, np.uint8)
        return gymnasium.wrappers.TransformObservation(Lamp(), lambda seen: np.resize(seen, shape), space)

    settings = {"num_envs": 1, "total_steps": 8, "max_episode_steps": 4, "eval_episodes": 1}
    settings["agent"] = {"rollout_steps": 8, "batch_size": 8, "epochs": 1}
    policy = train(load_config("ppo", settings), env_fn=make).policy
    assert policy.params["network"][0]["kernel"].shape == (8, 8, channels, 32)
    assert f"observation {list(shape)}: CNN" in capsys.readouterr().err.splitlines()[0]


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("dqn", {"frame_stack": 2, "buffer_size": 100, "warmup_steps": 32, "target_period": 20}),
        ("ppo", {"rollout_steps": 64, "epochs": 3, "share_network": True}),
        ("awr", {"collect_steps": 64, "buffer_size": 200, "critic_steps": 12, "unified_loss": True}),
    ],
)
def test_every_algorithm_learns_from_pixels(algorithm, settings):
    agent = settings | {"gamma": 0, "batch_size": 16, "learning_rate": 5e-4, "optimizer": "adam"}
    agent |= {"critic_learning_rate": 5e-4} if algorithm == "awr" else {}
    run = {"num_envs": 1, "total_steps": 384, "max_episode_steps": 8, "eval_episodes": 3}
    result = train(load_config(algorithm, run | {"agent": agent}), env_fn=Lamp)
    assert result.summary["eval_return"] == 8
    assert load_policy(result.workdir).params["network"][0]["kernel"].shape == (8, 8, 2, 32)
