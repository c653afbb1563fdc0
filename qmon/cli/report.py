"""`qmon report`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from qmon.cli.options import Json
from qmon.cli.output import print_summary, say
from qmon.cli.recordings import Buffers, Cycle, Period, parse_acquisition
from qmon.client.export.page import write_page
from qmon.client.views.opening import open_trace
from qmon.model.errors import BadInput
from qmon.storage.files import claim


def report(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A recording, or another program's Chrome trace.")],
    as_json: Json = False,
    html: Annotated[
        str | None,
        typer.Option("--html", metavar="FILE", help="Also write a self-contained HTML report with pictures."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the HTML file if it exists.")] = False,
    period: Period = None,
    buffers: Buffers = None,
    cycle: Cycle = None,
) -> None:
    """Print the summary of a recording or another program's trace."""
    file = file.expanduser()
    page = None if html is None else claim(html, force)
    if page and page.exists() and (not page.is_file() or (file.exists() and page.samefile(file))):
        raise BadInput(f"{page} cannot be replaced by the page. Name another file.")
    with closing(open_trace(file, parse_acquisition(period, buffers), cycle=cycle)) as watched:
        summary = watched.summary()
    if page:
        write_page(page, file, watched.history, summary)
        say(f"Wrote {page}.")
    print_summary(summary, as_json)
