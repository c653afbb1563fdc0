"""Workloads: their file format, formulas and planner."""
