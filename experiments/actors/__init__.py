"""Collectors in other processes, and the hubs through which they feed one learner."""
