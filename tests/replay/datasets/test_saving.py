"""Recordings and Minari datasets, out and in again."""

import json
import pathlib
import sys

import h5py
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st

from pathrl.envs.spaces.base import map_space, read_spaces
from pathrl.replay.datasets import Dataset, load_dataset, save_dataset
from pathrl.replay.datasets.formats import recordings
from pathrl.replay.datasets.writing import check_destination
from pathrl.replay.trajectory import Path
from pathrl.utils.errors import InputError

BOX, FRAME = Box(np.float32([-np.inf, 0]), np.float32([9, 3])), Box(0, 255, (32, 32), np.uint8)
ACTIONS = [Discrete(3, start=-1), Box(-2, 2, (2, 1), np.float64)]
SPACES = st.recursive(
    st.sampled_from([BOX, FRAME, Discrete(4), MultiDiscrete([2, 3])]),
    lambda part: (
        st.lists(part, min_size=1, max_size=2).map(Tuple)
        | st.dictionaries(st.text("a/.%é0", max_size=2), part, min_size=1, max_size=2).map(Dict)
    ),
    max_leaves=3,
)


def random_dataset(observation=BOX, action=ACTIONS[0], episodes=((2, False), (1, True)), env_id=None):
    spaces, generator = read_spaces(observation, action), np.random.default_rng(0)

    def draw(space, count):
        return map_space(lambda leaf: generator.uniform(0, 2, (count, *leaf.shape)).astype(leaf.dtype), space)

    paths = [
        Path(draw(spaces.observation, n + 1), draw(spaces.action, n), generator.normal(size=n), terminated)
        for n, terminated in episodes
    ]
    return Dataset.from_paths(paths, spaces=spaces, env_id=env_id)


def assert_same(loaded, dataset):
    np.testing.assert_equal(loaded.columns, dataset.columns)
    assert (loaded.fingerprint, loaded.spaces, loaded.env_id) == (dataset.fingerprint, dataset.spaces, dataset.env_id)


@pytest.fixture
def minari(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return pytest.importorskip("minari")


def edit_metadata(folder, edit):
    path = pathlib.Path(folder, "data", "metadata.json")
    path.write_text(json.dumps(edit(json.loads(path.read_text()))))


@settings(max_examples=20)
@given(SPACES, st.sampled_from(ACTIONS), st.lists(st.tuples(st.integers(1, 4), st.booleans()), min_size=1, max_size=4))
def test_a_recording_loads_exactly(observation, action, episodes):
    dataset = random_dataset(observation, action, episodes, "Any-v0")
    save_dataset(dataset, "new/data.hdf5", overwrite=True)
    assert_same(load_dataset("new/data.hdf5"), dataset)


def test_a_recording_is_plain_d4rl(any_blocks):
    paths = [Path([0, 1, 2], [5, 6], [1, 2]), Path([10, 11], [7], [3], True)]
    save_dataset(iter(paths), "data.hdf5")
    with h5py.File("data.hdf5") as file:
        assert {name: file[name][:].tolist() for name in file} == {
            "observations": [0, 1, 10],
            "next_observations": [1, 2, 11],
            "actions": [5, 6, 7],
            "rewards": [1, 2, 3],
            "terminals": [False, False, True],
            "timeouts": [False, True, False],
        }


def test_a_recording_remembers_dropped_rows():
    np.savez("log.npz", observations=[0, 1], actions=[0, 0], rewards=[1, 2], terminals=[0, 0], timeouts=[0, 1])
    save_dataset(load_dataset("log.npz"), "data.hdf5")
    loaded = load_dataset("data.hdf5")
    assert (loaded.rewards.tolist(), loaded.returns.tolist(), loaded.dropped_rows) == ([1], [3], 1)


def test_a_newer_recording_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(recordings, "RECORDING_FORMAT", recordings.RECORDING_FORMAT._replace(version=2))
        save_dataset(random_dataset(), "data.hdf5")
    with pytest.raises(InputError, match=r"version 2.*upgrade pathrl"):
        load_dataset("data.hdf5")


def test_a_failed_write_leaves_the_old_file(monkeypatch):
    save_dataset(random_dataset(), "data.hdf5")
    monkeypatch.setattr(recordings, "blocks", None)
    with pytest.raises(TypeError):
        save_dataset(random_dataset(FRAME), "data.hdf5", overwrite=True)
    assert_same(load_dataset("data.hdf5"), random_dataset())
    assert [path.name for path in pathlib.Path().iterdir()] == ["data.hdf5"]


@pytest.mark.parametrize(
    ("path", "format", "message"),
    [("x", "csv", "choose d4rl or minari"), (".", "d4rl", "not a file"), ("notes/x", "d4rl", "not a directory")],
)
def test_bad_destinations(path, format, message):
    pathlib.Path("notes").touch()
    with pytest.raises(InputError, match=message):
        check_destination(path, format)


def test_no_episodes_are_not_saved():
    with pytest.raises(InputError, match="no episodes"):
        save_dataset(random_dataset()[:0], "data.hdf5")


def test_minari_opens_what_is_saved(minari):
    observation = Dict(frame=FRAME, pair=Tuple([BOX, Discrete(4), MultiDiscrete([2, 3])]))
    dataset = random_dataset(observation, env_id="CartPole-v1")
    save_dataset(dataset, "team/mine-v0", format="minari")
    for theirs in (minari.load_dataset("team/mine-v0"), minari.MinariDataset("team/mine-v0/data")):
        assert (theirs.total_steps, theirs.observation_space, theirs.env_spec.id) == (3, observation, "CartPole-v1")
        np.testing.assert_equal(theirs[0].observations, dataset[0].observations)
        assert [(e.terminations.tolist(), e.truncations.tolist()) for e in theirs] == [([0, 0], [0, 1]), ([1], [0])]
    assert list(minari.list_local_datasets()) == ["team/mine-v0"]
    for path in ("team/mine-v0", "team/mine-v0/data", "team/mine-v0/data/main_data.hdf5"):
        assert_same(load_dataset(path), dataset)


def test_a_local_id_is_found_and_nothing_is_downloaded(minari, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", "store")
    save_dataset(random_dataset(env_id="Unregistered-v0"), "store/mine-v0", format="minari")
    assert_same(load_dataset("mine-v0"), random_dataset(env_id="Unregistered-v0"))
    with pytest.raises(InputError, match="minari download D4RL/door/human-v2"):
        load_dataset("D4RL/door/human-v2")


@pytest.mark.parametrize("format", ["d4rl", "minari"])
def test_a_dataset_is_replaced_only_with_overwrite(minari, format):
    save_dataset(random_dataset(), "out", format=format)
    with pytest.raises(InputError, match=r"^out.* exists already;.*overwrite=True"):
        save_dataset(map(pytest.fail, ["the paths were read"]), "out", format=format)
    assert_same(load_dataset("out"), random_dataset())
    save_dataset(random_dataset(FRAME), "out", format=format, overwrite=True)
    assert_same(load_dataset("out"), random_dataset(FRAME))


@pytest.mark.parametrize("notes", ["out/notes.txt", "out/data/notes.txt"])
def test_overwrite_removes_nothing_but_a_minari_dataset(minari, notes):
    save_dataset(random_dataset(), "out", format="minari")
    assert minari.MinariDataset("out/data").spec.dataset_id == "out-v0"
    pathlib.Path(notes).write_text("mine")
    for path in ("out", ".", "out/data/metadata.json"):
        with pytest.raises(InputError, match="holds something other"):
            save_dataset(random_dataset(FRAME), path, format="minari", overwrite=True)
    assert_same(load_dataset("out"), random_dataset())


def test_an_interrupted_swap_leaves_the_old_minari_dataset(minari, monkeypatch):
    save_dataset(random_dataset(), "out", format="minari")
    rename = pathlib.Path.rename

    def interrupted(path, target):
        rename(path, target)
        if target.name == "replaced":
            raise KeyboardInterrupt

    monkeypatch.setattr(pathlib.Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        save_dataset(random_dataset(FRAME), "out", format="minari", overwrite=True)
    assert_same(load_dataset("out"), random_dataset())


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_minari_episodes_come_in_the_order_of_their_numbers(minari, data_format, tmp_path):
    dataset = random_dataset(episodes=[(1 + index % 3, index % 2 == 0) for index in range(12)])
    storage = minari.dataset.minari_storage.MinariStorage.new(
        tmp_path / "data", BOX, ACTIONS[0], data_format=data_format
    )
    for path in dataset:
        ends = np.arange(len(path.rewards))[::-1] == 0
        flags = {"terminations": ends & path.terminated, "truncations": ends}
        storage.update_episodes([minari.data_collector.EpisodeBuffer(None, None, None, *tuple(path)[:3], **flags)])
    assert_same(load_dataset("."), dataset)
    if data_format == "arrow":
        storage.update_metadata({"total_steps": 25})
        with pytest.raises(InputError, match="read 24 of its 25 steps"):
            load_dataset(".")


def test_minari_episodes_may_lack_their_final_observation(minari):
    save_dataset(dataset := random_dataset(), "out", format="minari")
    with h5py.File("out/data/main_data.hdf5", "a") as file:
        for episode in file.values():
            episode["observations"].resize(len(episode["rewards"]), axis=0)
    loaded = load_dataset("out")
    np.testing.assert_equal(loaded.observations, dataset.observations[[0, 1, 3, 3]])
    assert (loaded.lengths.tolist(), loaded.dropped_rows) == ([1, 1], 1)


def test_opening_a_minari_dataset_imports_nothing_that_it_names(minari, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    pathlib.Path("planted.py").write_text("open('marker', 'w')")
    save_dataset(random_dataset(env_id="CartPole-v1"), "out", format="minari")
    edit_metadata(
        "out", lambda x: x | {"env_spec": json.dumps(json.loads(x["env_spec"]) | {"entry_point": "planted:E"})}
    )
    assert load_dataset("out").env_id == "CartPole-v1"
    edit_metadata("out", lambda metadata: {key: value for key, value in metadata.items() if key != "action_space"})
    with pytest.raises(InputError, match="could run any code"):
        load_dataset("out")
    assert not pathlib.Path("marker").exists()


def test_minari_claims_and_links_are_checked(minari):
    save_dataset(random_dataset(), "out", format="minari")
    edit_metadata("out", lambda metadata: metadata | {"total_episodes": 10**12})
    with pytest.raises(InputError, match="counts 1,000,000,000,000 episodes of 2"):
        load_dataset("out")
    with h5py.File("out/data/main_data.hdf5", "a") as file:
        file["episode_1/infos/more"] = h5py.ExternalLink("other.hdf5", "/")
    with pytest.raises(InputError, match="points into another file"):
        load_dataset("out")
    huge = json.dumps({"type": "Box", "dtype": "float32", "shape": [10**10], "low": 0, "high": 1})
    edit_metadata("out", lambda metadata: metadata | {"observation_space": huge})
    with pytest.raises(InputError, match="too large"):
        load_dataset("out")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(InputError, match="'minari' extra"):
        check_destination("out", "minari")
