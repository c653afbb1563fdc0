"""What an instrument's library logs, as notices. Such libraries log from threads of their own, at any time."""

import logging
import re

from qmon.model.messages import Notice
from qmon.sources.interface.library_warnings import LibraryWarnings


class LibraryLog(logging.Handler):
    """Takes over a logger. `counted` matches the events that the source counts and explains itself."""

    def __init__(self, logger_name: str, counted: str) -> None:
        super().__init__(logging.WARNING)
        self._counted = re.compile(counted)
        self._heard = LibraryWarnings()
        logger = logging.getLogger(logger_name)
        logger.setLevel(logging.WARNING)
        logger.handlers = [self]
        logger.propagate = False

    def emit(self, record: logging.LogRecord) -> None:
        if not self._counted.search(text := record.getMessage()):
            self._heard.add(text, record.levelno >= logging.ERROR)

    def news(self, source_name: str) -> list[Notice]:
        return [Notice(text) for text in self._heard.notices(source_name)]
