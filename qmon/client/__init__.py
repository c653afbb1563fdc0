"""The client of a station, and the views of a run, a recording or a trace. It needs no Qt."""
