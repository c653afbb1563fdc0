"""Dialogs and their forms."""
