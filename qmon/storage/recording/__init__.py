"""The .qmon file."""
