"""Data from other programs on this computer."""
