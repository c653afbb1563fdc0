"""How the engine learns what the windows show."""

from dataclasses import dataclass

from qmon.model.messages import RunRequest
from qmon.model.results.preview import Viewport


@dataclass(frozen=True, slots=True)
class Viewports(RunRequest):
    all: tuple[Viewport, ...]
