"""Algorithms from outside the package get the drivers, checkpoints and sweeps as they are."""

import numpy as np
import pytest

from pathrl import InputError, evaluate, load_config, load_policy, sweep, train
from support import ROOT
from support.runs import learner_bits

SOFT_Q = ROOT / "examples" / "soft_q.py"


def test_reinforce_learns():
    result = train(load_config(ROOT / "examples" / "reinforce.py"))
    assert result.summary["best_eval_return"] > 150
    assert evaluate(result.workdir)["return_mean"] == result.summary["eval_return"]


def test_soft_q_follows_the_cue_in_a_compiled_sweep():
    settings = {"env_fn": "support.pure_envs:cue", "total_steps": 1000, "eval_every": 0, "agent.gamma": 0.5}
    results = sweep(load_config(SOFT_Q, settings), {"agent.learning_rate": [0, 0.01]}, "sweep")
    frozen, learned = (load_policy(results.workdir / member["member"]) for member in results.members)
    assert not frozen.params["network"][-1]["bias"].any()
    assert [learned({"cue": cue, "bits": np.ones(2, np.int8)}) for cue in (3, 4)] == [5, 6]


def test_soft_q_resumes_exactly_on_the_host():
    for workdir, steps in (("whole", 300), ("part", 150), ("halves", 150), ("halves", 300)):
        result = train(load_config(SOFT_Q, {"total_steps": steps, "eval_every": 0, "eval_episodes": 1}), workdir)
    assert learner_bits("part") != learner_bits("whole") == learner_bits("halves")
    assert evaluate("halves")["return_mean"] == result.summary["eval_return"]
    with pytest.raises(InputError, match="--trust"):
        load_config("halves/config.json")
