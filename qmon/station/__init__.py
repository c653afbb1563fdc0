"""One run, with or without windows: its engine, analysis, recorder and metrics."""
