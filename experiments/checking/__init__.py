"""`check`: tries an environment before a long run."""
