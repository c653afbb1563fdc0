"""Instruments that qmon drives through their own libraries."""
