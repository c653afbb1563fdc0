"""What can be asked about saving data during a run, and what the engine answers."""

from dataclasses import dataclass

from qmon.model.messages import RunRequest


@dataclass(frozen=True, slots=True)
class AbandonResults(RunRequest):
    """The operator will not wait for the disk: list what is not yet written, and close the files."""
