"""What Stable-Baselines3, its Zoo and CleanRL call things, for error messages, the Zoo's reader and the manual."""

from typing import NamedTuple

PPO, DQN, SAC, TD3 = ("ppo",), ("dqn",), ("sac",), ("td3",)
REPLAYING = DQN + SAC + TD3
ALL = PPO + REPLAYING


class Equivalent(NamedTuple):
    """The first of `words` is SB3's. It stands for our `key`, or for none; `note` says what differs or what to do."""

    words: tuple[str, ...]
    algorithms: tuple[str, ...]
    key: str | None
    note: str = ""


def _row(words: str, algorithms: tuple[str, ...], key: str | None, note: str = "") -> Equivalent:
    return Equivalent(tuple(words.split()), algorithms, key, note)


EQUIVALENTS = [
    _row("n_timesteps total_timesteps", ALL, "total_steps"),
    _row("n_envs", ALL, "num_envs"),
    _row("seed", ALL, "seed"),
    _row("device", ALL, "device"),
    _row("env_kwargs", ALL, "env_kwargs"),
    _row("gamma", ALL, "agent.gamma"),
    _row("batch_size num_minibatches", ALL, "agent.batch_size", "it counts the steps of one minibatch"),
    _row("learning_rate lr", ALL, "agent.learning_rate"),
    _row("lr_schedule anneal_lr", ALL, "agent.schedule", "the Zoo's lin_ is linear"),
    _row("normalize", ALL, "agent.normalize_observations", "agent.normalize_returns is for rewards"),
    _row("frame_stack", ALL, "env_frame_stack", "an Atari id has env_kwargs.frame_stack"),
    _row("env_wrapper vec_env_wrapper", ALL, "env_fn", "wrap the environment in that function of yours"),
    _row("policy", ALL, None, "the spaces choose the network, and PPO's agent.memory_size adds a GRU"),
    _row("policy_kwargs", ALL, None, "each of its keys is a setting of its own, such as agent.hidden_sizes"),
    _row("net_arch", ALL, "agent.hidden_sizes", "agent.critic_hidden_sizes is the critic's"),
    _row("activation_fn", ALL, "agent.activation"),
    _row("features_extractor_class features_extractor_kwargs", ALL, "agent.network"),
    _row("optimizer_class optimizer_kwargs", ALL, "agent.optimizer"),
    _row("ortho_init", PPO, None, "weights always start Glorot-uniform"),
    _row("verbose", ALL, None, "progress always goes to stderr, unless an object's learn gets progress=False"),
    _row("tensorboard_log", ALL, None, "pathrl.train writes TensorBoard's events into its workdir"),
    _row("callback", ALL, None, "give a function as --callback, or in callbacks="),
    _row(
        "use_sde sde_sample_freq use_sde_at_warmup use_expln",
        PPO + SAC,
        None,
        "remove it, to explore with Gaussian noise",
    ),
    _row("n_steps num_steps", PPO, "agent.rollout_steps"),
    _row("n_epochs update_epochs", PPO, "agent.epochs"),
    _row("gae_lambda", PPO, "agent.gae_lambda"),
    _row("clip_range clip_coef", PPO, "agent.clip", "agent.anneal_clip makes it follow the schedule"),
    _row("clip_range_vf clip_vloss", PPO, "agent.value_clip"),
    _row("normalize_advantage norm_adv", PPO, "agent.normalize_advantages"),
    _row("ent_coef", PPO, "agent.entropy_bonus"),
    _row("vf_coef", PPO, "agent.value_weight"),
    _row("target_kl", PPO, "agent.target_kl"),
    _row("log_std_init", PPO, "agent.action_std", "it is the std itself, in units where the bounds are -1 and 1"),
    _row("share_features_extractor", PPO, "agent.share_network"),
    _row("max_grad_norm", PPO + DQN, "agent.max_grad_norm"),
    _row("buffer_size", REPLAYING, "agent.buffer_size"),
    _row("learning_starts", REPLAYING, "agent.warmup_steps"),
    _row("tau", REPLAYING, "agent.tau"),
    _row("train_freq train_frequency", REPLAYING, "agent.rollout_steps", "it counts steps, and never episodes"),
    _row("gradient_steps", REPLAYING, "agent.gradient_steps"),
    _row("n_steps", REPLAYING, "agent.multi_step"),
    _row("replay_buffer_class replay_buffer_kwargs", REPLAYING, "agent.hindsight", "only HerReplayBuffer has a like"),
    _row("optimize_memory_usage", REPLAYING, None, "the replay buffer always stores each observation once"),
    _row("target_update_interval target_network_frequency", DQN, "agent.target_period"),
    _row("exploration_fraction", DQN, "agent.explore_fraction"),
    _row("exploration_initial_eps start_e", DQN, "agent.explore_rate"),
    _row("exploration_final_eps end_e", DQN, "agent.final_explore_rate"),
    _row("ent_coef", SAC, "agent.alpha", "agent.learn_alpha is auto"),
    _row("target_entropy", SAC, "agent.entropy_per_action", "divide it by the numbers in an action"),
    _row(
        "target_update_interval log_std_init",
        SAC,
        None,
        "remove it; targets move with the actor, whose std starts at 1",
    ),
    _row("noise_std noise_type action_noise exploration_noise", TD3, "agent.action_std", "the noise is always normal"),
    _row("policy_delay policy_frequency", TD3, "agent.actor_period"),
    _row("target_policy_noise policy_noise", TD3, "agent.target_noise"),
    _row("target_noise_clip noise_clip", TD3, "agent.target_noise_clip"),
]


def equivalent_of(word: str, algorithm: str) -> Equivalent | None:
    """For another algorithm than these four, the first that has the word."""
    rows = [row for row in EQUIVALENTS if word in row.words]
    return next((row for row in rows if algorithm in row.algorithms or algorithm not in ALL), None)


def advice(found: Equivalent, ours: str | None) -> str:
    """The end of an error message, where the user would write `ours`."""
    if ours is None:
        return f"pathrl has no such setting: {found.note}"
    return f"did you mean {ours!r}?" + (f" Here {found.note}." if found.note else "")
