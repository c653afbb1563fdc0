"""Finding the cycle in another program's commands, and numbering its records."""
