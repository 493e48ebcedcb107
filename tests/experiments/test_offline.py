"""On `Cue`, logged by a player who picks action 6 three times in four whatever the cue."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import pathrl
from pathrl import InputError, evaluate, load_config, load_policy, report, train
from pathrl.envs.spaces.base import ArraySpace
from pathrl.main import main
from pathrl.replay import trajectory
from pathrl.replay.datasets import save_dataset
from pathrl.trainers.drivers.checkpoints import Checkpoints
from support import FIXTURES, ROOT
from support.envs import Cue
from support.runs import WALK, learner_bits, rows, small_config, stop_at

SHARED = ROOT.parent / "shared" / "data" / "d3rlpy"
CUE = {"env": "", "env_fn": "support.envs:make_cue"}
OFFLINE = {
    "dataset": "data.h5",
    "total_steps": 0,
    "offline_updates": 12,
    "offline_eval_every": 5,
    "eval_episodes": 10,
    "agent.learning_rate": 0.03,
    "agent.temperature": 0.3,
}


def write_data(seed=0, continuous=False):
    env, generator, paths = Cue(continuous), np.random.default_rng(seed), []
    for episode in range(100):
        actions = generator.uniform(11, 19, (4, 1)) if continuous else 5 + (generator.random(4) < 0.75)
        first = env.reset(seed=episode)[0]
        observations, rewards, *_ = zip(*(env.step(action) for action in actions), strict=True)
        paths.append(trajectory.Path(np.array([first, *observations]), actions, np.array(rewards, float), True))
    save_dataset(paths, "data.h5", overwrite=True)


def config(overrides=None):
    return small_config("awr", CUE | OFFLINE | (overrides or {}))


@pytest.fixture(autouse=True)
def _data():
    write_data()


def test_awr_outdoes_its_data_with_no_step_and_cloning_copies_it():
    summary = train(config(), "awr").summary
    assert (summary["steps"], summary["offline_updates"], summary["eval_return"]) == (0, 12, 4)
    assert [(row["step"], row["offline_update"]) for row in rows("awr")] == [(0, n) for n in range(1, 13)]
    assert [row["offline_update"] for row in rows("awr") if "eval/return" in row] == [5, 10, 12]
    assert train(config({"agent.behavior_cloning": True}), "clone").policy([[0.0], [1.0]]).tolist() == [6, 6]
    assert rows("clone")[-1]["train/effective_sample_size"] == 400
    ranking = report(["clone", "awr"]).ranking
    assert [row["settings"] for row in ranking] == [{"agent.behavior_cloning": x} for x in (False, True)]


def test_stopping_offline_or_online_and_extending_give_the_same_run():
    online = {"total_steps": 600, "dataset_keep_steps": 300}
    train(config(online), "whole")
    train(config(online | {"total_steps": 0, "offline_updates": 5}), "parts")
    train(config(online | {"total_steps": 0}), "parts")
    train(config(online), "parts", callbacks=[stop_at(400)])
    train(config(online), "parts")
    assert learner_bits("parts") == learner_bits("whole")
    assert rows("parts") == rows("whole")
    assert [row["step"] for row in rows("whole")][11:14] == [0, 104, 208]
    # By then only the buffer's own paths are left.
    assert rows("whole")[-1]["train/effective_sample_size"] <= 600 < 400 + rows("whole")[-1]["step"]
    with pytest.raises(InputError, match="offline_updates is 12 there and 13 here"):
        train(config(online | {"offline_updates": 13}), "whole")


COMPILED_CUE = {"env_fn": "support.pure_envs:cue", "env_kwargs.nested": False}
DQN = {"offline_updates": 300, "offline_eval_every": 100, "agent.gamma": 0.5, "agent.batch_size": 16}


def dqn_config(overrides):
    return small_config("dqn", CUE | {k: v for k, v in OFFLINE.items() if k != "agent.temperature"} | DQN | overrides)


@pytest.mark.parametrize("env", [CUE, COMPILED_CUE], ids=["host", "compiled"])
def test_dqn_learns_from_a_dataset_and_the_run_resumes_exactly(env):
    offline = train(dqn_config(env), "parts").summary
    assert (offline["steps"], offline["offline_updates"], offline["eval_return"]) == (0, 300, 4)
    assert [row["offline_update"] for row in rows("parts") if "eval/return" in row] == [100, 200, 300]
    assert sum(row["train/gradient_steps"] for row in rows("parts")) == 300
    online = dqn_config(env | {"total_steps": 600})
    train(online, "parts", callbacks=[stop_at(400)])
    train(online, "parts")
    train(online, "whole")
    assert (learner_bits("parts"), rows("parts")) == (learner_bits("whole"), rows("whole"))
    assert rows("whole")[-1]["eval/return"] == 4


def test_both_drivers_make_the_same_offline_updates_and_a_vmapped_sweep_goes_on_online():
    sampled = COMPILED_CUE | {"dataset_slots": 300, "offline_updates": 6, "agent.gamma": 0}
    train(config(sampled | {"env_on_host": True}), "host")
    members = pathrl.sweep(config(sampled | {"total_steps": 300}), {"seed": [0, 1]}, "sweep", width=2).members
    assert "compiled" in Checkpoints("sweep/seed=0").load("latest")
    for ours, theirs in zip(rows("sweep/seed=0"), rows("host"), strict=False):
        assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-5)
    assert [(member["steps"] >= 300, member["eval_return"]) for member in members] == [(True, 4)] * 2
    assert rows("sweep/seed=0")[1] != rows("sweep/seed=1")[1]


def test_a_changed_dataset_is_refused():
    train(config({"offline_updates": 2}), "run")
    write_data(seed=1)
    with pytest.raises(InputError, match=r"data\.h5 has changed since this run began"):
        train(config(), "run")


def test_without_an_environment_the_spaces_come_from_the_data_and_ppo_can_go_on():
    write_data(continuous=True)
    result = train(config({"env_fn": None, "offline_updates": 30, "agent.gamma": 0}), "run")
    assert result.summary["eval_return"] is None
    assert result.policy([[0.0], [1.0]])[:, 0] == pytest.approx([12, 18], abs=1)
    assert "not evaluated" in report("run").table
    assert evaluate("run", env_fn=lambda: Cue(continuous=True))["return_mean"] > 3.2

    frozen = {"init_from": "run", "total_steps": 1, "agent.learning_rate": 0}
    with pytest.raises(InputError, match=r"init_from=run: .* add --config\.agent\.activation=relu$"):
        train(small_config("ppo", frozen), "ppo", env_fn=lambda: Cue(continuous=True))
    assert not Path("ppo").exists()
    ppo = train(small_config("ppo", frozen | {"agent.activation": "relu"}), "ppo", env_fn=lambda: Cue(continuous=True))
    assert ppo.policy.spaces.action != result.policy.spaces.action
    assert ppo.policy([[0.0], [1.0]]) == pytest.approx(result.policy([[0.0], [1.0]]), abs=0.01)


def test_a_compiled_run_is_recorded_learned_from_and_used_as_a_start():
    first = train(small_config("ppo", WALK), "first")
    assert main(["record", "--workdir=first", "--episodes=20", "--out=walk.h5", "--sample", "--trust"]) == 0
    offline = OFFLINE | {"dataset": "walk.h5", "total_steps": 200, "agent.activation": "tanh"}
    second = train(small_config("awr", WALK | offline), "second")
    assert second.summary["steps"] >= 200
    frozen = {"init_from": "second", "agent.learning_rate": 0}
    third = train(small_config("ppo", WALK | frozen), "third").policy.params["network"]
    assert np.array_equal(third[0]["kernel"], second.policy.params["network"][0]["kernel"])
    assert not np.array_equal(third[0]["kernel"], first.policy.params["network"][0]["kernel"])


def test_a_sweep_ranks_offline_runs():
    result = pathrl.sweep(config(), {"agent.learning_rate": [0, 0.03]}, "sweep", jobs=1)
    assert [row["settings"] for row in result.comparison.ranking] == [{"agent.learning_rate": x} for x in (0.03, 0)]
    assert {member["status"] for member in result.members} == {"finished"}


def test_a_policy_fits_other_bounds_but_no_other_shape():
    policy = load_policy(FIXTURES / "v1" / "ppo")
    wider = ArraySpace(False, np.zeros(9, np.float32), np.ones(9, np.float32))
    with pytest.raises(InputError, match="the policy is for"):
        policy.fitted_to(policy.spaces._replace(observation=wider))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--config=awr_offline --config.env=CartPole-v1", "add --config.dataset=FILE"),
        ("--config=awr_offline --config.dataset=absent.h5", "absent.h5"),
        ("--config=awr_offline --config.dataset=data.h5 --config.env=CartPole-v1", "observations"),
        ("--config=awr_offline --config.dataset=data.h5 --config.total_steps=10", "names no environment"),
        ("--config=awr_offline --config.dataset=data.h5 --config.offline_updates=0", "total_steps=0 trains nothing"),
        ("--config=awr_offline --config.dataset=data.h5 --config.actors=2", "actors have no use"),
        ("--config=awr_cartpole --config.agent.behavior_cloning", "add --config.dataset=FILE"),
        ("--config=ppo --config.env_fn=support.envs:make_cue --config.dataset=data.h5", "--config.init_from"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(flags, message, capsys):
    assert main([*flags.split(), "--workdir=run"]) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not Path("run").exists()


@pytest.mark.skipif(not SHARED.exists(), reason=f"{SHARED} is absent")
def test_awr_solves_cartpole_from_episodes_that_average_63():
    settings = {"dataset": str(SHARED / "cartpole_v1.1.0.h5"), "env": "CartPole-v1", "offline_updates": 10}
    train(load_config("awr_offline", settings), "run")
    threshold = gymnasium.spec("CartPole-v1").reward_threshold
    assert json.loads(Path("run/summary.json").read_text())["eval_return"] >= threshold
