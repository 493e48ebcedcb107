"""HDF5 and .npz files."""

import json
import pathlib
import pickle

import h5py
import numpy as np
import pytest

from pathrl.replay import steps
from pathrl.replay.datasets import load_dataset
from pathrl.replay.pool import FlexibleReplayPool
from pathrl.replay.replay_buffer import ReplayBuffer
from pathrl.utils.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")

# A timeout on the third row, and a termination on the fifth.
LOG = {
    "observations": [0.0, 1, 2, 10, 11],
    "actions": [0, 1, 0, 1, 2],
    "rewards": [1] * 5,
    "terminals": [0, 0, 0, 0, 1],
    "timeouts": [0, 0, 1, 0, 0],
}
PATHS = [([0, 1, 2], [0, 1], False), ([10, 11, 11], [1, 2], True)]


def hdf5(arrays, **options):
    with h5py.File("data.bin", "w", **options) as file:
        file.update({name: values for name, values in arrays.items() if values is not None})
    return "data.bin"


def npz(arrays, save=np.savez):
    with pathlib.Path("data.bin").open("wb") as file:
        save(file, **{name: values for name, values in arrays.items() if values is not None})
    return "data.bin"


def listed(dataset):
    return [(path.observations.ravel().tolist(), path.actions.tolist(), path.terminated) for path in dataset]


class Marker:
    def __reduce__(self):
        return pathlib.Path.touch, (pathlib.Path("marker"),)


@pytest.mark.parametrize("write", [hdf5, npz, lambda arrays: hdf5(arrays, userblock_size=512)])
def test_a_timeout_without_its_final_observation_loses_its_last_row(write, any_blocks):
    dataset = load_dataset(write(LOG))
    assert listed(dataset) == PATHS
    assert (dataset.num_steps, dataset.dropped_rows, dataset.returns.tolist()) == (4, 1, [3, 2])
    assert (dataset.format, dataset.source, dataset.rewards.dtype.kind) == ("d4rl", "data.bin", "f")
    assert "1 rows dropped" in repr(dataset)


def test_next_observations_keep_every_row(any_blocks):
    dataset = load_dataset(hdf5(LOG | {"next_observations": [1, 2, 3, 11, 12]}))
    assert listed(dataset) == [([0, 1, 2, 3], [0, 1, 0], False), ([10, 11, 12], [1, 2], True)]
    assert dataset.dropped_rows == 0


def test_next_observations_show_resets_that_no_flag_does(any_blocks):
    with pytest.warns(UserWarning, match="first row 2, is not that of the row after"):
        dataset = load_dataset(hdf5(LOG | {"next_observations": [1 + 1e-7, 2, 3, 11, 12], "timeouts": None}))
    assert (dataset.lengths.tolist(), dataset.terminated.tolist()) == ([3, 2], [False, True])


def test_next_observations_that_run_into_the_next_episode_are_pointed_out():
    shifted = {"next_observations": [1, 2, 10, 11, 12], "timeouts": [1, 0, 1, 0, 0]}
    with pytest.warns(UserWarning, match="at every timeout is the first of the next episode"):
        load_dataset(hdf5(LOG | shifted))


def test_d4rl_as_it_is_found():
    odd = {name: np.array(LOG[name], ">f8")[:, None] for name in ("observations", "rewards", "terminals", "timeouts")}
    dataset = load_dataset(hdf5(LOG | odd | {"metadata/algorithm": "SAC", "infos/qpos": np.zeros(9)}))
    assert listed(dataset) == PATHS
    assert (dataset.rewards.shape, dataset.observations.dtype.isnative) == ((4,), True)


def test_termination_wins_and_an_unflagged_end_is_a_truncation():
    dataset = load_dataset(hdf5(LOG | {"terminals": [0, 0, 1, 0, 0]}))
    assert listed(dataset) == [([0, 1, 2, 2], [0, 1, 0], True), ([10, 11], [1], False)]


def test_an_episode_of_one_row_with_no_next_observation_goes_whole(any_blocks):
    dataset = load_dataset(hdf5(LOG | {"timeouts": [1, 0, 1, 1, 0], "terminals": [0] * 5, "rewards": [1, 2, 4, 8, 16]}))
    assert (listed(dataset), dataset.dropped_rows, dataset.returns.tolist()) == ([([1, 2], [1], False)], 4, [6])


def test_an_old_file_needs_the_step_limit():
    path = hdf5(LOG | {"timeouts": None})
    assert listed(load_dataset(path, max_episode_steps=3)) == PATHS
    assert load_dataset(path, max_episode_steps=5).terminated.tolist() == [True]
    with pytest.warns(UserWarning, match="does not mark timeouts.*max_episode_steps"):
        load_dataset(path)


def test_groups_are_nested_observations():
    nested = {"observations": None, "observations/a": LOG["observations"], "observations/b/c": np.ones((5, 2), "u1")}
    path = load_dataset(hdf5(LOG | nested))[1]
    assert (path.observations["a"].tolist(), path.observations["b"]["c"].dtype) == ([10, 11, 11], np.uint8)


def test_d3rlpy_splits_on_episode_terminals_alone():
    flags = {"timeouts": None, "terminals": [0.0, 0, 0, 1, 1], "episode_terminals": [0.0, 0, 1, 0, 1]}
    dataset = load_dataset(hdf5(LOG | flags | {"actions": np.float32(LOG["actions"]), "discrete_action": True}))
    assert (dataset.format, listed(dataset), dataset.spaces.action.discrete) == ("d3rlpy", PATHS, True)


def test_d3rlpy_with_arrays_for_each_episode():
    arrays = {"num_episodes": 2, "terminated_0": False, "terminated_1": True}
    for index, rows in enumerate((slice(3), slice(3, 5))):
        arrays |= {f"{key}_{index}": np.array(LOG[key])[rows, None] for key in ("observations", "actions", "rewards")}
    assert listed(load_dataset(hdf5(arrays))) == PATHS


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_stable_baselines(save, any_blocks):
    observations = np.asfortranarray(np.stack([LOG["observations"]] * 2, axis=1))
    arrays = {"obs": observations, "actions": np.array(LOG["actions"])[:, None], "rewards": LOG["rewards"]}
    dataset = load_dataset(npz(arrays | {"episode_starts": [1, 0, 0, 1, 0]}, save), max_episode_steps=3)
    assert [(p.observations[:, 1].tolist(), p.actions.tolist(), p.terminated) for p in dataset] == PATHS


@pytest.mark.parametrize(
    ("lengths", "terminated", "reading"),
    [([30, 7, 30], [False, True, False], "of 30 steps, are taken as timeouts"), ([30, 7], [True] * 2, "every end")],
)
def test_without_the_limit_a_warning_says_what_was_assumed(lengths, terminated, reading):
    starts = np.concatenate([np.arange(length) == 0 for length in lengths])
    with pytest.warns(UserWarning, match=f"{reading}.*max_episode_steps"):
        dataset = load_dataset(npz(dict.fromkeys(["obs", "actions", "rewards", "episode_starts"], starts)))
    assert dataset.terminated.tolist() == terminated


IMITATION = {
    "obs": [0, 1, 2, 3, 10, 11, 12],
    "acts": LOG["actions"],
    "rews": LOG["rewards"],
    "terminal": [True, True],
    "indices": [3],
    "infos": np.array([Marker()]),
}


def test_imitation_leaves_its_pickle_alone(any_blocks):
    dataset = load_dataset(npz(IMITATION), max_episode_steps=3)
    assert listed(dataset) == [([0, 1, 2, 3], [0, 1, 0], False), ([10, 11, 12], [1, 2], True)]
    assert load_dataset(npz(IMITATION | {"terminal": [1, 0]}), max_episode_steps=9).terminated.tolist() == [True, False]
    assert not pathlib.Path("marker").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"obs": np.array([Marker()] * 7)}, "observations holds object values"),
        ({"obs": np.zeros(5)}, "observations has 5 rows, but 5 rewards and 2 final observations need 7"),
        ({"indices": [5]}, "indices has 5 at row 0"),
        ({"terminal": [True]}, "terminal has 1 rows"),
        ({"rews": None}, "it has no 'rews'"),
    ],
)
def test_bad_imitation_files(change, message):
    with pytest.raises(InputError, match=message):
        load_dataset(npz(IMITATION | change), max_episode_steps=3)
    assert not pathlib.Path("marker").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observations": [0, 1, 2, 10, np.nan]}, r"observations has nan at row 4 \(step 1 of episode 1\)"),
        ({"rewards": [1, 1, np.inf, 1, 1]}, "rewards has inf at row 2"),
        ({"next_observations": [1, 2, np.nan, 11, 12]}, "next_observations has nan at row 2"),
        ({"next_observations": np.zeros((5, 2))}, r"next_observations has rows \(2,\), but observations has \(\)"),
        ({"actions": [0, 1]}, "actions has 2 rows, but rewards has 5"),
        ({"timeouts": [0, 0, 0, 0.5, 0]}, "timeouts has 0.5 at row 3"),
        ({"rewards": np.ones((5, 2))}, r"rewards has the shape \(5, 2\)"),
        ({"rewards": 1.0}, r"rewards has the shape \(\)"),
        ({"actions": list("abcde")}, "actions holds object values"),
        ({"actions": None, "actions/a": [0, 1]}, "actions/a has 2 rows"),
        ({"infos/action_mask": np.ones((4, 3))}, "infos/action_mask has 4 rows, but rewards has 5"),
        ({"infos/action_mask": np.full((5, 3), np.nan)}, "infos/action_mask has nan at row 0"),
        ({"terminals": None}, "it has no 'terminals'"),
        (dict.fromkeys(LOG, np.zeros(0)), "there are no steps"),
        ({"terminals": [0] * 5, "timeouts": [1] * 5}, "no step has a next observation"),
        ({"actions": h5py.ExternalLink("other.hdf5", "actions")}, "actions points into another file"),
    ],
)
def test_bad_files_name_the_key_or_row(change, message, any_blocks):
    with pytest.raises(InputError, match=f"^cannot load data.bin.*{message}[^\n]*$"):
        load_dataset(hdf5(LOG | change))


def test_a_small_file_that_claims_more_than_memory_is_refused():
    with h5py.File("huge.hdf5", "w") as file:
        for name in LOG:
            file.create_dataset(name, (10**13,), "f4", chunks=True)
    with pytest.raises(InputError, match=r"10,000,000,000,000 steps takes .* GB.*split the dataset"):
        load_dataset("huge.hdf5")


def test_a_group_that_holds_itself_is_refused():
    with h5py.File(hdf5(LOG | {"observations": None}), "a") as file:
        file["observations/again"] = file.create_group("observations")
    with pytest.raises(InputError, match="RecursionError"):
        load_dataset("data.bin")


@pytest.mark.parametrize("write", [hdf5, npz])
def test_a_file_cut_short(write):
    path = pathlib.Path(write(LOG))
    path.write_bytes(path.read_bytes()[:600])
    with pytest.raises(InputError, match="check that the file is whole"):
        load_dataset(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps(Marker()), "a pickle, which can run code"),
        (b"", "empty"),
        (b"\x1f\x8b\x08", "compressed"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (bytes(range(256)) * 9, "not HDF5, .npz or a CSV"),
    ],
    ids=["pickle", "empty", "gzip", "lfs", "noise"],
)
def test_other_files_are_named(content, message):
    pathlib.Path("data.hdf5").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_dataset("data.hdf5")
    assert not pathlib.Path("marker").exists()


@pytest.mark.parametrize(
    ("path", "limit", "message"),
    [("gone.h5", None, "no such file"), (".", None, "a directory"), (None, None, "not None"), ("x", 0, "not 0")],
)
def test_bad_arguments(path, limit, message):
    with pytest.raises(InputError, match=message):
        load_dataset(path, max_episode_steps=limit)


def test_a_path_buffer_gives_its_paths():
    buffer = ReplayBuffer(7)
    for path in [*load_dataset(hdf5(LOG))] * 2:
        buffer.store(path)
    buffer.save("buffer")
    assert listed(load_dataset("buffer")) == PATHS
    with h5py.File("buffer", "a") as file:
        file.attrs["pathrl"] = json.dumps(json.loads(file.attrs["pathrl"]) | {"format_version": 99})
    with pytest.raises(InputError, match="version 99"):
        load_dataset("buffer")


@pytest.mark.parametrize("ignore_obs_next", [False, True])
@pytest.mark.parametrize("with_next", [False, True])
def test_a_step_buffer_gives_its_paths(with_next, ignore_obs_next):
    buffer = steps.ReplayBuffer(9, ignore_obs_next=ignore_obs_next)
    for obs, act, rew, terminated, truncated in zip(*LOG.values(), strict=True):
        following = {"obs_next": obs + 1} if with_next else {}
        buffer.add(obs=obs, act=act, rew=rew, terminated=bool(terminated), truncated=bool(truncated), **following)
    buffer.save_hdf5("buffer")
    dataset = load_dataset("buffer")
    assert listed(dataset)[0] == (([0, 1, 2, 3], [0, 1, 0], False) if with_next else PATHS[0])
    assert (dataset.terminated.tolist(), dataset.dropped_rows) == ([False, True], int(not with_next))


def test_a_pool_has_no_episodes():
    FlexibleReplayPool(3, {"x": {"shape": (1,), "dtype": "float32"}}).save_hdf5("pool")
    with pytest.raises(InputError, match="knows no episodes"):
        load_dataset("pool")
