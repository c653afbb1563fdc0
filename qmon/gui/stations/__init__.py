"""A window among several stations: the overview, and what becomes of each when the window closes."""
