"""One run on several devices, and resets that cost much."""

import json
import subprocess
import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pathrl import InputError, PureEnv, evaluate, sweep, train
from pathrl.envs.compiled import pure
from pathrl.replay.collectors.compiled import CompiledCollector
from support.runs import command, learner_bits, rows, small_config, small_flags

CUE = {"env": "", "env_fn": "support.pure_envs:cue", "num_envs": 4, "agent.learning_rate": 0.03, "eval_episodes": 10}

SCRIPT = """
import json, sys
from pathrl import train
from pathrl.trainers.drivers.compiled.driver import CompiledPrograms
from support.runs import small_config

made, make = [], CompiledPrograms.__init__
CompiledPrograms.__init__ = lambda self, *given: made.append(self) or make(self, *given)
settings = json.loads(sys.argv[1]) | {"devices": 2}
for workdir, steps in (("whole", 2400), ("halves", 1200), ("halves", 2400)):
    train(small_config("ppo", settings | {"total_steps": steps}), workdir)
print(made[0].train_chunk.result().as_text())
"""


def test_ppo_learns_on_two_devices_resumes_exactly_and_opens_on_one():
    done = subprocess.run([sys.executable, "-c", SCRIPT, json.dumps(CUE)], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "all-reduce" in done.stdout
    assert "f32[32,8]" in done.stdout  # the hidden layer of half a minibatch
    assert rows("whole")[-1]["eval/return"] == 4
    assert (rows("halves"), learner_bits("halves")) == (rows("whole"), learner_bits("whole"))

    train(small_config("ppo", CUE | {"total_steps": 400}), "one")
    assert rows("one")[0] == pytest.approx(rows("whole")[0], rel=1e-3, abs=1e-6)
    assert evaluate("whole", trust=True)["return_mean"] == 4
    with pytest.warns(UserWarning, match="saved with devices=2, and goes on with 1"):
        assert train(small_config("ppo", CUE | {"total_steps": 2600}), "whole").summary["eval_return"] == 4


def test_an_off_policy_learner_takes_them_too():
    done = command(*small_flags("dqn", CUE | {"devices": 2, "agent.gamma": 0}), "--workdir=run")
    assert json.loads(done.stdout)["eval_return"] == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"devices": 2}, "no use unless the environment is compiled"),
        (CUE | {"devices": 3}, "num_envs=4 cannot be split over devices=3"),
        (CUE | {"devices": 4}, "JAX_NUM_CPU_DEVICES=4"),
    ],
)
def test_bad_devices_are_refused(settings, message):
    jax.devices()
    with pytest.raises(InputError, match=message):
        train(small_config("ppo", settings), "run")


def test_a_sweep_refuses_them():
    jax.devices()
    with pytest.raises(InputError, match="no use in a sweep"):
        sweep(small_config("ppo", CUE | {"devices": 2}), {"seed": [0]}, "sweep")


def test_costly_resets_are_made_only_for_episodes_that_end_and_change_no_step(monkeypatch):
    resets = []

    def reset(key):
        jax.debug.callback(resets.append, key)
        place = jax.lax.while_loop(lambda x: x < 1, lambda x: x + 1, jax.random.uniform(key))
        return place, place[None]

    def step(key, place, action):
        return place + 1, place[None] + 1, 1.0, jax.random.bernoulli(key, 0.05), False

    def block():
        spaces = {"observation_space": gymnasium.spaces.Box(0, 99), "action_space": gymnasium.spaces.Discrete(2)}
        env = pure.CompiledEnv(PureEnv(reset=reset, step=step, time_limit=15, **spaces))
        collector = CompiledCollector(env, 64, lambda key, shape: jnp.zeros(shape, jnp.int32))
        state = jax.block_until_ready(collector.init(np.uint32([0, 0])))
        resets.clear()
        steps = jax.jit(lambda state: collector.run_block(state, lambda _, x, memory: (x, memory), 20)[1])(state)
        jax.effects_barrier()
        return jax.device_get(steps), len(resets)

    steps, count = block()
    monkeypatch.setattr(pure, "_CHEAP_WORK", np.inf)
    expected, everywhere = block()
    ends = (steps.terminated | steps.truncated).sum()
    assert ends <= count <= ends + 20 < everywhere == 64 * 20
    jax.tree.map(np.testing.assert_array_equal, steps, expected)
