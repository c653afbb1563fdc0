"""Pictures for commands that have no window. A child process draws them offscreen, so the caller imports no Qt."""

import subprocess
from pathlib import Path
from typing import Literal

from qmon.ipc.spawn import own_command
from qmon.model.errors import Failure

View = Literal["timeline", "trends", "window"]
PICTURE_SUFFIXES = (".png", ".svg", ".pdf")
_TIMEOUT_S = 120


def draw(trace: Path, picture: Path, view: View = "timeline", window_ns: tuple[int, int] | None = None) -> None:
    """Draw a recording or another program's trace, by default all of it, in the format that the suffix names."""
    times = [f"--start-ns={window_ns[0]}", f"--end-ns={window_ns[1]}"] if window_ns else []
    command = own_command("picture", f"--view={view}", *times, "--", str(trace), str(picture))
    try:
        child = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S, start_new_session=True
        )
    except subprocess.TimeoutExpired:
        raise Failure(f"Drawing {picture.name} took more than {_TIMEOUT_S} s. Choose a shorter range.") from None
    if child.returncode:
        last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Failure(f"{picture.name} could not be drawn. {last_line}")
