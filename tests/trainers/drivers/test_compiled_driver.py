import dataclasses
import functools
import itertools
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pathrl import RunError
from pathrl.envs.make import make_envs
from pathrl.replay.batch import PathBatch
from pathrl.trainers.algorithm import AgentConfig, Algorithm, Paths, Policy, PolicyParams, Rollouts, Update
from pathrl.trainers.awr import AwrConfig
from pathrl.trainers.drivers.compiled.driver import CompiledDriver, CompiledPrograms
from pathrl.trainers.drivers.compiled.evaluation import run_compiled_episodes
from pathrl.trainers.drivers.compiled.training import Chunk, CompiledTraining
from pathrl.trainers.drivers.host.driver import make_learner
from pathrl.trainers.drivers.placement import Placement
from pathrl.trainers.drivers.protocol import Goal
from pathrl.trainers.learning import minibatches
from pathrl.trainers.ppo import PpoConfig
from pathrl.utils import arrays
from pathrl.utils.trees import tree_equal
from support.paths import batch_paths
from support.pure_envs import HostStride, counter, cue, stride, walk
from support.stores import next_row

SMALL = {"hidden_sizes": (16,), "batch_size": 32, "gamma": 0.5, "learning_rate": 0.01}
PPO = PpoConfig(**SMALL, rollout_steps=64, epochs=4)
AWR = AwrConfig(**SMALL, optimizer="adam", collect_steps=64, buffer_size=400, actor_steps=20, critic_steps=10)


def programs_for(config, factory, num_envs=2, width=1, time_limit=None):
    training = CompiledTraining(config, make_envs(factory, num_envs, time_limit=time_limit), num_envs)
    return CompiledPrograms(training, Placement(tuple(jax.devices()[:1]), width))


def driver_for(config, factory, **options):
    return CompiledDriver(programs_for(config, factory, **options), [config], [0], 0)


def evaluation(driver, factory):
    """The mean return of the first run's policy."""
    episodes = run_compiled_episodes(make_envs(factory, 1), driver.learners[0].policy, 20, 0, "cpu")
    return np.mean([episode.total_reward for episode in episodes])


def train_to(driver, *steps):
    """Each run's rows, and its error."""
    rows, errors = [[] for _ in steps], [None] * len(steps)
    while True:
        runs = zip(driver.learners, steps, errors, strict=True)
        goals = [Goal(x.steps, step, 1000) if x.steps < step and not error else None for x, step, error in runs]
        if not any(goals):
            return rows, errors
        for index, advance in itertools.chain(*map(enumerate, driver.advance(goals, lambda: False))):
            rows[index] += advance.rows
            errors[index] = errors[index] or advance.error


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recorder(AgentConfig):
    """Keeps each batch. Its logits drown the noise, and each update moves the place at which its action changes."""

    algorithm: ClassVar[str] = "recorder"
    store: Rollouts | Paths = None
    shape: tuple[int, ...] = ()

    def __post_init__(self):
        pass

    def build(self, spaces):
        def init(config, key):
            number, seen = jnp.zeros(self.shape), jnp.zeros((*self.shape, 1))
            return 0.0, PathBatch(seen, number.astype(int), number, number, number != 0, number != 0, seen)

        def update(config, state, batch, progress):
            return Update((state[0] + 1, batch), {"new_steps": progress.new_steps, "fraction": progress.fraction})

        def policy_params(state):
            layer = {"kernel": np.float32([[0, 1e3]]), "bias": np.float32([0, -1e3]) * (state[0] % 6 - 0.5)}
            return PolicyParams([layer], None, None)

        policy = Policy(spaces, (), "relu", 1.0, None)
        return Algorithm(
            init=init, update=update, policy=policy, policy_params=policy_params, store=lambda *_: self.store
        )


@pytest.mark.parametrize(
    ("store", "num_envs", "host_shape", "shape"),
    [
        (Rollouts(7), 2, (2, 7), (2, 7)),
        (Paths(9, 30, True, "packed"), 1, (1, 30), (1, 30)),
        (Paths(9, 30, True, "padded"), 1, (24, 5), (24, 5)),
        (Paths(14, 90, False, "packed"), 2, (1, 90), (1, 24)),
    ],
    ids=["rollouts", "packed", "padded", "fresh paths"],
)
def test_both_drivers_give_the_same_batches(store, num_envs, host_shape, shape):
    host = make_learner(Recorder(store=store, shape=host_shape), make_envs(HostStride, num_envs, time_limit=5), 0)
    compiled = driver_for(Recorder(store=store, shape=shape), stride, num_envs=num_envs, time_limit=5)
    order, seen = (list if num_envs == 1 or isinstance(store, Rollouts) else sorted), []
    for _ in range(12):
        row = next_row(host, schedule_steps=1000)
        assert train_to(compiled, compiled.learners[0].steps + 1)[0] == [[(host.steps, pytest.approx(row))]]
        theirs, ours = jax.device_get(host.state[1]), compiled.part_of(0, "learner")[1]
        assert order(batch_paths(ours)) == order(batch_paths(theirs))
        assert shape != host_shape or tree_equal(ours[:6], theirs[:6])
        seen += batch_paths(ours)
    assert {path[3] for path in seen} == {True, False}
    assert len({len(path[2]) for path in seen}) >= 3


@pytest.mark.parametrize(
    ("config", "continuous"),
    [(PPO, False), (dataclasses.replace(PPO, collect="paths", layout="padded"), True), (AWR, True)],
    ids=["ppo", "ppo on paths", "awr"],
)
def test_learners_find_the_cue(config, continuous):
    driver = driver_for(config, factory := functools.partial(cue, continuous))
    assert evaluation(driver, factory) < 3
    train_to(driver, 4000)
    assert evaluation(driver, factory) > 3.6


@pytest.fixture(scope="module")
def side_by_side():
    programs = programs_for(AWR, walk, width=3)
    return lambda seeds, configs=(AWR,) * 3: CompiledDriver(programs, configs, seeds, 0)


def bits(driver, run):
    return [leaf.tobytes() for leaf in jax.tree.leaves(driver.state_of(run))]


def test_the_memory_guess_covers_what_the_compiler_allots(side_by_side):
    programs = side_by_side([0, 1, 2])._programs
    memory = programs.train_chunk.result().memory_analysis()
    assert memory.argument_size_in_bytes + memory.temp_size_in_bytes < 3 * programs.training.bytes_per_run()


def test_a_run_does_not_depend_on_its_neighbours_or_on_chunks(side_by_side):
    whole, pieces = side_by_side([0, 1, 2]), side_by_side([0, 7, 8])
    rows = train_to(whole, 900, 900, 900)[0]
    pieced = [row for step in (1, 100, 101, 640, 900) for row in train_to(pieces, step, 0, 2 * step)[0][0]]
    assert pieced == rows[0] != rows[1]
    assert bits(whole, 0) == bits(pieces, 0)
    assert bits(pieces, 1) == bits(side_by_side([0, 7, 8]), 1)


def test_one_run_diverges_and_the_others_go_on(side_by_side):
    wild = dataclasses.replace(AWR, learning_rate=1e30)
    rows, errors = train_to(side_by_side([0, 0, 0], [AWR, wild, AWR]), 500, 500, 500)
    assert errors[0] is errors[2] is None
    assert "update 1 (step" in str(errors[1])
    assert "loss/actor" in str(errors[1])
    assert rows[0][-1][0] >= 500
    assert rows[1] == []


def test_the_step_counter_passes_int32(side_by_side):
    driver = side_by_side([0, 1, 2])
    driver.learners[0]._steps = 2**31 - 1
    assert train_to(driver, 2**31 + 100, 0, 0)[0][0][-1][0] >= 2**31 + 100


def test_schedules_do_not_depend_on_where_a_chunk_began():
    step, horizon = 2**40 + 12345, 2**41
    fractions = {Chunk.towards(Goal(step - x, step + 1, horizon), 1).fraction(x).item() for x in (0, 7, 2**21, 2**28)}
    assert fractions == {np.float32(step / horizon)}


@pytest.mark.parametrize(("config", "part"), [(PPO, "reward"), (AWR, "observation")])
def test_a_non_finite_number_is_traced_to_its_step(config, part):
    driver = driver_for(config, factory := functools.partial(counter, 5, time_limit=5, poison=part))
    with pytest.raises(RunError, match=f"gave a non-finite {part} "):
        evaluation(driver, factory)
    assert f"environment 0 gave a non-finite {part} at step 3 of its episode" in str(train_to(driver, 500)[1][0])


def test_the_forms_chosen_for_an_accelerator_give_the_same_update(monkeypatch):
    config = dataclasses.replace(AWR, buffer_size=9000, collect_steps=3000, actor_steps=2, critic_steps=2)
    on_cpu = train_to(driver_for(config, walk), 1)[0][0][0][1]
    for module in (arrays, minibatches):
        monkeypatch.setattr(module, "on_accelerator", lambda: True)
    monkeypatch.delattr(arrays, "reverse_scan")
    assert train_to(driver_for(config, walk), 1)[0][0][0][1] == pytest.approx(on_cpu, rel=1e-3)


def test_an_endless_evaluation_is_cut():
    endless = functools.partial(counter, -1)
    with pytest.warns(UserWarning, match="cut at 10000 steps"):
        assert evaluation(driver_for(PPO, endless), endless) == 10_000
