"""Times one library's buffers, full at a million steps of 17 + 6 floats. The last line of stdout is JSON.

Usage: stores_run.py pathrl|pool|cpprb|tianshou
"""

import json
import statistics
import sys
import time

import numpy as np

CAPACITY, BATCH, EPISODE = 1_000_000, 256, 1000
ALPHA, BETA = 0.6, 0.4
generator = np.random.default_rng(0)
OBS, ACT = generator.random((CAPACITY + 1, 17), np.float32), generator.random((CAPACITY, 6), np.float32)
REW, DONE = generator.random(CAPACITY), np.arange(1, CAPACITY + 1) % EPISODE == 0
EVEN_ERRORS, SKEWED_ERRORS = generator.random((64, BATCH)), generator.lognormal(0, 2, (64, BATCH))


def pathrl_calls(prioritized):
    """`add(obs, act, rew, done, obs_next)` and `sample(errors)`, each as the library's own users would write it."""
    from pathrl.replay.steps import PrioritizedReplayBuffer, ReplayBuffer

    buffer = PrioritizedReplayBuffer(CAPACITY, ALPHA, BETA) if prioritized else ReplayBuffer(CAPACITY)

    def add(obs, act, rew, done, obs_next):
        buffer.add(obs=obs, act=act, rew=rew, done=done, obs_next=obs_next)

    def sample(errors):
        indices = buffer.sample(BATCH)[1]
        if prioritized:
            buffer.update_weight(indices, errors)

    for step in steps(0, CAPACITY):
        add(*step)
    return add, sample


def pool_calls(prioritized):
    from pathrl.replay.pool import FlexibleReplayPool

    shapes = {"obs": (17,), "act": (6,), "rew": (), "done": (), "obs_next": (17,)}
    pool = FlexibleReplayPool(CAPACITY, {name: {"shape": shape, "dtype": "float32"} for name, shape in shapes.items()})
    pool.add_samples(CAPACITY, obs=OBS[:-1], act=ACT, rew=REW, done=DONE, obs_next=OBS[1:])

    def add(obs, act, rew, done, obs_next):
        pool.add_sample(obs=obs, act=act, rew=rew, done=done, obs_next=obs_next)

    return add, lambda errors: pool.random_batch(BATCH)


def cpprb_calls(prioritized):
    import cpprb

    columns = {"obs": {"shape": 17}, "act": {"shape": 6}, "rew": {}, "done": {}, "next_obs": {"shape": 17}}
    kind, options = (cpprb.PrioritizedReplayBuffer, {"alpha": ALPHA}) if prioritized else (cpprb.ReplayBuffer, {})
    buffer = kind(CAPACITY, columns, **options)

    def add(obs, act, rew, done, obs_next):
        buffer.add(obs=obs, act=act, rew=rew, done=done, next_obs=obs_next)

    def sample(errors):
        if prioritized:
            buffer.update_priorities(buffer.sample(BATCH, BETA)["indexes"], errors)
        else:
            buffer.sample(BATCH)

    add(OBS[:-1], ACT, REW, DONE, OBS[1:])
    return add, sample


def tianshou_calls(prioritized):
    from tianshou.data import Batch, PrioritizedReplayBuffer, ReplayBuffer

    buffer = PrioritizedReplayBuffer(CAPACITY, ALPHA, BETA) if prioritized else ReplayBuffer(CAPACITY)

    def add(obs, act, rew, done, obs_next):
        buffer.add(Batch(obs=obs, act=act, rew=rew, terminated=done, truncated=False, obs_next=obs_next))

    def sample(errors):
        indices = buffer.sample(BATCH)[1]
        if prioritized:
            buffer.update_weight(indices, errors)

    buffer.update(ReplayBuffer.from_data(OBS[:-1], ACT, REW, DONE, np.zeros_like(DONE), DONE, OBS[1:]))
    assert len(buffer) == CAPACITY
    return add, sample


def steps(start, stop):
    return zip(
        OBS[start:stop],
        ACT[start:stop],
        REW[start:stop].tolist(),
        DONE[start:stop].tolist(),
        OBS[start + 1 : stop + 1],
        strict=True,
    )


def microseconds(work, count):
    """The median of 25 rounds."""
    rounds = []
    for _ in range(25):
        started = time.perf_counter()
        work()
        rounds.append(1e6 * (time.perf_counter() - started) / count)
    return statistics.median(rounds)


def measure(make_calls, prioritized):
    add, sample = make_calls(prioritized)
    some = list(steps(0, EPISODE))

    def add_some():
        for step in some:
            add(*step)
        sample(EVEN_ERRORS[0])  # so that whatever was put off is counted

    def sample_some(errors):
        return microseconds(lambda: [sample(x) for x in errors], len(errors))

    figures = [microseconds(add_some, len(some)), sample_some(EVEN_ERRORS)]
    return [*figures, sample_some(SKEWED_ERRORS)] if prioritized else figures


def main():
    libraries = {"pathrl": pathrl_calls, "pool": pool_calls, "cpprb": cpprb_calls, "tianshou": tianshou_calls}
    make_calls = libraries[sys.argv[1]]
    print(json.dumps(measure(make_calls, False) + ([] if make_calls is pool_calls else measure(make_calls, True))))


if __name__ == "__main__":
    main()
