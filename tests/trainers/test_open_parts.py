"""The settings through which a researcher changes an algorithm without editing it."""

import dataclasses
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from pathrl import InputError, load_config, load_policy, sweep, train
from pathrl.main import main
from pathrl.trainers.algorithm import Progress
from pathrl.trainers.drivers.checkpoints import Checkpoints
from pathrl.trainers.ppo import PpoConfig
from support import ROOT, user_parts
from support.runs import WALK, learner_bits, rows, small_config, small_flags, stop_at

OWN = {
    "total_steps": 600,
    "eval_every": 0,
    "agent.extra_loss": user_parts.prefer_first,
    "agent.extra_loss_weight": 100.0,
    "agent.optimizer": user_parts.lion,
    "agent.learning_rate": 0.02,
    "agent.schedule": user_parts.halving,
    "agent.warmup_fraction": 0.1,
    "agent.layer_norm": True,
    "agent.activation": "gelu",
}


@pytest.mark.parametrize(("algorithm", "env"), [("ppo", {}), ("awr", WALK), ("dqn", {}), ("sac", {}), ("td3", WALK)])
def test_every_part_at_once_has_its_effect_and_resumes_exactly(algorithm, env):
    critic = {} if algorithm == "dqn" else {"agent.critic_hidden_sizes": (5, 3)}
    config = small_config(algorithm, OWN | env | critic)
    train(config, "whole")
    train(config, "parts", callbacks=[stop_at(300)])
    train(config, "parts")
    assert learner_bits("parts") == learner_bits("whole")
    first, *_, last = [row for row in rows("whole") if "loss/extra" in row]
    assert last["loss/extra"] < first["loss/extra"] / 2
    assert (last["extra/width"], last["extra/rows"]) == (8, config.agent.batch_size)
    assert "scale" in load_policy("whole").params["network"][0]
    shapes = [array.shape for name, array in Checkpoints("whole").load("latest")["learner"].items() if "critic" in name]
    assert ((5, 3) in shapes) == bool(critic)  # a user's optimiser keeps each array apart


def test_a_weight_of_zero_changes_nothing_and_the_weight_can_be_swept_in_one_vmap():
    plain = small_config("ppo", WALK | {"total_steps": 300})
    config = dataclasses.replace(plain, agent=dataclasses.replace(plain.agent, extra_loss=user_parts.prefer_first))
    result = sweep(config, {"agent.extra_loss_weight": [0, 10]}, "sweep", width=2)
    off, on = (
        load_policy(result.workdir / member["member"]).params["network"][-1]["bias"] for member in result.members
    )
    assert_allclose(off, train(plain).policy.params["network"][-1]["bias"], atol=1e-6)
    assert on[0] > off[0] + 1e-3


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({"warmup_fraction": 0.2, "schedule": "linear"}, [0, 0.5, 1, 0.5, 0]),
        ({"schedule": user_parts.halving}, [1, 0.5**0.1, 0.5**0.2, 0.5**0.6, 0.5]),
        ({"schedule": user_parts.halving, "warmup_fraction": 0.2}, [0, 0.5, 1, 0.5**0.5, 0.5]),
    ],
)
def test_the_rate_warms_up_and_then_follows_its_schedule(settings, rates):
    config, policy = PpoConfig(**settings), user_parts.POLICY
    found = [config.make_optimizer(policy, 1.0, 0.9, Progress(0, x)).learning_rate for x in (0, 0.1, 0.2, 0.6, 1)]
    assert_allclose(found, rates, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "reference"),
    [
        ({"optimizer": "adamw", "weight_decay": 0.5}, optax.adamw(0.1, eps=1e-5, weight_decay=0.5)),
        ({"optimizer": "rmsprop"}, optax.rmsprop(0.1, eps=1e-5)),
        ({"optimizer": optax.lamb}, optax.lamb(0.1)),  # it scales each array by its own norm
    ],
    ids=["adamw", "rmsprop", "lamb"],
)
def test_an_optimiser_takes_the_steps_of_optaxs_own(settings, reference):
    def loss(params, _):
        return (params["a"] ** 2).sum() + jnp.sin(params["b"]).sum(), {}

    params = {"a": jnp.float32([1, -2]), "b": jnp.float32([[30, 0.5]])}
    optimizer = PpoConfig(**settings, max_grad_norm=None).make_optimizer(user_parts.POLICY, 0.1, 0.9, None)
    (flat, unravel), ours, theirs = (
        jax.flatten_util.ravel_pytree(params),
        optimizer.init(params),
        reference.init(params),
    )
    for _ in range(3):
        flat, ours, _ = optimizer.step(loss, unravel, flat, ours, None)
        steps, theirs = reference.update(jax.grad(loss, has_aux=True)(params, None)[0], theirs, params)
        params = optax.apply_updates(params, steps)
    assert_allclose(flat, np.concatenate([params["a"], params["b"][0]]), rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agent.extra_loss": lambda params, features, batch: features.hidden.sum()}, "returned no pair"),
        ({"agent.extra_loss": lambda params, features, batch: (features.hidden, {})}, r"shape \(64, 8\)"),
        ({"agent.optimizer": lambda rate: rate}, "agent.optimizer failed"),
        ({"agent.extra_loss": "support.user_parts:absent"}, "absent"),
        ({"agent.extra_loss_weight": 2}, "without agent.extra_loss"),
        ({"agent.critic_hidden_sizes": "4", "agent.share_network": True}, "critic_hidden_sizes"),
        ({"agent.critic_activation": "elu", "agent.share_network": True}, "critic_activation"),
    ],
)
def test_a_part_that_does_not_fit_is_named_before_anything_is_written(settings, message):
    with pytest.raises(InputError, match=message):
        train(small_config("ppo", settings), "run")
    assert not Path("run").exists()


def test_a_runs_config_imports_its_functions_only_with_trust(capsys):
    flags = small_flags("ppo", {"total_steps": 100, "agent.extra_loss": "support.user_parts:prefer_first"})
    assert main([*flags, "--workdir=run"]) == 0
    again = ["--config=run/config.json", "--workdir=again"]
    assert (main(again), "--trust" in capsys.readouterr().err.splitlines()[-1]) == (2, True)
    assert (main([*again, "--trust"]), rows("again")) == (0, rows("run"))


def test_an_algorithm_from_outside_goes_on_from_its_config_json_with_trust():
    train(load_config(ROOT / "examples" / "reinforce.py", {"total_steps": 1000, "eval_episodes": 1}), "run")
    flags = ["--config=run/config.json", "--config.total_steps=3000", "--workdir=run"]
    assert (main(flags), main([*flags, "--trust"])) == (2, 0)
    assert json.loads(Path("run/summary.json").read_text())["steps"] >= 3000


@pytest.mark.parametrize(
    "settings",
    [{"env": "Pendulum-v1", "max_episode_steps": 15, "agent.memory_size": 3}, WALK | {"agent.layout": "padded"}],
    ids=["host with a memory", "compiled"],
)
def test_anchored_runs_resume_exactly_and_an_actor_that_stands_still_has_ratios_of_one(settings):
    settings = settings | {"agent.anchored": True, "agent.normalize_observations": False, "agent.learning_rate": 0.02}
    train(config := small_config("awr", settings), "whole")
    train(config, "parts", callbacks=[stop_at(300)])
    train(config, "parts")
    assert learner_bits("parts") == learner_bits("whole")
    train(small_config("awr", settings | {"agent.learning_rate": 0}), "still")
    moving, still = ([row.get("train/importance_ratio", 1) for row in rows(run)] for run in ("whole", "still"))
    assert_allclose(still, 1, atol=1e-4)
    assert np.ptp(moving) > 0.01
