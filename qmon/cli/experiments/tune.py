"""`qmon tune`."""

from pathlib import Path
from typing import Annotated

import typer

from qmon.cli.experiments.sharing import Share, check_device
from qmon.cli.options import Json
from qmon.cli.output import print_json, print_rows, say, terminal_job
from qmon.experiments.tune import tune as experiment
from qmon.model.settings import Settings, parse_as, parse_share, seconds
from qmon.model.units import format_rate
from qmon.storage.files import claim
from qmon.storage.inputs import files_read, refuse_inputs
from qmon.storage.settings_file import save_settings


def _text(cell: experiment.Cell, answer: Settings) -> str:
    if cell.headroom is None:
        value = format_rate(cell.records_per_s)
    else:
        value = "loss" if cell.loss else f"{cell.headroom:.0%}"
    text = f"{'' if cell.measured else '~'}{value}{'' if cell.holds else '!'}"
    return f"[{text}]" if cell.settings == answer else f"{text} "


def _heat_map(tuning: experiment.Tuning) -> str:
    texts = {(cell.queues, cell.buffers): _text(cell, tuning.settings) for cell in tuning.cells}
    queues, buffers = (sorted(set(counts)) for counts in zip(*texts, strict=True))
    table = [["queues \\ buffers", *(f"{count or 'auto'} " for count in buffers)]]
    table += [[str(row), *(texts.get((row, column), "- ") for column in buffers)] for row in queues]
    width = 1 + max(len(text) for row in table for text in row[1:])
    shown = "Headroom" if tuning.confirmation.setup.paced else "Records per second"
    lines = [f"{shown} at batch {tuning.settings.text('batch')}, {tuning.settings.layout}"]
    lines += [(label.rjust(16) + "".join(text.rjust(width) for text in texts)).rstrip() for label, *texts in table]
    return "\n".join([*lines, "~ predicted, not measured   ! misses the goal   [ ] chosen"])


def tune(
    settings: Settings,
    margin: Annotated[
        str, typer.Option(metavar="SHARE", help="The minimum headroom that settings must leave.")
    ] = "25%",
    max_latency: Annotated[str | None, typer.Option(metavar="TIME", help="The highest p99 latency allowed.")] = None,
    least_memory: Annotated[
        bool, typer.Option("--least-memory", help="Recommend the smallest ring that held, with no margin for stalls.")
    ] = False,
    lock: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME,…", help="Keep these at their given values: queues, buffers, batch or layout."),
    ] = None,
    save: Annotated[
        str | None, typer.Option(metavar="FILE", help="Save the settings, if they hold, as a file for --config.")
    ] = None,
    budget: Annotated[
        str, typer.Option(metavar="TIME", help="Approximate time limit. More time gives a longer confirming run.")
    ] = f"{experiment.BUDGET_S:g}s",
    share: Share = False,
    as_json: Json = False,
) -> None:
    """Find the queues, buffers, batch and layout that hold the rate, or with --rate max the fastest."""
    goal = experiment.Goal(
        parse_share("margin", margin),
        settings.max_memory,
        None if max_latency is None else parse_as(seconds(1e-6, 86400), "max-latency", max_latency),
        frozenset(name for names in lock or () for name in names.lower().replace(",", " ").split()),
        least_memory,
    )
    budget_s = parse_as(seconds(1, 86400), "budget", budget)
    path: Path | None = None if save is None else claim(save, settings.force)
    refuse_inputs([path] if path else [], files_read(settings))
    check_device(settings.device, share)
    with terminal_job() as job:
        tuning = experiment.tune(settings, goal, job, budget_s)
    if path and tuning.holds:
        save_settings(tuning.settings, path, chosen=experiment.TUNED)
    if path:
        say(f"Saved {path}. Use it with --config." if tuning.holds else f"No settings held, so {path} was not written.")
    if as_json:
        print_json(tuning.as_json())
        return
    flags = " ".join(f"--{name} {tuning.settings.text(name)}" for name in experiment.TUNED)
    print(_heat_map(tuning), end="\n\n")
    print_rows([("Holds" if tuning.holds else "Nearest", flags), ("Result", tuning.sentence)])
