"""Doctor, compare and tune: they drive runs and read their analysis."""
