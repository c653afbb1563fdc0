"""The commands for running stations, such as `qmon list` and `qmon stop`, and the remote end of an ssh link."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from qmon.analysis.status import State
from qmon.cli.options import Json
from qmon.cli.output import exit_after_run, print_json, print_rows, print_summary, say, summary_rows
from qmon.client import ssh
from qmon.client.link import Address, Caller
from qmon.client.survey import Sighting, survey
from qmon.model.errors import BadInput, Failure
from qmon.model.settings import OPTIONS, Settings, find_option
from qmon.model.units import format_byte_rate, format_ns
from qmon.station.link import protocol
from qmon.workloads.file import BUILT_IN

_QUIET_WAIT_S = 1
Name = Annotated[str, typer.Argument(metavar="NAME", help="A station from qmon list, or HOST:NAME over ssh.")]


def _as_json(one: Sighting) -> dict[str, Any]:
    state, glance = one.state, one.glance
    return {
        "name": one.name,
        "state": one.status.state,
        "reason": one.status.reason,
        "pid": state and state.pid,
        "source": glance and glance.title,
        "device": glance and glance.device and glance.device.name,
        "duration_s": glance and glance.duration_s,
        "bytes_per_s": one.status.bytes_per_s,
        "headroom": one.status.headroom,
        "lost": one.status.lost,
        "windows": state and state.windows,
    }


def _in_a_line(one: Sighting) -> str:
    status, glance = one.status, one.glance
    parts = [
        status.state,
        glance and glance.title,
        glance and format_ns(glance.duration_s * 1e9),
        status.bytes_per_s is not None and format_byte_rate(status.bytes_per_s),
        status.headroom is not None and f"headroom {status.headroom:.0%}",
        status.lost is not None and f"lost {status.lost:,}",
        status.reason,
    ]
    return "  ".join(part for part in parts if part)


def list_stations(as_json: Json = False) -> None:
    """List your running stations."""
    found = survey()
    if as_json:
        print_json({"stations": [_as_json(one) for one in found]})
    elif found:
        print_rows((one.name, _in_a_line(one)) for one in found)
    else:
        say("No station is running.")


def status(name: Name, as_json: Json = False) -> None:
    """Print a station's summary so far."""
    with closing(Caller(Address.parse(name), "summary")) as station:
        state, update = station.look()
    assert update.summary and update.glance
    now = update.glance.status
    if as_json:
        print_json({"name": state.name, "state": now.state, "reason": now.reason} | update.summary)
    else:
        rows = [
            ("State", f"{now.state}  {now.reason}".strip()),
            ("Failure", state.alarm),
            ("Recording", state.recording),
            ("Output", state.settings.output),
        ]
        print_rows([*((label, text) for label, text in rows if text), *summary_rows(update.summary)])


def _pairs(texts: list[str]) -> Iterator[tuple[str, str]]:
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals:
            raise BadInput(f"{text[:60]!r} has no value. Write KEY=VALUE, as in buffers=64.")
        yield find_option(key).name, value


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def _with_absolute_paths(settings: Settings, present: Settings, names: set[str]) -> Settings:
    """Makes the given paths absolute, because the station may have a different working folder."""
    paths = {"trigger_folder"} | (set() if settings.workload in BUILT_IN else {"workload"})
    values: dict[str, Any] = {name: _absolute(value) for name in names & paths if (value := getattr(settings, name))}
    if "table" in names:
        kept = set(present.table)  # unchanged tables stay relative to the station's folder
        values["table"] = tuple(pair if pair in kept else (pair[0], _absolute(pair[1])) for pair in settings.table)
    return replace(settings, **values)


def _await_start(station: Caller) -> None:
    """A run can wait hours for its source. The change is not sent until the run starts, so Ctrl-C cancels it."""
    tell_s = time.monotonic() + _QUIET_WAIT_S
    while (glance := station.look()[1].glance) and glance.status.state == State.STARTING:
        if time.monotonic() > tell_s:
            say(f"{glance.status.reason} The change is sent once {station.address} has started. Ctrl-C cancels it.")
            tell_s = float("inf")
        time.sleep(0.05)


def set_options(
    name: Name,
    changes: Annotated[list[str], typer.Argument(metavar="KEY=VALUE", help="qmon run options, such as buffers=64.")],
    as_json: Json = False,
) -> None:
    """Change a station's settings, and wait until they are applied or refused."""
    pairs, address = list(_pairs(changes)), Address.parse(name)
    names = {key for key, _ in pairs}
    with closing(Caller(address, "glance")) as station:
        _await_start(station)
        present = settings = station.look()[0].settings
        for key, text in sorted(pairs, key=lambda pair: pair[0] != "workload"):
            settings = settings.with_text(key, text)
            if key == "workload" and settings.workload != present.workload:
                settings = replace(settings, param=(), table=())  # they belonged to the previous workload
        if not address.host:
            settings = _with_absolute_paths(settings, present, names)
        values = {key: getattr(settings, key) for key in names | {*settings.differences(present)}}
        tables = (table for key, text in pairs if key == "table" and text for table, _ in OPTIONS[key].parse(text))
        station.call(protocol.SetOptions(values, tables=tuple(tables)))
        settings = station.look()[0].settings
    if as_json:
        print_json({"settings": settings.as_options()})
    else:
        print_rows((OPTIONS[key].key, settings.text(key)) for key in sorted(names))


def acknowledge(name: Name, as_json: Json = False) -> None:
    """Clear a station's OVERRUN or DATA LOST status, so that a new loss shows. The counts are kept."""
    with closing(Caller(Address.parse(name), "glance")) as station:
        station.call(protocol.Acknowledge())
        state, update = station.look()
    assert update.glance
    now = update.glance.status
    if as_json:
        print_json({"name": state.name, "state": now.state, "reason": now.reason})
    else:
        print_rows([("State", f"{now.state}  {now.reason}".strip())])


def note(name: Name, text: Annotated[str, typer.Argument(metavar="TEXT", help="The note, in quotes.")]) -> None:
    """Add a note to a station's events and recording, at the present time."""
    if not 0 < len(text := text.strip()) <= protocol.MAX_NOTE:
        raise BadInput(f"The note has {len(text):,} characters. Give it from 1 to {protocol.MAX_NOTE:,}.")
    with closing(Caller(Address.parse(name))) as station:
        say(station.call(protocol.AddNote(text)))


def stop(name: Name, as_json: Json = False) -> None:
    """Stop a station after it has processed the records in its ring, and print its final summary."""
    with closing(Caller(Address.parse(name), "summary", timeout_s=60)) as station:
        station.look()
        station.call(protocol.EndStation())
        state, update = station.look()
    assert update.summary
    print_summary(update.summary, as_json)
    exit_after_run(update.summary, update.summary["error"] and Failure(update.summary["error"]), state.alarm)


def relay(name: str) -> None:
    ssh.relay(name)
