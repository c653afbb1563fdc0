"""`qmon export`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from qmon.cli.output import say
from qmon.client.export.ranges import checked_window, read_range
from qmon.client.export.rows import ROW_SUFFIXES, export_rows
from qmon.client.views.opening import open_trace
from qmon.ipc.pictures import PICTURE_SUFFIXES, View, draw
from qmon.model.errors import BadInput
from qmon.storage.files import claim, replacing

_TIME_FORMS = "Time into the run, such as 1.5s, or clock time, such as 03:00 or 2026-10-25T03:00+01:00."
Start = Annotated[str | None, typer.Option(metavar="TIME", help=f"Start of the range to export. {_TIME_FORMS}")]
End = Annotated[str | None, typer.Option(metavar="TIME", help="End of the range to export, written like --start.")]


def export(
    file: Annotated[Path, typer.Argument(help="A recording, or another program's trace.")],
    out: Annotated[str, typer.Argument(help="The file to write: .csv, .json (Chrome trace), .png, .svg or .pdf.")],
    start: Start = None,
    end: End = None,
    view: Annotated[View, typer.Option(help="What a picture shows.")] = "timeline",
    force: Annotated[bool, typer.Option("--force", help="Replace OUT if it exists.")] = False,
) -> None:
    """Export a recording, or a time range of it, as a table, a Chrome trace or a picture."""
    if (suffix := Path(out).suffix.lower()) not in (known := (*ROW_SUFFIXES, *PICTURE_SUFFIXES)):
        raise BadInput(f"qmon cannot tell a format from the name {out}. End it in one of {', '.join(known)}.")
    file = file.expanduser()
    if (path := claim(out, force=True)).exists() and file.exists() and path.samefile(file):
        raise BadInput(f"{path} is the trace itself. Name another file.")
    claim(out, force)
    with closing(open_trace(file)) as watched:
        watched.pump()
        wanted_ns = read_range(watched.history, start, end)
        window_ns = checked_window(watched.history, wanted_ns)
        if suffix in ROW_SUFFIXES:
            export_rows(watched, path, wanted_ns)
        else:
            watched.need(*window_ns)  # loading the range reveals any damage in it
        notices = [entry.text for entry in watched.history.log if entry.kind == "notice"]
        for text in notices if watched.history.observed else watched.summary().get("damage", ()):
            say(text)
    if suffix in PICTURE_SUFFIXES:
        with replacing(path) as scratch:
            draw(file, scratch, view, window_ns if start or end else None)
    say(f"Wrote {path}.")
