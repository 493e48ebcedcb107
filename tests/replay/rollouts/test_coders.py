import json
import struct
import subprocess
import sys

import numpy as np
import pytest

from pathrl.replay.rollouts import AdvancedStepCoder, DiscreteStepCoder, NumpyCoder, PathCoder, Step, StepCoder
from pathrl.utils.errors import InputError
from pathrl.utils.trees import tree_equal

PAIR = np.array([1, 2], np.uint8)
NESTED = {"frame": np.ones((2, 3), np.uint8), "a.b": (np.float32(0.5), np.array([True, False])), 3: np.zeros(0)}


def test_the_layouts():
    assert NumpyCoder(2, "u1").encode(np.array([[1, 2, 3], [4, 5, 6]]).T) == b"\0\0\0\3\0\0\0\2\1\4\2\5\3\6"
    expected = struct.pack(">id?I", -2, 0.1, True, 2) + b"\1\2"
    for coder in (StepCoder(NumpyCoder(1, np.uint8)), DiscreteStepCoder(2, np.uint8)):
        assert {coder.encode(Step(PAIR, action, 0.1, True)) for action in (-2, -2.0, np.array([-2]))} == {expected}


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 1, 3)])
@pytest.mark.parametrize("dtype", [float, bool, ">i2", np.float16, complex])
def test_arrays_come_back_exactly_and_writable(shape, dtype):
    coder, array = NumpyCoder(len(shape), dtype), np.random.default_rng(0).normal(size=shape).astype(dtype)
    decoded = coder.decode(coder.encode(array))
    assert (decoded.dtype, decoded.shape, decoded.flags.writeable) == (array.dtype, shape, True)
    assert np.array_equal(decoded, array)


@pytest.mark.parametrize(
    ("coder", "observation", "action"),
    [
        (StepCoder(NumpyCoder(1, np.uint8)), PAIR, 3),
        (DiscreteStepCoder((2,), np.uint8), PAIR, 3),
        (AdvancedStepCoder((2,), np.uint8, (1, 2), np.float32), PAIR, np.array([[0.5, -1]])),
        (PathCoder.like(NESTED, (0, PAIR)), NESTED, (7, PAIR)),
    ],
)
def test_steps_come_back_and_other_bytes_are_refused(coder, observation, action):
    for done, truncated in [(False, False), (True, False), (True, True)]:
        data = coder.encode(Step(observation, action, 0.1, done, truncated=truncated))
        step = coder.decode(data)
        assert tree_equal((step.observation, step.action), (observation, action))
        assert (step.reward, step.done, step.truncated) == (0.1, done, truncated)
    for damaged in (data + b"\0", b"\xff" * len(data), *(data[:cut] for cut in range(len(data)))):
        with pytest.raises(InputError, match="cannot decode"):
            coder.decode(damaged)


def layout_with(array):
    layout = json.loads(PathCoder.like(PAIR, 0).layout)
    layout["arrays"]["tree.action"] = array
    return json.dumps(layout)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NumpyCoder(1, object), "no fixed bytes"),
        (lambda: NumpyCoder(1, "floot"), "floot"),
        (lambda: NumpyCoder(2, float).encode(PAIR), "with 2 axes"),
        (lambda: NumpyCoder(1, float).encode({"x": 1}), "PathCoder"),
        (lambda: NumpyCoder(2, float).decode(b"\xff" * 16), "4294967295"),
        (lambda: DiscreteStepCoder(3, float).encode(Step(PAIR, 0, 0, False)), r"shape \(3,\)"),
        (lambda: DiscreteStepCoder(2, float).encode(Step(PAIR, 0.5, 0, False)), "action=0.5"),
        (lambda: DiscreteStepCoder(2, float).encode(Step(PAIR, 2**31, 0, False)), "action=2147483648"),
        (lambda: DiscreteStepCoder(2, float).encode(Step(PAIR, PAIR, 0, False)), "AdvancedStepCoder"),
        (lambda: DiscreteStepCoder(2, float).encode(Step(PAIR, 0, None, False)), "reward None"),
        (lambda: PathCoder.like("text", 0), "example"),
        (lambda: PathCoder.like(PAIR, 0).encode(Step([1, 300], 0, 0, False)), "uint8 cannot hold"),
        (lambda: PathCoder.like(PAIR, 0).encode(Step(PAIR, 0.5, 0, False)), "action has values"),
        (lambda: PathCoder.like(PAIR, 0).encode(Step([1], 0, 0, False)), r"needs uint8\[2\]"),
        (lambda: PathCoder.like(NESTED, 0).encode(Step({"frame": PAIR}, 0, 0, False)), "not nested like"),
        (lambda: PathCoder("[]"), "layout"),
        (lambda: PathCoder(layout_with(["O", []])), "layout"),
        (lambda: PathCoder(layout_with(["<f8", [-1]])), "layout"),
        (lambda: PathCoder(layout_with(["<f8", [2**40]])), "more than Redis holds"),
    ],
)
def test_bad_input_is_one_line(call, message):
    with pytest.raises(InputError, match=message) as caught:
        call()
    assert "\n" not in str(caught.value)


def test_the_order_of_keys_is_no_part_of_a_layout():
    coder, other = PathCoder.like(NESTED, 0), PathCoder.like(dict(reversed(NESTED.items())), 0)
    assert coder == other == PathCoder(coder.layout) != PathCoder.like(NESTED, 0.0)
    assert tree_equal(other.decode(coder.encode(Step(NESTED, 0, 0, False))).observation, NESTED)


def test_the_package_needs_no_jax_and_only_a_db_needs_redis():
    program = """
import sys
sys.modules["redis"] = sys.modules["jax"] = None
from pathrl.replay.rollouts import BufferedRolloutDataset, Db, redact
BufferedRolloutDataset(0.9).append(0, 0, 1, True)
Db.from_url(redact("unix:///no/such/socket"))
"""
    assert (
        "needs the 'redis' extra"
        in subprocess.run([sys.executable, "-c", program], capture_output=True).stderr.decode()
    )
