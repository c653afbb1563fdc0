"""The engine process's entry, where the engine meets its sources and sinks."""
