"""Compares runs: statistics over seeds, a ranked table, curves and a page."""
