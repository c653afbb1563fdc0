"""What the engine needs from sinks, and what is shown and saved of results."""
