"""One run: starts the helper and wires source, engine and writers together."""
