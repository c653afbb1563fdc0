"""Plots of the data itself."""
