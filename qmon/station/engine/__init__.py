"""The station's engine: its process, and its ties to sources and sinks."""
