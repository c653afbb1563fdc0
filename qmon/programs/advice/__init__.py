"""Figures and advice for other programs."""
