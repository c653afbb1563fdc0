"""Pictures for commands that have no window. A child process draws them offscreen, so the caller imports no Qt."""

import json
import os
import subprocess
from pathlib import Path
from typing import Literal, NamedTuple

from qmon.ipc.spawn import own_command
from qmon.model.errors import Failure

View = Literal["timeline", "trends", "window"]
PICTURE_SUFFIXES = (".png", ".svg", ".pdf")
_TIMEOUT_S = 120


class Shot(NamedTuple):
    """A picture of a trace, by default of all of it, in the format that the file's suffix names."""

    file: str
    view: View = "timeline"
    window_ns: tuple[int, int] | None = None


def draw(trace: Path, picture: Path, view: View = "timeline", window_ns: tuple[int, int] | None = None) -> None:
    draw_several(trace, [Shot(str(picture), view, window_ns)])


def draw_several(trace: Path, shots: list[Shot]) -> None:
    """Draw a recording or another program's trace. Starting the process takes longer than most pictures."""
    _run(own_command("picture", "--", str(trace), json.dumps(shots, default=int)), Path(shots[0].file))


def draw_station(name: str, picture: Path) -> None:
    """Draw the window of a running station."""
    _run(own_command("attach", "--view-only", f"--screenshot={picture}", "--", name), picture)


def _run(command: list[str], picture: Path) -> None:
    environment = os.environ | {"QT_QPA_PLATFORM": "offscreen"}
    try:
        child = subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_S,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise Failure(f"Drawing {picture.name} took more than {_TIMEOUT_S} s. Choose a shorter range.") from None
    if child.returncode:
        last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Failure(f"{picture.name} could not be drawn. {last_line}")
