"""Hands results to scripts as they come, at no cost to the run."""
