"""Shared by the commands that read traces: the --period and --buffers options, and comparing two files."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from qmon.cli.output import print_json, print_rows
from qmon.client.views.opening import open_trace
from qmon.model.errors import BadInput
from qmon.model.program.info import Acquisition
from qmon.model.settings import count, parse_as, seconds
from qmon.programs.advice.comparison import compare_summaries

Period = Annotated[
    str | None, typer.Option(metavar="TIME", help="The time between two records of the program's instrument.")
]
Buffers = Annotated[str | None, typer.Option(metavar="N", help="How many records the program's ring holds.")]
Cycle = Annotated[str | None, typer.Option(metavar="NAME", help="Count each launch of this kernel as one record.")]


def parse_acquisition(period: str | None, buffers: str | None) -> Acquisition | None:
    if period is None and buffers is None:
        return None
    if period is None or buffers is None:
        raise BadInput("A deadline needs both --period and --buffers. Give the other one too.")
    period_s = parse_as(seconds(1e-7, 3600), "period", period)
    return Acquisition(round(period_s * 1e9), parse_as(count(2, 1 << 20), "buffers", buffers))


def compare_recordings(files: list[Path], as_json: bool) -> None:
    if len(files) != 2:
        raise BadInput("Name two recordings or traces to compare: one from before a change, and one from after it.")
    with closing(open_trace(files[0])) as before, closing(open_trace(files[1])) as after:
        comparison = compare_summaries(before.summary(), after.summary())
    if as_json:
        print_json(comparison.as_json())
    else:
        print_rows(comparison.rows())
