import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pathrl import InputError
from pathrl.replay import device_buffer as db
from pathrl.replay.batch import to_batch
from pathrl.replay.replay_buffer import ReplayBuffer
from pathrl.replay.stores.paths import _pad_rows
from pathrl.replay.trajectory import Path
from pathrl.utils.padding import pad_paths
from pathrl.utils.trees import tree_equal
from support.paths import RingModel, batch_paths, random_path

add_path, add_steps, end_paths = map(jax.jit, (db.add_path, db.add_steps, db.end_paths))
packed = jax.jit(db.to_batch)
sample_steps, sample_paths = (jax.jit(draw, static_argnums=2) for draw in (db.sample_steps, db.sample_paths))


def empty(lane_size, longest, lanes=1):
    return db.init(np.zeros(4, np.float32), np.int32(0), lanes=lanes, lane_size=lane_size, max_path_steps=longest)


def with_path(buffer, path, lane=0):
    """Padded with rubbish, which must never be read."""
    spare = buffer.max_path_steps - len(path.rewards)
    padded = (np.concatenate([part, np.full((spare, *part.shape[1:]), 99, part.dtype)]) for part in tuple(path)[:3])
    return add_path(buffer, Path(*padded, path.terminated), len(path.rewards), lane)


def holding(*lengths, lane_size=30, longest=9, lanes=1):
    buffer = empty(lane_size, longest, lanes)
    for number, steps in enumerate(lengths):
        buffer = with_path(buffer, random_path(steps, number % 2 == 1, seed=number), number % lanes)
    return buffer


def as_lists(path):
    shown = path.observations[: len(path.rewards) + (not path.terminated)]
    return shown.tolist(), path.actions.tolist(), path.rewards.tolist(), path.terminated


def assert_matches(buffer, models, open_slots):
    expected = [path for model in models for path in model.paths]
    assert all(tree_equal(a, b) for a, b in zip(db.paths(buffer), expected, strict=True))
    assert batch_paths(jax.device_get(packed(buffer))) == list(map(as_lists, expected))
    on_host = jax.device_get(buffer)
    assert on_host.head.tolist() == [model.head for model in models]
    assert on_host.num_paths.tolist() == [len(model.entries) for model in models]
    oldest = [
        [*(x for _, slots in m.entries for x in slots), *own, m.head][0]
        for m, own in zip(models, open_slots, strict=True)
    ]
    assert on_host.tail.tolist() == oldest


@given(
    st.sampled_from([(4, 1), (11, 4), (25, 7)]),
    st.lists(st.tuples(st.integers(0, 24), st.booleans()), min_size=20, max_size=40),
)
def test_paths_match_the_host_buffers_model_over_many_wraps(sizes, episodes):
    buffer, model = empty(*sizes), RingModel(sizes[0])
    for number, (steps, terminated) in enumerate(episodes):
        path = random_path(1 + steps % sizes[1], terminated, seed=number)
        buffer = with_path(buffer, path)
        model.store(path)
        assert_matches(buffer, [model], [[]])


class LaneModel(RingModel):
    """Adds an open path, whose steps take their slots as they come."""

    def __init__(self, size, longest):
        super().__init__(size)
        self.longest, self.steps, self.slots = longest, [], []

    def add(self, step):
        self.steps.append(step)
        self.slots += self.take_slots(1)
        if step.terminated or step.truncated or len(self.steps) == self.longest:
            self.end(bool(step.terminated))

    def end(self, terminated=False):
        if self.steps:
            observations, actions, rewards = map(np.array, list(zip(*self.steps, strict=True))[:3])
            shown = np.concatenate([observations, self.steps[-1].next_observations[None]])
            self.store(Path(shown, actions, rewards, terminated), self.slots)
            self.steps, self.slots = [], []


@given(st.sampled_from([(8, 3, 2), (13, 5, 11), (40, 6, 7)]), st.integers(0, 10**6), st.sampled_from([0.05, 0.3, 0.9]))
def test_blocks_of_steps_match_the_model(sizes, seed, end_chance):
    (size, longest, length), generator = sizes, np.random.default_rng(seed)
    buffer, models = empty(size, longest, lanes=3), [LaneModel(size, longest) for _ in range(3)]
    for number in range(12):
        before, after = generator.normal(size=(2, 3, length, 4)).astype(np.float32)
        terminated, truncated = generator.random((2, 3, length)) < end_chance / 2
        actions, mask = generator.integers(9, size=(3, length), dtype=np.int32), generator.random((3, length)) < 0.8
        block = db.Transitions(before, actions, before[..., 0], terminated, truncated, after, mask)
        buffer = add_steps(buffer, block)
        for lane, t in np.argwhere(mask):
            models[lane].add(db.Transitions(*(leaf[lane, t] for leaf in block)))
        if number % 4 == 1:
            buffer = end_paths(buffer, np.array([True, False, True]))
            models[0].end(), models[2].end()
        if number % 4 == 2:
            buffer = with_path(buffer, path := random_path(2, seed=number), lane=1)
            models[1].end(), models[1].store(path)
        assert_matches(buffer, models, [model.slots for model in models])


def test_longer_paths_evict_as_many_as_they_need():
    buffer, seen = holding(1, 1, 1, 1, 1, lane_size=10, longest=3), []
    for _ in range(3):
        buffer = with_path(buffer, random_path(3))
        seen.append([len(path.observations) for path in db.paths(buffer)])
    assert seen == [[2, 2, 2, 4], [2, 4, 4], [4, 4]]


def test_the_last_step_leads_to_the_final_observation_and_an_open_path_is_not_read():
    buffer = db.init(0, 0, lane_size=10, max_path_steps=4)
    no = np.zeros((1, 3), bool)
    steps = db.Transitions([[10, 11, 50]], [[0, 0, 0]], [[0, 0.5, 0]], no, [[False, True, False]], [[11, 12, 51]])
    drawn = jax.device_get(sample_steps(jax.jit(lambda b: db.add_steps(b, steps))(buffer), jax.random.key(0), 50))
    found = set(zip(drawn.observations, drawn.next_observations, drawn.rewards, drawn.truncated, strict=True))
    assert found == {(10, 11, 0, False), (11, 12, 0.5, True)}


def test_steps_are_drawn_uniformly_across_lanes_and_wraps():
    buffer = holding(9, 1, 8, 2, 7, 1, 9, 3, lane_size=20, lanes=2)
    drawn = sample_steps(buffer, jax.random.key(0), 46_000)
    rewards, counts = np.unique(drawn.rewards, return_counts=True)
    assert rewards.tolist() == sorted(np.concatenate([path.rewards for path in db.paths(buffer)]).tolist())
    assert len(rewards) == 23
    assert np.abs(counts - 2000).max() < 200


def test_paths_are_drawn_whole_and_without_bias_by_length():
    buffer = holding(9, 1, 8, 2, 7, 3, lane_size=20, lanes=2)
    batch = jax.device_get(sample_paths(buffer, jax.random.key(0), 2500))
    drawn, stored = batch_paths(batch), list(map(as_lists, db.paths(buffer)))
    assert [len(path[2]) for path in stored] == [8, 7, 1, 2, 3]
    assert sum(map(drawn.count, stored)) == 2500
    assert all(abs(drawn.count(path) - 500) < 80 for path in stored)
    assert not batch.observations[batch.mask == 0].any()


def test_an_empty_buffer_gives_only_masked_samples():
    buffer, key = db.clear(holding(3, 2)), jax.random.key(0)
    assert not db.can_sample(buffer)
    assert db.can_sample(holding(1))
    assert not sample_steps(buffer, key, 4).mask.any()
    assert not sample_paths(buffer, key, 4).mask.any()


def test_the_newest_steps_of_every_lane_go_last():
    batch = jax.device_get(packed(holding(1, 2, 3, 4, lanes=2), newest=np.array([3, 4])))
    assert [len(path[2]) for path in batch_paths(batch)] == [1, 2, 3, 4]


@pytest.mark.parametrize("lengths", [(9, 2, 5), (1, 1, 1, 1, 9, 1, 3, 1), ()])
def test_rows_are_padded_as_on_the_host(lengths):
    buffer, host = holding(*lengths, lane_size=40), ReplayBuffer(40)
    host.init_buffers(np.zeros((1, 4), np.float32), np.zeros(1, np.int32), np.zeros(1, np.float32))
    for path in db.paths(buffer):
        host.store(path)
    ours, theirs = jax.device_get(jax.jit(_pad_rows, static_argnums=(1, 2))(packed(buffer), 5, 9)), to_batch(host, 5, 9)
    assert tree_equal(ours[:6], theirs[:6])
    assert batch_paths(ours) == batch_paths(theirs)


def test_it_works_inside_a_users_scan_and_vmap_with_nested_observations():
    example = {"frame": np.zeros((2, 2), np.uint8), "place": (np.float32(0),)}

    def fill(length):
        def step(buffer, t):
            def seen(count):
                return {"frame": jnp.full((1, 1, 2, 2), count, jnp.uint8), "place": (jnp.full((1, 1), count),)}

            one, end = jnp.ones((1, 1)), jnp.full((1, 1), t % length == length - 1)
            return db.add_steps(buffer, db.Transitions(seen(t % length), one, one, end, 0 * one, seen(t + 1))), None

        buffer = jax.lax.scan(step, db.init(example, 0.0, lane_size=12, max_path_steps=4), jnp.arange(30))[0]
        return db.sample_paths(buffer, jax.random.key(0), 1)

    batch = jax.jit(jax.vmap(fill))(jnp.array([2, 3]))
    assert batch.observations["frame"].dtype == np.uint8
    assert batch.observations["frame"][:, 0, :, 0, 0].tolist() == [[0, 1, 0, 0], [0, 1, 2, 0]]
    assert batch.mask[:, 0].tolist() == [[1, 1, 0, 0], [1, 1, 1, 0]]


@pytest.mark.parametrize("runs", [None, 2])
def test_a_donated_buffer_is_updated_in_place_whatever_its_size(runs):
    def use(buffer, steps, path, key):
        buffer = db.add_path(db.add_steps(buffer, steps), path, lane=1)
        return buffer, db.sample_steps(buffer, key, 32), db.sample_paths(buffer, key, 2)

    def scratch_bytes(lane_size):
        steps = db.Transitions(*(np.zeros((2, 8, *shape), "i4") for shape in [(4,), (), (), (), (), (4,)]))
        arguments = jax.eval_shape(functools.partial(empty, lane_size, 9, 2)), steps, random_path(5), np.zeros(2, "u4")
        stacked = (
            jax.tree.map(lambda x: jax.ShapeDtypeStruct((runs, *np.shape(x)), jnp.result_type(x)), arguments)
            if runs
            else arguments
        )
        memory = jax.jit(jax.vmap(use) if runs else use, donate_argnums=0).lower(*stacked).compile().memory_analysis()
        assert memory.alias_size_in_bytes > 2 * lane_size * 24
        return memory.temp_size_in_bytes

    assert scratch_bytes(1_000_000) < 100_000


def test_its_paths_feed_the_padding_utilities():
    assert pad_paths([path.rewards for path in db.paths(holding(2, 3))])[1].tolist() == [[1, 1, 0], [1, 1, 1]]


GOOD = db.Transitions(*(np.zeros((1, 2, *shape), "i4") for shape in [(4,), (), (), (), (), (4,)]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: empty(9, 4), "lane_size=9 cannot hold two paths of 4 steps; use 10"),
        (lambda: empty(10.5, 4), "lane_size=10.5"),
        (lambda: empty(2**20, 4, lanes=2**12), "above the limit"),
        (lambda: db.add_steps(empty(10, 4, 2), GOOD), r"give steps as \[2 lanes"),
        (lambda: db.add_steps(empty(10, 4), GOOD._replace(actions=np.full((1, 2), 0.5))), "actions is float32"),
        (lambda: db.add_steps(empty(10, 4), GOOD._replace(observations=np.zeros((1, 2, 1)))), r"give \(1, 2, 4\)"),
        (lambda: db.add_steps(empty(10, 4), GOOD._replace(observations={"a": GOOD.observations})), "is nested as"),
        (lambda: db.add_path(empty(10, 4), random_path(2), lane=1), "no lane 1"),
        (lambda: db.add_path(empty(10, 4), random_path(2), length=3), "length=3"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
