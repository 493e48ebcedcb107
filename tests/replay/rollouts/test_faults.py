import itertools
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import redis

from pathrl.replay.rollouts import Db, PathCoder, Step
from pathrl.replay.trajectory import Path
from pathrl.utils.errors import RunError
from support.redis_server import RedisServer

CODER = PathCoder.like(0, 0)


def path(name):
    """Three steps and a marker, whose observations say whose they are."""
    return Path(4 * name + np.arange(4), np.zeros(3, int), np.ones(3), True)


def append(episode, name, times=range(4), batch=1):
    for t in times:
        episode.append(Step(4 * name + t, 0, t < 3, t == 3), batch)
    return episode


def names(paths):
    """Which paths these are, having checked that each is whole."""
    paths = list(paths)
    found = [int(p.observations[0]) // 4 for p in paths]
    assert [p.observations.tolist() for p in paths] == [path(name).observations.tolist() for name in found]
    return found


def taken(rollout, steps=100):
    return names(path for path, _ in rollout.take_paths(steps))


def test_eight_writers_race_finalize(server, db):
    rollout, stop = db.create_rollout(CODER), threading.Event()

    def keep_writing(writer):
        """Returns the episodes that surely joined, and goes on for two more after the rollout is finalized."""
        with Db.from_url(server.url, db.namespace) as own:
            handle, joined, late = own.latest_rollout(), [], 0
            numbers = itertools.count(writer, 8)
            while late < 3:
                name = next(numbers)
                if writer % 4:
                    append(handle.create_episode(), name, batch=writer % 4).end()
                else:
                    handle.add_paths([path(name)])
                if not handle.is_finalized() and not stop.is_set():
                    joined.append(name)
                else:
                    late += 1
        return joined

    with ThreadPoolExecutor(8) as pool:
        writers = [pool.submit(keep_writing, writer) for writer in range(8)]
        try:
            while rollout.num_episodes() < 100 and not any(writer.done() for writer in writers):
                time.sleep(0.002)
            rollout.finalize()
        finally:
            stop.set()
        frozen = names(rollout.paths())
        joined = [writer.result() for writer in writers]
    later = db.latest_rollout()
    assert (len(later), later.num_episodes(), names(later.paths())) == (4 * len(frozen), len(frozen), frozen)
    for writer, surely in enumerate(joined):
        own = [name for name in frozen if name % 8 == writer]
        assert own in (surely, [*surely, writer + 8 * len(surely)])


def test_a_killed_writer_loses_only_its_open_episode(server, db, keys):
    program = """
import sys
from pathrl.replay.rollouts import Db, Step
rollout = Db.from_url(sys.argv[1]).latest_rollout()
whole, half = rollout.create_episode(), rollout.create_episode()
for t in range(4):
    whole.append(Step(t, 0, 1, t == 3))
whole.end()
half.append(Step(4, 0, 1, False))
print(half.id, flush=True)
input()
"""
    rollout, pipes = db.create_rollout(CODER), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, db.address], text=True, **pipes) as writer:
        half = writer.stdout.readline().strip()
        writer.kill()
    append(rollout.create_episode(), 2).end()
    rollout.finalize()
    assert names(rollout.paths()) == [0, 2]
    assert db.call(lambda client: client.ttl(f"pathrl:{db.namespace}:v1:rollout:0:episode:{half}")) > 0


def test_a_restart_with_persistence_loses_nothing(tmp_path):
    with RedisServer(tmp_path, "--appendonly", "yes", "--appendfsync", "always") as server:
        db, hasty = Db.from_url(server.url), Db.from_url(server.url, patience=0.05)
        rollout = db.create_rollout(CODER)
        rollout.add_paths([path(0), path(1)])
        append(rollout.create_episode(), 2).end()
        assert taken(rollout, 1) == [0]
        patient = append(rollout.create_episode(), 3, [0, 1])
        impatient = append(hasty.latest_rollout().create_episode(), 4, [0])
        server.kill()
        with ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(lambda: append(patient, 3, [2, 3]).end())
            with pytest.raises(RunError, match=r"unreachable for 0\.05 s"):
                append(impatient, 4, [1])
            server.start()
            waiting.result()
        append(impatient, 4, [2, 3]).end()
        rollout.finalize()
        server.kill()
        server.start()
        assert (names(db.latest_rollout().paths()), db.create_rollout(CODER).id) == ([1, 2, 3, 4], 1)


def test_a_restart_without_persistence_is_noticed(tmp_path):
    with RedisServer(tmp_path) as server:
        rollout = Db.from_url(server.url).create_rollout(CODER)
        server.kill()
        server.start()
        with pytest.raises(LookupError, match="the server lost it"):
            rollout.add_paths([path(0)])


def test_a_full_server_refuses_paths_whole_and_can_be_drained(tmp_path):
    with RedisServer(tmp_path) as server:
        db = Db.from_url(server.url)
        rollout = db.create_rollout(CODER)
        rollout.add_paths([path(0)])
        db.call(lambda client: client.config_set("maxmemory", 1))
        with pytest.raises(RunError, match="maxmemory"):
            rollout.add_paths([path(1)])
        assert (taken(rollout), taken(rollout), len(rollout)) == ([0], [], 0)


class LossyClient(redis.Redis):
    """Loses every other reply, after the server has acted. `meanwhile` runs before the caller can try again."""

    losing, meanwhile = False, None

    def execute_command(self, *arguments, **options):
        reply = super().execute_command(*arguments, **options)
        if arguments[0].startswith("EVAL"):
            self.losing = not self.losing
            if self.losing:
                if self.meanwhile:
                    self.meanwhile()
                raise redis.ConnectionError("the reply was lost")
        return reply


def test_a_lost_reply_repeats_nothing_and_loses_nothing(server, db):
    client = LossyClient(server.host, server.port)
    lossy = Db(redis_client=client, namespace=db.namespace)
    rollout = lossy.create_rollout(CODER)
    assert (rollout.id, db.create_rollout(CODER).id) == (0, 1)
    append(rollout.create_episode(), 0, batch=3).end()
    assert rollout.add_paths([path(1), path(2)]) == 12
    assert (taken(rollout, 4), taken(rollout)) == ([0, 1], [2])

    # Even when the episodes are taken between the two attempts.
    reader, found = db.rollout(0), []
    client.meanwhile = lambda: found.extend(taken(reader))
    rollout.add_paths([path(3)])
    append(rollout.create_episode(), 4, batch=9).end()
    assert (found, len(reader)) == ([3, 4], 0)

    client.meanwhile = reader.finalize
    episode = append(rollout.create_episode(), 5, batch=9)
    episode.end()
    assert names(rollout.paths()) == [5]
    assert db.call(lambda c: c.ttl(f"pathrl:{db.namespace}:v1:rollout:0:episode:{episode.id}")) == -1


def test_a_call_that_gave_up_can_be_made_again(server, db):
    db.create_rollout(CODER).add_paths([path(0), path(1)])
    client = LossyClient(server.host, server.port)
    client.losing = True
    rollout = Db(redis_client=client, namespace=db.namespace, patience=0).latest_rollout()
    episode = append(rollout.create_episode(), 2, batch=9)
    for call, expected in [(episode.end, None), (lambda: taken(rollout, 1), [0])]:
        with pytest.raises(RunError, match="the reply was lost"):
            call()
        assert call() == expected
    assert taken(db.latest_rollout()) == [1, 2]
