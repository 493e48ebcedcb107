"""An algorithm with a transition ring, on both drivers."""

import dataclasses
import functools
from typing import ClassVar

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pathrl import InputError, RunError, evaluate, load_policy, sweep, train
from pathrl.envs.make import make_envs
from pathrl.replay.stores import transitions
from pathrl.trainers.algorithm import Update
from pathrl.trainers.dqn import DqnConfig
from pathrl.trainers.drivers.compiled.driver import CompiledDriver, CompiledPrograms
from pathrl.trainers.drivers.compiled.training import CompiledTraining
from pathrl.trainers.drivers.host.driver import make_learner
from pathrl.trainers.drivers.host.learner import HostLearner
from pathrl.trainers.drivers.placement import Placement
from pathrl.trainers.drivers.protocol import Goal
from support.envs import Counter, Cue, Faulty, Unrepeatable
from support.pure_envs import counter, cue
from support.runs import learner_bits, rows, small_config, stop_at


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tracer(DqnConfig):
    """Learns nothing, and reports on the windows from observation 0 and from observation 2."""

    algorithm: ClassVar[str] = "tracer"

    def build(self, spaces):
        def update(config, state, batch, progress):
            starts, targets = batch.observations[:, 0], batch.rewards + batch.discounts * batch.next_observations[:, 0]
            metrics = {f"from {k}": jnp.where(starts == k, targets, 0).max() for k in (0, 2)}
            return Update(state, metrics | {"largest": starts.max(), "new": progress.new_steps})

        return dataclasses.replace(super().build(spaces), update=update)


TRACER = Tracer(
    gamma=0.9, multi_step=2, batch_size=256, warmup_steps=40, log_every=36, rollout_steps=3, gradient_steps=2
)


def compiled(config, factory, width=1, seeds=(0,)):
    training = CompiledTraining(config, make_envs(factory, 2), 2)
    programs = CompiledPrograms(training, Placement(tuple(jax.devices()[:1]), width))
    return CompiledDriver(programs, [config] * width, seeds, 0)


def rows_to(driver, *goals):
    """The first run's rows."""
    found = []
    while any(
        wanted := [Goal(x.steps, g, 100) if x.steps < g else None for x, g in zip(driver.learners, goals, strict=True)]
    ):
        found += [row for each in driver.advance(wanted, lambda: False) for row in each[0].rows]
    return found


def host_rows(learner, goal):
    found = []
    while learner.steps < goal:
        found += learner.advance(Goal(learner.steps, goal, 100), lambda: False).rows
    return found


@pytest.mark.parametrize("truncate", [False, True])
def test_both_drivers_give_the_same_windows_warm_up_and_rows(truncate):
    host = make_learner(TRACER, make_envs(lambda: Counter(3, truncate), 2), 0)
    for found in (host_rows(host, 80), rows_to(compiled(TRACER, functools.partial(counter, 3, truncate)), 80)):
        steps, (warm_up, first, cut_short) = zip(*found, strict=True)
        assert steps == (36, 72, 84)
        assert warm_up == {"train/return": 3, "train/length": 3, "train/episodes": 12, "train/info/success": 1}
        expected = {"from 0": 1.9 + 0.81 * 2, "from 2": 1 + 0.9 * 3 * truncate, "largest": 2}
        assert first == pytest.approx(warm_up | expected | {"train/gradient_steps": 12, "new": 72 / 12})
        assert (cut_short["train/gradient_steps"], cut_short["new"]) == (4, 3)


def test_a_reset_call_of_a_vector_environment_is_never_sampled():
    def factory():
        return gymnasium.vector.SyncVectorEnv([lambda: Counter(3, truncate=True)] * 2)

    step, row = host_rows(make_learner(TRACER, make_envs(factory, 2), 0), 300)[-2]
    assert (row["largest"], row["from 2"], row["train/length"]) == pytest.approx((2, 3.7, 3))
    assert step % 6


def test_starting_updates_early_changes_no_bit(monkeypatch):
    config, planned = small_config("dqn", {"max_episode_steps": 15}), []
    plan = HostLearner._plan
    monkeypatch.setattr(HostLearner, "_plan", lambda *given: planned.extend(made := plan(*given)) or made)
    train(config, "early")
    monkeypatch.setattr(HostLearner, "_plan", lambda *_: [])
    train(config, "in turn")
    assert len(planned) > 200
    assert (learner_bits("early"), rows("early")) == (learner_bits("in turn"), rows("in turn"))


def test_an_episode_that_cannot_be_replayed_is_cut_in_the_ring():
    config = small_config("dqn").agent
    first, second = (make_learner(config, make_envs(lambda: Unrepeatable(1000), 2), 0) for _ in range(2))
    host_rows(first, 8)
    with pytest.warns(UserWarning, match="could not be replayed"):
        second.load_state_dict(first.state_dict())
    paths = list(second.store.buffer.paths())
    assert [(int(path.observations[-1, 0]), path.terminated) for path in paths] == [(4, False)] * 2


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_loss_that_diverges_stops_the_run():
    with pytest.raises(RunError, match=r"step 200 of the run.*non-finite"):
        train(small_config("dqn", {"agent.learning_rate": 1e30}), "run")
    with pytest.raises(RunError, match="reward at step 3"):
        train(small_config("dqn"), "other", lambda: Faulty("reward"))


LEARNING = {"agent.gamma": 0.5, "agent.learning_rate": 0.01, "agent.batch_size": 16, "agent.multi_step": 1}
ALL_OPTIONS = LEARNING | {"agent.prioritized": True, "agent.dueling": True, "agent.multi_step": 2, "eval_every": 0}


def test_dqn_finds_the_cue_on_the_host():
    result = train(small_config("dqn", LEARNING), env_fn=functools.partial(Cue, nested=True))
    assert result.summary["eval_return"] == 4
    assert [load_policy(result.workdir)(Cue(nested=True).show(k)) for k in (0, 1)] == [5, 6]


def test_a_compiled_sweep_learns_and_resumes_with_its_priorities():
    config = small_config("dqn", ALL_OPTIONS | {"env": "", "env_fn": "support.pure_envs:cue", "schedule_steps": 1200})
    grid = {"agent.priority_alpha": [0.3, 0.9]}
    members = sweep(config, grid, "whole", width=2).members
    assert [member["eval_return"] for member in members] == [4, 4]
    for total in (530, 1200):
        sweep(dataclasses.replace(config, total_steps=total), grid, "pieces", width=2)
    one, other = (member["member"] for member in members)
    assert learner_bits(f"pieces/{one}") == learner_bits(f"whole/{one}") != learner_bits(f"whole/{other}")
    assert rows(f"pieces/{one}")[-5:] == rows(f"whole/{one}")[-5:]
    assert rows(f"whole/{one}")[-1]["train/priority_beta"] == 1
    assert evaluate(f"whole/{one}", trust=True)["return_mean"] == 4


def test_a_compiled_run_is_the_same_beside_others_in_pieces_and_as_on_an_accelerator(monkeypatch):
    config = small_config("dqn", {"agent.prioritized": True}).agent
    whole = compiled(config, cue, 2, (0, 1))
    rows_to(whole, 400, 400)
    monkeypatch.setattr(transitions, "on_accelerator", lambda: True)
    pieces = compiled(config, cue, 2, (0, 7))
    for goal in (1, 150, 170, 400):
        rows_to(pieces, goal, 2 * goal if goal < 170 else 0)
    for ours, theirs in zip(*(jax.tree.leaves(driver.state_of(0)) for driver in (whole, pieces)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)
    assert pieces.learners[1].steps == 300


def test_callbacks_get_each_row_and_bad_settings_leave_no_trace(tmp_path):
    seen = []
    train(small_config("dqn"), "run", callbacks=[lambda report: seen.append(report.step), stop_at(300)])
    assert seen == [100, 200, 300]
    for overrides, env_fn, message in [
        ({"env": "Pendulum-v1"}, None, "Discrete actions"),
        ({"agent.frame_stack": 3}, None, "first or last axis is 3 long"),
        ({"agent.frame_stack": 2}, cue, "only for host"),
        ({"agent.buffer_size": 1e9, "env": "Breakout-MinAtar", "env_backend": "gymnax"}, None, "3,209.0 GB"),
        ({"agent.buffer_size": 3}, cue, "at least 8"),
    ]:
        with pytest.raises(InputError, match=message):
            train(small_config("dqn", overrides), "refused", env_fn)
    assert not (tmp_path / "refused").exists()
