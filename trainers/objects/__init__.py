"""`AwrTrainer`, `DQN`, `PPO`, `SAC` and `TD3`: stateful objects with the interfaces of other libraries."""
