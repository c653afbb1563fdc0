"""`qmon compare BEFORE AFTER`."""

from contextlib import closing
from pathlib import Path

from qmon.analysis.programs.comparison import compare_summaries
from qmon.cli.output import print_json, print_rows
from qmon.model.errors import BadInput
from qmon.station.views.opening import open_trace


def compare_recordings(files: list[Path], as_json: bool) -> None:
    if len(files) != 2:
        raise BadInput("Name two recordings or traces to compare: one from before a change, and one from after it.")
    with closing(open_trace(files[0])) as before, closing(open_trace(files[1])) as after:
        comparison = compare_summaries(before.summary(), after.summary())
    if as_json:
        print_json(comparison.as_json())
    else:
        print_rows(comparison.rows())
