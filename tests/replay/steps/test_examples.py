"""The worked examples of the step buffers and the collector."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pathrl.envs import DummyVectorEnv
from pathrl.replay.steps import (
    Batch,
    CachedReplayBuffer,
    Collector,
    PrioritizedReplayBuffer,
    ReplayBuffer,
    ReplayBufferManager,
    VectorReplayBuffer,
)
from support.corridor import Corridor, go_right, image

FRAMES = {"stack_num": 4, "ignore_obs_next": True, "save_only_last_obs": True}


def digits(text):
    return [int(digit) for digit in text if digit.isdigit()]


def non_zero(array):
    return {int(slot): array[slot].item() for slot in np.flatnonzero(array)}


def assert_images(images, positions, last_only=False):
    assert_array_equal(images, [image(position)[3 if last_only else slice(None)] for position in positions])


def test_update():
    source, twin = ReplayBuffer(4, stack_num=2), ReplayBuffer(4, stack_num=2)
    for i in range(5):
        source.add(Batch(obs=[i], act=float(i), rew=i * i, done=i % 2 == 0, info={"text": "found"}))
    assert twin.update(source).tolist() == [0, 1, 2, 3]
    assert len(twin) == len(source) == 4
    assert twin[0].obs.tolist() == source[1].obs.tolist() == [[1], [1]]
    assert twin[-1].obs.tolist() == source[0].obs.tolist() == [[3], [4]]
    with pytest.raises(NotImplementedError):
        CachedReplayBuffer(ReplayBuffer(10), 4, 5).update(source)


def test_cached():
    buffer = CachedReplayBuffer(ReplayBuffer(10), 4, 5, seed=0)
    assert buffer.sample_index(0).tolist() == []
    for values, done, ids, totals, obs, stored, before, after, unfinished in [
        ([1], [0], [1], [[0], [0]], {15: 1}, [15], [15], [15], [15]),
        ([2], [1], [3], [[1], [2]], {0: 2, 15: 1, 25: 2}, [0, 15], [0, 15], [0, 15], [15]),
        ([3, 4], [0, 1], [3, 1], [[0, 2], [0, 5]], {0: 2, 1: 1, 2: 4, 15: 1, 16: 4, 25: 3},
         [0, 1, 2, 25], [0, 1, 1, 25], [0, 2, 2, 25], [25]),
    ]:  # fmt: skip
        assert_array_equal(buffer.add(obs=values, act=values, rew=values, done=done, cached_buffer_ids=ids), totals)
        assert (non_zero(buffer.obs), buffer.unfinished_index().tolist()) == (obs, unfinished)
        assert_array_equal([buffer.sample_index(0), buffer.prev(stored), buffer.next(stored)], [stored, before, after])
    assert buffer.done[stored].tolist() == [1, 0, 1, 0]
    assert (np.bincount(buffer.sample_index(10000))[stored] > 2000).all()
    results = buffer.add(Batch(obs=[5, 6], act=[5, 6], rew=[5, 6], done=[1, 0]), buffer_ids=[3, 0])
    assert_array_equal(results, [[4, 10], [8, 0], [2, 0], [3, 10]])


def test_cached_with_no_main():
    buffer, zeros, rew = CachedReplayBuffer(ReplayBuffer(0, sample_avail=True), 4, 5), np.zeros(4), np.ones((4, 4))
    for done in ("0011", "0000", "1111", "0000", "0101"):
        ptr, ep_rew, ep_len, ep_idx = buffer.add(Batch(obs=zeros, act=zeros, rew=rew, done=digits(done)))
    assert_array_equal([ptr, ep_idx, ep_len, *ep_rew.T], [[1, -1, 11, -1], [0, -1, 10, -1], *[[0, 2, 0, 2]] * 5])
    assert buffer.done.tolist() == digits("00100 01100 00000 01000")
    slots = buffer.sample_index(0)
    assert_array_equal(
        [slots, buffer.prev(slots), buffer.next(slots)], [[0, 1, 10, 11], [0, 0, 10, 10], [1, 1, 11, 11]]
    )


def after_the_corridor(main):
    buffer, env = CachedReplayBuffer(main, 3, 5), Corridor(5)
    obs = env.reset(1)
    for _ in range(18):
        obs_next, rew, done, info = env.step(1)
        shifts = np.array([[0], [5], [10]])
        buffer.add(obs + shifts, [1] * 3, [rew] * 3, [done] * 3, obs_next + shifts, [info] * 3)
        obs = env.reset(1) if done else obs_next
    assert buffer.done.tolist() == digits("001100010 00010 00010 00010")
    return buffer


def test_cached_stacks():
    buffer = after_the_corridor(ReplayBuffer(9, stack_num=4, ignore_obs_next=True))
    assert buffer.obs.ravel().tolist() == [
        12,
        13,
        14,
        4,
        6,
        7,
        8,
        9,
        11,
        1,
        2,
        3,
        4,
        0,
        6,
        7,
        8,
        9,
        0,
        11,
        12,
        13,
        14,
        0,
    ]
    assert buffer.unfinished_index().tolist() == [10, 15, 20]
    stacks = {0: (11, 11, 11, 12), 1: (11, 11, 12, 13), 2: (11, 12, 13, 14), 3: (4, 4, 4, 4), 4: (6, 6, 6, 6)}
    stacks |= {
        5: (6, 6, 6, 7),
        6: (6, 6, 7, 8),
        7: (6, 7, 8, 9),
        8: (11, 11, 11, 11),
        9: (1, 1, 1, 1),
        10: (1, 1, 1, 2),
    }
    stacks |= {14: (6, 6, 6, 6), 15: (6, 6, 6, 7), 19: (11, 11, 11, 11), 20: (11, 11, 11, 12)}
    assert sorted(buffer.sample_index(0)) == list(stacks)
    batch = buffer[list(stacks)]
    assert_array_equal(batch.obs[..., 0], list(stacks.values()))
    assert_array_equal(batch.obs_next[..., 0], [stacks[x] for x in (1, 2, 2, 3, 5, 6, 7, 7, 0, 10, 10, 15, 15, 20, 20)])


def test_cached_with_a_prioritized_main():
    buffer = after_the_corridor(
        PrioritizedReplayBuffer(9, 0.6, 0.4, stack_num=4, ignore_obs_next=True, sample_avail=True)
    )
    assert set(buffer.sample_index(0)) == set(buffer.sample_index(100)) == {2, 7}
    buffer.stack_num = 2
    eligible = sorted(buffer.sample_index(0))
    assert (eligible, buffer.main_buffer.stack_num) == ([0, 1, 2, 5, 6, 7, 10, 15, 20], 2)
    assert buffer[np.arange(24)].weight.tolist() == [1] * 24
    buffer.update_weight(eligible, np.zeros(9))
    expected = [0.0780] * 3 + [0.0017] * 2 + [0.0780] * 3 + [0.0017] + [1] * 15
    assert_allclose(buffer[np.arange(24)].weight, expected, atol=5e-5)


def test_cached_with_only_the_last_frame():
    buffer, obs = CachedReplayBuffer(ReplayBuffer(9, **FRAMES), 3, 5), np.random.default_rng(0).random((2, 4, 84, 84))
    buffer.add(obs=obs, act=[1, 1], rew=[0, 0], done=[0, 1], obs_next=obs, buffer_ids=[1, 2])
    assert (buffer.obs.shape, buffer[0].obs.shape) == ((24, 84, 84), (4, 84, 84))
    assert_array_equal(buffer.obs[[14, 0, 19]], obs[[0, 1, 1], -1])


@pytest.mark.parametrize("cached", [False, True])
def test_hdf5_and_late_keys(cached):
    manager = ReplayBufferManager([ReplayBuffer(100) for _ in range(4)])
    saved = CachedReplayBuffer(ReplayBuffer(100), 4, 100) if cached else manager
    for i in range(4):
        info = {"number": {"n": i, "t": jnp.ones(1)}, "extra": None}
        step = {"obs": Batch(index=[i]), "act": i, "rew": [1, 2], "done": i == 2, "info": info}
        saved.add(**Batch.stack([step] * 3), buffer_ids=[0, 1, 2])
    saved.save_hdf5("buffer.hdf5")
    buffer = type(saved).load_hdf5("buffer.hdf5")
    assert (len(buffer), buffer.stack_num, buffer.maxsize) == (len(saved), 1, saved.maxsize)
    assert_array_equal([buffer.act, buffer._indices], [saved.act, saved._indices])
    buffer.info.number.n[0] = -100
    assert buffer.buffers[0].info.number.n[0] == -100
    step |= {"act": 5, "done": False, "info": {"number": {"n": 3}, "Timelimit.truncate": True}}
    buffer.add(**Batch.stack([step] * 4))
    expected = np.zeros((4 + cached, 100))
    if cached:
        expected[0, :9], expected[1:4, :3], expected[4, 0] = [0, 1, 2] * 3, [3, 5, 2], 5
    else:
        expected[:3, :5], expected[3, 0] = [0, 1, 2, 3, 5], 5
    assert_array_equal(buffer.act, expected.ravel())
    assert (buffer.buffers[-1].info["Timelimit.truncate"][0], buffer.buffers[-1].info.number.t[0]) == (True, [0])


def collector_of_one(**options):
    return Collector(go_right, Corridor(5, array_state=True), ReplayBuffer(100, **options))


def test_a_collector_of_one_corridor():
    collector = collector_of_one()
    collector.collect(n_step=6)
    assert collector.collect(n_episode=2)["lens"].tolist() == [5, 5]
    buffer = collector.buffer
    assert (len(buffer), collector.collect_step, collector.collect_episode) == (15, 15, 3)
    assert buffer.obs.shape == buffer.obs_next.shape == (100, 4, 84, 84)
    assert_images(buffer.obs, [*range(5)] * 3 + [0] * 85)

    collector = collector_of_one(ignore_obs_next=True)
    collector.collect(n_episode=3)
    assert_array_equal(collector.buffer.obs, buffer.obs)
    assert not hasattr(collector.buffer, "obs_next")
    assert_images(collector.buffer[:].obs_next, [1, 2, 3, 4, 4] * 3)

    collector = collector_of_one(ignore_obs_next=True, save_only_last_obs=True)
    collector.collect(n_step=8)
    assert_images(collector.buffer.obs, digits("01234012") + [0] * 92, last_only=True)
    assert_images(collector.buffer[:].obs_next, digits("12344122"), last_only=True)


def in_four_corridors(buffer, between=lambda: None):
    env = DummyVectorEnv([functools.partial(Corridor, size, array_state=True) for size in (2, 3, 4, 5)])
    collector = Collector(go_right, env, buffer)
    assert collector.collect(n_step=12)["lens"].tolist() == [2, 3]
    between()
    result = collector.collect(n_episode=9)
    assert (result["n/ep"], result["n/st"], result["lens"].tolist()) == (9, 23, [2, 4, 5, 2, 3, 2, 4, 3, 5])
    assert result["rews"].tolist() == [1] * 9
    return buffer


def test_a_collector_of_four_corridors():
    in_four_corridors(None)
    lanes = [[*range(size)] * times for size, times in ((2, 4), (3, 3), (4, 2), (5, 2))]
    raw, following = (
        [x + shift if x >= 0 else 0 for lane in lanes for x in lane + [-1] * (25 - len(lane))] for shift in (0, 1)
    )
    buffer = in_four_corridors(VectorReplayBuffer(100, 4))
    assert_images(buffer.obs, raw)
    assert_images(buffer.obs_next, following)

    buffer = in_four_corridors(VectorReplayBuffer(100, 4, **FRAMES))
    assert_images(buffer.obs, raw, last_only=True)
    obs_next, newest = buffer[:].obs_next, np.array(digits("11" * 4 + "122" * 3 + "1233" * 2 + "12344" * 2))
    assert obs_next.shape == (35, 4, 84, 84)
    for back in range(4):
        assert_images(obs_next[:, -1 - back], np.maximum(newest - back, 0), last_only=True)


def test_a_collector_with_caches():
    buffer, sizes = CachedReplayBuffer(ReplayBuffer(100, **FRAMES), 4, 10), []
    main = in_four_corridors(buffer, lambda: sizes.extend([len(buffer.main_buffer), len(buffer)])).main_buffer
    assert [*sizes, len(main), len(buffer)] == [5, 12, 35, 35]
    lengths = [2, 3, 2, 4, 5, 2, 3, 2, 4, 3, 5]
    assert_images(main.obs[:35], [x for length in lengths for x in range(length)], last_only=True)
    assert_images(main[:].obs_next[:, -1], [min(x + 1, n - 1) for n in lengths for x in range(n)], last_only=True)
