"""Simulated instruments for the built-in workloads, whose data looks like that of real ones."""
