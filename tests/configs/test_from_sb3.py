"""The Zoo's files, and the answers to Stable-Baselines3's words and to environments that people bring."""

import dataclasses
import math
import re
import shlex
from pathlib import Path

import pytest
from gymnasium import spaces

from pathrl import InputError, load_config, load_policy, train
from pathrl.configs._schema import as_json, flatten, flatten_keywords
from pathrl.envs.spaces.base import read_spaces
from pathrl.main import main
from pathrl.trainers import DQN, PPO, SAC
from pathrl.trainers.sb3_words import EQUIVALENTS
from pathrl.utils.io.flag_files import split_overrides
from support import ROOT

PPO_FILE = """
# Gérard's tuning
default:
  n_timesteps: !!float 2e3
CartPole-v1: &shared
  n_envs: 2
  n_timesteps: 1e2
  n_steps: 32
  learning_rate: lin_1e-3
  clip_range: lin_0.3
  normalize: "{'norm_obs': True, 'norm_reward': False}"
  frame_stack: 3
  use_sde: False
  policy_kwargs: "dict(log_std_init=-2, ortho_init=False,
                       activation_fn=nn.GELU, net_arch=dict(pi=[8], vf=[16, 4]))"
Hopper-v4:
  <<: *shared
  ent_coef: 0.01
atari:
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  policy: CnnPolicy
"""


def loaded(name, text, env="Pendulum-v1", **more):
    Path(name).write_text(text)
    return flatten_keywords(as_json(load_config(name, {"env": env} | more)))


def assert_has(values, **expected):
    assert {key: values.get(f"agent.{key}", values.get(key)) for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_an_entry_amounts_to_the_flags_that_are_printed(encoding, capsys):
    Path("ppo.yml").write_text(PPO_FILE, encoding, newline="\r\n")
    config = load_config("ppo.yml", {"env": "Hopper-v5", "agent.gamma": 0.5})
    values = flatten(as_json(config))
    assert_has(values, num_envs=2, total_steps=100, env_frame_stack=3, gamma=0.5, entropy_bonus=0.01, epochs=10)
    assert_has(values, schedule="linear", learning_rate=1e-3, clip=0.3, anneal_clip=True, action_std=math.exp(-2))
    assert_has(values, normalize_observations=True, normalize_returns=False, activation="gelu")
    assert (config.agent.hidden_sizes, config.agent.critic_hidden_sizes) == ((8,), (16, 4))
    first, *notes = capsys.readouterr().err.splitlines()
    (name,), overrides = split_overrides(shlex.split(first.removeprefix("ppo.yml, Hopper-v4, amounts to: ")))
    assert (name, load_config("ppo", overrides)) == ("--config=ppo", config)
    assert [note.split()[1] for note in notes] == ["log_std_init", "ortho_init"]


def test_the_entry_is_the_environments_then_ataris_then_the_default():
    assert_has(loaded("ppo.yml", PPO_FILE), total_steps=2000, rollout_steps=2048, num_envs=1, normalize_returns=False)
    game = loaded("ppo.yml", PPO_FILE, "PongNoFrameskip-v4")
    assert (game["env_kwargs.frame_stack"], game["env_frame_stack"], game["agent.share_network"]) == (4, 1, True)


def test_stacked_frames_train_resume_and_evaluate():
    Path("tuned.yaml").write_text(PPO_FILE)
    flags = ["--config=tuned.yaml", "--config.algorithm=ppo", "--config.env=CartPole-v1", "--workdir=run"]
    assert (main(flags), main([*flags, "--config.total_steps=200"]), main(["eval", "--workdir=run"])) == (0, 0, 0)
    assert load_policy("run").spaces.observation.shape == (3, 4)


def test_the_others_have_their_own_defaults_and_words():
    dqn = loaded("dqn.yml", "default: {n_envs: 2, train_freq: [4, step], gradient_steps: -1, learning_starts: 0}")
    assert_has(dqn, gradient_steps=8, rollout_steps=4, warmup_steps=0, double=False, target_period=10_000, multi_step=1)
    sac = loaded("my-sac.yml", "default: {ent_coef: auto_0.1, n_steps: 3, replay_buffer_class: HerReplayBuffer}")
    assert_has(sac, alpha=0.1, learn_alpha=True, multi_step=3, hindsight=True, schedule="constant", actor_period=1)
    assert_has(loaded("sac.yml", "default: {ent_coef: 0.2}"), alpha=0.2, learn_alpha=False, tau=0.005)
    td3 = loaded("td3.yml", "default: {noise_type: normal, noise_std: 0.3, policy_delay: 3}")
    assert_has(td3, action_std=0.3, actor_period=3, batch_size=256, critic_layer_norm=False, invert_gradients=False)
    assert td3["agent.critic_hidden_sizes"] == [400, 300]
    assert_has(loaded("td3.yml", "default: {}"), action_std=1e-6)
    wrapped = loaded("ppo.yml", "Pendulum-v1: {env_wrapper: my.Wrapper, gamma: 0.5}", env_fn="my:make")
    assert_has(wrapped, env="", env_fn="my:make", gamma=0.5)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "ppo",
            "default: {use_sde: True, sde_sample_freq: 4}",
            "use_sde=True has no equivalent; remove it.*sde_sample",
        ),
        ("ppo", "default: {env_wrapper: os.system}", "env_wrapper='os.system' .* --config.env_fn"),
        ("ppo", "default: {policy: MlpLstmPolicy}", "policy='MlpLstmPolicy' .*memory_size"),
        ("ppo", "default: {n_epoch: 3}", "n_epoch is unknown to ppo; did you mean 'n_epochs'"),
        ("ppo", "default: {clip_range: lin_0.2}", "can only fall with the learning rate"),
        ("ppo", "default: {gamma: 2}", "default: agent.gamma=2 is not allowed"),
        ("ppo", "default: {normalize: {clip_reward: 5}}", "normalize=.* has no equivalent"),
        ("ppo", "default: {policy_kwargs: \"dict(net_arch=open('made', 'w'))\"}", "with plain values"),
        ("ppo", "default: !!python/object/apply:open [made, w]", "cannot be read as plain YAML"),
        ("ppo", "default:\n\tgamma: 1", "cannot be read as plain YAML"),
        ("ppo", "", "has no entries"),
        ("ppo", "Pendulun-v1: {}", "no entry for 'Pendulum-v1'; did you mean 'Pendulun-v1'"),
        ("sac", "default: {train_freq: [1, episode]}", "train_freq=.* never episodes"),
        ("sac", "default: {target_entropy: -3}", "target_entropy=-3 .*entropy_per_action"),
        ("td3", "default: {noise_type: ornstein-uhlenbeck, noise_std: 0.5}", "noise_type=.* always normal"),
        ("a2c", "default: {}", "say which with --config.algorithm"),
    ],
)
def test_nothing_is_dropped_silently_or_evaluated(name, text, message):
    with pytest.raises(InputError, match=message):
        loaded(f"{name}.yml", text)
    assert not Path("made").exists()


def test_each_equivalent_is_a_key_and_is_in_the_manual():
    page = (ROOT / "docs" / "from-sb3.md").read_text()
    for words, algorithms, key, note in EQUIVALENTS:
        assert all(key in (None, *flatten(dataclasses.asdict(load_config(name)))) for name in algorithms)
        cells = ", ".join(f"`{word}`" for word in words), f"`{key}`" if key else "none", note
        assert re.search(r"\| {} \|[^|]*\| {} \| {} ?\|".format(*map(re.escape, cells)), page), words


@pytest.mark.parametrize(
    ("name", "key", "answer"),
    [
        ("ppo", "agent.lr", "'agent.learning_rate'"),
        ("ppo", "agent.ent_coef", "'agent.entropy_bonus'"),
        ("sac", "agent.ent_coef", "'agent.alpha'"),
        ("ppo", "vf_coef", "'agent.value_weight'"),
        ("dqn", "n_steps", "'agent.multi_step'"),
        ("awr", "total_timesteps", "'total_steps'"),
        ("ppo", "agent.use_sde", "no such setting: remove it"),
        ("awr", "agent.n_epochs", "list the keys"),
    ],
)
def test_a_config_answers_sb3s_words(name, key, answer):
    with pytest.raises(InputError, match=answer):
        load_config(name, {key: 1})


@pytest.mark.parametrize(
    ("call", "answer"),
    [
        (lambda: PPO("MlpPolicy", "CartPole-v1"), r"takes no policy.* PPO\(env"),
        (lambda: SAC(policy="MlpPolicy", env="Pendulum-v1"), "takes no policy"),
        (lambda: PPO("CartPole-v1", n_epochs=3), "no argument n_epochs; did you mean 'n_subepochs'"),
        (lambda: DQN("CartPole-v1", verbose=1), "progress=False"),
        (lambda: DQN("CartPole-v1", exploration_fraction=0.1), "config key agent.explore_fraction"),
        (lambda: DQN("CartPole-v1", gama=0.1), "did you mean 'gamma'"),
        (lambda: PPO(None).learn(10, callback=print), "did you mean 'callbacks'"),
    ],
)
def test_the_objects_do_too(call, answer):
    with pytest.raises(InputError, match=answer):
        call()


def test_a_multi_agent_environment_and_an_unsupported_space_are_told_what_to_do():
    from pettingzoo import ParallelEnv

    with pytest.raises(InputError, match="multi-agent learning is not supported"):
        train(load_config("ppo"), "run", ParallelEnv)
    nested = spaces.Dict({"parts": spaces.Tuple([spaces.Discrete(2), spaces.Text(5)])})
    with pytest.raises(InputError, match=r"at observation\['parts'\]\[1\] is not supported"):
        read_spaces(nested, spaces.Discrete(2))
    with pytest.raises(InputError, match=r"observation\['mission'\].*FlatObsWrapper"):
        train(load_config("ppo", {"env": "minigrid:MiniGrid-Empty-5x5-v0"}), "run")


@pytest.mark.parametrize(("name", "own", "other"), [("eval", "--video", "--sweep"), ("train", "--track", "--episodes")])
def test_a_commands_help_has_its_own_flags_alone(name, own, other, capsys):
    assert main([name, "--help"]) == 0
    listed = capsys.readouterr().out.partition("Flags:\n")[2]
    assert (own in listed, other in listed) == (True, False)
    assert all(re.fullmatch(r"  --\w+ +[A-Z].*\.", line) for line in listed.splitlines())
