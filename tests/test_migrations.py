"""A run of an earlier release goes on under the command that made it, with the settings that it had."""

import dataclasses
import json
import shutil

import gymnasium
import numpy as np
import pytest
from fixtures.write import DQN_RUN, RUNS, TINY

from pathrl import InputError, load_config, train
from pathrl.configs._schema import as_json, flatten_keywords
from pathrl.experiments.run.directory import RunDirectory
from pathrl.main import main
from pathrl.replay.stores.base import Site
from pathrl.replay.trajectory import Path
from pathrl.trainers import PPO
from pathrl.trainers.algorithm import Paths, read_spaces
from support import FIXTURES
from support.runs import rows

PACKAGED = json.loads((FIXTURES / "v1_configs.json").read_text())
"""Every packaged config, as the release with format version 1 had it."""


def assert_same_settings(now, then):
    now, then = flatten_keywords(now), flatten_keywords(then)
    assert {key: now[key] for key in then} == then
    assert (now["agent.min_std"], now["agent.infer_images"]) == (
        None if now["algorithm"] == "dqn" else 0.01,
        False,
    )
    assert not now.get("agent.anchored")
    assert now.get("agent.critic_activation") is None
    assert now.get("agent.action_bound_weight") == then.get("agent.action_bound_weight")
    assert now["agent.normalize_returns"] == then.get("agent.normalize_returns", False)
    assert now["agent.normalize_observations"] == then.get("agent.normalize_observations", False)


@pytest.mark.parametrize("name", PACKAGED)
def test_every_packaged_config_continues_its_run(name, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"format": "pathrl run", "format_version": 1} | PACKAGED[name]))
    assert_same_settings(as_json(RunDirectory(tmp_path).continued(load_config(name))), PACKAGED[name])


@pytest.mark.filterwarnings("ignore:environments .* could not be replayed")
@pytest.mark.parametrize(("name", "settings"), (RUNS | {"dqn": DQN_RUN}).items())
def test_the_first_command_extends_a_run_again_and_again(name, settings):
    run = shutil.copytree(FIXTURES / "v1" / name, name)
    then, before = json.loads(RunDirectory(run).config.read_text()), rows(run)
    flags = [f"--config={name}", f"--workdir={run}", *(f"--config.{k}={v}" for k, v in (TINY | settings).items())]
    for steps in (120, 300, 500):
        assert main([*flags, f"--config.total_steps={steps}"]) == 0
    now = json.loads(RunDirectory(run).config.read_text())
    assert (now["format_version"], rows(run)[: len(before)], rows(run)[-1]["step"] >= 500) == (7, before, True)
    changing = ("format_version", "versions", "total_steps")
    assert_same_settings(now, {key: value for key, value in then.items() if key not in changing})


def test_a_new_run_does_not_take_an_old_default_for_a_new_one():
    settings = TINY | RUNS["awr"]
    train(load_config("awr", settings | {"agent.min_std": 0.01}), "run")
    with pytest.raises(InputError, match=r"agent.min_std is 0.01 there and null here"):
        train(load_config("awr", settings), "run")


def test_a_config_that_was_tuned_again_keeps_its_runs_values_and_no_other_command_gets_them(tmp_path):
    stored = {"format": "pathrl run", "format_version": 1} | PACKAGED["ppo_hopper"]
    stored["agent"] = stored["agent"] | {"learning_rate": 0.5}
    (tmp_path / "config.json").write_text(json.dumps(stored))
    continued, flags = RunDirectory(tmp_path).continued, {"agent.learning_rate": 0.5}
    agent = continued(dataclasses.replace(load_config("ppo_hopper", flags), video=False)).agent
    assert (agent.gamma, agent.learning_rate, agent.critic_activation) == (0.99, 0.5, None)
    with pytest.raises(InputError, match=r"\(agent.gamma is 0.99 there and 0.9 here\)"):
        continued(load_config("ppo_hopper", flags | {"agent.gamma": 0.9}))
    with pytest.raises(InputError, match=r"\(agent.gamma is 0.99 there and 0.995 here\)"):
        continued(load_config(tmp_path / "config.json", {"agent.gamma": load_config("ppo_hopper").agent.gamma}))


@pytest.mark.parametrize(("name", "std"), [("td3", 0.1), ("td3_hopper", 0.1), ("td3_halfcheetah", 0.2)])
def test_an_earlier_td3_run_keeps_tanhs_own_gradient(name, std, tmp_path):
    config = load_config(name, {"env": "Hopper-v5"})
    stored = {"format": "pathrl run", "format_version": 6} | as_json(config)
    stored["agent"] |= {"gamma": 0.99, "action_std": std}
    del stored["agent"]["invert_gradients"]
    (tmp_path / "config.json").write_text(json.dumps(stored))
    agent = RunDirectory(tmp_path).continued(config).agent
    assert (agent.invert_gradients, agent.gamma, agent.action_std) == (False, 0.99, std)


def test_paths_that_wait_for_ppo_move_into_a_buffer_of_another_size():
    """Its size follows from the time limit, which is now found in more kinds of vector environment."""
    spaces = read_spaces(gymnasium.spaces.Box(-9, 9, (1,)), gymnasium.spaces.Discrete(2))
    old, new = (Paths(5, size, False, "packed").on_host(Site(spaces, 1, None)) for size in (100, 10))
    old.add_path(Path(np.float32([[1], [2], [3]]), np.int32([0, 1]), np.float32([5, 6]), True))
    new.load_state_dict(old.state_dict())
    assert ([path.rewards.tolist() for path in new.buffer.paths()], new.new_steps) == ([[5, 6]], 2)


def test_a_saved_object_still_flattens_its_nested_image_and_ignores_masks():
    model = PPO.load(FIXTURES / "v1" / "nested_image_model")
    assert (model.force_mlp, model.action_masks, model.clip_rewards) == (True, False, False)
    observations = {"x": np.ones((1, 4), np.float32), "frame": np.ones((1, 36, 36, 1), np.uint8)}
    assert model(observations)[1] == pytest.approx([3.8752625])  # as that release gave it


def test_a_run_of_a_users_own_sac_is_not_taken_for_the_packaged_one(tmp_path):
    stored = json.loads((FIXTURES / "v1" / "dqn" / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(stored | {"algorithm": "sac", "agent": {"tau": 0.005}}))
    with pytest.raises(InputError, match="your own algorithm sac; pass its Python config file"):
        load_config("config.json")
