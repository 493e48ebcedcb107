import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pathrl.utils.padding import pad_paths, unpad
from pathrl.utils.returns import discounted_returns, gae, td_lambda_returns


@pytest.fixture(params=["numpy", "jit"])
def run(request):
    def call(function, *arguments, **keywords):
        arguments, keywords = jax.tree.map(np.asarray, (arguments, keywords), is_leaf=lambda x: isinstance(x, list))
        return np.asarray((jax.jit(function) if request.param == "jit" else function)(*arguments, **keywords))

    return call


@pytest.mark.parametrize(("terminated", "truncated", "target"), [(0, 1, 5.5), (1, 0, 1), (1, 1, 1)])
def test_a_time_limit_bootstraps_from_the_final_observation(run, terminated, truncated, target):
    flags = {"terminated": [terminated, 1], "truncated": [truncated, 0], "final_values": [5, 0]}
    assert_allclose(run(td_lambda_returns, [1, 0], [0, 100], 0.9, 0.5, **flags)[0], target)


def test_truncation_cuts_the_trace_but_not_the_bootstrap(run):
    flags = {"terminated": [0, 0, 1], "truncated": [0, 1, 0], "final_values": [0, 5, 0]}
    assert_allclose(run(gae, [1, 1, 100], [0, 0, 0], 0.9, 0.5, **flags), [3.475, 5.5, 100], rtol=1e-6)


def test_gae_subtracts_the_values(run):
    assert_allclose(run(gae, [1, 2, 3], [0.5, 1, 1.5, 2], 0.9, 0.5), [3.12575, 3.835, 3.3], rtol=1e-6)


def test_integer_rewards_give_fractions(run):
    assert_allclose(run(discounted_returns, [1, 1], 0.9, terminated=True), [1.9, 1.0], rtol=1e-6)


@pytest.mark.parametrize("back", [True, False])
@pytest.mark.parametrize("length", [3, 8])
def test_padded_paths_with_one_flag_each(run, back, length):
    paths = [
        {"rewards": [1.0, 2.0, 3.0], "values": [0.5, 1, 1.5, 2], "terminated": False},
        {"rewards": [1.0, 2.0, 3.0], "values": [0.5, 1, 1.5, 2], "terminated": True},
        {"rewards": [1.0], "values": [0.0, 5.0], "terminated": False},
    ]
    padded, mask = pad_paths(paths, length=length, back=back, fill_value=np.nan)
    returns = run(
        td_lambda_returns, padded["rewards"], padded["values"], 0.9, 0.5, mask=mask, terminated=padded["terminated"]
    )
    expected = [3.62575, 4.835, 4.8, 3.26125, 4.025, 3, 5.5]
    assert_allclose(np.concatenate(unpad(returns, mask)), expected, rtol=1e-6)
    assert not returns[mask == 0].any()


@given(st.lists(st.tuples(st.integers(1, 6), st.booleans()), min_size=1, max_size=5))
def test_a_packed_row_matches_a_plain_loop_over_each_path(paths):
    generator, columns, expected = np.random.default_rng(0), [], []
    for steps, terminal in paths:
        rewards, values, last = (generator.normal(size=steps), generator.normal(size=steps + 1), np.eye(steps)[-1])
        columns.append([rewards, values[:-1], last * terminal, last * (not terminal), last * values[-1]])
        later = values[-1] = 0 if terminal else values[-1]
        backwards = []
        for t in reversed(range(steps)):
            later = rewards[t] + 0.9 * (0.3 * values[t + 1] + 0.7 * later)
            backwards.append(later)
        expected += backwards[::-1]
    rewards, values, terminated, truncated, final_values = np.concatenate(columns, axis=1)
    flags = {"terminated": terminated, "truncated": truncated, "final_values": final_values}
    assert_allclose(td_lambda_returns(rewards, values, 0.9, 0.7, **flags), expected)


@pytest.mark.parametrize(
    ("values", "keywords", "message"),
    [
        ([0] * 5, {}, "need values of shape"),
        ([0] * 2, {}, "pass final_values"),
        ([0] * 3, {"truncated": [1, 0]}, "pass final_values"),
        ([0] * 3, {"mask": [1]}, "mask must have"),
        ([0] * 3, {"terminated": [1]}, "terminated must have"),
    ],
)
def test_bad_shapes(values, keywords, message):
    with pytest.raises(ValueError, match=message):
        td_lambda_returns([1, 1], values, 0.9, 0.5, **keywords)


def test_no_final_value_is_asked_for_where_every_path_terminates():
    assert_allclose(gae([1, 1, 1], [0, 0, 0], 0.9, 0.95, terminated=[0, 0, 1]), [2.586025, 1.855, 1], rtol=1e-6)
    with pytest.raises(ValueError, match="pass final_values"):
        gae([1, 1, 1], [0, 0, 0], 0.9, 0.95, terminated=[0, 1, 0])


@pytest.mark.parametrize("steps", [3, 4])
@pytest.mark.parametrize("function", [gae, td_lambda_returns])
def test_time_may_come_first(function, steps):
    rewards, values = np.arange(6.0).reshape(3, 2), np.arange(8.0).reshape(4, 2)[:steps]
    ends = {"terminated": np.eye(3, 2), "final_values": np.array([5.0, 7.0]), "mask": np.tri(3, 2, -1)[::-1]}
    expected = function(rewards.T, values.T, 0.9, 0.5, **{name: x.T for name, x in ends.items()}).T
    assert expected.any()
    for call in (function, jax.jit(function, static_argnames="time_axis")):
        assert_allclose(call(rewards, values, 0.9, 0.5, **ends, time_axis=0), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("values", "keywords", "axis"),
    [((6, 2), {}, 0), ((5, 2), {"final_values": np.zeros(2)}, 0), ((5, 3), {"time_axis": 0}, 1)],
)
def test_shapes_that_fit_only_the_other_layout_say_so(values, keywords, axis):
    with pytest.raises(ValueError, match=f"so pass time_axis={axis}"):
        gae(np.ones((5, 2)), np.zeros(values), 0.9, 0.95, **keywords)
