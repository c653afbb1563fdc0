"""Finding the first record that surely begins after a given moment."""

from qmon.model.trace import NEVER


class Freshness:
    """The scheduling thread asks, and the receiving thread answers. Each field has one writer.

    An answer for one moment also serves every earlier one.
    """

    def __init__(self) -> None:
        self._asked_ns = -NEVER
        self._answer = (-NEVER, 0)  # a moment, and the first record after it

    def ask(self, asked_ns: int) -> int | None:
        answered_ns, record = self._answer
        if answered_ns >= asked_ns:
            return record
        self._asked_ns = max(self._asked_ns, asked_ns)
        return None

    @property
    def open_ns(self) -> int | None:
        """The latest moment that has no answer yet."""
        asked_ns = self._asked_ns
        return asked_ns if asked_ns > self._answer[0] else None

    def answer(self, asked_ns: int, record: int) -> None:
        self._answer = (asked_ns, record)
