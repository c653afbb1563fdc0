"""A message queue that never blocks its writer. Past a size limit, reports lose detail but keep their counts."""

from collections import deque
from dataclasses import replace
from threading import Condition

from qmon.model.messages import Message, Report
from qmon.model.results.preview import without_images

_MAX_BYTES = 32 << 20
_REPORT_BYTES = 40_000  # its histograms


def _size(message: Message) -> int:
    if not isinstance(message, Report):
        return 0
    previews = sum(one.nbytes for one in message.previews)
    return _REPORT_BYTES + previews + sum(one.nbytes for one in message.tables)


class Mailbox:
    def __init__(self, max_bytes: int = _MAX_BYTES) -> None:
        self._messages: deque[Message] = deque()
        self._changed = Condition()
        self._bytes = 0
        self._max_bytes = max_bytes
        self._is_woken = False

    @property
    def is_empty(self) -> bool:
        return not self._messages

    def put(self, message: Message) -> None:
        with self._changed:
            if isinstance(message, Report) and any(one.overviews and not one.is_repeat for one in message.previews):
                self._drop_waiting_images()
            if isinstance(message, Report) and self._bytes > self._max_bytes:
                last = self._messages[-1]
                thinned = last if isinstance(last, Report) and not last.detailed else None
                if thinned is not None:
                    self._bytes -= _size(self._messages.pop())
                message = message.without_detail(thinned)
            self._bytes += _size(message)
            self._messages.append(message)
            self._changed.notify()

    def _drop_waiting_images(self) -> None:
        """Only the newest image is shown, so older ones must not use up the space for timeline detail."""
        for at in range(len(self._messages) - 1, -1, -1):
            if isinstance(old := self._messages[at], Report) and old.previews:
                previews = tuple(one if one.is_repeat else without_images(one) for one in old.previews)
                self._messages[at] = new = replace(old, previews=previews)
                self._bytes += _size(new) - _size(old)
                return

    def wake(self) -> None:
        """Cuts the reader's present or next wait short."""
        with self._changed:
            self._is_woken = True
            self._changed.notify()

    def pause(self, timeout_s: float) -> None:
        """A sleep that `wake` can cut short."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_woken, timeout_s)
            self._is_woken = False

    def get(self, timeout_s: float | None = 0) -> Message | None:
        with self._changed:
            self._changed.wait_for(lambda: self._messages or self._is_woken, timeout_s)
            self._is_woken = False
            if not self._messages:
                return None
            self._bytes -= _size(self._messages[0])
            return self._messages.popleft()
