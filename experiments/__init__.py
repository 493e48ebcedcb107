"""A run: its directory, logs, loop, and what can be done with it afterwards."""
