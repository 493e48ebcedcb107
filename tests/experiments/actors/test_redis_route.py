"""Actors join as threads here, which saves each of them importing JAX."""

import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pathrl import InputError, RunError, run_actor, train
from pathrl.main import main
from pathrl.replay.rollouts import Db
from support.envs import Cue
from support.redis_server import RedisServer, free_port
from support.runs import MAIN, contents, rows, small_config, small_flags, stop_at

PASSWORD = "open-sesame"
CUE = {"env_fn": "support.envs:make_cue", "total_steps": 2400, "agent.learning_rate": 0.03, "eval_episodes": 10}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    arguments = "--requirepass", PASSWORD, "--appendonly", "yes", "--appendfsync", "always"
    with RedisServer(tmp_path_factory.mktemp("redis"), *arguments) as running:
        yield running


@pytest.fixture
def url(server):
    return f"redis://:{PASSWORD}@{server.host}:{server.port}?namespace={uuid.uuid4().hex}"


@pytest.fixture
def join(url):
    with ThreadPoolExecutor(4) as threads:
        yield lambda **options: threads.submit(run_actor, url, **{"patience": 60} | options)


def column(workdir, name):
    return [row[name] for row in rows(workdir) if name in row]


@pytest.mark.parametrize(("algorithm", "staleness"), [("awr", 4), ("dqn", 4), ("ppo", 0)])
def test_each_algorithm_learns_from_actors_that_join(url, join, algorithm, staleness, capsys):
    actors = [join(trust=True), join(env_fn=Cue)]
    # A cue says nothing of later rewards. They would only add noise, and with actors no seed fixes what that does.
    result = train(small_config(algorithm, CUE | {"env": "", "agent.gamma": 0}), "run", redis_url=url)
    assert result.summary["eval_return"] == 4
    assert max(column("run", "actors/most_staleness")) <= staleness
    assert sum(actor.result() for actor in actors) >= result.summary["steps"] >= 2400
    assert not any(PASSWORD.encode() in content for content in contents("run").values())
    assert PASSWORD not in "".join(capsys.readouterr())
    with Db.from_url(url) as db, pytest.raises(LookupError):
        db.latest_rollout()


@pytest.mark.parametrize("algorithm", ["sac", "td3"])
def test_continuous_control_learns_from_actors_too(url, join, algorithm):
    actor, settings = (
        join(trust=True),
        {"env": "", "env_fn": "support.envs:Cue", "env_kwargs.continuous": True, "agent.critic_hidden_sizes": 32},
    )
    settings |= {"agent.multi_step": 1, "agent.hidden_sizes": 16, "agent.batch_size": 32}
    settings |= {"agent.gamma": 0.5, "agent.learning_rate": 0.01}  # as where it collects for itself
    result = train(small_config(algorithm, CUE | settings), "run", redis_url=url)
    assert result.summary["eval_return"] > 3.5
    assert actor.result() >= result.summary["steps"]


def test_hindsight_relabels_what_actors_send(url, join):
    maze = {"env": "gymnasium_robotics:PointMaze_UMaze-v3", "agent.hindsight": True, "total_steps": 600}
    actor = join(trust=True)
    train(small_config("td3", maze), "run", redis_url=url)
    assert set(column("run", "train/return")) == {0}
    assert column("run", "train/mean_q")[-1] > 1
    assert actor.result() >= 600


def test_a_killed_learner_resumes_and_its_actor_goes_on(url, join):
    actor, settings = join(), {"total_steps": 6000, "checkpoint_every": 400}
    flags = [*small_flags("awr", settings), "--workdir=run", f"--redis_url={url}"]
    with subprocess.Popen([*MAIN, *flags], stderr=subprocess.DEVNULL) as learner:
        while not Path("run/checkpoints/latest.safetensors").exists():
            assert learner.poll() is None
            time.sleep(0.005)
        learner.kill()
    assert not Path("run/summary.json").exists()
    first = rows("run")[0]
    assert main(flags) == 0
    steps = column("run", "step")
    assert (rows("run")[0], steps) == (first, sorted(set(steps)))
    assert actor.result() >= steps[-1] >= 6000


def test_a_run_rides_out_a_restart_of_the_server(server, url, join):
    def restart(report):
        if report.step >= 400 and not restarts:
            server.kill()
            time.sleep(0.3)
            restarts.append(server.start())

    actor, restarts = join(), []
    result = train(small_config("awr"), "run", callbacks=[restart], redis_url=url)
    assert restarts
    assert actor.result() >= result.summary["steps"] >= 1200


def test_a_second_learner_is_refused_and_an_untrusting_actor_imports_nothing(url, join):
    def meddle(report):
        with pytest.raises(InputError, match="another learner is using"):
            train(config, "second", redis_url=url)
        with pytest.raises(InputError, match="add --trust"):
            run_actor(url)
        report.stop()

    config, actor = small_config("awr", CUE | {"env": ""}), join(trust=True, patience=0.5)
    with ThreadPoolExecutor(1) as thread:  # so that the actor does not give up before the learner is there
        patient = thread.submit(run_actor, url, trust=True, patience=60)
        train(config, "run", callbacks=[meddle], redis_url=url)
        with pytest.raises(RunError, match="no learner has been at"):
            actor.result()
        train(config, "run", redis_url=url)
        assert patient.result() > 0
    assert not Path("second").exists()


def test_a_local_run_is_not_resumed_with_actors(url):
    train(small_config("awr"), "run", callbacks=[stop_at(1)])
    with pytest.raises(InputError, match="give --redis_url to both or neither"):
        train(small_config("awr"), "run", redis_url=url)


@pytest.mark.parametrize("command", [[*small_flags("awr"), "--workdir=run"], ["actor"]], ids=["learner", "actor"])
def test_an_unreachable_server_is_one_line_without_the_password(command, capsys, monkeypatch):
    monkeypatch.setenv("PATHRL_REDIS_URL", f"redis://:{PASSWORD}@127.0.0.1:{free_port()}")
    assert main([*command, "--redis_url=env"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "is unreachable" in line
    assert PASSWORD not in line
    assert not Path("run").exists()
