import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from pathrl.replay.pool import FlexibleReplayPool

COLUMN = np.arange(10)[:, None]


def standard(shape=(1,)):
    fields = {"field1": {"shape": shape, "dtype": "float32"}, "field2": {"shape": (1,), "dtype": "float32"}}
    return FlexibleReplayPool(1e1, fields, seed=0)


def filled():
    pool = standard()
    pool.add_samples(10, field1=COLUMN, field2=-2 * COLUMN)
    return pool


def reloaded(pool):
    pool.save_hdf5("pool.hdf5")
    return FlexibleReplayPool.load_hdf5("pool.hdf5")


def test_a_new_pool():
    pool = standard()
    assert (pool.field_names, pool.fields["field1"]["dtype"], pool._size) == (["field1", "field2"], "float32", 0)
    assert (pool.field1.shape, pool.field2.dtype.name, pool.field1.any()) == ((10, 1), "float32", False)
    assert (pool.random_indices(4).shape, pool.random_indices(4).dtype) == ((0,), np.int64)
    for batch in (pool.random_batch(4), pool.last_n_batch(4), pool.batch_by_indices([])):
        assert [array.shape for array in batch.values()] == [(0, 1)] * 2
    with pytest.raises(ValueError, match="row -1"):
        pool.batch_by_indices([-1, 2, 4])


def test_writing_and_reading():
    pool = standard()
    for row in COLUMN:
        pool.add_sample(field1=row[None], field2=-2 * row[None])
    assert_array_equal([pool.field1, pool.field2, filled().field1, filled().field2], [COLUMN, -2 * COLUMN] * 2)
    assert (pool.random_indices(4).shape, set(pool.random_indices(200))) == ((4,), set(range(10)))
    batch = pool.random_batch(4)
    assert (batch["field1"].shape, batch["field2"].tolist()) == ((4, 1), (-2 * batch["field1"]).tolist())
    assert_array_equal([*pool.last_n_batch(4).values()], [COLUMN[6:], -2 * COLUMN[6:]])
    assert_array_equal([*pool.batch_by_indices(range(9, -1, -1)).values()], [COLUMN[::-1], -2 * COLUMN[::-1]])
    assert pool.batch_by_indices([-1], lambda name: name.endswith("2")) == {"field2": -18}
    pool.add_samples(num_samples=3, field1=[[10], [11], [12]], field2=0)
    assert (pool.field1.ravel().tolist(), pool._pointer) == ([10, 11, 12, *range(3, 10)], 3)
    assert pool.last_n_batch(4)["field1"].ravel().tolist() == [9, 10, 11, 12]


@pytest.mark.parametrize("copy", [lambda pool: pickle.loads(pickle.dumps(pool)), reloaded], ids=["pickle", "hdf5"])
@pytest.mark.parametrize(("rows", "shape"), [(0, (1,)), (5, (1,)), (10, (1,)), (5, (1, 3))])
def test_round_trips(copy, rows, shape):
    pool, generator = standard(shape), np.random.default_rng(0)
    pool.add_samples(rows, field1=generator.random((rows, *shape)), field2=generator.random((rows, 1)))
    loaded = copy(pool)
    assert (loaded is not pool, loaded._size, loaded.field1.dtype, loaded.fields) == (
        True,
        rows,
        np.float32,
        pool.fields,
    )
    assert vars(loaded).keys() == vars(pool).keys()
    for key, value in vars(loaded).items():
        assert_array_equal(value, vars(pool)[key])
    assert_array_equal(loaded.random_indices(9), pool.random_indices(9))


def test_defaults_initializers_and_late_fields():
    pool = FlexibleReplayPool(100_000, {"self": {"shape": (), "dtype": np.uint8, "initializer": np.ones}})
    pool.add_fields({"a/b": {"shape": (2,), "dtype": "U3", "default_value": np.array(["x", "y"])}})
    pool.add_sample(self=7.9)
    assert len(pickle.dumps(pool)) < 2000
    for twin in (pickle.loads(pickle.dumps(pool)), reloaded(pool)):
        twin.add_sample(self=8)
        assert (twin.self[:3].tolist(), twin.last_n_batch(9)["a/b"].tolist()) == ([7, 8, 1], [["x", "y"]] * 2)


def test_what_is_refused_changes_nothing():
    pool, declared = standard(), {"shape": (1,), "dtype": "float32"}
    pool.add_sample(field1=1, field2=[2])
    before = pickle.dumps(pool)
    for misuse, message in [
        (lambda: pool.add_sample(field1=1, field2=2, other=3), "no field 'other'"),
        (lambda: pool.add_sample(field1=1), "'field2' is missing"),
        (lambda: pool.add_sample(field1=1, field2=[1, 2]), "cannot write field2"),
        (lambda: pool.add_samples(2, field1=1, field2="text"), "cannot write field2"),
        (lambda: pool.batch_by_indices([1]), "row 1 "),
        (lambda: pool.batch_by_indices([-11]), "row -11"),
        (lambda: pool.add_fields({"fine": declared, "wrong": {"shape": (1,)}}), "'wrong' is declared"),
        *(
            (lambda x=x: pool.add_fields({x: declared}), x)
            for x in ("field1", "size", "fields", "add_sample", "num_samples")
        ),
        (lambda: FlexibleReplayPool(0, {}), "max_size=0"),
        (lambda: FlexibleReplayPool(1e12, {"x": declared}), "4,000.0 GB"),
    ]:
        with pytest.raises(ValueError, match=message):
            misuse()
    assert pickle.dumps(pool) == before


@given(st.integers(1, 9), st.lists(st.integers(-1, 20), max_size=8))
def test_a_pool_matches_a_list_across_wraps_and_reloads(size, counts):
    pool, rows = FlexibleReplayPool(size, {"x": {"shape": (), "dtype": "int32"}}), []
    for count in counts:
        if count < 0:
            pool = reloaded(pool)
            continue
        pool.add_samples(count, x=range(len(rows), len(rows) + count))
        rows += range(len(rows), len(rows) + count)
    assert (pool.last_n_batch(99)["x"].tolist(), pool._pointer) == (rows[-size:], len(rows) % size)
    assert set(pool.random_batch(200)["x"]) == set(rows[-size:])
