"""What the engine needs from each kind of source."""
