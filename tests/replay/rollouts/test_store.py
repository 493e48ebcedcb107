import json
import pickle
import random
import time
from pathlib import Path as File

import numpy as np
import pytest
import redis

from pathrl.replay.replay_buffer import ReplayBuffer
from pathrl.replay.rollouts import (
    AdvancedStepCoder,
    BaseConfig,
    Db,
    NumpyCoder,
    PathCoder,
    RolloutDatasetBase,
    Step,
    StepCoder,
    records,
)
from pathrl.replay.rollouts import rollout as rollout_module
from pathrl.replay.trajectory import Path
from pathrl.utils.errors import InputError, RunError
from pathrl.utils.trees import tree_equal, tree_leaves, tree_take
from support import FIXTURES
from support.paths import random_path

CODER = StepCoder(NumpyCoder(1, np.int64))
PATH_CODER = PathCoder.like(np.zeros(4, np.float32), np.int32(0))


def write(rollout, *values, end=True, batch=1):
    episode = rollout.create_episode()
    for value in values:
        episode.append(Step([value], 0, value, False), batch)
    if end:
        episode.end()
    return episode


def contents(steps):
    return [step.observation[0] for step in steps]


@pytest.mark.parametrize("seed", range(4))
def test_a_rollout_is_a_list_of_lists(db, seed, monkeypatch):
    for module, name, value in [
        (rollout_module, "_PAGE_BYTES", 400),
        (rollout_module, "_CACHE_BYTES", 900),
        (records, "_CHUNK_BYTES", 70),
    ]:
        monkeypatch.setattr(module, name, value)
    draw, handles = random.Random(seed), [db.create_rollout(CODER), db.latest_rollout(CODER)]
    writers, ended, finalized = [], [], False
    for turn in range(300):
        rollout, choice = draw.choice(handles), draw.random()
        if not writers or choice < 0.15:
            writers.append((rollout.create_episode(), [], []))
        episode, written, queue = writer = draw.choice(writers)
        if choice < 0.8:
            batch = draw.choice([1, 3, 8, 8])
            episode.append(Step([turn] * draw.choice([1, 1, 2]), 0, turn, False), batch)
            queue.append(turn)
        elif choice < 0.95:
            episode.end()
            writers.remove(writer)
            ended += [] if finalized else [(episode.id, written)]
        elif not finalized and choice > 0.98:
            wanted, expected = draw.randrange(4), []
            lengths = [len(steps) for _, steps in ended]
            while lengths and sum(expected) < wanted:
                expected.append(max(lengths.pop(0) - 1, 0))
            taken, ended = ended[: len(expected)], ended[len(expected) :]
            assert take_rewards(db, rollout, wanted) == [steps[:-1] for _, steps in taken if len(steps) > 1]
        if 0.8 <= choice < 0.95 or (choice < 0.8 and len(queue) >= batch):
            written += queue
            queue.clear()
        if turn == 250:
            rollout.finalize()
            finalized = True
        assert (len(episode), episode.total_reward(), contents(episode)) == (len(written), sum(written), written)
        assert contents(episode[i] for i in range(-min(len(written), 2), 0)) == written[-2:]
        assert (len(rollout), rollout.num_episodes()) == (sum(len(steps) for _, steps in ended), len(ended))
        assert rollout.is_finalized() == finalized
    flat = [value for _, steps in ended for value in steps]
    order = draw.sample(range(len(flat)), len(flat))
    for rollout in handles:
        assert [(e.id, contents(e), e.total_reward()) for e in rollout] == [
            (i, steps, sum(steps)) for i, steps in ended
        ]
        assert contents(rollout[i] for i in order) == [flat[i] for i in order]
        assert [rollout.offset(e) for e in rollout] == np.cumsum([0] + [len(s) for _, s in ended])[:-1].tolist()


class FirstNumber(NumpyCoder):
    """Reads observations of any length as one number, so that they stack."""

    def decode(self, data):
        return super().decode(data)[0]


def take_rewards(db, rollout, steps):
    taken = db.rollout(rollout.id, StepCoder(FirstNumber(1, np.int64))).take_paths(steps)
    return [path.rewards.tolist() for path, _ in taken]


def test_what_is_out_of_turn_is_refused(db):
    for find in (lambda: db.latest_rollout(CODER), lambda: db.rollout(0, CODER)):
        with pytest.raises(LookupError, match="has no rollout"):
            find()
    with pytest.raises(InputError, match="not a step coder"):
        db.create_rollout("CartPole-v1")
    rollout = db.create_rollout(CODER)
    episode, unended = write(rollout, 1, 2), write(rollout, 3, end=False)
    episode.end()
    for read in (lambda: rollout[0], lambda: iter(rollout), rollout.paths):
        with pytest.raises(RuntimeError, match="still open"):
            read()
    rollout.finalize()
    rollout.finalize()
    for ended in (episode, *rollout):
        with pytest.raises(RuntimeError, match="has ended"):
            ended.append(Step([1], 0, 0, False))
        with pytest.raises(IndexError):
            ended[2]
    for place in (2, -3):
        with pytest.raises(IndexError):
            rollout[place]
    with pytest.raises(LookupError, match="not in rollout 0"):
        rollout.offset(unended)
    with pytest.raises(RuntimeError, match="never changes"):
        rollout.take_paths(1)
    assert (len(rollout), contents([rollout[-1]])) == (2, [2])


def test_deleting_takes_one_rollout_and_its_writers_leave_nothing(db, keys):
    rollouts = [db.create_rollout(CODER) for _ in range(12)]
    assert [rollout.id for rollout in rollouts] == list(range(12))
    write(rollouts[1], 1), write(rollouts[10], 10)
    late = write(rollouts[1], 1, end=False)
    db.delete_rollout(rollouts[1]), db.delete_rollout(rollouts[11])
    late.append(Step([1], 0, 0, False))
    late.end()
    assert [key for key in keys() if f"{key}:".startswith("v1:rollout:1:")] == []
    assert (len(rollouts[1]), db.latest_rollout(CODER).id, len(db.latest_rollout(CODER))) == (0, 10, 1)
    with pytest.raises(LookupError, match="was deleted"):
        rollouts[1].finalize()
    db.call(lambda client: client.set(db.key("weights"), 1))
    db.clear_rollouts()
    assert (keys(), db.create_rollout(CODER).id) == (["format", "v1:extra:weights", "v1:next"], 12)
    db.drop()
    assert keys() == []
    fresh = db.create_rollout(CODER)
    write(fresh, 5), write(rollouts[0], 6)
    db.delete_rollout(rollouts[0])
    fresh.finalize()
    assert (fresh.id, [*map(contents, fresh)]) == (0, [[5]])


def test_namespaces_are_text_and_never_meet(server):
    names = ["a", "*", "?", "[a]", "a:v1", "a:v1:rollout:0", "a%3Av1", "{a}", "a\\", "é \n", "default"]
    stores = [Db.from_url(server.url, name) for name in names]
    client = redis.Redis(server.host, server.port)
    client.set("pathrl:other", 1)
    for number, store in enumerate(stores):
        write(store.create_rollout(CODER), number)
    assert len(Db(redis_client=client).rollout(0, CODER)) == 1
    for number, store in enumerate(stores):
        rollout = Db.from_url(store.address).rollout(0, CODER)
        rollout.finalize()
        assert [*map(contents, rollout)] == [[number]]
        store.drop()
    assert client.keys() == [b"pathrl:other"]


def test_a_newer_format_is_refused_by_name(server, db):
    db.call(lambda client: client.set(f"pathrl:{db.namespace}:format", 2))
    with pytest.raises(InputError, match=f"{db.namespace} has rollout store format version 2.*upgrade pathrl"):
        Db.from_url(server.url, db.namespace)


def test_abandoned_episodes_expire_whole_and_ended_ones_never(server, db, keys):
    rollout = db.create_rollout(CODER)
    ended, active = write(rollout, 1), write(rollout, 2, end=False)
    ended_key, active_key = (f"pathrl:{db.namespace}:v1:rollout:0:episode:{e.id}" for e in (ended, active))
    db.call(lambda client: client.expire(active_key, 100))
    active.append(Step([3], 0, 0, False))
    assert db.call(lambda client: (client.ttl(ended_key), client.ttl(active_key) > 100)) == (-1, True)

    before = keys()
    abandoned = write(Db.from_url(server.url, db.namespace, episode_ttl=0.02).latest_rollout(CODER), 4, end=False)
    while len(abandoned):
        time.sleep(0.01)
    for go_on in (lambda: abandoned.append(Step([5], 0, 0, False)), abandoned.end):
        with pytest.raises(RunError, match=r"expired after 0\.02 s"):
            go_on()
    assert (keys(), len(rollout)) == (before, 1)


def test_round_trips_do_not_grow_with_steps(db, trips):
    def count(function):
        trips.clear()
        function()
        return len(trips)

    # Each is done twice, since the first use of a script sends its text.
    queue, rollout = db.create_rollout(PATH_CODER), db.create_rollout(CODER)
    assert [count(lambda: queue.add_paths([random_path(50)] * 20)) for _ in range(2)][1] == 1
    assert [count(lambda: queue.take_paths(1000)) for _ in range(2)][1] == 2
    assert [count(lambda: write(rollout, *range(25), batch=10)) for _ in range(40)][1:] == [3] * 39
    RolloutDatasetBase(config := BaseConfig("label", CODER), rollout)
    assert len(db.latest_rollout(CODER)) == 1000
    for read in (
        lambda r: [r[i] for i in range(1000)],
        lambda r: [*map(list, r)],
        lambda r: list(r.paths()),
        lambda r: list(RolloutDatasetBase(config, r)),
    ):
        assert count(lambda read=read: read(db.latest_rollout(CODER))) == 4


def nested_path(steps, terminated):
    flat = random_path(steps, terminated)
    frames = np.random.default_rng(steps).integers(256, size=(steps + 1, 3, 2), dtype=np.uint8)
    observations = {"frame": frames.transpose(0, 2, 1), "more": (flat.observations, frames[:, 0, 0] > 9)}
    return Path(observations, flat.observations[1:, :2], flat.rewards.astype(float), terminated, flat.rewards)


def test_nested_paths_reach_the_path_buffer_unchanged(db, monkeypatch):
    monkeypatch.setattr(records, "_CHUNK_BYTES", 100)
    paths = [nested_path(1, True), nested_path(7, False)]
    example = paths[0].observations, paths[0].actions, paths[0].logps
    rollout = db.create_rollout(PathCoder.like(*tree_take(example, 0)))
    assert rollout.add_paths(paths) == 10
    rollout.finalize()
    assert rollout.add_paths(paths) == 10
    found, buffer = list(db.latest_rollout().paths()), ReplayBuffer(20)
    for path, written in zip(found, paths, strict=True):
        assert tree_equal(path, written)
        assert [np.asarray(x).dtype for x in tree_leaves(path)] == [np.asarray(x).dtype for x in tree_leaves(written)]
        buffer.store(path)
    assert tree_equal([*buffer.paths()][1].observations, paths[1].observations)
    assert [(step.done, step.truncated) for step in (rollout[0], rollout[1], rollout[9])] == [(0, 0), (1, 0), (1, 1)]


@pytest.mark.parametrize(
    "coder", [CODER, AdvancedStepCoder(1, int, (), int), PathCoder.like([0], 0)], ids=lambda c: type(c).__name__
)
def test_steps_become_paths(db, coder):
    rollout = db.create_rollout(coder)
    for flags in ("..d", "..t", "...", "d", "", ".d.t"):
        episode = rollout.create_episode()
        for t, flag in enumerate(flags):
            episode.append(Step([10 + t], t, 10**t, flag != ".", truncated=flag == "t"))
        episode.end()
    rollout.finalize()
    assert [
        (p.observations[:, 0].tolist(), p.actions.tolist(), p.rewards.tolist(), p.terminated) for p in rollout.paths()
    ] == [
        ([10, 11, 12], [0, 1], [1, 110], True),
        ([10, 11, 12], [0, 1], [1, 110], False),
        ([10, 11, 12], [0, 1], [1, 10], False),
        ([10, 11], [0], [11], True),
        ([12, 13], [2], [1100], False),
    ]


@pytest.mark.parametrize("coder", [PATH_CODER, StepCoder(NumpyCoder(1, np.float32))], ids=lambda c: type(c).__name__)
def test_an_open_rollout_is_a_queue_of_paths(db, keys, coder):
    rollout, paths = db.create_rollout(coder), [random_path(steps, steps == 3) for steps in (2, 3, 4, 1)]
    assert rollout.add_paths(paths[:3], ["a b\n", {"version": np.int64(2)}, None]) == 12
    assert (rollout.add_paths(paths[3:]), rollout.add_paths([]), rollout.take_paths(0)) == (14, 14, [])
    taken = rollout.take_paths(5)
    assert ([label for _, label in taken], len(rollout), rollout.num_episodes()) == (["a b\n", {"version": 2}], 7, 2)
    taken += rollout.take_paths(1) + rollout.take_paths(100) + rollout.take_paths(100)
    assert tree_equal(tuple(path for path, _ in taken), tuple(paths))
    assert (len(rollout), [key for key in keys() if ":episode" in key or ":taken" in key]) == (0, [])

    good = paths[0]
    for bad, labels, message in [
        (good._replace(observations=good.observations[1:]), None, "needs"),
        (good._replace(rewards=good.rewards[:0]), None, "at least 1"),
        (good._replace(logps=good.rewards), None, "logps"),
        (good.rewards, None, "not a path"),
        (good, [1], "1 labels for 2 paths"),
        (good, [1, object()], "not JSON"),
        (good, [1, "x" * 5000], "too long"),
    ]:
        with pytest.raises(InputError, match=message):
            rollout.add_paths([good, bad], labels)
    assert len(rollout) == 0


def test_another_layout_is_refused(db):
    db.create_rollout(PATH_CODER), db.create_rollout(CODER)
    for id, coder in [(0, PathCoder.like(np.zeros(4, np.int32), np.int32(0))), (0, CODER), (1, PATH_CODER), (1, None)]:
        with pytest.raises(InputError, match=f"rollout {id} (was made with|does not describe)"):
            db.rollout(id, coder)


class Marker:
    def __reduce__(self):
        return File.touch, (File("marker"),)


@pytest.mark.parametrize("coder", [CODER, PathCoder.like([0], 0)], ids=lambda c: type(c).__name__)
@pytest.mark.parametrize("place", ["chunk", "step", "entry", "label", "layout"])
def test_a_pickle_is_refused(db, coder, place):
    rollout, payload = db.create_rollout(coder), pickle.dumps(Marker())
    episode, key = write(rollout, 1, 2), f"pathrl:{db.namespace}:v1:rollout:0"
    command = {
        "chunk": ("LSET", f"{key}:episode:{episode.id}", 0, payload),
        "step": ("LSET", f"{key}:episode:{episode.id}", 0, len(payload).to_bytes(4) + payload),
        "entry": ("LSET", f"{key}:episodes", 0, payload),
        "label": ("LSET", f"{key}:episodes", 0, f"{episode.id} 2 50 ".encode() + payload),
        "layout": ("HSET", key, "layout", payload),
    }
    rollout.finalize()
    db.call(lambda client: client.execute_command(*command[place]))
    for read in (lambda r: r[0], lambda r: list(r.paths())):
        with pytest.raises(InputError, match="cannot decode"):
            read(db.latest_rollout(coder))
    assert not File("marker").exists()


def test_version_1_still_opens(server):
    with Db.from_url(server.url, "sample: 1") as db:
        for command in json.loads((FIXTURES / "v1" / "rollouts.json").read_text()):
            db.call(lambda client, command=command: client.execute_command(*(x.encode("latin-1") for x in command)))
    with Db.from_url(server.url, "sample: 1") as db:
        plain = db.rollout(0, StepCoder(NumpyCoder(1, "<f4")))
        steps = [(s.observation.tolist(), s.action, s.reward, s.done) for episode in plain for s in episode]
        assert steps == [([0, 0], 0, 0.1, False), ([1, 1], 1, 0.1, False), ([2], 2, 0.1, True)]
        (path,) = db.rollout(1, AdvancedStepCoder(2, "u1", 1, "<f4")).paths()
        assert (path.observations.tolist(), path.actions.tolist()) == ([[0, 1], [2, 3], [4, 5]], [[0.5], [-1]])
        ((path, label),) = db.latest_rollout().take_paths(1)
        assert (path.observations["frame"].tolist(), path.observations["more"][0].tolist()) == (
            [[0, 1], [2, 3], [4, 5]],
            [7, 8, 9],
        )
        assert (path.rewards.tolist(), path.terminated, label) == ([1, 2], False, {"version": 3})
        assert db.create_rollout(CODER).id == 3
        db.drop()
