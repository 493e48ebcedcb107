import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces

from pathrl.envs.spaces import map_space, read_spaces
from pathrl.trainers import onnx_graph
from pathrl.trainers.convolutions import choose_images
from pathrl.trainers.features import Scaling
from pathrl.trainers.policy import Policy, PolicyParams
from pathrl.trainers.trained_policy import TrainedPolicy
from pathrl.utils.errors import InputError
from pathrl.utils.trees import tree_leaves, tree_stack, tree_take

VECTOR, PAIR = spaces.Box(-5, 5, (3,)), spaces.Box(-1, 1, (2,))
NESTED = spaces.Dict(
    {
        "a": spaces.Dict({"b": spaces.MultiBinary(2), "none": spaces.Box(0, 1, (0,))}),
        "a.b": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(0, 9, (2, 2), np.uint8)]),
    }
)
OBSERVATIONS = {
    "float64 matrix": spaces.Box(-3, 3, (2, 3), np.float64),
    "scalar": spaces.Box(-3, 3, ()),
    "float16": spaces.Box(-3, 3, (2,), np.float16),
    "bool": spaces.Box(0, 1, (4,), bool),
    "discrete": spaces.Discrete(5, start=7),
    "choices": spaces.MultiDiscrete([[2, 3], [4, 1]], np.int8, start=[[-1, 0], [5, 2]]),
    "nested": NESTED,
    "small image": spaces.Box(0, 255, (5, 4, 3), np.uint8),
    "channels last": spaces.Box(0, 255, (47, 54, 3), np.uint8),
    "channels first": spaces.Box(0, 255, (2, 53, 45), np.uint8),
}
ACTIONS = {
    "discrete": spaces.Discrete(4, start=-2),
    "float64": spaces.Box(np.array([10.0, -0.25]), np.array([20.0, 0.5]), dtype=np.float64),
    "half bounded": spaces.Box(np.float32([0, -np.inf, -np.inf, 3]), np.float32([np.inf, 0.1, np.inf, 3])),
    "matrix": spaces.Box(-0.5, 2, (2, 3)),
    "scalar": spaces.Box(-2, 2, ()),
    "float16": spaces.Box(-2, 2, (2,), np.float16),
    "uint8": spaces.Box(0, 9, (3,), np.uint8),
    "int64": spaces.Box(-4, 3, (3,), np.int64),
    "bool": spaces.Box(0, 1, (3,), bool),
}


def random_policy(observation, action, normalised=True, force_mlp=False, **settings):
    generator, read = np.random.default_rng(0), read_spaces(observation, action)
    defaults = {"hidden_sizes": (16, 8), "activation": "tanh", "output_scale": None, "observation_clip": 1.5}
    policy = Policy(read, images=choose_images(read.observation, force_mlp), **defaults | settings)

    def normal(*shape):
        return generator.standard_normal(shape, np.float32)

    layers = [
        {"kernel": normal(*shape) * np.float32(2 / np.prod(shape[:-1])) ** 0.5, "bias": normal(shape[-1]) / 10}
        for shape in policy.kernel_shapes()
    ]
    features = len(policy.ranges.centre)
    scaling = Scaling(normal(1, features), np.exp(normal(1, features))) if normalised else None
    return TrainedPolicy(policy, PolicyParams(layers, normal(policy.distribution.size), scaling, np.float32(0.5)))


def assert_same_actions(policy, space):
    model = onnx_graph.onnx_model(policy, "1", {})
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    space.seed(0)
    drawn = tree_stack([space.sample() for _ in range(32)])
    observations = map_space(lambda leaf, x: x.astype(leaf.dtype), policy.spaces.observation, drawn)
    assert len(np.unique(policy(observations), axis=0)) > 1
    for batch in (observations, tree_take(observations, slice(1))):
        feed = {port.name: x for port, x in zip(session.get_inputs(), tree_leaves(batch), strict=True)}
        (actions,), expected = session.run(["action"], feed), policy(batch)
        tolerance = 2e-3 if expected.dtype == np.float16 else 2e-5
        np.testing.assert_allclose(actions, expected, rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize("space", OBSERVATIONS.values(), ids=list(OBSERVATIONS))
def test_every_kind_of_observation(space):
    assert_same_actions(random_policy(space, spaces.Box(-np.inf, np.inf, (2,))), space)


@pytest.mark.parametrize("rescale", [True, False])
@pytest.mark.parametrize("space", ACTIONS.values(), ids=list(ACTIONS))
def test_every_kind_of_action(space, rescale):
    assert_same_actions(random_policy(VECTOR, space, rescale_actions=rescale), VECTOR)


@pytest.mark.parametrize(
    ("observation", "action", "settings"),
    [
        (VECTOR, PAIR, {"activation": "relu", "observation_clip": None}),
        (VECTOR, PAIR, {"normalised": False, "hidden_sizes": ()}),
        (VECTOR, spaces.Discrete(3), {"greedy": True}),
        (OBSERVATIONS["channels first"], PAIR, {"force_mlp": True}),
    ],
)
def test_other_networks(observation, action, settings):
    assert_same_actions(random_policy(observation, action, **settings), observation)


def test_each_array_of_a_nested_observation_has_a_name_of_its_own():
    inputs = onnx_graph.onnx_model(random_policy(NESTED, PAIR), "1", {}).graph.input
    names = ["observation.a.b", "observation.a.none", "observation.a%2Eb.0", "observation.a%2Eb.1"]
    assert [port.name for port in inputs] == names


def test_a_network_too_large_for_one_file_is_refused(monkeypatch):
    monkeypatch.setattr(onnx_graph, "_MOST_BYTES", 100)
    with pytest.raises(InputError, match="smaller hidden_sizes"):
        onnx_graph.onnx_model(random_policy(VECTOR, PAIR), "1", {})
