"""The queue timeline: what is in view, how it is laid out and painted, and the widget that shows it."""
