"""Where the time went, and why commands waited."""
