import itertools

import jax
import numpy as np
import pytest

from pathrl import InputError
from pathrl.envs.spaces.base import ArraySpace, Spaces
from pathrl.replay.collectors.dataset import LoggedPaths
from pathrl.replay.datasets import Dataset
from pathrl.replay.stores.base import Moment, Site
from pathrl.replay.stores.paths import Paths
from pathrl.replay.trajectory import Path
from pathrl.utils.trees import tree_map, tree_take
from support.stores import drawn, ring


def box(low, high):
    return ArraySpace(False, np.full(1, low, np.float32), np.full(1, high, np.float32))


SPACES = Spaces(box(-np.inf, np.inf), box(10, 20))


def path(first, steps, action=10.0, terminated=False):
    observations = np.arange(first, first + steps + 1, dtype=np.float32)[:, None]
    return Path(observations, np.full((steps, 1), action, np.float32), np.ones(steps, np.float32), terminated)


def logged(paths, slots=1000, keep_steps=None):
    return LoggedPaths(Dataset.from_paths(paths, spaces=SPACES), slots, keep_steps)


@pytest.mark.parametrize("padded", [False, True])
def test_a_batch_has_logged_paths_in_the_policys_units_and_then_the_new_ones(padded):
    paths = logged([path(0, 2), path(10, 4, action=17.5, terminated=True)])
    store = Paths(1, 3, True, "padded" if padded else "packed").on_host(Site(SPACES, 1, 2, logged=paths))
    store.add_path(path(50, 1, action=0.25))
    batch, progress, _ = drawn(store)
    real = batch.mask != 0
    assert batch.observations[real][:, 0].tolist() == [0, 1, 10, 11, 12, 13, 50]
    assert batch.actions[real][:, 0].tolist() == [-1, -1, 0.5, 0.5, 0.5, 0.5, 0.25]
    assert batch.final_observations[batch.truncated][:, 0].tolist() == [2, 51]
    assert (batch.observations[batch.terminated].tolist(), progress.collected, progress.new_steps) == ([[13]], 1, 7)


def test_logged_paths_leave_evenly_and_do_not_come_back():
    paths = logged([path(10 * k, 2) for k in range(8)], keep_steps=100)
    kept = [set(paths.for_update(0, step, step)[0].step_starts.tolist()) for step in (0, 25, 50, 99, 100, 500)]
    assert list(map(len, kept)) == [8, 6, 4, 1, 0, 0]
    assert all(later <= earlier for earlier, later in itertools.pairwise(kept))


def test_a_dataset_too_large_for_a_batch_is_sampled_anew_for_each_update():
    paths = logged([path(10 * k, 2) for k in range(8)], slots=10)
    samples = [paths.for_update(0, update, 0)[0].step_starts.tolist() for update in range(30)]
    assert set(map(len, samples)) == {3}
    assert {start for sample in samples for start in sample} == set(range(0, 16, 2))
    with pytest.raises(InputError, match="raise it to at least 13"):
        logged([path(0, 12)], slots=12).for_update(0, 0, 0)


def assert_windows_of_two_steps(batch):
    starts, following = np.asarray(batch.observations[:, 0]), np.asarray(batch.next_observations[:, 0])
    assert set(starts.tolist()) == {0, 1, 10, 11, 12, 13, 20}
    assert batch.actions[:, 0].tolist() == np.where(starts // 10 == 1, 0.5, -1).tolist()
    steps = np.where(np.isin(starts, [1, 13, 20]), 1, 2)
    assert (following - starts).tolist() == steps.tolist()
    assert np.allclose(batch.rewards, np.where(steps == 2, 1.9, 1))
    assert np.allclose(batch.discounts, 0.9**steps * (following != 14))
    assert batch.next_logged.tolist() == np.isin(starts, [10, 11]).tolist()
    assert batch.next_actions[batch.next_logged > 0].ravel().tolist() == [0.5] * int(batch.next_logged.sum())


THREE = [path(0, 2), path(10, 4, action=17.5, terminated=True), path(20, 1)]


def test_offline_draws_reach_every_logged_step_and_join_no_episodes():
    draws = ring(batch_size=500, multi_step=2, marks_logged=True).offline(Site(SPACES, 1, None, logged=logged(THREE)))
    assert_windows_of_two_steps(jax.jit(draws.draw)(None, draws.data, np.uint32(0), 0)[0])


@pytest.mark.parametrize("prioritized", [False, True])
@pytest.mark.parametrize(("share", "own"), [(0.25, 300), (0.9999, 1), (0, 400)])
def test_each_online_batch_has_its_share_of_logged_steps(share, own, prioritized):
    sizes = {"batch_size": 400, "multi_step": 2, "gradient_steps": 2, "prioritized": prioritized}
    store = ring(**sizes, dataset_share=share, marks_logged=True).for_actors(Site(SPACES, 1, 9, logged=logged(THREE)))
    store.add_path(path(50, 3, action=0.25))
    for draw in store.sample(Moment(3, 0)):
        assert tree_map(np.shape, draw.batches) == tree_map(np.shape, store.blank().batches)
        for start in range(0, len(draw.batches.rewards), 400):
            batch = tree_take(draw.batches, slice(start, start + 400))
            assert batch.logged.tolist() == (batch.observations[:, 0] < 50).tolist() == [0] * own + [1] * (400 - own)
            if share:
                assert_windows_of_two_steps(tree_take(batch, slice(own, None)))
        store.feedback(np.ones(400))
    assert len(store.buffer) == 3  # so a checkpoint holds none of the dataset


def test_rewards_can_be_scaled_by_the_spread_of_returns():
    draws = ring(batch_size=4, return_spread=30).offline(Site(SPACES, 1, None, logged=logged(THREE)))
    assert draws.draw(None, draws.data, np.uint32(0), 0)[0].rewards.tolist() == [30 / (4 - 1)] * 4
    with pytest.raises(InputError, match="return_spread=30 needs returns that differ"):
        ring(return_spread=30).offline(Site(SPACES, 1, None, logged=logged(THREE[:1])))


def test_a_ring_refuses_a_schedule_for_logged_paths():
    with pytest.raises(InputError, match="dataset_keep_steps=5 is only for a path buffer"):
        ring().on_host(Site(SPACES, 1, None, logged=logged([path(0, 2)], keep_steps=5)))
