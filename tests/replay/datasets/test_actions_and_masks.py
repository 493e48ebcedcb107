"""Composite actions and action masks, in every format that can hold them."""

import pathlib

import h5py
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from pathrl.envs.spaces.base import read_spaces
from pathrl.replay.collectors.dataset import LoggedPaths
from pathrl.replay.datasets import Dataset, load_dataset, save_dataset
from pathrl.replay.trajectory import Path
from pathrl.utils.errors import InputError
from pathrl.utils.trees import tree_stack

pytestmark = pytest.mark.filterwarnings("error")

LINE = Box(-np.inf, np.inf, (1,), np.float64)
MIXED = Dict(arm=Box(0, 4, (2,)), keys=Tuple([MultiBinary([2, 1]), MultiDiscrete([[2, 3]], start=[[1, -1]])]))
# A timeout on the third row, which is dropped, and a termination on the fifth.
LOG = {
    "observations": [[0.0], [1], [2], [10], [11]],
    "actions": [0, 1, 0, 1, 2],
    "rewards": [1] * 5,
    "terminals": [0, 0, 0, 0, 1],
    "timeouts": [0, 0, 1, 0, 0],
}
MASKS = np.int8([[1, 0, 0, 1], [0, 1, 0, 0], [1, 1, 0, 0], [0, 1, 1, 0], [0, 0, 1, 1]])
MASKED = read_spaces(Dict(action_mask=Box(0, 1, (4,), bool), observation=LINE), Discrete(4))


def logged(**changes):
    with h5py.File("log.hdf5", "w") as file:
        file.update({name: values for name, values in (LOG | changes).items() if values is not None})
    return load_dataset("log.hdf5")


def with_masks(masks=MASKS, **changes):
    return logged(**{"infos/action_mask": masks}, **changes)


def mixed_dataset():
    MIXED.seed(0)
    actions = [tree_stack([MIXED.sample() for _ in range(n)]) for n in (3, 2)]
    paths = [Path(np.zeros((n + 1, 1)), taken, np.ones(n)) for n, taken in zip((3, 2), actions, strict=True)]
    return Dataset.from_paths(paths, spaces=read_spaces(LINE, MIXED)), paths


@pytest.fixture
def minari():
    return pytest.importorskip("minari")


def test_tree_actions_are_viewed_sliced_shown_and_coded():
    dataset, paths = mixed_dataset()
    np.testing.assert_equal([*map(tuple, [*dataset, *dataset[::-1]])], [*map(tuple, paths + paths[::-1])])
    assert "actions/keys/1" in dataset._repr_html_()
    coded = LoggedPaths(dataset, 99, None).for_update(0, 0, 0)[0].actions
    back = dataset.spaces.coding.converter()(coded)
    np.testing.assert_equal(back["keys"], dataset.actions["keys"])
    np.testing.assert_allclose(back["arm"], dataset.actions["arm"], atol=1e-6)
    before = dataset[:].fingerprint
    dataset.actions["keys"][0][0] ^= 1
    assert dataset.fingerprint != before


@pytest.mark.parametrize("format", ["d4rl", "minari"])
def test_both_formats_keep_tree_actions_and_masks(format, request):
    if format == "minari":
        request.getfixturevalue("minari")
    keyed = read_spaces(Dict(action_mask=MultiBinary(4), place=LINE), Discrete(4))
    by_key = logged(observations=None, **{"observations/place": LOG["observations"], "observations/action_mask": MASKS})
    for dataset in (mixed_dataset()[0], with_masks().fitted_to(MASKED), by_key.fitted_to(keyed)):
        save_dataset(dataset, "out", format=format, overwrite=True)
        loaded = load_dataset("out")
        assert (loaded.fingerprint, loaded.spaces) == (dataset.fingerprint, dataset.spaces)


def test_minari_gets_the_environments_own_spaces(minari):
    save_dataset(mixed_dataset()[0], "mixed", format="minari")
    assert minari.MinariDataset("mixed/data").action_space == MIXED
    save_dataset(with_masks(), "masked", format="minari")
    theirs = minari.MinariDataset("masked/data")
    assert (theirs.observation_space, theirs[1].infos["action_mask"][:2].tolist()) == (LINE, MASKS[3:].tolist())
    with h5py.File("masked/data/main_data.hdf5", "a") as file:
        file["episode_0/infos/action_mask"].resize(2, axis=0)
    assert load_dataset("masked").fingerprint == with_masks().fingerprint
    with h5py.File("masked/data/main_data.hdf5", "a") as file:
        file["episode_0/infos/action_mask"].resize(1, axis=0)
    with pytest.raises(InputError, match=r"action_mask of episode 0 has 1 rows for 2 steps"):
        load_dataset("masked")


def test_a_flat_mask_keeps_the_declared_order_of_the_actions_keys(minari):
    spaces = MASKED._replace(action=read_spaces(LINE, Dict([("b", Discrete(3)), ("a", Discrete(1))])).action)
    dataset = with_masks(MASKS | [0, 0, 0, 1], actions=None, **{"actions/a": [0] * 5, "actions/b": LOG["actions"]})
    for format in ("d4rl", "minari"):
        save_dataset(dataset.fitted_to(spaces), format, format=format)
        loaded = load_dataset(format)
        assert list(loaded.fitted_to(loaded.spaces).spaces.action) == list(spaces.action)


def test_flat_columns_and_groups_fit_composite_actions():
    pathlib.Path("log.csv").write_text("obs,action_0,action_1,reward,terminated,truncated\n0,1,0,1,0,0\n1,0,1,1,1,0\n")
    table = load_dataset("log.csv")
    for space in (MultiBinary(2), MultiDiscrete([[2], [5]])):
        assert all(map(space.contains, table.fitted_to(read_spaces(LINE, space)).actions))
    with pytest.warns(UserWarning, match=r"read as actions/a \(1\), actions/b \(1\)"):
        keyed = table.fitted_to(read_spaces(LINE, Dict(a=Discrete(2), b=Box(0, 1))))
    np.testing.assert_equal(keyed.actions, {"a": [1, 0], "b": [[0], [1]]})
    groups = logged(actions=None, **{"actions/0": LOG["actions"], "actions/1": np.full((5, 1), 30.0)})
    with pytest.warns(UserWarning, match="the actions/1 of log.hdf5 run from 30"):
        fitted = groups.fitted_to(read_spaces(LINE, Tuple([Discrete(3), Box(0, 1)])))
    assert (type(fitted.actions), fitted.actions[0].tolist()) == (tuple, [0, 1, 1, 2])
    with pytest.raises(InputError, match="actions/0 has 2 at row 3"):
        groups.fitted_to(read_spaces(LINE, Tuple([Discrete(2), Box(0, 99)])))


def test_masks_in_infos_join_the_observations(any_blocks):
    dataset = with_masks(actions=np.float32(LOG["actions"]))
    assert dataset.spaces == MASKED
    assert dataset.observations["action_mask"].tolist() == np.insert(MASKS[[0, 1, 3, 4]], [2, 4], 1, axis=0).tolist()
    assert dataset.fitted_to(MASKED).observations["action_mask"] is dataset.observations["action_mask"]
    assert dataset.fitted_to(read_spaces(LINE, Discrete(4))).fingerprint == logged().fingerprint


def test_infos_in_another_file_are_not_opened():
    with h5py.File("other.hdf5", "w") as file:
        file["action_mask"] = MASKS
    assert not logged(infos=h5py.ExternalLink("other.hdf5", "/")).spaces.masked


def test_data_without_masks_allows_everything():
    plain = logged()
    fitted = plain.fitted_to(MASKED).observations
    assert fitted["action_mask"].tolist() == [[True] * 4] * 6
    assert np.shares_memory(fitted["observation"], plain.observations)
    keyed = read_spaces(Dict(action_mask=MultiBinary(4), place=LINE), Discrete(4))
    expected = {"action_mask": np.ones((6, 4)), "place": plain.observations}
    np.testing.assert_equal(plain.fitted_to(keyed).observations, expected)
    with pytest.warns(UserWarning, match="read as observations/action_mask"):
        flat = logged(observations=np.hstack([MASKS, LOG["observations"]])).fitted_to(keyed)
    assert flat.observations["action_mask"][:3].tolist() == MASKS[:3].tolist()


def test_a_forbidden_action_is_named(any_blocks):
    with pytest.raises(InputError, match=r"log.hdf5, the action at row 3 \(step 1 of episode 1\) is forbidden"):
        with_masks(actions=[0, 1, 0, 1, 0]).fitted_to(MASKED)
    with pytest.raises(InputError, match="action_mask at row 0 has 3 entries"):
        with_masks(MASKS[:, :3]).fitted_to(MASKED)


def test_each_choice_has_its_own_part_of_the_mask():
    spaces = MASKED._replace(action=read_spaces(LINE, MultiDiscrete([2, 2], start=[0, 5])).action)
    parts = {"infos/action_mask/0": np.ones((5, 2)), "infos/action_mask/1": [[0, 1]] * 5}
    actions = np.array([[0, 6]] * 5)
    assert logged(actions=actions, **parts).fitted_to(spaces).actions[0].tolist() == [0, 6]
    with pytest.warns(UserWarning, match="an input like any other; give an environment"):
        (alone := logged(actions=actions, **parts)).fitted_to(alone.spaces)
    actions[1, 1] = 5
    with pytest.raises(InputError, match="the action at row 1 "):
        logged(actions=actions, **parts).fitted_to(spaces)
