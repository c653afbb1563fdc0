"""Streams that arrive over a network."""
