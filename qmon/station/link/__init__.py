"""A station's end of the link to its clients."""
