"""The transition ring and its samplers. The discount is 0.9."""

import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pathrl import InputError
from pathrl.replay.replay_buffer import ReplayBuffer as PathBuffer
from pathrl.replay.storage.sum_tree import SumTree
from pathrl.replay.transitions import PrioritizedSampler, PriorSampler, ReplayBuffer, UniformSampler
from pathrl.replay.transitions import ring as transition_ring
from pathrl.utils.io.files import Format
from pathrl.utils.io.tree_files import load_tree, save_tree
from pathrl.utils.trees import tree_equal, tree_take
from support.stores import endings, model_window, random_steps

GOES_ON, TERMINATED, TRUNCATED = range(3)


def ring_of(size, *steps, frame_stack=1):
    """Each step is (observation, reward, end, final observation), of one environment."""
    ring = ReplayBuffer(size, frame_stack)
    for obs, rew, end, final in steps:
        flags = {"done": [end != GOES_ON], "truncated": [end == TRUNCATED]}
        ring.add(obs=[obs], act=[0], rew=[rew], **flags, final_obs=[final])
    return ring


def counting(size, count):
    return ring_of(size, *((k, k, GOES_ON, 0) for k in range(count)))


def target(window):
    """With an observation as its own value."""
    return (window["rew"] + ~window["done"] * window["discount"] * window["next_obs"]).item()


def reloaded(ring, sampler):
    file_format = Format("test", 1)
    save_tree("ring", [ring.state_dict(), sampler.state_dict()], file_format)
    ring = ReplayBuffer(ring.size, ring.frame_stack)
    sampler = PriorSampler(ring, sampler.alpha) if isinstance(sampler, PriorSampler) else UniformSampler(ring)
    for part, state in zip((ring, sampler), load_tree("ring", file_format), strict=True):
        part.load_state_dict(state)
    return ring, sampler


def test_slots_hold_one_step_of_every_environment():
    ring = ReplayBuffer(10)
    assert (len(ring), ring.isfull, ring.ready_for_sample) == (0, False, True)
    for k in range(4):
        assert not ring.isfull
        ring.add(a=np.full((3, 2), k), nested={"b": [k, k, k]})
    assert (len(ring), ring.isfull, ring.data["a"].shape) == (12, True, (4, 3, 2))
    ring.add(a=np.full((3, 2), 4), nested={"b": [4, 5, 6]})
    assert ring.data["nested"]["b"].tolist() == [[4, 5, 6], [1, 1, 1], [2, 2, 2], [3, 3, 3]]


@pytest.mark.parametrize(("end", "expected"), [(TRUNCATED, 10.9), (TERMINATED, 2.8)])
def test_a_window_stops_at_its_episodes_end(end, expected):
    ring = ring_of(8, (0, 1, GOES_ON, 0), (0, 2, end, 10), (100, 100, GOES_ON, 0), (100, 100, GOES_ON, 0))
    assert target(ring.windows(np.array([0]), 3, 0.9)) == pytest.approx(expected)


def test_a_window_stops_at_the_newest_row():
    ring = ring_of(3, *[(100, 100, GOES_ON, 0)] * 2, (0, 1, GOES_ON, 0), (0, 2, GOES_ON, 0))
    assert target(ring.windows(np.array([2]), 3, 0.9, following=np.array([10]))) == pytest.approx(10.9)
    with pytest.raises(ValueError, match="nothing follows"):
        ring.windows(np.array([2]), 3, 0.9)


def test_the_final_observation_outlives_a_reset():
    ring = ring_of(8, (10, 1, GOES_ON, 0), (11, 1, TRUNCATED, 12), (50, 1, GOES_ON, 0))
    ring.cut(0, np.array(51))
    assert ring.windows(np.arange(3), 1, 0.9)["next_obs"].tolist() == [11, 12, 51]
    assert [(path.observations.tolist(), path.terminated) for path in ring.paths()] == [
        ([10, 11, 12], False),
        ([50, 51], False),
    ]
    assert [PathBuffer(9).store(path) for path in ring.paths()] == [0, 0]


def test_a_stack_does_not_cross_the_write_head():
    ring = ring_of(4, *(([max(k - 2, 0), max(k - 1, 0), k], 0, GOES_ON, [0] * 3) for k in range(6)), frame_stack=3)
    assert ring.data["obs"][:, 0].tolist() == [4, 5, 2, 3]
    assert ring.read(np.array([0, 2]))["obs"].tolist() == [[2, 3, 4], [2, 2, 2]]
    assert 5 not in UniformSampler(ring, 0).sample_windows(200, 1, 0.9)["obs"]


def test_a_frame_is_stored_once_in_its_own_type():
    ring = ReplayBuffer(10, frame_stack=4)
    ring.add(obs=np.zeros((1, 84, 84, 4), np.uint8), done=[False])
    assert ring.data["obs"][0].nbytes == 7056
    assert ring.read(np.array([0]))["obs"].shape == (1, 84, 84, 4)
    with pytest.raises(InputError, match="one new frame"):
        ring.add(obs=np.ones((1, 84, 84, 4), np.uint8), done=[False])
    assert len(ring) == 1
    with pytest.raises(InputError, match=r"3 long, and these have shape \(2,\)"):
        ReplayBuffer(10, frame_stack=3).add(obs=np.zeros((1, 2)), done=[False])


def test_fractions_are_kept_or_refused():
    ring = ring_of(4, (0, 0, GOES_ON, 0), (1, 0.5, GOES_ON, 0))
    assert (ring.data["rew"].dtype, ring.data["rew"][1, 0]) == (np.float32, 0.5)
    step = {"obs": [0], "act": [0], "rew": [0], "done": [False], "truncated": [False]}
    wrong = {"0.5 does not fit": {"obs": [0.5]}, "fields": {"more": [1]}, "1 rows": {"act": [0, 0]}}
    for message, change in (wrong | {"final_obs": {"truncated": [True]}}).items():
        with pytest.raises(ValueError, match=message):
            ring.add(**step | change)
    assert len(ring) == 2


@given(
    ends=endings,
    slots=st.integers(1, 12),
    steps=st.integers(1, 4),
    frames=st.sampled_from([1, 3]),
    piece=st.integers(1, 20),
)
def test_windows_match_a_list_across_wraps_and_reloads(ends, slots, steps, frames, piece):
    data, next_obs = random_steps(ends, frames)
    ring = ReplayBuffer(2 * slots, frames)
    for start in range(0, len(ends), piece):
        part = {key: value[start : start + piece] for key, value in data.items()}
        ring.extend(part, {(t, env): next_obs[start + t, env] for t, env in np.argwhere(part["truncated"]).tolist()})
        ring = reloaded(ring, UniformSampler(ring))[0] if start == piece else ring
    oldest = max(len(ends) - slots, 0)
    for t in range(oldest + (frames - 1) * bool(oldest), len(ends)):
        windows = ring.windows(t % slots * 2 + np.arange(2), steps, 0.9, following=next_obs[-1])
        for env in range(2):
            rew, discount, following, whole = model_window(data, next_obs, t, env, steps)
            assert_array_equal(windows["obs"][env], data["obs"][t, env])
            assert_allclose([windows["rew"][env], (windows["discount"] * ~windows["done"])[env]], [rew, discount], 1e-5)
            assert not discount or np.array_equal(windows["next_obs"][env], following)
            assert ring.has_window(np.array([t % slots * 2 + env]), steps)[0] == whole
    assert len(ring._finals) == data["truncated"][oldest:].sum()


@given(ends=endings, slots=st.integers(5, 40), steps=st.integers(1, 3), frames=st.sampled_from([1, 3]))
def test_a_preview_is_the_sample_to_come(ends, slots, steps, frames):
    data, next_obs = random_steps(3 * ends, frames)
    sampler, ahead = UniformSampler(ReplayBuffer(2 * slots, frames), seed=len(ends)), {}
    for t in range(len(next_obs)):
        if t and (preview := sampler.preview_windows(1, steps, 0.9, slots=1, times=3)):
            ahead |= {t + k: tree_take(preview, [k]) for k in range(len(preview["rew"]))}
        sampler.add(**tree_take(data, t), final_obs=next_obs[t])
        windows = sampler.sample_windows(1, steps, 0.9, following=next_obs[t])
        assert tree_equal(ahead.get(t, windows), windows)
    assert ahead or len(ends) < 10 or slots < 15


def test_a_copy_and_a_save_in_pieces_go_on_alone(monkeypatch):
    monkeypatch.setattr(transition_ring, "_PIECE_BYTES", 50)
    ring = counting(8, 7)
    assert len(ring.state_dict()["data"]) == 3
    for twin in (copy.deepcopy(ring), reloaded(ring, UniformSampler(ring))[0]):
        twin.add(obs=[7], act=[0], rew=[0], done=[False], truncated=[False])
        assert (twin.read(np.arange(8))["obs"].tolist(), len(ring)) == (list(range(8)), 7)


def test_samples_are_copies_with_neighbours():
    sampler = UniformSampler(counting(8, 5), seed=0)
    with pytest.raises(RuntimeError, match="sample"):
        sampler.rel[0]
    batch = sampler(1000)
    drawn = batch["obs"].copy()
    batch["obs"][:] = -1
    assert_allclose(np.bincount(drawn) / 1000, 0.2, atol=0.04)
    assert_array_equal(sampler.rel[0]["obs"], drawn)
    assert_array_equal(sampler.rel[-1:2]["obs"], (drawn + np.array([[-1], [0], [1]])) % 5)


def test_rows_without_a_whole_window_are_redrawn_however_likely():
    sampler = PriorSampler(counting(8, 4), alpha=1, seed=0)
    sampler._weight_tree[:4] = priorities = [1e-9, 3e-9, 1, 1]
    drawn = sampler.sample_windows(2000, 2, 0.9)["obs"]
    assert_allclose(np.bincount(drawn) / 2000, [0.25, 0.75], atol=0.04)
    assert_array_equal(sampler.rel[0]["obs"], drawn)
    assert sampler._weight_tree[:4].tolist() == priorities
    with pytest.raises(RuntimeError, match="whole window of 4"):
        sampler.sample_windows(1, 4, 0.9)


def test_new_rows_get_the_largest_priority_and_weights_are_normalised():
    sampler = PrioritizedSampler(counting(8, 2), alpha=1, seed=0)
    assert sampler._weight_tree[:3].tolist() == [1, 1, 0]
    sampler.update(w=np.where(sampler(50)["obs"] == 0, 0.5, -2.5))
    batch = sampler.sample(50, beta=1)
    assert_allclose(batch["w"], np.where(batch["obs"] == 0, 1, 0.2), 1e-5)
    ring, sampler = reloaded(sampler.buffer, sampler)
    sampler.add(obs=[2], act=[0], rew=[0], done=[False], truncated=[False])
    assert_allclose(sampler._weight_tree[: len(ring)], [0.5, 2.5, 2.5], 1e-5)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_priority_changes_nothing(bad):
    sampler = PriorSampler(counting(2, 2), alpha=1, seed=0)
    sampler(2)
    with pytest.raises(ValueError, match=str(bad)):
        sampler.update([5, bad])
    for wrong in (bad, -1):
        with pytest.raises(ValueError, match=str(wrong)):
            sampler._weight_tree[[0, 1]] = [5, wrong]
    assert (sampler._weight_tree.total, sampler._priorities.largest) == (2, 1)


@pytest.mark.parametrize("large", [1e8, 1e30])
def test_the_tree_does_not_drift(large):
    tree = SumTree(70_000)
    tree[:2] = np.float32([large, 1])
    tree[0] = 0
    assert (tree.total, set(tree.draw(np.random.default_rng(0), 100))) == (1, {1})


@pytest.mark.parametrize("weights", [[3], [1, 2, 5], [1, 2, 5, 8], [0] * 16 + [1, 3] + [0] * 70_000 + [4, 0]])
def test_draws_follow_the_weights_up_to_the_edges(weights):
    tree = SumTree(len(weights))
    tree[:] = weights
    drawn = tree.draw(np.random.default_rng(0), 20_000)
    assert_allclose(np.bincount(drawn, minlength=len(weights)) / 20_000, np.divide(weights, sum(weights)), atol=0.015)
    edges = tree.find(np.tile([0.0, 1.0], (len(tree._levels), 1)))
    assert edges.tolist() == np.flatnonzero(weights)[[0, -1]].tolist()


def test_bad_sizes_are_refused():
    for arguments, message in {(0,): "size=0", (1.5,): "size=1.5", (4, 0): "frame_stack=0"}.items():
        with pytest.raises(InputError, match=message):
            ReplayBuffer(*arguments)
    with pytest.raises(InputError, match="GB"):
        ReplayBuffer(10**12).add(obs=[0.0])
    with pytest.raises(RuntimeError, match="empty"):
        UniformSampler(ReplayBuffer(4)).sample(1)


@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize("size", [2, 6, 22])
@pytest.mark.parametrize("breaks_at", [None, 1, 30])
def test_stacks_are_found_unasked_and_every_observation_comes_back(axis, size, breaks_at):
    generator, ring, model = np.random.default_rng(size), ReplayBuffer(size, None), []
    stacks = generator.integers(256, size=(2, 4, 17, 18), dtype=np.uint8)
    for number in range(40):
        done = (generator.random(2) < 0.2) & (number + 1 != breaks_at)
        model.append(np.moveaxis(stacks, 1, axis).copy())
        ring.add(obs=model[-1], done=done)
        for age in range(ring.filled):
            rows = (ring.head - 1 - age) % ring.slots * 2 + np.arange(2)
            assert_array_equal(ring.column("obs", rows), model[-1 - age])
        saved, ring = copy.deepcopy(ring.state_dict()), ReplayBuffer(size, None)
        ring.load_state_dict(saved)
        new = generator.integers(256, size=stacks.shape, dtype=np.uint8)
        stacks = np.concatenate([stacks[:, 1:], new[:, :1]], axis=1)
        stacks[done | (number + 1 == breaks_at)] = new[done | (number + 1 == breaks_at)]
    assert ring.data["obs"][0, 0].size == 17 * 18 * (4 if breaks_at or size == 2 else 1)


def test_colours_are_not_taken_for_frames():
    ring = ReplayBuffer(8, None)
    ring.add(obs=np.zeros((1, 40, 40, 3), np.uint8), done=[False])
    assert ring.frame_stack == 1
