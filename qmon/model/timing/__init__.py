"""Clocks, and measures of time."""
