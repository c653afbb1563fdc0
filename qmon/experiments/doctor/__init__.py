"""Measuring what a driver really does."""
