"""What a trace says: history, statistics and verdicts."""
