import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

from pathrl import InputError, load_config
from pathrl.configs._loading import packaged_configs
from support import ROOT


@pytest.mark.parametrize("name", packaged_configs())
def test_packaged_configs_load_by_name_by_path_and_from_json(name):
    config = load_config(name)
    Path("saved.json").write_text(json.dumps(dataclasses.asdict(config)))
    assert config == load_config("saved.json")
    assert "_" in name or config == load_config(ROOT / "configs" / f"{name}.py")
    assert config.algorithm == name.partition("_")[0]
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.agent.gamma = 0


@pytest.mark.parametrize(
    ("key", "given", "expected"),
    [
        ("total_steps", "1e6", 1_000_000),
        ("total_steps", 1e6, 1_000_000),
        ("total_steps", "10_000", 10_000),
        ("seed", "9007199254740993", 2**53 + 1),
        ("seed", np.int64(3), 3),
        ("agent.learning_rate", "1", 1.0),
        ("agent.learning_rate", np.float32(0.5), 0.5),
        ("agent.hidden_sizes", "(32, 16)", (32, 16)),
        ("agent.hidden_sizes", "32", (32,)),
        ("agent.hidden_sizes", [32, 16], (32, 16)),
        ("agent.max_grad_norm", "None", None),
        ("agent.learn_std", "False", False),
        ("env_kwargs", '{"g": 9.8}', {"g": 9.8}),
    ],
)
def test_values_take_their_declared_type(key, given, expected):
    config = load_config("ppo", {key: given})
    assert repr(getattr(config.agent if "." in key else config, key.removeprefix("agent."))) == repr(expected)


def test_new_and_nested_env_kwargs():
    config = load_config("ppo", {"env_kwargs": {"a": 1}, "env_kwargs.b.c": np.float64(2)})
    assert repr(config.env_kwargs) == "{'a': 1, 'b': {'c': 2.0}}"


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("agent.gama", 0.9, "did you mean 'agent.gamma'"),
        ("gamma", 0.9, "did you mean 'agent.gamma'"),
        ("agent.temperature", 1, "unknown config key 'agent.temperature'"),
        ("agent.gamma", 1.5, "agent.gamma=1.5 is not allowed; use a number, at least 0 and at most 1"),
        ("agent.gamma", "nan", "use a number"),
        ("agent.gamma", "0,9", "use a number"),
        ("total_steps", "1.5", "use a whole number"),
        ("total_steps", "1e999999999", "use a whole number"),
        ("total_steps", True, "use a whole number"),
        ("agent.hidden_sizes", "64,0", "at least 1"),
        ("agent.collect", "path", "use rollouts or paths"),
        ("agent.learn_std", "maybe", "true or false"),
        ("agent", "x", "one by one"),
        ("algorithm", "awr", "--config=awr"),
        ("env_kwargs.f", print, "a JSON object"),
    ],
)
def test_bad_overrides_name_the_value_and_the_fix(key, value, message):
    with pytest.raises(InputError, match=message):
        load_config("ppo", {key: value})


def test_replacing_a_field_is_checked_too():
    with pytest.raises(InputError, match="num_envs=0"):
        dataclasses.replace(load_config("ppo"), num_envs=0)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_short_json_file_takes_the_general_defaults(encoding):
    Path("c.json").write_bytes('{"algorithm": "awr",\r\n"agent": {"gamma": 0.5}}'.encode(encoding))
    assert load_config("c.json") == load_config("awr", {"agent.gamma": 0.5})


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("ppo_cartpol", None, "did you mean 'ppo_cartpole'"),
        ("absent.json", None, "cannot read absent.json"),
        ("c.json", "{", "not valid JSON"),
        ("c.json", "[]", "one JSON object"),
        ("c.json", '{"algorithm": "os"}', "use one of awr, dqn, iql, ppo"),
        ("c.json", '{"format": "pathrl run", "format_version": 99}', "version 99"),
        ("c.py", "x = 1", "must define get_config"),
        ("c.py", "def get_config(:", "SyntaxError"),
    ],
)
def test_bad_files(name, text, message):
    if text is not None:
        Path(name).write_text(text)
    with pytest.raises(InputError, match=message):
        load_config(name)
