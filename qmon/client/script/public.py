"""The names that `qmon` gives a script."""

from qmon.analysis.status import Status
from qmon.client.script.results import DataLost, Incomplete, Results, SourceEnded, Timeout
from qmon.client.script.run import Run, Save, attach, start
from qmon.model.errors import BadInput, Failure
from qmon.model.errors import QmonError as Error
from qmon.model.summary import Summary

__all__ = [
    "BadInput",
    "DataLost",
    "Error",
    "Failure",
    "Incomplete",
    "Results",
    "Run",
    "Save",
    "SourceEnded",
    "Status",
    "Summary",
    "Timeout",
    "attach",
    "start",
]
