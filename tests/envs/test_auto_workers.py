"""`env_workers=auto`. The tests say how many cores are idle, since the other tests keep the real ones busy."""

import contextlib
import itertools
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from pathrl import RunError, sweep, train
from pathrl.envs import make
from pathrl.envs.base import InfoMasks
from pathrl.envs.host.workers import auto
from pathrl.envs.make import make_envs
from support.envs import Slow
from support.processes import active_children
from support.runs import learner_bits, rows, small_config


@pytest.fixture(autouse=True)
def two_spare_cores(monkeypatch):
    monkeypatch.setattr(make, "usable_cores", lambda: 3)
    monkeypatch.setattr(auto.SpareCores, "count", lambda self: 2)


def started(factory, count, workers="auto"):
    envs = make_envs(factory, count, workers, masks=InfoMasks(None, range(count)))
    envs.reset(range(count))
    return envs


def step(envs, number):
    rewards, ends, _ = envs.step(np.random.default_rng(number).integers(2, size=envs.num_envs))
    results = [(end.env, end.terminated, end.final_observation.tolist()) for end in ends]
    return (envs.observations.tolist(), rewards, results), {end.info.get("pid") for end in ends}


def play_until_settled(envs, more=40):
    """What each step gave, and the processes in which the last `more` steps' episodes ended."""
    trace = []
    while not envs._settled:
        trace.append(step(envs, len(trace))[0])
    last = [step(envs, len(trace) + number) for number in range(more)]
    return trace + [result for result, _ in last], set().union(*(pids for _, pids in last))


@pytest.mark.parametrize(
    ("seconds", "num_envs", "cores", "processes"),
    [(80e-6, 8, 16, 1), (2e-3, 8, 2, 2), (2e-3, 8, 1, 1), (2e-3, 8, 7, 4), (20e-3, 64, 16, 16), (1.0, 3, 16, 3)],
)
def test_the_number_of_processes_follows_the_time_of_a_step(seconds, num_envs, cores, processes):
    assert auto.best_processes(seconds, num_envs, cores) == processes


def test_slow_environments_move_with_all_their_past_and_change_no_result():
    with contextlib.closing(started(Slow, 5)) as envs:
        trace, pids = play_until_settled(envs)
        assert len(pids) == 3
        assert os.getpid() in pids
        serial = started(Slow, 5, 0)
        assert [step(serial, number)[0] for number in range(len(trace))] == trace
        assert repr(envs.snapshot()) == repr(serial.snapshot())
        assert envs.call({"name": "episodes"}) == serial.call({"name": "episodes"})
    assert not active_children()


def test_cheap_environments_start_no_process():
    envs = started(lambda: gymnasium.make("CartPole-v1"), 2)
    play_until_settled(envs, more=0)
    assert not envs._workers


class Unrepeatable(Slow):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, time.monotonic(), *rest


def holding_a_lock():
    env = Slow()
    env.lock = threading.Lock()
    return env


def tied_factories():
    lock, ranks = threading.Lock(), itertools.count()
    return [lambda: lock and Slow(), holding_a_lock, Unrepeatable, lambda: Slow(rank=next(ranks))]


@pytest.mark.parametrize("factory", tied_factories(), ids=["unsendable", "tied", "unrepeatable", "ranked"])
def test_environments_that_a_copy_cannot_replace_stay_without_a_word(factory, capfd):
    with contextlib.closing(started(factory, 2)) as envs:
        assert play_until_settled(envs)[1] == {os.getpid()}
        assert not active_children()
    assert capfd.readouterr() == ("", "")


def test_nothing_is_written_twice(tmp_path):
    with contextlib.closing(started(lambda: Slow(log=str(tmp_path / "log")), 2)) as envs:
        trace, _ = play_until_settled(envs)
    assert len(Path(tmp_path / "log").read_text()) == 2 * len(trace)


@pytest.mark.parametrize(("failing", "prefix"), [(0, "^"), (1, "worker 0 .* failed: ")])
def test_a_fault_keeps_its_message_in_either_process(failing, prefix):
    with contextlib.closing(started(Slow, 2)) as envs:
        play_until_settled(envs, more=0)
        envs.call({"name": "fails_if_seeded", "value": failing})
        with pytest.raises(RunError, match=rf"{prefix}ValueError: the simulator broke \(in environment {failing} at"):
            step(envs, 0)


def test_a_run_has_the_same_bits_and_may_resume_with_another_choice(monkeypatch):
    monkeypatch.setattr(auto.Worker, "__init__", waiting := waits_to_start(auto.Worker.__init__))
    settings = {"env": "", "env_fn": "support.envs:Slow", "env_kwargs.growth": 0, "total_steps": 400, "eval_every": 200}
    train(small_config("ppo", settings | {"env_workers": 0}), "one")
    train(small_config("ppo", settings | {"env_workers": 0, "total_steps": 200}), "auto")
    assert not waiting.calls
    train(small_config("ppo", settings), "auto")
    assert learner_bits("auto") == learner_bits("one")
    assert rows("auto")[-1]["train/info/pid"] != os.getpid()

    waiting.calls.clear()
    train(small_config("ppo", settings | {"total_steps": 100}), "called", callbacks=[lambda report: None])
    sweep(small_config("ppo", settings | {"total_steps": 100}), {"seed": [0]}, "swept", jobs=1)
    assert not waiting.calls


def waits_to_start(start):
    """So that a short run does not end first."""

    def waiting(worker, *arguments, **options):
        start(worker, *arguments, **options)
        waiting.calls.append(worker.child.wait(60))

    waiting.calls = []
    return waiting


def test_a_script_without_a_guard_runs_once():
    script = """
import gymnasium, numpy as np, time
from pathrl.envs import make
from pathrl.envs.host.workers import auto
print("began")
make.usable_cores, auto.SpareCores.count = lambda: 2, lambda self: 1
class Mine(gymnasium.Wrapper):
    def step(self, action):
        time.sleep(0.002)
        return self.env.step(action)
envs = make.make_envs(lambda: Mine(gymnasium.make("Taxi-v4")), 2, "auto")
envs.reset([0, 1])
while not envs._settled:
    envs.step(envs.observations["action_mask"].argmax(1))
for _ in range(300):
    envs.step(envs.observations["action_mask"].argmax(1))
print(len(envs.instances))
envs.close()
"""
    Path("script.py").write_text(script)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=120)
    assert (done.stdout.split(), done.stderr) == (["began", "1"], "")
