import subprocess
import sys

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple

from pathrl.envs.spaces.base import read_spaces
from pathrl.replay.datasets import Dataset
from pathrl.replay.trajectory import Path
from pathrl.utils.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")

FOUR = Box(-np.inf, np.inf, (4,), np.float64)


def paths(lengths=(2, 1, 3), actions=lambda n: np.arange(n)):
    return [Path(np.arange(4.0 * (n + 1)).reshape(-1, 4) + n, actions(n), np.full(n, n), n == 1) for n in lengths]


def test_columns_and_views():
    dataset = Dataset.from_paths(iter(paths()))
    assert (len(dataset), dataset.num_steps, dataset.observations.shape) == (3, 6, (9, 4))
    assert (dataset.returns.tolist(), dataset.terminated.tolist()) == ([4, 1, 9], [False, True, False])
    np.testing.assert_equal([*map(tuple, dataset)], [*map(tuple, paths())])
    np.testing.assert_equal(tuple(dataset[np.int64(-1)]), tuple(paths()[-1]))
    assert np.shares_memory(dataset[1].observations, dataset.observations)
    with pytest.raises(IndexError):
        dataset[3]


@pytest.mark.parametrize("some", [slice(1, None), slice(None, None, -2), slice(0)])
def test_slices_are_datasets(some):
    whole = Dataset.from_paths(paths())
    np.testing.assert_equal([*map(tuple, whole[some])], [*map(tuple, paths()[some])])
    assert (whole[some].spaces, whole[some].returns.tolist()) == (whole.spaces, whole.returns[some].tolist())
    assert f"{len(paths()[some])} episodes" in repr(whole[some])


def test_integers_widen_for_a_later_fraction():
    first, second = paths((1, 1))
    assert Dataset.from_paths([first, second._replace(rewards=[0.5])]).rewards.tolist() == [1, 0.5]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observations": np.zeros((1, 4))}, "in episode 1, observations has 1 rows"),
        ({"observations": np.zeros((2, 3))}, r"in episode 1, rows of shape \(3,\) follow"),
        ({"observations": {"x": np.zeros((2, 4))}}, "in episode 1, expected an array"),
        ({"rewards": [np.nan]}, "step 0 of episode 1"),
        ({"rewards": []}, "in episode 1, there are no steps"),
    ],
)
def test_bad_paths_name_the_episode(change, message):
    with pytest.raises(InputError, match=message):
        Dataset.from_paths([paths()[0], paths()[1]._replace(**change)])


def test_spaces_are_inferred():
    assert Dataset.from_paths(paths()).spaces == read_spaces(FOUR, Discrete(3))
    boxed = Dataset.from_paths(paths(actions=lambda n: np.float32([[t, 0] for t in range(n)])))
    assert boxed.spaces.action == read_spaces(FOUR, Box(np.float32([0, -1]), np.float32([2, 1]))).action
    assert not Dataset.from_paths(paths(actions=lambda n: np.full(n, 10**9))).spaces.action.discrete


def test_the_fingerprint_follows_the_content():
    first, *rest = paths()
    changes = [{}, {"terminated": True}, {"actions": first.actions + 1}, {"observations": {"x": first.observations}}]
    prints = [Dataset.from_paths([first._replace(**change)]).fingerprint for change in changes]
    assert len(set(prints)) == len(changes)
    assert Dataset.from_paths([*rest, first], env_id="Other-v0")[2:].fingerprint == prints[0]


def test_fitting_shares_what_agrees_and_converts_the_rest():
    dataset = Dataset.from_paths(paths(actions=lambda n: np.arange(n, dtype=float)[:, None]))
    fitted = dataset.fitted_to(spaces := read_spaces(FOUR, Discrete(5)))
    assert fitted.observations is dataset.observations
    assert (fitted.spaces, fitted.actions.dtype, fitted.actions.tolist()) == (spaces, np.int64, [0, 1, 0, 0, 1, 2])
    square = dataset.fitted_to(read_spaces(Box(0, 255, (2, 2), np.uint8), Discrete(3)))
    assert (square.observations.dtype, square.observations[0].tolist()) == (np.uint8, [[2, 3], [4, 5]])
    with pytest.raises(InputError, match=r"rows of shape \(2, 2\), but the space has \(4,\)"):
        square.fitted_to(spaces)


def test_flat_columns_are_split_among_a_nested_space():
    dataset, three = Dataset.from_paths(paths()), Box(0, 99, (3,))
    fitted = dataset.fitted_to(read_spaces(Tuple([Discrete(99), three]), Discrete(3)))
    assert [part[0].tolist() for part in fitted.observations] == [2, [3, 4, 5]]
    with pytest.warns(UserWarning, match=r"read as observations/a \(3\), observations/b \(1\)"):
        keyed = dataset.fitted_to(read_spaces(Dict(b=Discrete(99), a=three), Discrete(3)))
    with pytest.raises(InputError, match=r"the keys \['a', 'b'\], but the space has the keys \['a'\]"):
        keyed.fitted_to(read_spaces(Dict(a=three), Discrete(3)))


@pytest.mark.parametrize(
    ("observation", "action", "scale", "message"),
    [
        (Box(0, 1, (3,)), Discrete(3), 1, r"observations has rows of shape \(4,\), but the space has \(3,\)"),
        (Tuple([FOUR, FOUR]), Discrete(3), 1, "8 numbers in all"),
        (FOUR, Discrete(2), 1, "actions has 2 at row 5"),
        (FOUR, Discrete(3, start=1), 1, "actions has 0 at row 0"),
        (FOUR, Discrete(3), 0.5, "actions has 0.5 at row 1"),
        (FOUR, Box(0, 1, (2,)), 1, "actions has rows of shape"),
    ],
)
def test_what_does_not_fit_is_named(observation, action, scale, message, any_blocks):
    with pytest.raises(InputError, match=f"does not fit the environment: .*{message}"):
        Dataset.from_paths(paths(actions=lambda n: np.arange(n) * scale)).fitted_to(read_spaces(observation, action))


def test_unclipped_actions_pass_and_other_units_warn():
    samples, spaces = np.random.default_rng(0).normal(0.5, 1, (200, 1)), read_spaces(FOUR, Box(-1, 1, (1,)))
    assert Dataset.from_paths(paths([200], lambda n: samples)).fitted_to(spaces).actions.max() > 2
    with pytest.warns(UserWarning, match="other units"):
        Dataset.from_paths(paths([200], lambda n: samples * 57)).fitted_to(spaces)


def test_a_notebook_gets_a_table_with_text_escaped():
    html = Dataset.from_paths(paths(), env_id="<b>")._repr_html_()
    assert "&lt;b&gt;" in html
    assert "3 (1 terminated, 2 truncated)" in html


def test_importing_loads_nothing_heavy():
    code = "import sys, pathrl.replay.datasets; print({'jax', 'h5py', 'gymnasium', 'minari'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
