"""A few of the trials of benchmarks/faults.py, and what they do not reach."""

import errno
import os
import random
import re
import shutil
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
import pytest

from pathrl import InputError, RunError, evaluate, load_policy, train
from pathrl.experiments.ray.run_sync import RunReceiver, RunSender, for_resuming
from pathrl.experiments.run.directory import RunDirectory
from pathrl.replay.collectors.step_stats import FAULTS, Fault, StepStats
from pathrl.trainers.drivers.checkpoints import Checkpoints
from pathrl.utils.io.files import Format
from pathrl.utils.io.tree_files import save_tree
from support import pure_envs
from support.envs import Faulty
from support.fault_trials import Trials
from support.runs import rows, small_config, stop_at


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    return Trials(tmp_path_factory.mktemp("trials"), "ppo", "host", random.Random(0), {"total_steps": 8000})


def test_a_killed_run_ends_with_the_same_bits(trials):
    assert any(trials.kills(3) for _ in range(5))  # a run may end before its kill arrives


def test_a_run_goes_back_to_the_previous_checkpoint(trials):
    trials.damage("a bit of the header")


def test_a_disk_that_fills_is_one_line_and_loses_nothing(tmp_path):
    # With an id the checkpoint holds no trace of the environment, and so is smaller than the log.
    trials = Trials(
        tmp_path, "ppo", "host", random.Random(0), {"env": "CartPole-v1", "env_fn": None, "total_steps": 8000}
    )
    assert "latest.safetensors" in trials.full_disk("latest.safetensors")
    assert re.search("metrics.jsonl|events", trials.full_disk("metrics.jsonl"))


def test_a_fault_before_the_first_checkpoint_says_where_and_leaves_one_that_resumes(trials):
    assert trials.fault("raise", 30) == 0


def test_a_divergence_names_a_way_on_that_works():
    config = small_config("ppo", {"checkpoint_every": 100, "eval_every": 0})
    with pytest.raises(RunError, match="init_from=run starts from the policy of step 300"):
        train(config, "run", lambda: Faulty("huge", at=170))
    lower = small_config("ppo", {"agent.learning_rate": 0, "init_from": "run", "total_steps": 100})
    with pytest.raises(RunError, match=r"need a new workdir$"):
        train(lower, "next", lambda: Faulty("huge"))
    policy = train(lower, "next", lambda: Faulty("huge", at=-1)).policy
    assert repr(policy.params["network"]) == repr(load_policy("run").params["network"])


class Checked(gymnasium.Wrapper):
    def step(self, action):
        assert np.isfinite(action).all()
        return super().step(action)


@pytest.mark.filterwarnings("ignore:overflow", "ignore:invalid value")
@pytest.mark.parametrize("make", [lambda: Checked(gymnasium.make("Pendulum-v1")), pure_envs.walk])
def test_a_policy_that_diverges_between_rows_is_blamed_and_not_the_environment(make):
    settings = {"env": "", "agent.learning_rate": 1e30, "agent.warmup_steps": 110, "eval_every": 0}
    with pytest.raises(RunError, match=r"update \d+ .* gave non-finite .*lower the learning rates"):
        train(small_config("sac", settings), "run", make)


def test_the_earliest_fault_of_a_row_is_reported_wherever_its_effects_come():
    def stats(*kinds):
        ones = np.ones((1, 2), np.int32)
        return StepStats(
            ones, ones, {"length": ones, "return": 1.0 * ones}, Fault(ones * kinds, ones * (0, 1), ones), ones
        )

    reward, action = FAULTS.index("reward"), FAULTS.index("action")
    assert stats(0, 0).plus(stats(0, reward)).plus(stats(action, action)).total().fault == (reward, 1, 1)


def damage(path):
    path.write_bytes(path.read_bytes()[:-1])


def test_policies_fall_back_and_the_best_follows_the_logs():
    settings, checkpoints = {"checkpoint_every": 200, "total_steps": 500}, Checkpoints("run")
    train(small_config("ppo", settings), "run", callbacks=[stop_at(300)])
    checkpoints.save("best", checkpoints.load("best") | {"eval_return": 1e9})  # no later policy will beat it
    damage(checkpoints.path("latest"))
    with pytest.warns(UserWarning, match="is damaged .*; using the previous checkpoint, of step 200"):
        assert evaluate("run")["step"] == 200
    with pytest.warns(UserWarning, match="previous"):
        train(small_config("ppo", settings | {"env_timeout": 5}), "run")
    scores = {row["step"]: row["eval/return"] for row in rows("run") if "eval/return" in row}
    best = checkpoints.load("best")
    assert list(scores) == [400, 500]
    assert best["eval_return"] == scores[best["step"]] == max(scores.values())
    damage(checkpoints.path("best"))
    with pytest.warns(UserWarning, match="using the latest checkpoint's copy"):
        assert repr(checkpoints.load("best")) == repr(best)


def saved(*steps, directory="run"):
    for step in steps:
        Checkpoints(directory).save("latest", {"step": step})
    return Checkpoints(directory)


def steps_kept(checkpoints):
    """Of the latest and of the previous checkpoint."""
    shutil.copytree(checkpoints.previous.parent, "copy/checkpoints", dirs_exist_ok=True)
    Checkpoints("copy").path("latest").unlink()
    with pytest.warns(UserWarning, match="is missing"):
        return checkpoints.load("latest")["step"], Checkpoints("copy").load("latest")["step"]


@pytest.mark.parametrize("links", [True, False])
def test_a_damaged_checkpoint_never_replaces_the_good_one(links, monkeypatch):
    if not links:
        monkeypatch.setattr(os, "link", mock.Mock(side_effect=OSError(errno.EPERM, "no links here")))
    checkpoints = saved(1, 2)
    inode = checkpoints.path("latest").stat().st_ino
    checkpoints.save("latest", {"step": 3})
    assert (steps_kept(checkpoints), checkpoints.previous.stat().st_ino) == ((3, 2), inode)
    damage(checkpoints.path("latest"))
    checkpoints.save("latest", {"step": 4})
    assert steps_kept(checkpoints) == (4, 2)
    damage(checkpoints.path("latest"))
    damage(checkpoints.previous)
    with pytest.raises(InputError, match=r"latest\.safetensors is damaged .* cannot read .*previous\.safetensors"):
        checkpoints.load("latest")


@pytest.mark.parametrize(
    ("free", "latest_is_damaged", "kept"), [(10**9, False, True), (0, False, False), (0, True, True)]
)
def test_only_a_spare_checkpoint_gives_up_its_room(free, latest_is_damaged, kept, monkeypatch):
    checkpoints = saved(1, 2)
    if latest_is_damaged:
        damage(checkpoints.path("latest"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: mock.Mock(free=free))
    with checkpoints.replacing("latest") as temporary:
        temporary.touch()
        assert checkpoints.previous.exists() == kept


def test_a_newer_checkpoint_is_refused_and_not_passed_over():
    checkpoints = saved(1, 2)
    save_tree(checkpoints.path("latest"), {}, Format("pathrl checkpoint", 99))
    with pytest.raises(InputError, match="upgrade pathrl"):
        checkpoints.load("latest")


def test_the_previous_checkpoint_travels_only_when_it_is_needed():
    home, away = saved(1, 2, directory="home/m"), Checkpoints("away/m")
    RunReceiver(Path("away"), ["m"]).take(for_resuming(RunDirectory("home/m")))
    assert not away.previous.exists()
    damage(home.path("latest"))
    away.path("latest").unlink()
    RunReceiver(Path("away"), ["m"]).take(for_resuming(RunDirectory("home/m")))
    with pytest.warns(UserWarning, match="previous"):
        assert away.load("latest") == {"step": 1}
    sender, receiver = RunSender(RunDirectory("away/m")), RunReceiver(Path("home"), ["m"])
    for step, kept in ((3, (3, 1)), (4, (4, 3))):
        away.save("latest", {"step": step})
        receiver.take(pieces := list(sender.changes()))
        assert ({piece.name for piece in pieces}, steps_kept(home)) == ({"m/checkpoints/latest.safetensors"}, kept)
