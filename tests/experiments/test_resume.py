import os
import signal
from pathlib import Path

import gymnasium
import pytest

from pathrl import InputError, load_config, train
from pathrl.trainers.drivers.checkpoints import Checkpoints
from support.envs import Counter, Cue
from support.runs import contents, learner_bits, rows, small_config, stop_at

RUNS = {
    "ppo with a schedule": ("ppo", {"agent.schedule": "linear"}),
    "ppo on paths": ("ppo", {"agent.collect": "paths", "agent.layout": "padded"}),
    "ppo on mujoco": ("ppo", {"env": "HalfCheetah-v5", "max_episode_steps": 70}),
    "awr": ("awr", {}),
    "awr with box actions": ("awr", {"env": "Pendulum-v1", "max_episode_steps": 70}),
    "dqn": ("dqn", {"max_episode_steps": 15}),
    "dqn with priorities": ("dqn", {"agent.prioritized": True, "agent.dueling": True, "agent.gradient_steps": 2}),
    "sac with bins": ("sac", {"agent.critic_bins": 9}),
    "td3 with priorities": ("td3", {"agent.prioritized": True}),
}


def training_rows(workdir):
    return [{key: value for key, value in row.items() if not key.startswith("eval/")} for row in rows(workdir)]


@pytest.mark.parametrize("name", RUNS)
def test_a_run_stopped_half_way_ends_with_the_same_bits(name):
    config = small_config(*RUNS[name])
    train(config, "whole")
    assert train(config, "halves", callbacks=[stop_at(600)]).summary["steps"] < 800
    halfway = learner_bits("halves")
    train(config, "halves")
    assert learner_bits("halves") == learner_bits("whole") != halfway
    assert training_rows("halves") == training_rows("whole")


def test_nested_observations_resume_too():
    for workdir, callbacks in (("whole", []), ("halves", [stop_at(600)]), ("halves", [])):
        train(small_config("awr"), workdir, lambda: Cue(nested=True), callbacks)
    assert learner_bits("halves") == learner_bits("whole")


def interrupting(at_step):
    """CartPole, which presses Ctrl-C on the given step of all its instances together."""
    calls = iter(range(1, 10**9))

    class Interrupting(gymnasium.Wrapper):
        def step(self, action):
            if next(calls) == at_step:
                os.kill(os.getpid(), signal.SIGINT)
            return super().step(action)

    return lambda: Interrupting(gymnasium.make("CartPole-v1"))


@pytest.mark.parametrize(("algorithm", "at_step"), [("ppo", 1), ("ppo", 233), ("ppo", 405), ("awr", 233), ("dqn", 233)])
def test_ctrl_c_in_mid_rollout_or_evaluation_loses_nothing(algorithm, at_step):
    config, handler = small_config(algorithm), signal.getsignal(signal.SIGINT)
    train(config, "whole", interrupting(None))
    with pytest.raises(KeyboardInterrupt):
        train(config, "halves", interrupting(at_step))
    assert Checkpoints("halves").load("latest")["step"] == min(at_step + 1, 400)
    train(config, "halves", interrupting(None))
    assert learner_bits("halves") == learner_bits("whole")
    assert rows("halves") == rows("whole")
    assert signal.getsignal(signal.SIGINT) is handler


def test_rows_after_the_last_checkpoint_are_not_repeated():
    def crash(report):
        if report.step == 800:
            raise MemoryError

    config = small_config("ppo", {"checkpoint_every": 500})
    train(config, "whole")
    with pytest.raises(MemoryError):
        train(config, "crashed", callbacks=[crash])
    with Path("crashed/metrics.jsonl").open("a") as log:
        log.write('{"step": 800, "tra')
    train(config, "crashed")
    assert rows("crashed") == rows("whole")


def test_a_larger_total_extends_and_schedules_stretch():
    settings = {"agent.schedule": "linear", "agent.learning_rate": 1e-3, "agent.final_rate_fraction": 0.1}
    train(small_config("ppo", settings | {"total_steps": 1000}), "run", callbacks=[stop_at(500)])
    train(small_config("ppo", settings | {"total_steps": 1500}), "run")
    train(small_config("ppo", settings | {"total_steps": 1500, "extended_at": 500, "earlier_totals": 1000}), "planned")
    rates = {row["step"]: row["train/learning_rate"] for row in rows("run")}
    assert (rates[500], rates[600], rates[1500]) == pytest.approx((0.64e-3, 0.7e-3, 0.16e-3))
    assert learner_bits("run") == learner_bits("planned")


def test_exploration_and_the_target_period_survive_resuming():
    settings = {"agent.final_explore_rate": 0.1, "agent.explore_fraction": 1, "agent.target_period": 800}
    for total in (300, 500, 700, 1000):
        train(small_config("dqn", settings | {"schedule_steps": 1000, "total_steps": total}), "run")
        learner = Checkpoints("run").load("latest")["learner"]
        assert (learner["explore_rate"], learner["since_target"]) == pytest.approx((1 - 0.9e-3 * total, total % 800))
    train(small_config("dqn", settings | {"total_steps": 1000}), "whole")
    assert learner_bits("run") == learner_bits("whole")
    assert load_config("run/config.json").agent.target_period == 800


def test_extending_past_a_rate_of_zero_warns():
    settings = {"agent.schedule": "linear", "schedule_steps": 100}
    train(small_config("ppo", settings | {"total_steps": 100}), "run")
    with pytest.warns(UserWarning, match="reaches 0 at schedule_steps=100"):
        train(small_config("ppo", settings | {"total_steps": 200}), "run")


def test_a_finished_run_is_left_alone_and_any_other_difference_is_refused():
    first = train(small_config(), "run")
    before = contents("run")
    assert train(small_config(), "run").summary == first.summary
    with pytest.raises(InputError, match=r"seed is 0 there and 1 here; agent.gamma is 0.99 there and 0.5 here"):
        train(small_config("ppo", {"seed": 1, "agent.gamma": 0.5}), "run")
    with pytest.raises(InputError, match="total_steps is 1200 there and 100 here"):
        train(small_config("ppo", {"total_steps": 100}), "run")
    with pytest.raises(InputError, match='algorithm is "ppo" there'):
        train(small_config("awr"), "run")
    assert contents("run") == before
    Checkpoints("run").path("latest").unlink()  # it saved only once, so there is no previous one
    with pytest.raises(InputError, match="without its latest checkpoint"):
        train(small_config(), "run")


def test_a_factory_of_other_spaces_is_refused():
    train(small_config(), "run", Cue, [stop_at(100)])
    with pytest.raises(InputError, match=r"another environment: it had Spaces.* and has Spaces"):
        train(small_config(), "run", Counter)


def test_the_step_counter_passes_the_int32_limit():
    config = small_config("ppo", {"total_steps": 2**31 + 50, "eval_every": 0, "checkpoint_every": 0})
    train(config, "run", callbacks=[stop_at(100)])
    saved = Checkpoints("run").load("latest")
    saved["collector"]["steps"] = saved["run"]["logged_step"] = 2**31 - 1
    Checkpoints("run").save("latest", saved)
    assert train(config, "run").summary["steps"] == 2**31 + 99
