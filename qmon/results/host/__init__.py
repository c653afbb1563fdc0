"""Host stages: the lab's Python functions, run in worker processes between the download and the sinks."""
