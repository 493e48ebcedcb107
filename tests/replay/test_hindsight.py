import importlib

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, vector
from hypothesis import given
from hypothesis import strategies as st

from pathrl import InputError, RunError, check, load_config, train
from pathrl.envs.host.goals import GoalRules
from pathrl.envs.make import make_envs
from pathrl.replay.collectors.local import LocalCollector
from pathrl.replay.stores.base import Moment, Site
from pathrl.replay.stores.hindsight import HindsightReplay
from pathrl.replay.stores.transitions import Sampling
from pathrl.replay.trajectory import Path
from support import ROOT
from support.runs import WALK, learner_bits, rows, small_config, stop_at

FAR = 99.0
HINDSIGHT = {"agent.hindsight": True}


class Line(gymnasium.Env):
    """Walks 0, 1, 2, ... for each of `lengths` in turn, starting a `stride` further on each time."""

    observation_space = spaces.Dict(
        {key: spaces.Box(0, 1e6) for key in ("observation", "achieved_goal", "desired_goal")}
    )
    action_space = spaces.Box(-1, 1)

    def __init__(self, lengths=(3,), falls=False, stride=0, goal=FAR):
        self.lengths, self.falls, self.stride, self.goal, self.episodes = lengths, falls, stride, goal, 0

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(axis=-1) - 1.0

    def show(self):
        place = np.float32([self.steps + self.stride * (self.episodes - 1)])
        return {"observation": place, "achieved_goal": place, "desired_goal": np.float32([self.goal])}

    def reset(self, *, seed=None, options=None):
        self.steps, self.episodes = 0, self.episodes + 1
        return self.show(), {}

    def step(self, action):
        self.steps += 1
        ends, seen = self.steps == self.lengths[(self.episodes - 1) % len(self.lengths)], self.show()
        reward = self.compute_reward(seen["achieved_goal"], seen["desired_goal"], {})
        return seen, reward, ends and self.falls, ends and not self.falls, {}


class Ending(Line):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        """For one pair alone, as the mazes' is."""
        return bool(np.linalg.norm(achieved_goal - desired_goal) < 0.5)


def replay(**settings):
    sizes = {"steps": 1, "gradient_steps": 1, "batch_size": 600, "buffer_size": 100, "share": 1.0}
    return HindsightReplay(**sizes | settings, sampling=lambda config, fraction: Sampling(0.9, 1.0, 1.0))


def collected(factory, rounds, **settings):
    envs = make_envs(factory, 1)
    site = Site(envs.spaces, envs.num_envs, None, instance=lambda: envs.instances[0])
    collector = LocalCollector(envs, replay(**settings).on_host(site), lambda _, shape: np.zeros((*shape, 1)), 0)
    for _ in range(rounds):
        collector.collect(lambda observations, noise: noise, lambda: False)
        collector.flush()
    return collector


def samples(store):
    """Each as its place, its goal, its reward, its discount and the place that it leads to."""
    ((batch, *_),) = store.sample(Moment(1, 0))
    before, after = batch.observations, batch.next_observations
    assert np.array_equal(before["desired_goal"], after["desired_goal"])
    columns = before["observation"], before["desired_goal"], batch.rewards, batch.discounts, after["achieved_goal"]
    return [tuple(row) for row in np.column_stack(columns).astype(float).round(3).tolist()]


def from_1(factory, steps=3, **settings):
    return {row[1:] for row in samples(collected(factory, steps, **settings).store) if row[0] == 1}


@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep"])
def test_the_step_from_1_to_2_gets_the_goal_2_or_3(mode):
    factory = Line if mode is None else lambda: vector.SyncVectorEnv([Line] * 2, autoreset_mode=mode)
    assert from_1(factory, 8) == {(2, 0, 0.9, 2), (3, -1, 0.9, 2)}


@pytest.mark.parametrize(("strategy", "goals"), [("final", {3}), ("episode", {1, 2, 3})])
def test_the_other_strategies(strategy, goals):
    assert from_1(Line, strategy=strategy) == {(goal, -(goal != 2), 0.9, 2) for goal in goals}


def test_four_samples_in_five_are_relabelled_and_the_ring_keeps_its_goals():
    store = collected(Line, 3, share=0.8, batch_size=5000).store
    for _ in range(2):
        assert np.mean([row[1] == FAR for row in samples(store)]) == pytest.approx(0.2, abs=0.02)


def test_every_step_of_a_window_is_judged_again():
    assert from_1(Line, multi_step=3) == {(2, -0.9, 0.81, 3), (3, -1, 0.81, 3)}
    assert from_1(Ending, multi_step=3) == {(2, 0, 0, 2), (3, -1, 0, 3)}


def test_a_fall_stays_a_termination_and_reaching_the_old_goal_does_not():
    def last_step(factory):
        return {row[1:] for row in samples(collected(factory, 3, strategy="episode").store) if row[0] == 2}

    assert last_step(lambda: Ending(falls=True)) == {(1, -1, 0, 3), (2, -1, 0, 3), (3, 0, 0, 3)}
    assert last_step(lambda: Ending(falls=True, goal=3)) == {(1, -1, 0.9, 3), (2, -1, 0.9, 3), (3, 0, 0, 3)}


def test_a_cut_episode_lends_no_goal_to_the_next_nor_takes_one():
    collector = collected(lambda: Line((9,), stride=100), 2)
    with collector.interrupting_episodes():
        pass
    collector.take_steps(lambda observations, noise: noise, range(1))
    collector.flush()
    assert {row[:2] for row in samples(collector.store)} == {(0, 1), (0, 2), (1, 2), (100, 101)}


def test_whole_paths_from_actors_are_relabelled_and_weighted():
    env = Line()
    site = Site(make_envs(Line, 1).spaces, 4, None, instance=lambda: env)
    store, places = replay(prioritized=True).for_actors(site), np.float32([[0], [1], [2], [3]])
    seen = {"achieved_goal": places, "desired_goal": np.full_like(places, FAR), "observation": places}
    store.add_path(Path(seen, np.zeros((3, 1), np.float32), -np.ones(3, np.float32), False))
    assert {row[1:] for row in samples(store) if row[0] == 1} == {(2, 0, 0.9, 2), (3, -1, 0.9, 2)}
    store.feedback(np.where(store.sampler.rows == 0, 2.5, 0.5))
    ((batch, *_),) = store.sample(Moment(1, 0))
    np.testing.assert_allclose(batch.weights, np.where(batch.observations["observation"][:, 0] == 0, 0.2, 1), 1e-5)


@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=4),
    st.integers(1, 12),
    st.integers(1, 4),
    st.integers(5, 12),
    st.sampled_from(["future", "final", "episode"]),
)
def test_goals_are_those_of_a_plain_list_of_the_stored_steps(lengths, rounds, steps, size, strategy):
    settings = {"steps": steps, "buffer_size": size, "strategy": strategy, "batch_size": 2500}
    store = collected(lambda: Line(lengths, stride=100), rounds, **settings).store
    places = [100 * k + t for k in range(48) for t in range(lengths[k % len(lengths)])][: rounds * steps][-size:]
    expected = set()
    for place in places:
        own = [other + 1 for other in places if other // 100 == place // 100]
        goals = {"future": [goal for goal in own if goal > place], "final": own[-1:], "episode": own}[strategy]
        expected |= {(place, goal, -(goal != place + 1), 0.9, place + 1) for goal in goals}
    assert set(samples(store)) == expected


@pytest.fixture
def bit_flipping(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    settings = {"env_kwargs.bits": 9, "total_steps": 10_000, "eval_every": 0, "agent.rollout_steps": 4}
    return lambda more: load_config(ROOT / "examples" / "bit_flipping.py", settings | more)


def test_dqn_flips_bits_only_with_hindsight_and_logs_its_success(bit_flipping):
    for on in (True, False):
        train(bit_flipping({"agent.hindsight": on}), f"run {on}")
    assert rows("run True")[-1]["eval/info/success"] > 0.9 > 0.5 > rows("run False")[-1]["eval/info/success"]
    assert rows("run True")[-1]["train/info/success"] > 0.8


@pytest.mark.parametrize("algorithm", ["sac", "td3"])
def test_a_run_in_a_maze_resumes_exactly_also_in_workers(algorithm):
    maze = HINDSIGHT | {"env": "gymnasium_robotics:PointMaze_UMaze-v3", "env_kwargs.continuing_task": False}
    train(small_config(algorithm, maze), "whole")
    for callbacks in ([stop_at(700)], []):
        train(small_config(algorithm, maze | {"env_workers": int(algorithm == "sac")}), "halves", callbacks=callbacks)
    assert learner_bits("halves") == learner_bits("whole")
    assert "eval/info/success" in rows("whole")[-1]


def test_the_mazes_own_rules_are_asked_for_each_row():
    importlib.import_module("gymnasium_robotics")
    rules = GoalRules(gymnasium.make("PointMaze_UMaze-v3", continuing_task=False))
    goals = np.zeros((2, 2)), np.array([[0.1, 0], [2, 0]])
    assert (rules.rewards(*goals).tolist(), rules.terminations(*goals).tolist()) == ([1, 0], [True, False])


def test_a_compute_terminated_that_is_not_implemented_ends_nothing():
    class Unsaid(Line):
        def compute_terminated(self, achieved_goal, desired_goal, info):
            raise NotImplementedError

    assert from_1(Unsaid, multi_step=3) == from_1(Line, multi_step=3)


class Lawless(Line):
    compute_reward = None


@pytest.mark.parametrize(
    ("settings", "env_fn", "message"),
    [
        ({}, Lawless, "compute_reward.*Lawless has none"),
        ({}, None, "Dict observation whose achieved_goal and desired_goal"),
        (WALK, None, "agent.hindsight (needs a Dict|is only for environments that Python steps)"),
    ],
)
def test_an_environment_without_the_goal_api_is_refused_before_any_work(settings, env_fn, message, tmp_path):
    config = small_config("sac", HINDSIGHT | settings)
    with pytest.raises(InputError, match=message):
        train(config, "run", env_fn)
    assert not (tmp_path / "run").exists()
    with pytest.raises(InputError, match=message):
        check(config, env_fn, seconds=0.1)


def test_rewards_that_a_wrapper_changes_or_that_need_info_stop_the_run():
    with pytest.raises(RunError, match="paid -100 where its compute_reward gives -1"):
        collected(lambda: gymnasium.wrappers.TransformReward(Line(), lambda reward: 100 * reward), 20)
    needy = Line()
    needy.compute_reward = lambda achieved, desired, info: info["effort"]
    with pytest.raises(RunError, match=r"KeyError.*effort.*with an empty info"):
        GoalRules(needy).rewards(np.zeros((2, 1)), np.zeros((2, 1)))
