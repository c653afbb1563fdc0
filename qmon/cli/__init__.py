"""Thin commands over the rest."""
