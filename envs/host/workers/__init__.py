"""Environments that step in other processes."""
