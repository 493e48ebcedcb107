"""What earlier releases stored still opens, whole."""

import json
import shutil

import gymnasium
import numpy as np
import pytest

from pathrl import evaluate, load_config, load_policy, report, sweep, train
from pathrl.replay import steps
from pathrl.replay.datasets import load_dataset
from pathrl.replay.pool import FlexibleReplayPool
from pathrl.replay.replay_buffer import ReplayBuffer
from pathrl.trainers import DQN, PPO, AwrTrainer
from support import FIXTURES
from support.puzzles import Orchestra
from support.runs import rows


@pytest.fixture(params=["v1", "v2", "v3", "v4", "v5", "v6", "v7"])
def stored(request, tmp_path):
    return shutil.copytree(FIXTURES / request.param, tmp_path / "stored")


@pytest.fixture
def notes(stored):
    return json.loads((stored / "notes.json").read_text())


@pytest.mark.parametrize("name", ["ppo", "awr", "trainer"])
def test_policies_act_as_they_did(stored, notes, name):
    assert load_policy(stored / name)(notes["observation"]) == pytest.approx(notes["actions"][name], rel=1e-4)


# Another processor may round the environment's physics differently, and then its open episode is truncated.
@pytest.mark.filterwarnings("ignore:environments .* could not be replayed")
@pytest.mark.parametrize("name", ["ppo", "awr", "dqn", "dqn_compiled"])
def test_runs_evaluate_and_extend(stored, name):
    run, before = stored / name, rows(stored / name)
    assert evaluate(run, checkpoint="best")["return_mean"] == pytest.approx(before[-1]["eval/return"], rel=1e-3)
    assert train(load_config(run / "config.json", {"total_steps": 300}), run).summary["steps"] >= 300
    assert rows(run)[: len(before)] == before
    assert rows(run)[len(before)]["step"] > before[-1]["step"]


@pytest.mark.filterwarnings("ignore:environments .* could not be replayed")
@pytest.mark.parametrize("stored", ["v3", "v4", "v5", "v6", "v7"], indirect=True)
@pytest.mark.parametrize("name", ["sac", "td3", "iql", "td3bc"])
def test_runs_with_twin_critics_do_too(stored, name, monkeypatch):
    monkeypatch.chdir(stored)
    before = rows(name)
    assert evaluate(name)["return_mean"] == pytest.approx(before[-1]["eval/return"], rel=1e-3)
    assert train(load_config(f"{name}/config.json", {"total_steps": 300}), name).summary["steps"] >= 300
    assert rows(name)[: len(before)] == before


@pytest.mark.filterwarnings("ignore:environments .* could not be replayed")
@pytest.mark.parametrize("stored", ["v5", "v6", "v7"], indirect=True)
def test_an_anchored_run_still_knows_its_buffers_actions(stored):
    run, before = stored / "anchored", rows(stored / "anchored")
    train(load_config(run / "config.json", {"total_steps": 200}), run)
    assert rows(run)[: len(before)] == before
    assert abs(rows(run)[len(before)]["train/importance_ratio"] - 1) > 1e-4


@pytest.mark.filterwarnings("error:this run will differ")
def test_a_sweep_of_a_compiled_environment_extends(stored):
    member, before = stored / "sweep" / "seed=1", rows(stored / "sweep" / "seed=1")
    assert evaluate(member)["return_mean"] == pytest.approx(before[-1]["eval/return"], rel=1e-3)
    members = sweep(load_config(member / "config.json", {"total_steps": 300}), {"seed": [1]}, stored / "sweep").members
    assert [(x["seed"], x["status"], x["steps"]) for x in members] == [(0, "finished", 150), (1, "finished", 300)]
    assert rows(member)[: len(before)] == before


def test_a_run_with_a_dataset_masks_and_a_memory_acts_as_it_did_and_extends(stored, monkeypatch):
    monkeypatch.chdir(stored)
    policy, before = load_policy("puzzle"), rows("puzzle")
    numbers = [policy(Orchestra(numbers=True).show(np, 1, step))["rest"][1].item() for step in range(3)]
    assert numbers == pytest.approx(json.loads((stored / "puzzle.json").read_text()), rel=1e-5)
    assert train(load_config("puzzle/config.json", {"total_steps": 200}), "puzzle").summary["steps"] >= 200
    assert rows("puzzle")[: len(before)] == before


def test_runs_can_be_reported(stored):
    ranking = report([stored / "ppo", stored / "awr"]).ranking
    assert {group["iqm"] for group in ranking} == {rows(stored / name)[-1]["eval/return"] for name in ("ppo", "awr")}


def test_a_trainer_goes_on(stored, notes):
    envs = gymnasium.make("Pendulum-v1"), gymnasium.make("Pendulum-v1")
    trainer = AwrTrainer(*envs, **notes["trainer"], output_dir=stored / "trainer")
    assert (trainer.epoch, trainer._n_observations_seen, trainer._replay_buffer.num_paths) == (2, 100, 3)
    assert trainer.train_epoch(evaluate=False)["train/length"] == 25


def test_a_path_buffer_opens(stored):
    buffer = ReplayBuffer.load(stored / "path_buffer.hdf5")
    paths = [(p.observations["frame"].tolist(), p.actions.tolist(), p.terminated) for p in buffer.paths()]
    assert paths == [([[3, 3]] * 4, [0, 1, 2], True), ([[1, 1]] * 2, [0], False)]
    assert (buffer.buffer_head, buffer.buffer_tail, buffer.total_count) == (1, 3, 9)


def test_the_objects_open_with_their_buffers(stored):
    dqn, ppo = DQN.load(stored / "dqn_model"), PPO.load(stored / "ppo_model")
    values = {name: model([[1, 1, 1, 1]])[1].item() for name, model in {"dqn_model": dqn, "ppo_model": ppo}.items()}
    assert values == pytest.approx(json.loads((stored / "model_values.json").read_text()), rel=1e-4)
    assert (dqn.explore_rate(), len(dqn.buffer), ppo.num_timesteps, ppo.buffer.data["adv"].shape) == (
        0.5,
        20,
        32,
        (8, 1),
    )
    assert len(set(dqn.sampler(50, beta=1)["w"])) > 1


def test_a_step_buffer_and_a_pool_open(stored):
    buffer, pool = (
        steps.ReplayBuffer.load_hdf5(stored / "step_buffer.hdf5"),
        FlexibleReplayPool.load_hdf5(stored / "pool.hdf5"),
    )
    batch = buffer[:]
    assert (batch.obs_next.tolist(), batch.info["a/b"][-1]) == ([1, 2, 12, 3], "step 3")
    assert batch.weight == pytest.approx([1, 0.5, 0.25, 1])
    assert buffer.add(obs=[4], act=[0], rew=[1], done=[True]) == (2, 1.5)
    pool.add_sample()
    assert pool.last_n_batch(3)["x"].ravel().tolist() == [2, 3, 7]


def test_a_recording_opens(stored):
    dataset = load_dataset(stored / "recording.hdf5")
    paths = [(p.observations["a/b"].tolist(), p.observations["pair"][0].tolist(), p.terminated) for p in dataset]
    assert paths == [([[0], [0.5], [1]], [2, 2, 2], True), ([[0], [0.5]], [1, 1], False)]
    assert (dataset.env_id, dataset.actions.tolist(), dataset.returns.tolist()) == ("Tiny-v0", [-1] * 3, [1, 0.5])
    assert (dataset.spaces.action.choices, dataset.spaces.observation["a/b"].high) == (3, 9)
