"""Watching an unmodified OpenCL program: the layer that runs inside it, and the reading of what that reports."""
