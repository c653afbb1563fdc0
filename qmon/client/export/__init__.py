"""Rows, reports and pictures of a run, as files."""
