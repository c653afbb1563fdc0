"""Devices, their clocks and their memory."""
