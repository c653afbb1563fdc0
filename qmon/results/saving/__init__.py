"""Saving: one path from the results of a run to its files, behind `--output`, Save data and `qmon save`."""
