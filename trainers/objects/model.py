"""What the `DQN`, `PPO`, `SAC` and `TD3` objects share: a facade over the host learner, with settings as attributes."""

import abc
import contextlib
import copy
import functools
import inspect
import operator
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self

import jax
import numpy as np

from ...envs.base import Envs, InfoMasks, PlaceholderEnvs
from ...envs.host.normalizing_wrappers import Normalized, Statistics, pooled, seen_statistics
from ...envs.host.reward_clipping import ClippedRewards
from ...envs.host.serial import SerialEnvs
from ...envs.spaces.base import MASK_KEY, Spaces, read_spaces
from ...envs.spaces.masks import with_mask
from ...envs.spaces.serialization import space_from_tree, space_to_tree
from ...replay.collectors.local import LocalCollector
from ...replay.stores.base import Draw, HostStore
from ...utils.arrays import Array
from ...utils.errors import InputError
from ...utils.io.files import PathLike
from ...utils.pytrees import from_named
from ...utils.schedules import Scheduler
from ...utils.seeding import Stream, generator_from_state, new_seed, stream_generator, stream_seeds
from ...utils.settings import checked_value, whole_number
from ...utils.system.progress import ProgressDisplay
from ...utils.trees import Tree, tree_equal
from ..algorithm import Algorithm, as_arrays
from ..drivers.callbacks import Callback, Report, listed_callbacks, run_callbacks
from ..drivers.checkpoints import Checkpoints
from ..drivers.compilation_cache import enable_compilation_cache
from ..drivers.evaluation import episode_metrics, evaluation_metrics, run_episodes
from ..drivers.host.learner import HostLearner
from ..drivers.host.programs import Programs
from ..learning.config import NetworkConfig
from ..learning.optimizer import l2_loss
from ..policies.trained_policy import TrainedPolicy
from .attributes import Agent, OptimizerView, Scheduled, answering_sb3, keywords_in_errors
from .envs import ModelError, VecEnvs, as_vec_env, spaces_of

# A Scheduler can follow any counter, so an update is handed its factor in place of the run's fraction.
_SCHEDULE = {"schedule": lambda factor: factor}
_COUNTERS = ("num_timesteps", "num_epochs", "num_subepochs", "num_gradsteps")
_EVALUATIONS, _EVAL_EPISODES = 10, 10
_SECONDS_BETWEEN_SHOWINGS = 0.25


class Model(abc.ABC):
    """Drives the learner and the collector that `pathrl.train` drives. Constructor settings are attributes."""

    _FIELDS: ClassVar[Mapping[str, str]]
    """The keywords that stand for a setting of the algorithm's config, and that setting."""

    _FIXED: ClassVar[Mapping[str, Any]] = {
        # The values and losses of DQN and PPO are defined in the environment's own units.
        **dict.fromkeys(("normalize_observations", "normalize_returns", "infer_images"), False),
        "activation": "relu",
        "max_grad_norm": None,
    }

    learning_rate = Scheduled()
    reg_coef: float
    n_steps: int
    seed: int | None
    action_masks: bool
    clip_rewards: bool | None
    _spaces: Spaces
    _store: Any
    _configured: tuple[Any, ...]
    _saved_statistics: Statistics | None = None

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self.num_timesteps = self.num_epochs = self.num_subepochs = self.num_gradsteps = 0
        for name in self._keywords():
            setattr(self, name, copy.copy(arguments[name]))
        self.env: Any = None
        self.n_envs: Any = None
        self.observation_space: Any = None
        self.action_space: Any = None
        self.buffer: Any = None
        self.agent: Agent | None = None
        self.optimizer: OptimizerView | None = None
        self._seed = new_seed() if self.seed is None else whole_number("seed", self.seed, least=0)
        self._read_settings = operator.attrgetter(*self._keywords())
        self._settings_seen: tuple[Any, ...] = ()
        self._changes: dict[str, Array] = {}  # of the policy's parameters, while collecting
        self._config  # noqa: B018  (checks the settings)
        if arguments["env"] is not None:
            self.set_env(arguments["env"])
            self.setup()

    @classmethod
    @functools.cache
    def _keywords(cls) -> list[str]:
        own = next(base for base in cls.__mro__ if "_FIELDS" in vars(base))  # a user's subclass may take anything
        return [name for name in inspect.signature(own).parameters if name != "env"]

    @abc.abstractmethod
    def _make_config(self, fields: dict[str, Any]) -> NetworkConfig:
        """From the values of `_FIELDS`."""

    @abc.abstractmethod
    def _new_store(self) -> HostStore:
        """Also sets `buffer`."""

    @abc.abstractmethod
    def _acting_layers(self) -> Tree: ...

    @abc.abstractmethod
    def _end_episodes(self) -> None:
        """The next steps will not follow on from the last."""

    @abc.abstractmethod
    def _run_and_train(self, obs: Tree, steps: int) -> tuple[Tree, Mapping[str, Any]]:
        """One turn of `learn`, or more if they fit in `steps`. Returns the last observation, and the losses."""

    @property
    def _config(self) -> Any:
        """The algorithm's config. It follows the attributes, which a user may change between calls."""
        if (settings := self._read_settings(self)) != self._settings_seen:
            values = {field: getattr(self, keyword) for keyword, field in self._FIELDS.items()}
            values["l2_weight"] = None if self.reg_coef == 0 else self.reg_coef
            with keywords_in_errors(self._FIELDS):
                for end in (min, max):  # a schedule must be allowed at both of its ends
                    fields = {k: end(v.extremes) if isinstance(v, Scheduler) else v for k, v in values.items()}
                    self._latest_config = as_arrays(self._make_config({**fields, **self._FIXED, **_SCHEDULE}))
            self._settings_seen = settings
        return self._latest_config

    def _rate_factor(self, rate: Array) -> Array:
        """As a share of the config's rate, which is the schedule's highest."""
        return rate / (max(self.learning_rate.extremes) or 1)

    def _configure(self, like: Draw, sizes: Any, feedback: bool = False, **changes: Any) -> None:
        """Gets the learner ready for draws of these `sizes`. `changes` to the config are not checked."""
        if self._configured[0] is not self._config or self._configured[1:] != (sizes, feedback, changes):
            self._configured, config = (self._config, sizes, feedback, changes), copy.copy(self._config)
            vars(config).update(changes)
            self._learner.configure(config, like, feedback)

    def set_env(self, env: Any) -> None:
        """Gives the model its environments, and seeds them unless they are a `VecEnv` that you seeded.

        Args:
            env: a `VecEnv`, an environment or a Gymnasium id.

        Raises:
            RuntimeError: the spaces are unsupported, or unlike those already set.
        """
        env, clips = as_vec_env(env)
        if not env.seeded:
            env.seed(stream_seeds(self._seed, Stream.TRAIN_ENVS, 1, self.num_timesteps)[0])
        wrappers = [own for own in map(Normalized.around, env.envs) if isinstance(own, Normalized)]
        for own in wrappers:
            own.load_statistics(self._saved_statistics or [])
        envs = VecEnvs(env, checked_value("action_masks", self.action_masks, bool))
        if self.observation_space is not None and envs.spaces != self._spaces:
            raise ModelError(f"the model is for {self._spaces}, not {envs.spaces}; use the same spaces, or a new model")
        self._build(envs.spaces)
        self.env, self.n_envs, self._envs, self._spaces, self._wrappers = env, env.n_envs, envs, envs.spaces, wrappers
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._clips = clips if self.clip_rewards is None else checked_value("clip_rewards", self.clip_rewards, bool)
        self._under_way = False

    def setup(self) -> None:
        """Makes new networks, a new optimiser and an empty buffer."""
        if self.observation_space is None:
            raise ModelError("the model has no spaces yet; call set_env(env) before setup()")
        enable_compilation_cache()
        self._algorithm, self._store = self._build(self._spaces), self._new_store()
        programs, idle = Programs(self._config, self._algorithm, self._store), PlaceholderEnvs(self._spaces, 1, None)
        self._learner = HostLearner(
            self._config, programs, self._collect_from(idle), self._seed, False, **self._changes
        )
        self._generator, self._under_way = stream_generator(self._seed, Stream.ACTION_NOISE), False
        self._configured = (None,)
        self._frozen: tuple[Any, TrainedPolicy] | None = None
        self.agent = Agent(self._acting_layers)
        self.optimizer = OptimizerView(lambda: jax.tree.leaves(self._learner.state.optimizer))

    def _collect_from(self, envs: Envs) -> LocalCollector:
        policy, (seed,) = self._algorithm.policy, stream_seeds(self._seed, Stream.ACTORS, 1, self.num_timesteps)
        self._collector = collector = LocalCollector(envs, self._store, policy.distribution.draw_noise, seed)
        collector.steps = self.num_timesteps
        collector.to_env = self._spaces.coding.converter(rescale=policy.rescale_actions)
        return collector

    def _build(self, spaces: Spaces) -> Algorithm:
        try:
            return self._config.build(spaces)
        except InputError as error:
            raise ModelError(str(error)) from None

    def _require_setup(self) -> None:
        if self.agent is None:
            raise ModelError("the model is not set up; call set_env(env) and then setup()")

    @property
    def policy(self) -> TrainedPolicy:
        """A frozen copy of the current policy."""
        self._require_setup()
        if self._frozen is None or self._frozen[0] is not self._learner.held:
            params = self._learner.policy.unpack()[1]
            self._frozen = self._learner.held, TrainedPolicy(self._algorithm.policy, params, self._env_statistics)
        return self._frozen[1]

    @property
    def _env_statistics(self) -> Statistics | None:
        if self.env is None:
            return self._saved_statistics
        return seen_statistics(pooled([own.statistics() for own in self._wrappers]))

    def predict(self, obs: Any, action_mask: Any = None) -> Any:
        """Chooses the most likely action.

        Args:
            obs: one observation as the environment gives it, or a batch `[N, ...]`.
            action_mask: `info["action_mask"]`, if the environment gives one.

        Returns:
            An action in the environment's own space, or `[N, ...]` for a batch.
        """
        return self.policy(self._masked(obs)) if action_mask is None else self.policy(obs, action_mask=action_mask)

    def _masked(self, obs: Any) -> Any:
        """An observation or a batch, with a mask if it lacks one that the policy wants."""
        if not self._spaces.masked or (isinstance(obs, Mapping) and MASK_KEY in obs):
            return obs
        warnings.warn('every action counts as allowed; give predict action_mask=info["action_mask"]', stacklevel=3)
        return with_mask(self._spaces, obs, None)

    def _inputs(self, obs: Any, proc_obs: bool) -> Any:
        """What the network takes for a batch. Without `proc_obs`, `obs` is already scaled or one-hot."""
        policy, params = self.policy.unpack()
        if proc_obs:
            return policy.inputs(params.scaling, self.policy.as_batch(self._masked(obs))[0])
        if policy.masked or policy.body.stem is not None:
            lacks = "action mask to honour" if policy.masked else "nesting for the network"
            raise InputError(f"with proc_obs=False there is no {lacks}; pass the observations as they are")
        return policy.arrange(np.asarray(obs, np.float32))

    def reg_loss(self, arrays: Iterable[Array]) -> np.ndarray:
        """Computes the L2 penalty.

        Args:
            arrays: such as `trainable_variables`.

        Returns:
            `reg_coef` times their summed squares, as a 0-d array.
        """
        return np.asarray(l2_loss(list(arrays), self.reg_coef))

    def collect(self, steps: int, obs: Tree = None) -> Tree:
        """Steps the environments, into the buffer.

        Args:
            steps: of every environment.
            obs: what the last call returned, to go on from there. Without it, the environments are reset first.

        Returns:
            The last observations, `[n_envs, ...]`.
        """
        steps = whole_number("steps", steps, least=0)
        with self._collecting(obs):
            self._collector.take_steps(self._learner.act, range(steps), self._before_step)
        return self._envs.latest

    @contextlib.contextmanager
    def _collecting(self, obs: Tree) -> Iterator[None]:
        """After a fault or Ctrl-C, steps that the store has not yet seen are dropped with their collector."""
        self._require_setup()
        if self.env is None:
            raise ModelError("the model has no environment; call set_env(env) first")
        if obs is None or not (self._under_way and tree_equal(obs, self._envs.shown)):
            self._end_episodes()
            self._envs.latest = obs
            self._learner.attach(self._collect_from(ClippedRewards(self._envs) if self._clips else self._envs))
        self._under_way, self._collector.steps = False, self.num_timesteps
        yield
        self._collector.flush()
        self._under_way, self.num_timesteps = True, self._collector.steps

    def _before_step(self) -> bool:
        """As a collector's `should_stop`."""
        self.num_timesteps = self._collector.steps
        return False

    @answering_sb3
    def learn(
        self, total_timesteps: int, callbacks: Iterable[Callback] = (), progress: bool = True, eval_env: Any = None
    ) -> Self:
        """Resets the environments, and alternates `run` and `train`.

        Args:
            total_timesteps: the least number of further steps, summed over the environments.
            callbacks: each gets a `Report` after every `train`.
            progress: whether to show a progress line.
            eval_env: where the policy plays ten episodes after each tenth of the steps.

        Returns:
            The model.
        """
        first, total = self.num_timesteps, whole_number("total_timesteps", total_timesteps, least=0)
        callbacks, eval_envs = listed_callbacks(callbacks), self._evaluation_envs(eval_env)
        obs, stop, evaluations, shown = None, False, 0, time.perf_counter()
        with (
            contextlib.closing(ProgressDisplay(first, first + total))
            if progress
            else contextlib.nullcontext() as display
        ):
            while not stop and self.num_timesteps < first + total:
                until = first + total * (evaluations + 1) // _EVALUATIONS
                obs, losses = self._run_and_train(obs, 0 if callbacks else until - self.num_timesteps)
                tenths = (self.num_timesteps - first) * _EVALUATIONS // total
                due = tenths > evaluations or time.perf_counter() - shown > _SECONDS_BETWEEN_SHOWINGS
                if not (due or callbacks):
                    continue
                row = episode_metrics("train", self._collector.take_episodes())
                row |= {name: float(value) for name, value in losses.items()}
                if eval_envs is not None and tenths > evaluations:
                    row |= evaluation_metrics(run_episodes(eval_envs, self.policy, _EVAL_EPISODES, self._seed) or [])
                stop = bool(callbacks) and run_callbacks(callbacks, row, Report(self.num_timesteps, {}, self.policy))
                evaluations, shown = tenths, time.perf_counter()
                if display is not None:
                    display.show(self.num_timesteps, row)
        return self

    def _evaluation_envs(self, env: Any) -> SerialEnvs | None:
        self._require_setup()
        if env is None:
            return None
        env, declared = as_vec_env(env)[0], read_spaces(self.observation_space, self.action_space)
        if any(one is other for one in env.envs for other in getattr(self.env, "envs", ())):
            raise ModelError("eval_env is also a training environment; make another one for it")
        if spaces_of(env) != declared:
            raise ModelError(f"the model is for {declared} and eval_env has {spaces_of(env)}; make them alike")
        return SerialEnvs(env.envs, masks=InfoMasks(self._spaces != declared))

    def get_config(self) -> dict[str, Any]:
        """Every constructor setting, and both spaces."""
        names = [*self._keywords(), "observation_space", "action_space"]
        return {name: copy.copy(getattr(self, name)) for name in names}

    def save(self, directory: PathLike, buffer: bool = False, overwrite: bool = False) -> None:
        """Writes a checkpoint, which `load` and `pathrl.load_policy` read.

        Args:
            directory: it may exist, and hold an earlier save of this algorithm.
            buffer: whether to save that too.
            overwrite: whether to replace a save of another algorithm.
        """
        checkpoints, policy = Checkpoints(directory), self.policy
        if (held := checkpoints.load("latest", only=("model",))) is not None and not overwrite:
            kind = held["model"]["algorithm"] if held else None
            if kind != self._config.algorithm:
                what, fix = "a run's checkpoint", "choose another directory"
                if kind is not None:
                    what, fix = f"a saved {kind.upper()}", f"{fix}, or pass overwrite=True"
                raise ModelError(f"{directory} holds {what}, which this would replace; {fix}")
        settings = {name: getattr(self, name) for name in self._keywords()} | {"network": self._config.network}
        model = {
            "algorithm": self._config.algorithm,
            "settings": {k: v.get_config() if isinstance(v, Scheduler) else v for k, v in settings.items()},
            "spaces": [space_to_tree(self.observation_space), space_to_tree(self.action_space)],
            "counters": {name: getattr(self, name) for name in _COUNTERS},
            "seed": self._seed,
            "generator": self._generator.bit_generator.state,
            "buffer": self._saved_buffer() if buffer else None,
        }
        own = {"policy": policy.state_dict(), "step": self.num_timesteps, "model": model}
        own["origin"] = self._learner.centring.origin
        checkpoints.save("latest", self._learner.record() | own)

    def _saved_buffer(self) -> dict[str, Tree]:
        return self._store.state_dict()

    def _load_buffer(self, saved: Mapping[str, Any]) -> None:
        self._store.load_state_dict(saved)

    @classmethod
    def load(cls, directory: PathLike, env: Any = None, network: Any = None, trust: bool = False) -> Self:
        """Reads what `save` wrote.

        Args:
            directory: where it was saved.
            env: the model needs none until it collects; give one here or to `set_env`.
            network: your own network, if the model has one.
            trust: in place of `network`, import the one that the file names.

        Returns:
            The model, with an empty buffer unless that was saved.
        """
        saved = Checkpoints(directory).load("latest", only=("model", "learner", "policy", "origin"))
        if saved is None or "model" not in saved:
            fix = "check the path" if saved is None else "for a run's policy, use pathrl.load_policy"
            raise ModelError(f"{directory} holds no saved {cls.__name__}; {fix}")
        own = saved["model"]
        if not own["settings"].keys() <= {*cls._keywords()}:
            raise ModelError(f"{directory} holds a {own['algorithm'].upper()} model; load it with that class")
        policy = TrainedPolicy.from_state_dict(saved["policy"]).with_network(network, trust)
        model = cls(None, **own["settings"] | {"network": policy.unpack()[0].own_network})  # type: ignore[arg-type]
        model.observation_space, model.action_space = map(space_from_tree, own["spaces"])
        model._seed, model._spaces, model._saved_statistics = own["seed"], policy.spaces, policy.env_statistics
        for name in _COUNTERS:
            setattr(model, name, own["counters"][name])
        model.setup()
        model._learner.state = from_named(model._learner.state, saved["learner"])
        model._learner.centring.origin = saved.get("origin")
        model._generator = generator_from_state(own["generator"])
        if own["buffer"] is not None:
            model._load_buffer(own["buffer"])
        if env is not None:
            model.set_env(env)
        return model
