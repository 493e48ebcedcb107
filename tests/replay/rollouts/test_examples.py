"""Worked examples, whose advantages are compared bit for bit."""

import numpy as np
import pytest

from pathrl.replay.rollouts import (
    BaseConfig,
    BufferedRolloutDataset,
    DataLoader,
    DiscreteConfig,
    NumpyCoder,
    RolloutDatasetBase,
    SARAdvantageDataset,
    SARSDataset,
    Step,
    StepCoder,
)

CODER = StepCoder(NumpyCoder(2, np.float64))
FRAMES = np.random.default_rng(0).random((9, 80, 80))


def discrete(action_map=(0, 1)):
    return DiscreteConfig("label", (80, 80), np.float64, list(action_map))


def write(rollout, rewards, actions=None, marker=None):
    episode = rollout.create_episode()
    for t, reward in enumerate(rewards):
        episode.append(Step(FRAMES[t], actions[t] if actions else 1, reward, False))
    if marker is not None:
        episode.append(Step(FRAMES[len(rewards)], 0, marker, True))
    episode.end()
    return episode


def advantages(rollout, config, **keywords):
    return SARAdvantageDataset(rollout, config.transform, config.action_transform, **keywords)


def test_a_step_survives_coding():
    step = CODER.decode(CODER.encode(Step(FRAMES[0], 1, 1.0, False)))
    assert np.array_equal(step.observation, FRAMES[0])
    assert [(type(x), x) for x in (step.action, step.reward, step.done)] == [(int, 1), (float, 1.0), (bool, False)]
    assert step.advantage is None


def test_an_episode_is_readable_as_it_grows(db):
    episode = db.create_rollout(CODER).create_episode()
    totals = [episode.total_reward()]
    for frame in FRAMES[:3]:
        episode.append(Step(frame, 1, 1, False))
        totals.append(episode.total_reward())
    episode.end()
    assert (totals, len(episode)) == ([0, 1.0, 2.0, 3.0], 3)
    assert np.array_equal([step.observation for step in episode], FRAMES[:3])


def test_a_batch_is_written_when_full_or_ended(db):
    rollout = db.create_rollout(CODER)
    full, short = rollout.create_episode(), rollout.create_episode()
    for frame in FRAMES:
        full.append(Step(frame, 1, 1, False), batch=10)
        short.append(Step(frame, 1, 1, False), batch=10)
    assert (len(full), full.total_reward(), list(full)) == (0, 0, [])
    full.append(Step(FRAMES[0], 1, 1, False), batch=10)
    short.end()
    assert (len(full), len(short)) == (10, 9)


def test_a_finalized_rollout_gives_steps_by_index_and_episodes_by_iteration(db):
    rollout = db.create_rollout(CODER)
    written = [rollout.create_episode() for _ in range(3)]
    for episode, frames in zip(written, FRAMES.reshape(3, 3, 80, 80), strict=True):
        for frame in frames:
            episode.append(Step(frame, 1, 1.0, False))
        episode.end()
    rollout.finalize()
    assert len(rollout) == 9
    assert np.array_equal([rollout[i].observation for i in range(9)], FRAMES)
    assert [(episode.id, len(episode)) for episode in rollout] == [(episode.id, 3) for episode in written]
    assert np.array_equal([step.observation for episode in rollout for step in episode], FRAMES)


def test_advantages_with_an_action_map_and_a_marker(db):
    config = discrete([0, 1, 6])
    created = db.create_rollout(config)
    write(created, [0, 0, 1], [0, 6, 1], marker=0)
    latest = db.latest_rollout(config)
    dataset = advantages(latest, config, discount_factor=0.99)
    assert (latest.id, len(dataset)) == (created.id, 3)
    assert [item[1:] for item in dataset] == [
        (0, 0, -0.9983207564518761),
        (2, 0, -0.0033500696525226997),
        (1, 1, 1.0016708261043987),
    ]
    assert (dataset[0][0].dtype, type(dataset[0][2]), type(dataset[0][3])) == (np.float32, float, float)


def test_advantages_with_no_done_step(db):
    config = BaseConfig("label", CODER)
    rollout = db.create_rollout(config)
    for _ in range(2):
        write(rollout, [0, 0, 1])
    rollout.finalize()
    found = [item[3] for item in RolloutDatasetBase(config, rollout)]
    assert found == [-1.1161565373744626, -0.003745491736155496, 1.119902029110618] * 2


def test_a_late_episode_changes_no_dataset(db):
    rollout = db.create_rollout(discrete())
    for _ in range(2):
        write(rollout, [0, 0, 1], marker=0)
    dataset = advantages(rollout, discrete())
    assert len(write(rollout, [0, 0, 1], marker=0)) == 4
    assert len(dataset) == len(advantages(db.latest_rollout(discrete()), discrete())) == 6
    (batch,) = DataLoader(dataset, batch_size=65, shuffle=True)
    assert [field.shape for field in batch] == [(6, 80, 80), (6,), (6,), (6,)]


@pytest.mark.parametrize("players", [[0], ["player1", "player2"]])
def test_buffered_returns(players):
    dataset = BufferedRolloutDataset(0.99)
    for t in range(8):
        for action, player in enumerate(players):
            dataset.append([0, 1, 2], action, int(t == 7), t == 7, episode=player)
    assert [step.action for step in dataset.rollouts] == [a for a in range(len(players)) for _ in range(8)]
    assert (len(dataset), dataset.total_reward()) == (8 * len(players), len(players))
    for action in range(len(players)):
        assert dataset.rollouts[8 * action].advantage == pytest.approx(0.99**7)
        assert dataset[8 * action] == ([0, 1, 2], action, 0, pytest.approx(0.932, abs=1e-3))


@pytest.mark.parametrize("steps", [0, 2])
def test_a_marker_is_no_item(db, steps):
    rollout = db.create_rollout(discrete())
    write(rollout, [1] * steps, marker=1)
    assert (rollout.num_episodes(), len(advantages(rollout, discrete()))) == (1, steps)


def test_a_markers_reward_feeds_earlier_returns_and_one_item_has_no_advantage(db):
    two, one = db.create_rollout(discrete()), db.create_rollout(discrete())
    write(two, [0, 0], marker=1)
    write(one, [5], marker=0)
    assert [item[3] for item in advantages(two, discrete())] == pytest.approx([-(0.5**0.5), 0.5**0.5])
    assert advantages(one, discrete())[0][3] == 0.0


@pytest.mark.parametrize("transform", [discrete().transform, lambda observation: observation])
def test_successors_stay_within_an_episode(db, transform):
    config = discrete([0, 1, 6])
    rollout = db.create_rollout(config)
    write(rollout, [1, 2, 3], [6, 1, 0])
    write(rollout, [4], [0], marker=0)
    dataset = SARSDataset(rollout, transform, config.action_transform, precision=np.float64)
    ((observations, indices, rewards, following, done),) = DataLoader(dataset, 3)
    assert (indices.tolist(), rewards.tolist(), done.tolist()) == ([2, 1, 0], [1, 2, 4], [False, False, True])
    assert np.array_equal(observations, FRAMES[[0, 1, 0]])
    assert np.array_equal(following, FRAMES[[1, 2, 1]])


def test_the_buffered_dataset_copies_frees_its_keys_and_standardises():
    dataset, observation = BufferedRolloutDataset(0.5, transform=lambda x: 10 * x), np.zeros(1)
    for reward, done in [(0, False), (4, True), (6, True), (100, False)]:
        observation += 1
        dataset.append(observation, 0, reward, done)
    assert ([step.advantage for step in dataset.rollouts], dataset.total_reward()) == ([2, 4, 6], 10)
    dataset.end_rollout()
    assert [(item[0].item(), item[3]) for item in dataset] == [(10, pytest.approx(-1)), (20, 0), (30, pytest.approx(1))]
    dataset.append(observation, 0, np.nan, True)
    with pytest.raises(ValueError, match="not finite"):
        dataset.end_rollout()


def test_the_loader_batches_and_shuffles():
    items = [({"x": np.full(2, i)}, i) for i in range(20)]
    assert [batch[0]["x"].shape for batch in DataLoader(items, 8)] == [(8, 2), (8, 2), (4, 2)]
    assert [len(batch[1]) for batch in DataLoader(items, 8, drop_last=True)] == [8, 8]
    assert list(DataLoader([], 8)) == []
    loader, twin = (DataLoader(items, 20, shuffle=True, seed=0) for _ in range(2))
    first, second, again = (next(iter(source))[1].tolist() for source in (loader, loader, twin))
    assert again == first != second
    assert sorted(first) == list(range(20))
    with pytest.raises(ValueError, match="batch_size=0"):
        DataLoader(items, 0)


def test_configs():
    config = discrete([0, 1, 6])
    assert (config.actions, config.max_rollout_len, config.default_action, config.discount_factor) == (3, 3000, 0, 0.99)
    assert (config.action_transform(2), config.action_transform.invert(6, dtype=np.float32).item()) == (6, 2)
    assert config.action_transform.invert(1, np.int32).dtype == np.int32
    batched = config.transform([1, 2], insert_batch=True)
    assert (batched.tolist(), batched.dtype) == ([[1, 2]], np.float32)
    assert config.transform((1, 2), dtype=np.int8).tolist() == [1, 2]
    assert config.transform({"x": np.ones(2, np.uint8)})["x"].dtype == np.float32
    with pytest.raises(ValueError, match="action 5 is not in"):
        config.action_transform.invert(5)
    with pytest.raises(ValueError, match="index -1"):
        config.action_transform(-1)
