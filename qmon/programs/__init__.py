"""Other programs: watching them, reading their traces, and finding their cycles and cures."""
