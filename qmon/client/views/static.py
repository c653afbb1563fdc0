"""A view of a history that no longer changes."""

from qmon.analysis.history.history import History
from qmon.analysis.run_view import RunView
from qmon.model.messages import Message


class StaticView(RunView):
    def __init__(self, history: History) -> None:
        self.history = history

    def pump(self, timeout_s: float = 0) -> list[Message]:
        return []
