"""Finding the line of the lab's own code in a traceback."""

import re
from collections.abc import Iterable
from pathlib import Path


def place_text(file: str, line: int) -> str:
    return f"{Path(file).name}, line {line}"


def place_among(frames: Iterable[tuple[str, int]], stage_file: str) -> str:
    """The first of these frames that is in the stage's file or in one beside it. Empty if there is none."""
    folder = Path(stage_file).parent
    for file, line in frames:
        if Path(file).parent == folder:
            return place_text(file, line)
    return ""


def place_in_dump(dump: str, stage_file: str) -> str:
    """For the text that `faulthandler` writes, in which the innermost frame comes first."""
    frames = re.findall(r'File "(.*)", line (\d+)', dump)
    return place_among(((_unescaped(file), int(line)) for file, line in frames), stage_file)


def _unescaped(file: str) -> str:
    """`faulthandler` writes only ASCII."""
    return re.sub(r"\\(?:x([89a-f][0-9a-f])|u([0-9a-f]{4}))", lambda code: chr(int(code[1] or code[2], 16)), file)
