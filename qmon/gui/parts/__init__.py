"""Widgets and colours that many panels share."""
