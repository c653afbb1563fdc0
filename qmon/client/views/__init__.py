"""Runs as windows and commands see them: live, recorded or another program's."""
