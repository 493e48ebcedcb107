import math
import sys
from pathlib import Path

import numpy as np
import optuna
import pytest

from pathrl import InputError, Range, load_config, search
from pathrl.experiments.sweeps.search import _Space

CONFIG = load_config("ppo_cartpole")


def test_proposals_close_in_on_the_best_value_and_avoid_failures():
    space = _Space(CONFIG, {"agent.learning_rate": Range(1e-7, 1, log=True), "agent.epochs": Range(1, 8)})
    trials, scores = [], []
    while len(trials) < 60:
        trials += space.propose(optuna, trials, scores)
        rates = [trial["agent.learning_rate"] for trial in trials]
        scores = [-math.inf if rate > 0.01 else -abs(math.log10(rate) + 5) for rate in rates]
    assert np.median(scores[-20:]) > -1  # at random it would be -2
    assert max(scores) > -0.1
    assert {type(trial["agent.epochs"]) for trial in trials} == {int}


@pytest.mark.parametrize(
    ("ranges", "options", "message"),
    [
        ({"agent.gamma": Range(0.99, 0.9)}, {}, "a smaller number and then a larger"),
        ({"agent.entropy_bonus": Range(0, 1, log=True)}, {}, "both above 0"),
        ({"agent.gamma": Range(0.9, 2)}, {}, "agent.gamma=2 is not allowed"),
        ({"agent.hidden_sizes": Range(8, 64)}, {}, "list its choices"),
        ({"seed": Range(0, 9)}, {}, "give seeds apart"),
        ({"env": ["CartPole-v1", "Nope-v0"]}, {}, "Nope-v0"),
        ({"agent.gamma": [0.9]}, {"trials": 0}, "trials=0"),
    ],
)
def test_bad_ranges_leave_no_trace(ranges, options, message):
    with pytest.raises(InputError, match=message):
        search(CONFIG, ranges, "a", **options)
    assert not Path("a").exists()


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(InputError, match=r"pip install '.\[tune\]'"):
        search(CONFIG, {"agent.gamma": [0.9]})
