import gymnasium
import numpy as np
import pytest

from pathrl import RunError
from pathrl.envs.make import adopt, factory_for_id, make_envs
from pathrl.trainers.drivers import evaluation
from support.envs import Counter, Faulty
from support.policies import random_policy


class AlwaysLeft:
    env_statistics, longest_episode = None, 0

    def reset(self, members=None):
        pass

    def act(self, observations, generator):
        return np.zeros(len(observations), np.int64)


def test_short_episodes_are_not_favoured():
    lengths = iter([1, 9])
    episodes = evaluation.run_episodes(make_envs(lambda: Counter(next(lengths)), 2), AlwaysLeft(), 4, seed=0)
    assert evaluation.episode_metrics("eval", episodes) == {
        "eval/return": 5,
        "eval/length": 5,
        "eval/episodes": 4,
        "eval/info/success": 1,
    }


def test_the_episodes_do_not_depend_on_how_many_environments_play_them():
    factory = factory_for_id("CartPole-v1", "gymnasium", {})
    one, three = (evaluation.run_episodes(make_envs(factory, n), AlwaysLeft(), 10, seed=0) for n in (1, 3))
    assert one == three
    assert len({episode.length for episode in one}) > 1


def test_an_endless_episode_is_cut_with_a_warning():
    with pytest.warns(UserWarning, match="cut at 10000 steps"):
        (episode,) = evaluation.run_episodes(adopt(Counter(-1)), AlwaysLeft(), 1, seed=0)
    assert episode.length == 10_000


@pytest.mark.parametrize("fault", ["observation", "reward"])
def test_a_non_finite_number_stops_it(fault):
    with pytest.raises(RunError, match=f"non-finite {fault}"):
        evaluation.run_episodes(adopt(Faulty(fault)), AlwaysLeft(), 1, seed=0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_action_that_overflows_never_reaches_the_environment():
    env = gymnasium.make("Pendulum-v1")
    huge = gymnasium.wrappers.TransformObservation(env, lambda _: np.full(3, 3e38, np.float32), env.observation_space)
    policy = random_policy(env.observation_space, env.action_space, activation="relu", observation_clip=None)
    with pytest.raises(RunError, match="non-finite action"):
        evaluation.run_episodes(adopt(huge), policy, 1, seed=0)
    assert env.unwrapped.last_u is None
    with pytest.raises(RunError, match="non-finite action"):
        policy(huge.reset()[0])
