"""`qmon run` and `qmon devices`."""

from contextlib import closing
from dataclasses import asdict

import typer

from qmon.analysis.history.history import History
from qmon.analysis.status import status
from qmon.analysis.summary import Summary, in_words, lost_anything
from qmon.cli.options import Json
from qmon.cli.output import Progress, interrupts, print_json, print_rows, say
from qmon.model.errors import BadInput, Failure
from qmon.model.messages import Notice
from qmon.model.settings import Settings
from qmon.model.units import format_byte_rate, format_bytes, format_ns, format_rate
from qmon.station.engines import list_devices
from qmon.station.session import Session

LOST_DATA = 3


def _progress_line(history: History) -> str:
    now = status(history)
    parts = [f"{history.now_ns / 1e9:.0f} s", now.state]
    if now.records_per_s is not None and now.bytes_per_s is not None:
        parts += [f"{format_rate(now.records_per_s)} records/s", format_byte_rate(now.bytes_per_s)]
    if now.headroom is not None:
        parts.append(f"headroom {now.headroom:.0%}")
    if now.latency_p99_ns is not None:
        parts.append(f"p99 {format_ns(now.latency_p99_ns)}")
    return "  ".join([*parts, f"lost {now.lost or 0:,}", now.reason]).strip()


def print_summary(summary: Summary, as_json: bool) -> None:
    if as_json:
        print_json(summary)
    elif summary["source"]:
        print_rows(in_words(summary))


def run(settings: Settings, as_json: Json = False) -> None:
    """Run the pipeline with no window, and print a summary."""
    if settings.trigger != "off" and settings.trigger_folder is None:
        raise BadInput("With no window there is no view for a trigger to freeze. Add --trigger-folder FOLDER.")
    progress = Progress()
    with interrupts() as received, closing(Session(settings)) as session:
        while session.running or session.saving:
            for message in session.pump(0.1):
                if isinstance(message, Notice):
                    say(message.text)
            if received:
                received.clear()
                say("Cutting the run short." if session.stopping else "Draining. Press Ctrl-C again to cut that short.")
                session.stop()
            progress.show(lambda: _progress_line(session.history))
    progress.clear()
    summary, finished = session.summary(), session.history.finished
    print_summary(summary, as_json)
    if finished and finished.error:
        say(str(finished.error))
        raise typer.Exit(finished.error.exit_status)
    if session.alarm:
        raise typer.Exit(Failure.exit_status)
    raise typer.Exit(LOST_DATA if lost_anything(summary) else 0)


def devices(as_json: Json = False) -> None:
    """List the OpenCL devices."""
    found = list_devices()
    if as_json:
        print_json({"devices": [asdict(device) for device in found]})
        return
    print_rows(
        (
            str(one.index),
            f"{one.name} ({one.kind}), {one.compute_units} compute units, {format_bytes(one.memory_bytes)}; "
            f"{one.platform} {one.driver}",
        )
        for one in found
    )
