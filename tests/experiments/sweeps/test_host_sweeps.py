import contextlib
import csv
import os
import signal
import subprocess
import time
from pathlib import Path

import gymnasium
import pytest

from pathrl import load_config, sweep, train
from pathrl.experiments.run.environments import ConfiguredEnvs
from pathrl.experiments.sweeps.jobs import Job
from pathrl.experiments.sweeps.members import Member
from pathrl.experiments.sweeps.pool import LocalPool
from pathrl.main import main
from support import ROOT
from support.envs import Counter
from support.processes import active_children
from support.runs import MAIN, command, contents, learner_bits, rows, small_config, small_flags


def table(workdir):
    return list(csv.DictReader(Path(workdir, "sweep.csv").open(newline="")))


def test_members_share_one_compilation_and_equal_runs_on_their_own(tmp_path):
    flags = [*small_flags(), "--sweep=seed=0..1", "--sweep=agent.gamma=0.9,0.99", "--jobs=2", "--workdir=a"]
    done = command(*flags, JAX_LOG_COMPILES="1", JAX_COMPILATION_CACHE_DIR=str(tmp_path / "cold"))
    assert done.returncode == 0, done.stderr
    loads, hits = done.stderr.count("Compiling jit(update)"), done.stderr.count("cache hit for 'jit_update'")
    assert (loads - hits, loads <= 2) == (1, True)
    train(small_config("ppo", {"seed": 1, "agent.gamma": 0.99}), "alone")
    member = "a/agent.gamma=0.99_seed=1"
    assert (learner_bits(member), rows(member)) == (learner_bits("alone"), rows("alone"))


def test_members_that_raise_or_die_are_marked_and_tried_again(capsys):
    flags = small_flags("ppo", {"env": "", "env_fn": "support.envs:Faulty", "total_steps": 200})
    sweeps = ["--sweep=env_kwargs.at=3,-1", "--sweep=env_kwargs.fault=raise,exit,=1+1", "--workdir=a"]
    assert main([*flags, *sweeps, "--jobs=2"]) == 1
    assert "3 of 6 members failed" in capsys.readouterr().err
    found = table("a")
    assert [row["status"] for row in found] == ["failed"] * 3 + ["finished"] * 3
    assert found[0]["error"] == "ZeroDivisionError: the simulator broke (in environment 0 at step 3 of its episode)"
    assert found[1]["error"] == "its process died with exit code 7"
    assert (found[5]["env_kwargs.at"], found[5]["env_kwargs.fault"]) == ("-1", "'=1+1")
    mark, finished = Path("a", found[0]["member"], "error.txt"), contents(Path("a", found[3]["member"]))
    assert "Traceback" in mark.read_text()
    mark.write_text("an old mark")
    assert main([*flags, sweeps[0], "--sweep=env_kwargs.fault=raise", "--workdir=a"]) == 1
    assert table("a") == found
    assert contents(Path("a", found[3]["member"])) == finished


def test_a_worker_that_dies_while_idle_costs_no_member():
    with contextlib.closing(LocalPool(1, claim=False)) as pool:
        for seed in range(2):
            for worker in active_children():
                worker.kill()
                os.waitid(os.P_PID, worker.pid, os.WEXITED | os.WNOWAIT)
            member = Member.of(small_config(), {"seed": seed})
            unmakeable = ConfiguredEnvs(member.config, lambda: 1 / 0)  # so that nothing is compiled
            (job,) = pool.run([Job(member.program, unmakeable, None, Path(), [member])], lambda: False, print)
            assert "ZeroDivisionError" in job.directory(member).failure_line()
            assert len(active_children()) == 1
    assert not active_children()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_workers_save_and_leave_when_the_sweep_is_stopped(number):
    flags = small_flags("ppo", {"total_steps": 10**9, "checkpoint_every": 0})
    process = subprocess.Popen(
        [*MAIN, *flags, "--sweep=seed=0..2", "--jobs=2", "--workdir=a"], stderr=subprocess.PIPE, start_new_session=True
    )
    while process.poll() is None and sum(x.stat().st_size > 0 for x in Path("a").glob("*/metrics.jsonl")) < 2:
        time.sleep(0.05)
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    assert b"Traceback" not in process.communicate(timeout=60)[1]  # the pipe closes when the last worker has gone
    assert process.returncode == {signal.SIGINT: 130, signal.SIGKILL: -9}[number]
    assert [x.parts[1] for x in sorted(Path("a").glob("*/checkpoints/latest.safetensors"))] == ["seed=0", "seed=1"]
    assert [row["status"] for row in table("a")] == ["unfinished"] * 3


def test_workers_get_an_algorithm_from_a_config_file_and_an_environment_registered_here():
    gymnasium.register("OnlyHere-v0", lambda: Counter(3))
    config = load_config(ROOT / "examples" / "reinforce.py", {"env": "OnlyHere-v0", "total_steps": 2000})
    members = sweep(config, {"agent.learning_rate": [0, 1]}, jobs=1).members
    assert [member["status"] for member in members] == ["finished"] * 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--sweep=seed=0,1", "--sweep=agent.gama=0.9"], "did you mean 'agent.gamma'"),
        (["--sweep=env=CartPole-v1,CartPol-v1"], "env=CartPol-v1: unknown gymnasium environment"),
        (["--sweep=agent.buffer_size=600,100"], "agent.buffer_size=100 is too small"),
        (["--sweep=seed=0,1", "--jobs=0"], "jobs='0' is not allowed"),
        (["--sweep=seed=0,1", "--trials=3"], "add --search"),
        (["--width=3"], "add --sweep"),
        (["--search=agent.gamma=0.9..1", "--sweep=num_envs=1,2"], "write --search=num_envs"),
    ],
)
def test_every_member_is_checked_before_any_starts(flags, message, capsys):
    assert main([*small_flags("awr"), *flags, "--workdir=a"]) == 2
    assert message in capsys.readouterr().err
    assert not Path("a").exists()
