"""Small configs and ways to run them. Tests that share a config share its compiled program."""

import json
import os
import struct
import subprocess
import sys
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

from pathrl import load_config
from pathrl.trainers.drivers.checkpoints import Checkpoints
from pathrl.utils.io.tree_files import split_tree
from support import ROOT

MAIN = [sys.executable, str(ROOT / "main.py")]

COMMON = {"env": "CartPole-v1", "num_envs": 2, "total_steps": 1200, "eval_every": 400, "eval_episodes": 2}
SMALL = {
    "ppo": {**COMMON, "agent.rollout_steps": 50, "agent.epochs": 2, "agent.hidden_sizes": "8"},
    "awr": {
        **COMMON,
        "agent.collect_steps": 100,
        "agent.buffer_size": 600,
        "agent.actor_steps": 5,
        "agent.critic_steps": 5,
        "agent.batch_size": 16,
        "agent.hidden_sizes": "8",
    },
    "dqn": {
        **COMMON,
        "agent.rollout_steps": 2,
        "agent.buffer_size": 500,
        "agent.warmup_steps": 150,
        "agent.batch_size": 4,
        "agent.multi_step": 3,
        "agent.target_period": 50,
        "agent.log_every": 100,
        "agent.hidden_sizes": "8",
    },
}
SMALL["sac"] = SMALL["td3"] = SMALL["iql"] = SMALL["td3bc"] = {
    **COMMON,
    "env": "Pendulum-v1",
    "max_episode_steps": 15,
    "agent.rollout_steps": 2,
    "agent.gradient_steps": 3,
    "agent.buffer_size": 500,
    "agent.warmup_steps": 150,
    "agent.batch_size": 16,
    "agent.log_every": 100,
    "agent.hidden_sizes": "8",
    "agent.critic_hidden_sizes": "16",
}


WALK = {"env": "", "env_fn": "support.pure_envs:walk"}
"""Overrides that move a small config to the compiled driver."""


def small_config(algorithm="ppo", overrides=None):
    return load_config(algorithm, SMALL[algorithm] | (overrides or {}))


def small_flags(algorithm="ppo", overrides=None):
    settings = SMALL[algorithm] | (overrides or {})
    return [f"--config={algorithm}", *(f"--config.{key}={value}" for key, value in settings.items())]


def command(*arguments, **environment):
    env = os.environ | environment
    return subprocess.run([*MAIN, *arguments], capture_output=True, text=True, timeout=300, env=env)


def rows(workdir):
    return [json.loads(line) for line in Path(workdir, "metrics.jsonl").read_text().splitlines()]


def learner_bits(workdir):
    """Every byte of the parameters, optimisers, normalisers and key in the latest checkpoint."""
    arrays = split_tree(Checkpoints(workdir).load("latest")["learner"])[1]
    assert any("params" in name or "critics" in name for name in arrays)
    return {name: array.tobytes() for name, array in arrays.items()}


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def stop_at(step):
    def callback(report):
        if report.step >= step:
            report.stop()

    return callback


def read_events(data):
    while data:
        length, length_crc = struct.unpack("<QI", data[:12])
        record, (crc,) = data[12 : 12 + length], struct.unpack("<I", data[12 + length : 16 + length])
        assert (length_crc, crc) == (masked_crc32c(data[:8]), masked_crc32c(record))
        yield Event.FromString(record)
        data = data[16 + length :]
