"""Files that qmon writes and reads back."""
