"""The commands that a click in the Top table has marked."""

import numpy as np
from numpy.typing import NDArray
from PySide6.QtGui import QColor

from qmon.analysis.history.history import History
from qmon.model.trace import Times

_LEFT_OF_COLOUR = 0.25


def dimmed_unless_marked(colours: list[str], marked: frozenset[int], background: str) -> list[str]:
    """The colour of each stage."""
    if not marked:
        return colours
    behind = np.array(QColor(background).getRgb())
    dimmed = {}
    for name in set(colours):
        mixed = behind + _LEFT_OF_COLOUR * (np.array(QColor(name).getRgb()) - behind)
        dimmed[name] = QColor(*mixed.astype(int).tolist()).name()
    return [name if stage in marked else dimmed[name] for stage, name in enumerate(colours)]


def marked_pixels(history: History, marked: frozenset[int], queue: int, edges_ns: Times) -> NDArray[np.bool_]:
    """Where a marked command of this queue ran, however briefly."""
    where = ("queue", queue), ("stage", tuple(sorted(marked)))
    return history.detail.commands.occupancy(edges_ns, where) > 0
