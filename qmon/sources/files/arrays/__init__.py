"""Files that hold shaped arrays, and the playing of any such array."""
