"""The pages of the window that run an experiment."""
