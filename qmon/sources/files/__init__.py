"""Files that can be replayed."""
