import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pathrl.replay.trajectory import Path
from pathrl.utils.padding import masked_mean, masked_standardize, pad_array_to_length, pad_paths, padding_length, unpad
from pathrl.utils.trees import tree_equal
from support.paths import random_path


@pytest.mark.parametrize(
    ("longest", "expected"),
    [(7, 7), (10, 10), (11, 20), (17, 20), (99, 100), (100, 100), (101, 200), (1000, 1000), (1500, 2000)],
)
def test_default_boundary_is_a_power_of_ten(longest, expected):
    assert padding_length([np.zeros(1), np.zeros(longest)]) == expected


def test_padding_agrees_with_its_mask():
    padded, mask = pad_array_to_length([[1, 2], [3, 4, 5]], 4)
    assert padded.tolist() == [[1, 2, 0, 0], [3, 4, 5, 0]]
    assert mask.tolist() == [[1, 1, 0, 0], [1, 1, 1, 0]]
    assert (padded.dtype.kind, mask.dtype) == ("i", np.float32)
    assert masked_mean(padded, mask) == 3.0


def test_front_padding_with_a_fill_value():
    padded, mask = pad_paths([[1, 2], [3, 4, 5]], back=False, fill_value=-1)
    assert padded.tolist() == [[-1, 1, 2], [3, 4, 5]]
    assert mask.tolist() == [[0, 1, 1], [1, 1, 1]]


@pytest.mark.parametrize(
    ("options", "width"), [({}, 5), ({"length": 9}, 9), ({"boundary": 3}, 6), ({"power_of_two": True}, 8)]
)
def test_ways_to_choose_the_length(options, width):
    assert pad_paths([np.ones(5), np.ones(2)], **options)[0].shape == (2, width)


@pytest.mark.parametrize("dtype", [np.uint8, np.bool_, np.int16, np.float16, np.float64, jnp.bfloat16])
def test_dtypes_are_kept(dtype):
    assert pad_paths([np.ones((2, 3), dtype), np.ones((1, 3), dtype), []])[0].dtype == dtype


def test_mixed_dtypes_widen():
    assert pad_paths([[1, 2], [0.5]])[0].tolist() == [[1, 2], [0.5, 0]]


@given(st.lists(st.integers(0, 9), min_size=1, max_size=5), st.booleans(), st.integers(1, 4))
def test_unpad_inverts_pad_paths(lengths, back, boundary):
    paths = [random_path(length, terminated=length % 2 == 0) for length in lengths]
    padded, mask = pad_paths(paths, boundary=boundary, back=back)
    assert padded.observations.shape[1] == mask.shape[1] + 1
    assert padded.terminated.shape == (len(paths),)
    assert all(map(tree_equal, unpad(padded, mask), paths))


def test_dicts_dataclasses_and_lists_of_steps():
    @dataclasses.dataclass(frozen=True)
    class Episode:
        steps: list

    padded, _ = pad_paths([Episode([{"x": 1}, {"x": 2}]), Episode([{"x": 3}])])
    assert padded.steps["x"].tolist() == [[1, 2], [3, 0]]


def test_jax_arrays_in_and_out_and_under_jit():
    paths = [jnp.array([1, 2]), jnp.array([3])]
    for function in (pad_paths, jax.jit(pad_paths)):
        padded, mask = function(paths)
        assert isinstance(padded, jax.Array)
        assert (padded.tolist(), mask.tolist()) == ([[1, 2], [3, 0]], [[1, 1], [1, 0]])


@pytest.mark.parametrize(("options", "traces"), [({"length": 200}, 1), ({"power_of_two": True}, 9)])
def test_paths_of_every_length_trace_few_times(options, traces):
    shapes = []
    total = jax.jit(lambda padded, mask: shapes.append(mask.shape) or (padded * mask).sum())
    assert [total(*pad_paths([np.ones(n)], **options)) for n in range(1, 201)] == list(range(1, 201))
    assert len(shapes) == traces


@pytest.mark.parametrize(
    ("paths", "options", "message"),
    [
        ([], {}, "no paths"),
        ([[1, 2, 3]], {"length": 2}, "path 0 has 3 steps"),
        ([[1]], {"length": 2, "boundary": 2}, "only one of"),
        ([[1]], {"boundary": 0}, "boundary must be"),
        ([1, 2], {}, "no time axis"),
        ([np.ones((2, 3)), np.ones((2, 1))], {}, r"path 1 .* \(2, 1\)"),
        ([{"a": [1]}, {"b": [1]}], {}, "nest them alike"),
        ([{"a": [1], "b": [1, 2, 3]}], {}, r"lengths \[1, 3\]"),
        ([np.ones(2, np.uint8)], {"fill_value": -1}, "does not fit uint8"),
        ([[1, 2]], {"fill_value": np.nan}, "does not fit int"),
    ],
)
def test_bad_input(paths, options, message):
    with pytest.raises(ValueError, match=message):
        pad_paths(paths, **options)


def test_unpad_refuses_a_mask_with_a_gap():
    with pytest.raises(ValueError, match="gap"):
        unpad(np.ones((1, 3)), [[1, 0, 1]])


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["numpy", "jit"])
def test_masked_statistics_ignore_what_padding_holds(wrap):
    padded, mask = pad_paths([[1.0, 2.0], [3.0, 4.0, 5.0]], length=8, fill_value=np.nan)
    assert wrap(masked_mean)(padded, mask) == 3.0
    standardized = np.asarray(wrap(masked_standardize)(padded, mask))
    assert_allclose(standardized[mask > 0], np.array([-2, -1, 0, 1, 2]) / np.sqrt(2), atol=1e-4)
    assert_array_equal(standardized[mask == 0], 0)


def test_masked_mean_by_feature_and_of_nothing():
    padded, mask = pad_paths([np.array([[1, 10], [3, 30]]), np.array([[5, 50]])])
    assert masked_mean(padded, mask, axis=(0, 1)).tolist() == [3, 30]
    assert masked_mean(padded, 0 * mask) == 0


def test_each_field_may_have_its_own_fill_value():
    paths = [{"a": [1] * n, "b": {"c": [1.0] * n, "d": [True] * n}, "e": [1] * n} for n in (1, 2)]
    padded, _ = pad_paths(paths, fill_value={"a": -10, "b": {"c": np.inf, "d": True}})
    assert [x[0, 1] for x in (padded["a"], *padded["b"].values(), padded["e"])] == [-10, np.inf, True, 0]
    episodes = [Path(np.ones(n + 1), np.ones(n), np.ones(n)) for n in (1, 2)]
    padded, _ = pad_paths(episodes, fill_value={"actions": -10})
    assert (padded.actions[0].tolist(), padded.rewards[0].tolist()) == ([1, -10], [1, 0])
    with pytest.raises(ValueError, match=r"names 'z', but the fields there are \['a', 'b', 'e'\]"):
        pad_paths(paths, fill_value={"z": 1})
    for wrong in ([1, 2], None, {"a": {"x": 1}}):
        with pytest.raises(ValueError, match="give a number, or a dict"):
            pad_paths(paths, fill_value=wrong)
