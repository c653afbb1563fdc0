"""Traces in other programs' formats."""
