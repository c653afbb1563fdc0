"""Reading the Chrome traces that other programs write."""
