"""Adapters that give every kind of environment one interface: `envs.base.Envs`."""
