"""Data in memory, Parquet, and the layouts of LeRobot, robomimic and OGBench."""

import io
import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pathrl import InputError
from pathrl.replay.datasets import Dataset, load_dataset

pytestmark = [pytest.mark.usefixtures("any_blocks"), pytest.mark.filterwarnings("error")]

LOG = {
    "obs_0": [0.0, 1, 2, 10, 11],
    "action": [1, 0, 1, 0, 1],
    "reward": [1.0] * 5,
    "terminated": [0, 0, 0, 0, 1],
    "truncated": [0, 0, 1, 0, 0],
}
EPISODES = [([0, 1, 2], False), ([10, 11, 11], True)]


def episodes(dataset, pick=lambda observations: observations):
    return [(pick(x.observations).reshape(len(x) + 1, -1)[:, 0].tolist(), x.terminated) for x in dataset]


def as_parquet(columns):
    pd.DataFrame(columns).to_parquet("log.data")
    return "log.data"


def as_d4rl(columns):
    names = {"obs_0": "observations", "action": "actions", "reward": "rewards", "terminated": "terminals"}
    return {names.get(key, "timeouts"): value for key, value in columns.items()} | {"infos": [{}, [1, [2]]]}


holders = pytest.mark.parametrize("hold", [dict, pd.DataFrame, pa.table, as_parquet])


@pytest.mark.parametrize("hold", [dict, pd.DataFrame, pa.table, as_parquet, as_d4rl])
def test_a_timeout_never_leads_into_the_next_episode(hold):
    dataset = load_dataset(hold(LOG))
    assert (episodes(dataset), dataset.dropped_rows, dataset.returns.tolist()) == (EPISODES, 1, [3, 2])
    assert dataset.spaces.action.discrete


@holders
def test_vectors_in_cells_text_labels_and_shuffled_rows(hold):
    columns = {"Observation": [[x, -x] for x in LOG["obs_0"]], "next_obs": [[x + 1, -x - 1] for x in LOG["obs_0"]]}
    columns |= {"act": [np.float32([0.5, 1])] * 5, "r": LOG["reward"], "terminal": [False] * 4 + [True]}
    columns |= {"episode": list("aaabb"), "t": [0, 1, 2, 0, 1], "note": ["fine", None, "=1", "", "é"]}
    dataset = load_dataset(hold({name: [values[k] for k in (1, 4, 0, 3, 2)] for name, values in columns.items()}))
    assert episodes(dataset) == [([0, 1, 2, 3], False), ([10, 11, 12], True)]
    assert (dataset.actions.dtype, dataset.observations.shape) == (np.float32, (7, 2))


@pytest.mark.parametrize("hold", [lambda x: x, pd.DataFrame.convert_dtypes, as_parquet, lambda x: x.set_index(["ep"])])
def test_a_frame_reads_like_the_csv_that_it_came_from(hold):
    text = "ep,s_0,s_1,a,r,terminated\n0,0,0.5,1,1,\n0,1,0.5,0,2,\n0,2,0.5,,,\n1,7,0.5,1,3,True\n"
    Path("log.csv").write_text(text)
    ours, theirs = load_dataset(hold(pd.read_csv(io.StringIO(text)))), load_dataset("log.csv")
    assert episodes(ours) == episodes(theirs) == [([0, 1, 2], False), ([7, 7], True)]
    assert (ours.actions.tolist(), ours.rewards.tolist()) == ([1, 0, 1], [1, 2, 3])


def test_an_image_beside_numbers_and_a_dict_of_observations_keep_their_keys():
    others = {name: values for name, values in LOG.items() if name != "obs_0"}
    parts = {"camera": np.zeros((5, 2, 2), np.uint8), "place": np.float32(LOG["obs_0"])}
    cells = [{"camera": image.tolist(), "place": place} for image, place in zip(*parts.values(), strict=True)]
    for given in ({"obs": parts}, {f"obs.{key}": x for key, x in parts.items()}, {"obs": cells}):
        dataset = load_dataset(others | given)
        assert episodes(dataset, lambda x: x["place"]) == EPISODES
        assert dataset.observations["camera"].shape == (6, 2, 2)
    assert episodes(load_dataset(as_parquet(others | {"obs": cells})), lambda x: x["place"]) == EPISODES


@holders
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"obs_0": [[0.0], [1.0, 2.0], [0.0], [0.0], [0.0]]}, "the rows of obs_0 differ in shape"),
        ({"obs_0": list("abcde")}, "obs_0 holds .* such as text"),
        ({"obs_0": [0, 1, 2, None, 4]}, "observations has nan at row 3"),
        ({"terminated": [0, 0, 0, 0, 2]}, "terminated has 2"),
        ({"action": None}, "no column for the actions, only 'obs_0', 'reward'"),
        (dict.fromkeys(LOG, np.zeros(0)), "no rows"),
    ],
)
def test_bad_tables_are_refused_by_name(hold, change, message):
    with pytest.raises(InputError, match=message):
        load_dataset(hold({name: values for name, values in (LOG | change).items() if values is not None}))


def test_other_things_in_memory_and_a_torn_file_are_refused():
    with pytest.raises(InputError, match=r"reward and obs_0 differ in length"):
        load_dataset(LOG | {"reward": [1.0]})
    with pytest.raises(InputError, match="not a list"):
        load_dataset([LOG])
    Path("log.data").write_bytes(Path(as_parquet(LOG)).read_bytes()[:-20])
    with pytest.raises(InputError, match="check that the file is whole"):
        load_dataset("log.data")


@pytest.mark.parametrize("files", [["episode_000002", "episode_000010"], ["file-000"]], ids=["v2", "v3"])
def test_lerobots_folders(files):
    def vectors(values):
        return pa.array([[x, 0] for x in values], pa.list_(pa.float32(), 2))

    columns = {"observation.state": vectors(LOG["obs_0"]), "observation.environment_state": vectors([7] * 5)}
    columns |= {"observation.image": [{"bytes": b"png", "path": None}] * 5, "action": vectors([0.5] * 5)}
    columns |= {"next.reward": np.float32(LOG["reward"]), "next.done": [False, False, True, True, True]}
    columns |= {"next.success": [False] * 5, "timestamp": np.float32([0, 0.1, 0.2, 0, 0.1]), "index": range(5)}
    table = pa.table(
        columns | {"frame_index": [0, 1, 2, 0, 1], "episode_index": [2, 2, 2, 10, 10], "task_index": [0] * 5}
    )
    for folder in ("robot/data/chunk-000", "robot/meta/episodes"):
        Path(folder).mkdir(parents=True)
    for name, part in zip(files, [table[:3], table[3:]] if len(files) > 1 else [table], strict=True):
        pq.write_table(part, f"robot/data/chunk-000/{name}.parquet")
    pq.write_table(pa.table({"length": [3, 2]}), "robot/meta/episodes/file-000.parquet")
    kinds = {"observation.image": "image", "observation.images.top": "video", "action": "float32"}
    Path("robot/meta/info.json").write_text(json.dumps({"features": {k: {"dtype": v} for k, v in kinds.items()}}))
    with pytest.warns(
        UserWarning, match=r"cameras of robot are left out: observation\.image, observation\.images\.top"
    ):
        dataset = load_dataset("robot", max_episode_steps=3)
    assert (episodes(dataset), dataset.format, dataset.observations[1].tolist()) == (EPISODES, "lerobot", [1, 0, 7, 0])


@pytest.mark.parametrize("with_next", [True, False])
def test_robomimics_demonstrations_end_in_success_or_a_timeout(with_next):
    with h5py.File("low_dim.hdf5", "w") as file:
        file["mask/train"] = [b"demo_2"]
        for number, states, rewards in ((10, [10.0, 11, 12], [1, 1]), (2, [0.0, 1, 2, 3], [0, 0, 0])):
            demo = file.create_group(f"data/demo_{number}")
            demo.update(actions=np.zeros((len(rewards), 7)), rewards=rewards, dones=[*rewards[:-1], 1])
            for name, part in [("obs", states[:-1]), ("next_obs", states[1:])][: 1 + with_next]:
                demo.update({f"{name}/object": np.c_[part], f"{name}/robot0_eef_pos": np.zeros((len(part), 3))})
    expected = [([0, 1, 2, 3], False), ([10, 11, 12], True)] if with_next else EPISODES
    assert episodes(load_dataset("low_dim.hdf5"), lambda x: x["object"]) == expected
    with h5py.File("low_dim.hdf5", "a") as file:
        del file["data/demo_2/obs"]
    with pytest.raises(InputError, match="dataset_states_to_obs"):
        load_dataset("low_dim.hdf5")


STATES = np.float32([0, 1, 2, 10, 11, 12])


@pytest.mark.parametrize(
    "arrays",
    [
        {"observations": STATES, "terminals": [0, 0, 1] * 2, "qpos": STATES},
        {"observations": STATES, "terminals": [0, 1, 1] * 2, "valids": [1, 1, 0] * 2},
        {"observations": STATES[[0, 1, 3, 4]], "next_observations": STATES[[1, 2, 4, 5]], "terminals": [0, 1] * 2},
    ],
    ids=["file", "compact", "regular"],
)
def test_ogbenchs_arrays_without_a_task_have_no_rewards_and_no_terminations(arrays):
    np.savez("maze.npz", **(arrays := arrays | {"actions": np.zeros((len(arrays["terminals"]), 2))}))
    for given in (arrays, "maze.npz"):
        with pytest.warns(UserWarning, match="has no rewards"):
            assert episodes(load_dataset(given)) == [([0, 1, 2], False), ([10, 11, 12], False)]


def test_episodes_can_be_chosen_split_and_concatenated():
    dataset = load_dataset(LOG)
    assert episodes(dataset[dataset.returns < 3]) == episodes(dataset[[-1]]) == EPISODES[1:]
    assert (episodes(dataset[np.array([1, 0, 1])]), len(dataset[[]])) == ([EPISODES[k] for k in (1, 0, 1)], 0)
    for index, message in (([True], "one for each of 2"), ([0, 2], "no episode 2"), ([0.5], "episodes' numbers")):
        with pytest.raises(IndexError, match=message):
            dataset[index]
    many = Dataset.concatenate(load_dataset(LOG | {"obs_0": np.add(LOG["obs_0"], 100 * k)}) for k in range(5))
    first, second = many.split(0.8)
    assert (len(first), len(second), (first + second).dropped_rows) == (8, 2, 5)
    assert sorted(episodes(first + second)) == episodes(many) != episodes(first + second)
    assert episodes(many.split(0.8)[1]) == episodes(second) != episodes(many.split(0.8, seed=1)[1])
    assert (dataset + load_dataset(LOG | {"action": [4] * 5})).spaces.action.choices == 5
    with pytest.raises(InputError, match="dataset 1 has rows"):
        dataset + load_dataset(LOG | {"obs_1": LOG["obs_0"]})
