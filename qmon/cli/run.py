"""`qmon run` and `qmon devices`."""

from contextlib import ExitStack, closing
from dataclasses import asdict

from qmon.analysis.status import status
from qmon.cli.options import Json
from qmon.cli.output import (
    Progress,
    exit_after_run,
    interrupts,
    print_json,
    print_rows,
    print_summary,
    say,
    say_with_time,
)
from qmon.ipc.spawn import HANG_UP
from qmon.model.errors import BadInput, Failure
from qmon.model.messages import Notice
from qmon.model.settings import Settings
from qmon.model.units import format_byte_rate, format_bytes, format_ns, format_rate
from qmon.station.ending_log import describe_failure_or_loss, log_start, replace_log
from qmon.station.engines import list_devices
from qmon.station.link import local
from qmon.station.link.server import Server
from qmon.station.station import Station

_LINGER_S = 2


def _progress_line(station: Station) -> str:
    history = station.session.history
    now = status(history)
    parts = [f"{history.now_ns / 1e9:.0f} s", now.state]
    if now.records_per_s is not None and now.bytes_per_s is not None:
        parts += [f"{format_rate(now.records_per_s)} records/s", format_byte_rate(now.bytes_per_s)]
    if now.headroom is not None:
        parts.append(f"headroom {now.headroom:.0%}")
    if now.latency_p99_ns is not None:
        parts.append(f"p99 {format_ns(now.latency_p99_ns)}")
    return "  ".join([*parts, f"lost {now.lost or 0:,}", now.reason]).strip()


def _listener(settings: Settings, name: str) -> local.Listener | None:
    """A run without --name goes ahead even if it cannot accept clients."""
    try:
        return None if settings.engine == "thread" else local.Listener(name)
    except Failure as error:
        if settings.name:
            raise
        say(f"No window or command can reach this run. {error}")
        return None


def run(settings: Settings, as_json: Json = False) -> None:
    """Run the pipeline with no window, and print a summary. Windows and commands can attach to it."""
    if settings.trigger != "off" and settings.trigger_folder is None:
        raise BadInput("With no window there is no view for a trigger to freeze. Add --trigger-folder FOLDER.")
    progress, name, interrupted = Progress(), local.check_name(settings.name or local.new_name()), False
    with interrupts(hang_up=True) as received, ExitStack() as stack:
        if listener := _listener(settings, name):
            stack.callback(listener.close)
        station = stack.enter_context(closing(Station(settings, name, single_run=True)))
        server = stack.enter_context(closing(Server(station, listener)))
        if keeps_log := bool(listener and settings.name):
            log_start(name)
        while not station.ended:
            for message in server.step():
                if isinstance(message, Notice):
                    say_with_time(message.text)
            if received:
                cuts_short = interrupted and any(number != HANG_UP for number in received)  # a hang-up can come twice
                interrupted = True
                received.clear()
                say(
                    "Stopping now."
                    if cuts_short
                    else "Finishing the records in the ring. Press Ctrl-C again to stop now."
                )
                station.stop(drains=not cuts_short)
            progress.show(lambda: f"{name}  {_progress_line(station)}")
        if keeps_log:
            replace_log(name, "" if server.has_audience else describe_failure_or_loss(station.session.summary()))
        server.linger(_LINGER_S)
    progress.clear()
    summary, finished = station.session.summary(), station.session.history.finished
    print_summary(summary, as_json)
    exit_after_run(summary, finished.error if finished else None)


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
