import json
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pathrl import load_config
from pathrl.main import main
from pathrl.trainers.drivers.checkpoints import Checkpoints
from support.runs import MAIN, command, learner_bits, rows, small_flags

USERS_ENVS = """
import gymnasium
import utils

open("imported", "w").close()
gymnasium.register("Mine-v0", "support.envs:Counter", kwargs={"length": utils.LENGTH})
"""


def test_a_users_own_envs_and_utils_modules_with_workers_and_eval():
    Path("envs.py").write_text(USERS_ENVS)
    Path("utils.py").write_text("LENGTH = 6")
    trained = command(*small_flags("ppo", {"env": "envs:Mine-v0", "env_workers": 2}), "--workdir=run")
    assert trained.returncode == 0, trained.stderr
    assert all(part in trained.stderr for part in ("steps/s", "return 6", "left"))
    assert "\x1b" not in trained.stderr
    Path("imported").unlink()
    refused = command("eval", "--workdir=run")
    assert (refused.returncode, "--trust" in refused.stderr, Path("imported").exists()) == (2, True, False)
    played = json.loads(command("eval", "--workdir=run", "--episodes=3", "--trust").stdout.splitlines()[-1])
    assert (played["return_mean"], played["returns"], played["lengths"]) == (6, [6, 6, 6], [6, 6, 6])


def test_a_run_imports_none_of_the_large_libraries_that_its_user_has_too(monkeypatch):
    Path("site").mkdir()
    for name in ("torch", "tensorflow", "boto3", "comet_ml", "pandas", "matplotlib"):
        Path(f"site/{name}.py").write_text(f"raise SystemExit('{name} was imported')")
    monkeypatch.setenv("PYTHONPATH", str(Path("site").resolve()), prepend=os.pathsep)
    trained = command(*small_flags("ppo"), "--workdir=run")
    assert trained.returncode == 0, trained.stderr


def test_flags_flag_files_and_a_runs_config_json_agree():
    flags = small_flags("ppo", {"total_steps": "2e2", "agent.learning_rate": 1, "env_kwargs.sutton_barto_reward": True})
    Path("my.flags").write_bytes(("# mine\r\n\r\n" + "\r\n".join(flags)).encode("utf-8-sig"))
    for workdir, arguments in (("a", flags), ("b", ["--flagfile=my.flags"]), ("c", ["--config=a/config.json"])):
        assert main([*arguments, "--workdir", workdir]) == 0
    assert load_config("a/config.json") == load_config("b/config.json") == load_config("c/config.json")
    assert learner_bits("a") == learner_bits("b") == learner_bits("c")
    assert rows("a")[-1]["eval/return"] == -1


def wait_for_rows(process, count):
    deadline, log = time.monotonic() + 200, Path("run/metrics.jsonl")
    while not (log.exists() and log.read_text().count("\n") >= count):
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGINT, 2), (signal.SIGTERM, 0)])
def test_a_signal_saves_and_exits_and_the_directory_is_not_shared(number, workers, capsys):
    def flags(total_steps):
        return small_flags("ppo", {"total_steps": total_steps, "env_workers": workers, "checkpoint_every": 0})

    arguments = [*flags(10**9), "--workdir=run"]
    with subprocess.Popen([*MAIN, *arguments], stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            wait_for_rows(process, 2)
            assert main(arguments) == 2
            assert "another run is using run" in capsys.readouterr().err
            os.killpg(process.pid, number)
            errors = process.communicate(timeout=100)[1]
        finally:
            process.kill()
    assert process.returncode == 128 + number
    assert "to resume" in errors
    assert "Traceback" not in errors
    assert 0 <= Checkpoints("run").load("latest")["step"] - rows("run")[-1]["step"] <= 100


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen([*MAIN, *small_flags()], stdout=subprocess.DEVNULL, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal:  # noqa: PTH123
            while b"finished" not in shown:
                shown += terminal.read(4096)
    assert all(part in shown.decode() for part in ("━", "1,200/1,200", "steps/s", "return", "left"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--config is missing"),
        (["--config=absent"], "no config 'absent'"),
        (["--config=ppo"], "--config.env=CartPole-v1"),
        (["--config=ppo", "--config.env=Absent-v0"], "unknown gymnasium environment 'Absent-v0'"),
        (["--config=ppo_cartpole", "--config.agent.gama=0.9"], "did you mean 'agent.gamma'"),
        (["--config=ppo_cartpole", "--config.agent.gamma=2"], "agent.gamma='2' is not allowed"),
        (["--config=ppo_cartpole", "--config.device=gpu"], "device=gpu is not available"),
        (["--config=ppo", "--config.env=support.envs:Typist-v0"], "action space Text(1, 5"),
        (["--config=ppo", "--config.env=Hopper-v3"], "cannot make Hopper-v3"),
        (["--config=ppo", "--config.env_fn=gymnasium:make"], "cannot be called with env_kwargs={}"),
        (["--config=ppo_cartpole", "--config.agent.rollout_steps=1e9"], "choose a smaller"),
        (["--config=awr_cartpole", "--config.agent.buffer_size=100"], "at least 501"),
        (["--config=ppo_cartpole", "--workdir=file/run"], "cannot write to file/run"),
        (["--config=ppo_cartpole", "--workdir=file"], "cannot write to file"),
        (["--config=ppo_cartpole", "--wokdir=a"], "did you mean 'workdir'"),
        (["--config=ppo_cartpole", "--seed=1"], "write --config.seed"),
        (["--config=ppo_cartpole", "--video"], "write --config.video"),
        (["--config"], "--config"),
        (["--flagfile=absent"], "cannot read absent"),
        (["evl"], "did you mean 'eval'"),
        (["eval"], "--workdir is missing"),
        (["eval", "--workdir=absent"], "has no config.json"),
        (["eval", "--workdir=a", "--config.seed=1"], "a saved run does not take --config.seed"),
        (["eval", "--workdir=a", "--checkpoint=worst"], "latest|best"),
    ],
)
def test_bad_input_gets_one_line_and_status_2_and_writes_nothing(arguments, message, capsys, tmp_path):
    Path("file").write_text("mine")
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ")
    assert message in line
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [(["configs"], "awr_cartpole "), (["configs", "awr"], "agent.temperature=0.5 "), (["--help"], "--workdir")],
)
def test_listings(arguments, shown, capsys):
    assert main(arguments) == 0
    assert shown in capsys.readouterr().out


def test_notebook_modules_work_without_jax():
    script = """
import sys
import pathrl, pathrl.main, pathrl.replay.batch
from pathrl.replay.replay_buffer import ReplayBuffer
from pathrl.utils import awr_utils, padding, returns

buffer = ReplayBuffer(5)
buffer.store_np(2, [0, 1, 2], [0, 0], [1, 1], None)
buffer.save("buffer.hdf5")
rewards, mask = awr_utils.replay_buffer_to_padded_rewards(ReplayBuffer.load("buffer.hdf5"), None, 3)
print(padding.masked_mean(returns.discounted_returns(rewards, 1.0, mask=mask), mask), "jax" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["1.5", "False"]
