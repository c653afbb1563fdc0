"""Errors whose text is meant for the operator: what is wrong, and what to do."""

from collections.abc import Iterable
from difflib import get_close_matches


class QmonError(Exception):
    exit_status = 1


class Failure(QmonError):
    """The device, engine, source or output failed, or is busy or absent. A service manager should try again."""


class BadInput(QmonError):
    """A setting or file cannot be used as given, now or later."""

    exit_status = 2


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """A hint for an unknown name: the closest known name, or else `otherwise` or all of them."""
    names = list(known)
    if close := get_close_matches(word, names, n=1):
        return f"Did you mean {close[0]}?"
    if otherwise:
        return otherwise
    return f"Choose from {', '.join(names)}." if names else "There are none to choose from."
