"""The text of many rows at once. Formatting each row in Python takes several times as long.

Cells hold some text of each row, as words of four bytes: the first word of every row, then the second, and so on.
Words are padded where the text is shorter, and `text` drops the padding.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Cells = NDArray[np.uint32]
Part = Cells | bytes  # bytes are the same in every row

_PADDING = b"\xff"  # which UTF-8 never has
_BLANK = np.uint32(0xFFFFFFFF)
_GROUP = 10_000  # a word has four digits


def _cells(texts: Iterable[bytes]) -> Cells:
    texts = list(texts)
    words = (max(map(len, texts), default=0) + 3) // 4
    padded = b"".join(one.rjust(4 * words, _PADDING) for one in texts)
    return np.frombuffer(padded, np.uint32).reshape(len(texts), words).T


@cache
def _groups() -> Cells:
    """Each group of digits as it begins a number, and then each with its leading zeros."""
    plain = [b"%d" % group for group in range(_GROUP)]
    return _cells([*plain, *(one.zfill(4) for one in plain)])


@cache
def _fractions() -> Cells:
    return _cells(b".%03d" % fraction for fraction in range(1000))


def numbers(values: NDArray[Any]) -> Cells:
    rest = np.abs(values, dtype=np.int64).view(np.uint64)
    words = np.empty(((len(str(rest.max(initial=0))) + 3) // 4, len(values)), np.uint32)
    for place, word in enumerate(reversed(words)):
        higher = rest // _GROUP
        group = rest - higher * _GROUP
        _groups().take(np.minimum(rest, group + _GROUP).view(np.int64), out=word, mode="clip")
        if place:
            word[rest == 0] = _BLANK
        rest = higher
    if values.min(initial=0) < 0:
        return _joined([only(values < 0, b"-"), words], len(values))
    return words


def thousandths(values: NDArray[Any]) -> Cells:
    """Numbers that are not negative, divided by 1,000 exactly."""
    whole = values // 1000
    return np.concatenate([numbers(whole), _fractions().take(values - 1000 * whole, axis=1)])


def labels(keys: NDArray[Any], label: Callable[[Any], bytes]) -> Cells:
    """`label` is called once for each distinct key."""
    distinct = np.unique(keys)
    return _cells(map(label, distinct.tolist())).take(distinct.searchsorted(keys), axis=1)


def _joined(parts: Iterable[Part], rows: int) -> Cells:
    return np.concatenate([_cells([one]).repeat(rows, axis=1) if isinstance(one, bytes) else one for one in parts])


def only(where: NDArray[np.bool_], *parts: Part) -> Cells:
    """The parts in these rows, and nothing in the others."""
    if not where.any():
        return np.empty((0, len(where)), np.uint32)
    cells = _joined(parts, len(where))
    if not where.all():
        cells[:, ~where] = _BLANK
    return cells


def text(parts: Iterable[Part], rows: int) -> bytes:
    return _joined(parts, rows).T.tobytes().translate(None, _PADDING)
