"""A history that no longer changes, as something to watch."""

from qmon.analysis.history import History
from qmon.control.watched import Watched
from qmon.model.messages import Message


class Still(Watched):
    def __init__(self, history: History) -> None:
        self.history = history

    def pump(self, timeout_s: float = 0) -> list[Message]:
        return []
