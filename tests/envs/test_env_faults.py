import contextlib
import functools
import os
import signal
import threading

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

from pathrl import RunError
from pathrl.envs.host.workers import group
from pathrl.envs.make import make_envs
from support.envs import Counter
from support.masked_envs import Brittle
from support.processes import active_children


def play(envs):
    envs.reset([0, 1])
    for _ in range(9):
        envs.step(np.zeros(2, int))


@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize(("at", "where"), [(2, "at step 2 of its episode"), (0, "at its reset")])
def test_an_exception_gets_its_place_and_stays_the_cause(vector, at, where):
    factory = functools.partial(Brittle, at=at)
    with pytest.raises(RunError) as caught:
        play(make_envs((lambda: SyncVectorEnv([factory] * 2)) if vector else factory, 2))
    first_line, _, rest = str(caught.value).partition("\n")
    assert first_line == f"ZeroDivisionError: the simulator broke (in environment 1 {where})"
    assert "in simulate" in rest
    assert "serial.py" not in rest
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_an_observation_of_another_shape_gets_its_place():
    env = Counter()
    env.step = lambda action: (np.zeros(3), 0, False, False, {})
    with pytest.raises(RunError, match="returned in environment 1 at step 1 of its episode cannot be used"):
        play(make_envs(iter([Counter(), env]).__next__, 2))


def test_a_hung_worker_is_found_and_killed():
    with contextlib.closing(make_envs(functools.partial(Brittle, "hang"), 2, workers=2, timeout=0.5)) as envs:
        message = r"(?s)worker 1 .* hung .* in environment 1 at step 2 .*env_timeout.*in step.*in simulate$"
        with pytest.raises(RunError, match=message):
            play(envs)
        with pytest.raises(RunError, match="hung"):
            envs.snapshot()
    assert not active_children()


def test_ctrl_c_ends_a_wait_without_a_limit(monkeypatch, request):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    monkeypatch.setattr(group, "CLOSE_SECONDS", 0)
    with contextlib.closing(make_envs(functools.partial(Brittle, "hang"), 2, workers=1)) as envs:
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            play(envs)
    assert not active_children()
