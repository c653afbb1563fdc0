"""Comparing two settings."""
